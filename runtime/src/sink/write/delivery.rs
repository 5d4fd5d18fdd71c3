//! The write path: sends each insert until it is acknowledged, and makes sure that a retried one is stored.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;
use tracing::Instrument;

use super::preflight::Preflight;
use super::repair::Repair;
use super::unconfirmed::{Attempt, UnconfirmedInserts};
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::table::TableKind;
use crate::sink::block::insert::{self, Insert};
use crate::sink::fill::copy::copy_missing;
use crate::sink::fill::keys::{by_key_and_time, in_pieces};
use crate::sink::fill::lookup::{self, MissingRow};
use crate::sink::monitor::SchemaMonitor;
use crate::sink::server::connection::{Connection, MaterializedViews};
use crate::sink::server::failure::ACCESS_DENIED;

/// A write of many months is many small inserts, and the server spends most of each on creating its parts.
const CONCURRENT_INSERTS: u64 = 4;

/// How long a replica may take to fetch rows from another, before they count as lost.
const REPLICA_LAG: Duration = Duration::from_secs(5);

/// A repair is an insert too, and the server can lose its rows in the same way.
const REPAIR_ATTEMPTS: usize = 2;

pub(crate) struct Delivery {
    pub(crate) connection: Arc<Connection>,
    pub(crate) monitor: Arc<SchemaMonitor>,
    preflight: Preflight,
    unconfirmed: UnconfirmedInserts,
}

impl Delivery {
    pub(crate) fn new(connection: Arc<Connection>, monitor: Arc<SchemaMonitor>) -> Self {
        let unconfirmed = UnconfirmedInserts::new(connection.schema.options().deduplication_window);
        Self { connection, monitor, preflight: Preflight::default(), unconfirmed }
    }

