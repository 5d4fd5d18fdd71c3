//! The write path: sends each insert until it is acknowledged, and makes sure that a retried one is stored.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::erasures::{ErasedSince, Erasures, Selection};
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::table::TableKind;
use crate::sink::block::insert::{self, Insert, new_token};
use crate::sink::fill::copy::copy_missing;
use crate::sink::fill::keys::{by_key_and_time, in_pieces};
use crate::sink::fill::lookup::{self, Gap};
use crate::sink::monitor::checks::SchemaMonitor;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::insert::MaterializedViews;
use crate::sink::timers::LastPass;
use crate::sql::writer::{list, literal};

/// A write of many months is many small inserts, and the server spends most of each on creating its parts.
const CONCURRENT_INSERTS: u64 = 4;

/// How long a replica may take to fetch rows from another, before they count as lost.
const REPLICA_LAG: Duration = Duration::from_secs(5);

/// A repair is an insert too, and the server can lose its rows in the same way.
const REPAIR_ATTEMPTS: usize = 2;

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
        self.write_inserts(rows, insert::split(rows, &self.connection.format)).await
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

    /// Stores the rows with a new token for every attempt, so an acknowledgement always means that these very rows are
    /// stored. The look-up after a retry could mistake a commit's original for its correction.
    pub(crate) async fn write_with_fresh_tokens(&self, rows: &[Row<'_>]) -> Result<()> {
        self.check_sizes(rows)?;
        let write = async {
            for insert in insert::split(rows, &self.connection.format) {
                self.connection
                    .with_retries(|| async { self.send(rows, &insert, &new_token(), MaterializedViews::Run).await })
                    .await?;
                self.count_insert(&insert);
            }
            self.connection.stats.update(|stats| stats.commits += rows.len() as u64);
            Ok(())
        };
        self.run_write(rows, write).await
    }

    /// Writes each row into the tables that lack it. Returns how many rows were missing.
    pub(crate) async fn write_missing(&self, rows: &[Row<'_>]) -> Result<usize> {
        self.check_sizes(rows)?;
        let write = async {
            let rows = insert::last_of_each_key(rows);
            let look_up = || async {
                self.monitor.ensure_writable().await?;
                self.look_up(&rows).await
            };
            let missing = self.connection.with_retries(look_up).await?;
            let count = missing.len();
            self.repair(missing).await?;
            self.connection.stats.update(|stats| stats.commits += count as u64);
            Ok(count)
        };
        if rows.is_empty() { Ok(0) } else { self.run_write(rows, write).await }
    }

    fn check_sizes(&self, rows: &[Row<'_>]) -> Result<()> {
        let check = rows.iter().try_for_each(Row::check_size);
        check.inspect_err(|error| self.span(rows.len()).in_scope(|| self.note_failure(error)))
    }

    /// Runs the write in its span. A failure is given advice, logged and counted.
    async fn run_write<T>(&self, rows: &[Row<'_>], write: impl Future<Output = Result<T>>) -> Result<T> {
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
        let views =
            if insert.was_sent() { self.views_for_retry(&insert.rows(rows)).await? } else { MaterializedViews::Run };
        self.send(rows, insert, &insert.token, views).await?;
        if insert.was_resent() {
            let own_rows = insert.rows(rows);
            // Usually only the reply was lost. The events were then there before the retry, and so is every other row.
            if views == MaterializedViews::Run || !lookup::are_all_stored(&self.connection, &own_rows).await? {
                self.look_up_and_repair(&own_rows, views).await?;
            }
            // The retry may have closed a gap that the sink had found. Looking again then clears `needs_catch_up`.
            self.monitor.resume_catch_up().await;
        }
        self.count_insert(insert);
        self.connection.stats.update(|stats| stats.commits += insert.positions.len() as u64);
        Ok(())
    }

    /// Sends an insert without rows, which shows whether the server refuses all inserts alike.
    pub(super) async fn send_empty_insert(&self) -> Result<()> {
        let insert = Insert::empty(&self.connection.format);
        self.send(&[], &insert, &insert.token, MaterializedViews::Run).await
    }

    fn count_insert(&self, insert: &Insert) {
        tracing::debug!(commits = insert.positions.len(), bytes = insert.bytes, token = insert.token, "stored");
        self.connection.stats.update(|stats| {
            stats.bytes += insert.bytes as u64;
            stats.inserts += 1;
        });
    }

    async fn send(&self, rows: &[Row<'_>], insert: &Insert, token: &str, views: MaterializedViews) -> Result<()> {
        self.monitor.ensure_writable().await?;
        self.wait_for_materialized_views().await?;
        let _under_way = self.erasures.start_insert().await;
        // A retry keeps its token when it loses erased rows. So the server drops the first attempt if that comes late.
        let take_block = || {
            let erased = self.erased.selections();
            insert.take_block(rows, (!erased.is_empty()).then_some(&|row| !is_among(row, &erased)))
        };
        self.connection.insert(take_block, token, insert.repeats_aggregates, views).await.inspect_err(|error| {
            self.views_loaded.expire();
            if !error.is_transient() {
                self.monitor.invalidate();
            }
        })
    }

    /// A server that has just restarted accepts inserts before it has loaded the materialized views, which then miss
    /// the rows. A query of their columns waits until they are loaded.
    async fn wait_for_materialized_views(&self) -> Result<()> {
        if self.connection.format.has_history && !self.views_loaded.is_valid() {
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

    /// If a failed insert reached only the history, a catch-up may since have copied its events into the events
    /// table. That table then has the rows but not the token, and would store the retry again. So a retry whose
    /// events are there skips the materialized views, unless the user has some of their own to fill. With replicas it
    /// never skips them, as the copy that makes up for them could run on a replica that lacks the rows.
    async fn views_for_retry(&self, rows: &[Row<'_>]) -> Result<MaterializedViews> {
        let (connection, schema) = (&*self.connection, &self.connection.schema);
        // A schema check may start a catch-up, so the check comes before the look-up of the events.
        self.monitor.ensure_writable().await?;
        let can_skip = async {
            Ok(!connection.is_replicated()
                && lookup::has_any_event(connection, rows).await?
                && connection.catalog().await?.max_materialized_views_on(&schema.local_name(TableKind::History))
                    <= schema.materialized_views().len())
        };
        match can_skip.await {
            Ok(true) => Ok(MaterializedViews::Skip),
            Err(error) if Error::is_transient(&error) => Err(error),
            // If a table or a grant is missing, the insert itself gives the better error.
            _ => Ok(MaterializedViews::Run),
        }
    }

    /// A table records an insert's token just before it stores the rows. If the server dies in between, or a
    /// replica loses the part, that table acknowledges every retry and stores none. So look for the rows.
    async fn look_up_and_repair(&self, rows: &[Row<'_>], views: MaterializedViews) -> Result<()> {
        let mut missing = self.missing_rows(rows).await?;
        if !missing.is_empty() && self.connection.is_replicated() {
            sleep(REPLICA_LAG).await;
            missing = self.missing_rows(rows).await?;
        }
        if !missing.is_empty() {
            tracing::warn!(commits = missing.len(), "a table lacks commits that the server acknowledged; repairing it");
            self.connection.stats.update(|stats| stats.repairs += 1);
            // The cause may be a materialized view that was dropped.
            self.monitor.invalidate();
        }
        self.repair(missing).await?;
        if views == MaterializedViews::Skip {
            // The look-up compares only keys, and the tables may have earlier forms of these commits.
            self.copy_from_history(rows).await?;
        }
        Ok(())
    }

    /// Puts the rows into the tables that lack them. Without replicas, it puts them into no other table.
    async fn repair(&self, mut missing: Vec<(Row<'_>, Gap)>) -> Result<()> {
        if self.connection.is_replicated() {
            // Only a replay is sure to fill every table, whichever replica takes it.
            return self.resend(&Vec::from_iter(missing.iter().map(|(row, _)| *row)), MaterializedViews::Run).await;
        }
        let mut attempts = 0..REPAIR_ATTEMPTS;
        while !missing.is_empty() {
            if attempts.next().is_none() {
                let message = "ClickHouse acknowledged commits, but its tables do not show them: \
                               check the tables for a row policy that hides them, or a TTL that deletes them";
                return Err(Error::new(ErrorKind::Rejected, message));
            }
            let with = |gaps: &[Gap]| {
                Vec::from_iter(missing.iter().filter(|(_, gap)| gaps.contains(gap)).map(|(row, _)| *row))
            };
            self.resend(&with(&[Gap::AllTables]), MaterializedViews::Run).await?;
            self.resend(&with(&[Gap::History]), MaterializedViews::Skip).await?;
            self.copy_from_history(&with(&[Gap::History, Gap::StateOrEvents])).await?;
            missing = self.missing_rows(&Vec::from_iter(missing.iter().map(|(row, _)| *row))).await?;
        }
        Ok(())
    }

    /// Sends the rows as new inserts. Their retries get no look-up here, as [`repair`](Self::repair) sees to that.
    async fn resend(&self, rows: &[Row<'_>], views: MaterializedViews) -> Result<()> {
        for insert in insert::split(rows, &self.connection.format) {
            self.connection.with_retries(|| self.send(rows, &insert, &insert.token, views)).await?;
            self.count_insert(&insert);
        }
        Ok(())
    }

    async fn missing_rows<'a>(&self, rows: &[Row<'a>]) -> Result<Vec<(Row<'a>, Gap)>> {
        self.connection.with_retries(|| self.look_up(rows)).await
    }

    /// The rows that a table lacks, although they were not erased.
    async fn look_up<'a>(&self, rows: &[Row<'a>]) -> Result<Vec<(Row<'a>, Gap)>> {
        let mut missing = lookup::missing_rows(&self.connection, rows).await?;
        let erased = self.erased.selections();
        missing.retain(|(row, _)| !is_among(row, &erased));
        Ok(missing)
    }

    async fn copy_from_history(&self, rows: &[Row<'_>]) -> Result<()> {
        let connection = &*self.connection;
        let ttl = connection.schema.options().ttl_seconds();
        let copy = |rows: Vec<_>| async move {
            copy_missing(connection, &by_key_and_time(&rows, ttl), Extent::SomeRows).await
        };
        connection.with_retries(|| in_pieces(rows, copy)).await.map(drop)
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
