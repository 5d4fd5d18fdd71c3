//! The write path: sends each insert until it is acknowledged, and makes sure that a retried one is stored.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::de::IgnoredAny;
use tokio::time::Instant;
use tracing::Instrument;

use super::erasures::{ErasedSince, Erasures, Selection};
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, Result};
use crate::sink::block::insert::{self, Insert};
use crate::sink::monitor::checks::SchemaMonitor;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::timers::LastPass;
use crate::sql::writer::{list, literal};

/// A write of many months is many small inserts, and the server spends most of each on creating its parts.
const CONCURRENT_INSERTS: u64 = 4;

/// No server restarts in less time than this.
const FASTEST_RESTART: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Delivery {
    pub(crate) connection: Arc<Connection>,
    pub(crate) monitor: Arc<SchemaMonitor>,
    pub(crate) erasures: Arc<Erasures>,
    /// The aggregates that this delivery leaves out: see [`leaving_out`](Self::leaving_out).
    erased: Arc<ErasedSince>,
    /// When the server last showed that it has loaded the materialized views.
    views_loaded: Arc<LastPass>,
}

impl Delivery {
    pub(crate) fn new(connection: Connection, erasures: Arc<Erasures>) -> Self {
        let connection = Arc::new(connection);
        let monitor = Arc::new(SchemaMonitor::new(Arc::clone(&connection)));
        let views_loaded = Arc::new(LastPass::valid_for(FASTEST_RESTART));
        Self { connection, monitor, erasures, erased: Arc::default(), views_loaded }
    }

    /// A delivery that leaves out the aggregates of these erasures. Their commits count as stored, and then erased.
    pub(crate) fn leaving_out(&self, erased: Arc<ErasedSince>) -> Self {
        Self { erased, ..self.clone() }
    }

    /// The delivery for commits that the sink is handed now.
    pub(crate) fn for_new_commits(&self) -> Self {
        self.leaving_out(self.erasures.since_now())
    }

    /// Whether this delivery leaves any of these rows out.
    pub(crate) fn leaves_out_any(&self, rows: &[Row<'_>]) -> bool {
        let erased = self.erased.selections();
        !erased.is_empty() && rows.iter().any(|row| is_among(row, &erased))
    }

    pub(crate) async fn write(&self, rows: &[Row<'_>]) -> Result<()> {
        self.check_sizes(rows)?;
        self.write_inserts(rows, insert::split(rows, self.connection.format())).await
    }

    /// Stores the inserts that `rows` were split into. The caller has checked the rows' sizes.
    pub(crate) async fn write_inserts(
        &self,
        rows: &[Row<'_>],
        mut inserts: impl Iterator<Item = Insert>,
    ) -> Result<()> {
        let write = async {
            let mut sent = 0;
            // More inserts at once than the server remembers could push a retry's token out of the window.
            let at_once = self.connection.schema.options().deduplication_window.min(CONCURRENT_INSERTS) as usize;
            while let group @ [_, ..] = &Vec::from_iter(inserts.by_ref().take(at_once))[..] {
                try_join_all(group.iter().map(|insert| self.connection.with_retries(|| self.store(rows, insert))))
                    .await?;
                sent += group.iter().map(|insert| insert.positions.len()).sum::<usize>();
            }
            // A commit is not sent if a later commit of this call has the same key, but it is acknowledged too.
            self.connection.stats.update(|stats| stats.commits += (rows.len() - sent) as u64);
            Ok(())
        };
        self.run_write(rows, write).await
    }

    pub(super) fn check_sizes(&self, rows: &[Row<'_>]) -> Result<()> {
        let check = rows.iter().try_for_each(Row::check_size);
        check.inspect_err(|error| self.span(rows.len()).in_scope(|| self.note_failure(error)))
    }

    /// Runs the write in its span. A failure is given advice, logged and counted.
    pub(super) async fn run_write<T>(&self, rows: &[Row<'_>], write: impl Future<Output = Result<T>>) -> Result<T> {
        let write = async { write.await.map_err(with_advice).inspect_err(|error| self.note_failure(error)) };
        write.instrument(self.span(rows.len())).await
    }

    fn note_failure(&self, error: &Error) {
        tracing::error!(%error, "commits were not stored");
        self.connection.stats.update(|stats| stats.failures += 1);
    }

    pub(crate) fn span(&self, commits: usize) -> tracing::Span {
        tracing::info_span!("clickhouse_sink.write", table = self.connection.schema.target(), commits)
    }

    /// One attempt to store one of the inserts that `rows` were split into.
    pub(crate) async fn store(&self, rows: &[Row<'_>], insert: &Insert) -> Result<()> {
        self.send(rows, insert).await?;
        if insert.was_resent() {
            self.confirm_retry(&insert.rows(rows)).await?;
        }
        self.count_insert(insert);
        self.connection.stats.update(|stats| stats.commits += insert.positions.len() as u64);
        Ok(())
    }

    /// Sends an insert without rows, which shows whether the server refuses all inserts alike.
    pub(super) async fn send_empty_insert(&self) -> Result<()> {
        let insert = Insert::empty(self.connection.format());
        self.send(&[], &insert).await
    }

    pub(super) fn count_insert(&self, insert: &Insert) {
        tracing::debug!(commits = insert.positions.len(), bytes = insert.bytes, token = insert.token, "stored");
        self.connection.stats.update(|stats| {
            stats.bytes += insert.bytes as u64;
            stats.inserts += 1;
        });
    }

    pub(super) async fn send(&self, rows: &[Row<'_>], insert: &Insert) -> Result<()> {
        self.monitor.ensure_writable().await?;
        self.wait_for_materialized_views().await?;
        let _under_way = self.erasures.start_insert().await;
        // A retry keeps its token when it loses erased rows. So the server drops the first attempt if that comes late.
        let take_block = || {
            let erased = self.erased.selections();
            insert.take_block(rows, (!erased.is_empty()).then_some(&|row| !is_among(row, &erased)))
        };
        self.connection.insert(take_block, &insert.token, insert.repeats_aggregates).await.inspect_err(|error| {
            self.views_loaded.expire();
            if !error.is_transient() {
                self.monitor.invalidate();
            }
        })
    }

    /// A server that has just restarted accepts inserts before it has loaded the materialized views, which then miss
    /// the rows. A query of their columns waits until they are loaded.
    async fn wait_for_materialized_views(&self) -> Result<()> {
        if self.connection.format().has_history && !self.views_loaded.is_valid() {
            let (schema, asked_at) = (&self.connection.schema, Instant::now());
            let views = list(schema.materialized_views().iter().map(|view| literal(&view.name)));
            let database = literal(schema.database());
            let sql =
                format!("SELECT max(name) FROM system.columns WHERE database = {database} AND table IN ({views})");
            self.connection.query::<IgnoredAny>(Extent::Schema, &sql).await?;
            self.views_loaded.record(asked_at);
        }
        Ok(())
    }
}

fn is_among(row: &Row<'_>, erased: &[Arc<Selection>]) -> bool {
    erased.iter().any(|selection| selection.contains(row.tenant_id, row.aggregate_id))
}

fn with_advice(error: Error) -> Error {
    let advice = if error.is_transient() {
        "Some of the commits may be stored. Writing the same commits again is safe, and may succeed."
    } else {
        "Some of the commits may be stored. Writing the same commits again is safe, but fails until the cause is fixed."
    };
    error.with_advice(advice)
}