    pub(crate) async fn write(&self, rows: &[Row<'_>]) -> Result<()> {
        self.write_inserts(rows, insert::split(rows, self.connection.schema.options())).await
    }

    /// Stores the inserts that `rows` were split into.
    pub(crate) async fn write_inserts(
        &self,
        rows: &[Row<'_>],
        mut inserts: impl Iterator<Item = Insert>,
    ) -> Result<()> {
        let write = async {
            let mut sent = 0;
            // No more at once than the server remembers, or they could push a retry's token out.
            let at_once = self.connection.schema.options().deduplication_window.min(CONCURRENT_INSERTS) as usize;
            while let group @ [_, ..] = &Vec::from_iter(inserts.by_ref().take(at_once))[..] {
                try_join_all(group.iter().map(|insert| self.connection.with_retries(|| self.store(rows, insert))))
                    .await?;
                sent += group.iter().map(|insert| insert.positions.len()).sum::<usize>();
            }
            // A commit that a later one of this call replaced was not sent, but is acknowledged too.
            self.connection.stats.update(|stats| stats.commits += (rows.len() - sent) as u64);
            Ok(())
        };
        self.run_write(rows, write).await
    }

    /// Stores the rows even if the server has seen them before. Every attempt has a new token, so an
    /// acknowledgement always means that these very rows are stored.
    pub(crate) async fn write_again(&self, rows: &[Row<'_>]) -> Result<()> {
        let write = async {
            for insert in insert::split_with(rows, self.connection.schema.options(), |_| String::new()) {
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

    /// Writes each row that any table lacks, whatever tokens the server remembers. Returns how many there were.
    pub(crate) async fn write_missing(&self, rows: &[Row<'_>]) -> Result<usize> {
        let write = async {
            let rows = insert::last_of_each_key(rows);
            let look_up = || async {
                self.monitor.ensure_writable().await?;
                lookup::missing_rows(&self.connection, &rows).await
            };
            let missing = self.connection.with_retries(look_up).await?;
            let count = missing.len();
            self.repair(missing).await?;
            self.connection.stats.update(|stats| stats.commits += count as u64);
            Ok(count)
        };
        if rows.is_empty() { Ok(0) } else { self.run_write(rows, write).await }
    }

    /// Checks the rows' sizes, and runs the write in its span. A failure is logged, counted and given advice.
    async fn run_write<T>(&self, rows: &[Row<'_>], write: impl Future<Output = Result<T>>) -> Result<T> {
        let span = self.span(rows.len());
        let outcome = match rows.iter().try_for_each(Row::check_size) {
            Ok(()) => write.instrument(span.clone()).await.map_err(with_advice),
            Err(error) => Err(error),
        };
        outcome.inspect_err(|error| {
            tracing::error!(parent: &span, %error, "commits were not stored");
            self.connection.stats.update(|stats| stats.failures += 1);
        })
    }

    pub(crate) fn span(&self, commits: usize) -> tracing::Span {
        tracing::info_span!("clickhouse_sink.write", table = self.connection.schema.target(), commits)
    }

    /// One attempt to store one of the inserts that `rows` were split into.
    pub(crate) async fn store(&self, rows: &[Row<'_>], insert: &Insert) -> Result<()> {
        if self.unconfirmed.note_attempt(&insert.token) == Attempt::Retry {
            let own_rows = insert.rows(rows);
            let views = self.views_for_retry(&own_rows).await?;
            self.send(rows, insert, &insert.token, views).await?;
            self.confirm(&own_rows, views).await?;
        } else {
            self.send(rows, insert, &insert.token, MaterializedViews::Run).await?;
        }
        self.unconfirmed.remove(&insert.token);
        self.count_insert(insert);
        self.connection.stats.update(|stats| stats.commits += insert.positions.len() as u64);
        Ok(())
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
        // The suffix is empty until rows are erased, and changes only with each erasure.
        let suffix = self.preflight.run(&self.connection).await?;
        self.connection.insert(rows, insert, &format!("{token}{suffix}"), views).await.inspect_err(|error| {
            self.preflight.invalidate();
            if !error.is_transient() {
                self.monitor.invalidate();
            }
        })
    }

    /// If a failed insert reached only the history, a catch-up may since have copied its events into the events
    /// table. That table then has the rows but not the token, and would store the retry again. So a retry whose
    /// events are there skips the materialized views, unless the user has some of their own to fill.
    async fn views_for_retry(&self, rows: &[Row<'_>]) -> Result<MaterializedViews> {
        let (connection, schema) = (&*self.connection, &self.connection.schema);
        // A schema check may start a catch-up, so it comes before the look at the events.
        self.monitor.ensure_writable().await?;
        let can_skip = async {
            Ok(lookup::has_any_event(connection, rows).await?
                && connection.catalog().await?.most_views_on(&schema.local_name(TableKind::History))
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
    async fn confirm(&self, rows: &[Row<'_>], views: MaterializedViews) -> Result<()> {
        let mut missing = match self.missing_rows(rows).await {
            Err(error) if error.code() == Some(ACCESS_DENIED) && views == MaterializedViews::Run => {
                tracing::warn!(%error, "a retried insert cannot be confirmed without `SELECT`");
                return Ok(());
            }
            missing => missing?,
        };
        if !missing.is_empty() && self.connection.schema.options().topology.replicated {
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
            // The look-up compares keys only, but these commits may be corrections of ones that the tables have.
            self.copy_from_history(rows).await?;
        }
        // If the sink had found a gap, it looks again, so that `needs_catch_up` clears once the retry has closed it.
        self.monitor.resume_catch_up().await;
        Ok(())
    }

    /// Puts the rows into the tables that lack them, and into no other.
    async fn repair(&self, mut missing: Vec<MissingRow<'_>>) -> Result<()> {
        let mut attempts = 0..REPAIR_ATTEMPTS;
        while !missing.is_empty() {
            if attempts.next().is_none() {
                let message = "ClickHouse acknowledged commits, but its tables do not show them: \
                               check the tables for a row policy that hides them, or a TTL that deletes them";
                return Err(Error::new(ErrorKind::Rejected, message));
            }
            let repair = Repair::of(&missing);
            self.resend(&repair.into_all_tables, MaterializedViews::Run).await?;
            self.resend(&repair.into_history_only, MaterializedViews::Skip).await?;
            self.copy_from_history(&repair.from_history).await?;
            // With replicas the repair is trusted, as a second look-up could reach one that lags.
            if self.connection.schema.options().topology.replicated {
                break;
            }
            missing = self.missing_rows(&Vec::from_iter(missing.iter().map(|one| one.row))).await?;
        }
        Ok(())
    }

    /// Sends the rows with new tokens. Each is kept for its retries, since the caller looks the rows up again.
    async fn resend(&self, rows: &[Row<'_>], views: MaterializedViews) -> Result<()> {
        for insert in insert::split_with(rows, self.connection.schema.options(), |_| new_token()) {
            self.connection.with_retries(|| self.send(rows, &insert, &insert.token, views)).await?;
            self.count_insert(&insert);
        }
        Ok(())
    }

    async fn missing_rows<'a>(&self, rows: &[Row<'a>]) -> Result<Vec<MissingRow<'a>>> {
        self.connection.with_retries(|| lookup::missing_rows(&self.connection, rows)).await
    }

    async fn copy_from_history(&self, rows: &[Row<'_>]) -> Result<()> {
        let connection = &*self.connection;
        let ttl = connection.schema.options().ttl_seconds();
        let copy = |rows: Vec<_>| async move {
            copy_missing(connection, &by_key_and_time(&rows, ttl), connection.timeout()).await
        };
        connection.with_retries(|| in_pieces(rows, copy)).await.map(drop)
    }
}

pub(crate) fn new_token() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn with_advice(error: Error) -> Error {
    let advice = if error.is_transient() {
        "Some of the commits may be stored. Writing the same commits again is safe, and may succeed."
    } else {
        "Some of the commits may be stored. Writing the same commits again is safe, but fails until the cause is fixed."
    };
    error.with_advice(advice)
}
