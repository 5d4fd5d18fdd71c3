//! The write path: sends each insert until it is acknowledged, and makes sure that a retried one is stored.

use std::sync::Arc;

use tracing::Instrument;

use super::connection::{Connection, Views};
use super::copy::copy_missing;
use super::failure::ACCESS_DENIED;
use super::insert::{self, Insert};
use super::keys::{at_their_times, in_pieces};
use super::lookup::{self, MissingRow};
use super::monitor::SchemaMonitor;
use super::native::header_bytes;
use super::preflight::Preflight;
use super::repair::Repair;
use super::unconfirmed::UnconfirmedInserts;
use crate::commit::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::table::TableKind;

/// The server can crash during a repair too.
const REPAIR_ATTEMPTS: usize = 2;

pub(super) struct Delivery {
    pub(super) connection: Arc<Connection>,
    pub(super) monitor: Arc<SchemaMonitor>,
    preflight: Preflight,
    unconfirmed: UnconfirmedInserts,
}

impl Delivery {
    pub(super) fn new(connection: Arc<Connection>, monitor: Arc<SchemaMonitor>) -> Self {
        let unconfirmed = UnconfirmedInserts::new(connection.schema.options().deduplication_window);
        Self { connection, monitor, preflight: Preflight::default(), unconfirmed }
    }

    pub(super) async fn write(&self, rows: &[&Row]) -> Result<()> {
        self.write_inserts(rows, insert::split(rows, self.connection.schema.options())).await
    }

    /// Stores the inserts that `rows` were split into.
    pub(super) async fn write_inserts(&self, rows: &[&Row], inserts: impl Iterator<Item = Insert>) -> Result<()> {
        let write = async {
            let mut superseded = rows.len();
            for insert in inserts {
                self.connection.with_retries(|| self.store(rows, &insert)).await?;
                superseded -= insert.positions.len();
            }
            self.connection.stats.update(|stats| stats.commits += superseded as u64);
            Ok(())
        };
        self.traced(rows, write).await
    }

    /// Stores the rows even if the server has seen them before. Every attempt has a new token, so an
    /// acknowledgement always means that these very rows are stored.
    pub(super) async fn write_again(&self, rows: &[&Row]) -> Result<()> {
        let write = async {
            for insert in insert::split(rows, self.connection.schema.options()) {
                self.connection.with_retries(|| async { self.send(&insert, &new_token(), Views::Run).await }).await?;
                self.count(&insert);
            }
            self.connection.stats.update(|stats| stats.commits += rows.len() as u64);
            Ok(())
        };
        self.traced(rows, write).await
    }

    /// Writes those of the rows that a table lacks, whatever tokens the server remembers, and counts them.
    pub(super) async fn write_missing(&self, rows: &[&Row]) -> Result<usize> {
        let write = async {
            let rows = Vec::from_iter(insert::sorted_positions(rows).into_iter().map(|position| rows[position]));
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
        if rows.is_empty() { Ok(0) } else { self.traced(rows, write).await }
    }

    /// Runs a write in its span, once every row has passed the limits, and counts a failure.
    async fn traced<T>(&self, rows: &[&Row], write: impl Future<Output = Result<T>>) -> Result<T> {
        let span = self.span(rows.len());
        let outcome = match rows.iter().try_for_each(|row| row.check_size()) {
            Ok(()) => write.instrument(span.clone()).await.map_err(with_advice),
            Err(error) => Err(error),
        };
        outcome.inspect_err(|error| {
            tracing::error!(parent: &span, %error, "commits were not stored");
            self.connection.stats.update(|stats| stats.failures += 1);
        })
    }

    pub(super) fn span(&self, commits: usize) -> tracing::Span {
        tracing::info_span!("clickhouse_sink.write", table = self.connection.schema.target(), commits)
    }

    /// One attempt to store one of the inserts that `rows` were split into.
    pub(super) async fn store(&self, rows: &[&Row], insert: &Insert) -> Result<()> {
        if self.unconfirmed.add(&insert.token) {
            let rows = insert.rows(rows);
            let views = self.views_for_retry(&rows).await?;
            self.send(insert, &insert.token, views).await?;
            self.confirm(&rows, views).await?;
        } else {
            self.send(insert, &insert.token, Views::Run).await?;
        }
        self.unconfirmed.remove(&insert.token);
        self.count(insert);
        self.connection.stats.update(|stats| stats.commits += insert.positions.len() as u64);
        Ok(())
    }

    fn count(&self, insert: &Insert) {
        let bytes = insert.body.len() - header_bytes(self.connection.schema.options().history);
        tracing::debug!(commits = insert.positions.len(), bytes, token = insert.token, "stored");
        self.connection.stats.update(|stats| {
            stats.bytes += bytes as u64;
            stats.inserts += 1;
        });
    }

    async fn send(&self, insert: &Insert, token: &str, views: Views) -> Result<()> {
        self.monitor.ensure_writable().await?;
        let mark = self.preflight.run(&self.connection).await?;
        self.connection.insert(insert, &format!("{token}{mark}"), views).await.inspect_err(|error| {
            self.preflight.invalidate();
            if !error.is_transient() {
                self.monitor.invalidate();
            }
        })
    }

    /// A catch-up may have copied the events of a failed insert. It gives the table no token, so the retry
    /// would store them again. Such a retry skips the materialized views, unless the user has some of their
    /// own, which may still lack the rows.
    async fn views_for_retry(&self, rows: &[&Row]) -> Result<Views> {
        let (connection, schema) = (&*self.connection, &self.connection.schema);
        // This may run a catch-up, so it comes first.
        self.monitor.ensure_writable().await?;
        let can_skip = async {
            Ok(lookup::has_any_event(connection, rows).await?
                && connection.catalog().await?.most_views_on(&schema.local_name(TableKind::History))
                    <= schema.materialized_views().len())
        };
        match can_skip.await {
            Ok(true) => Ok(Views::Skip),
            Err(error) if Error::is_transient(&error) => Err(error),
            // If a table or a grant is missing, the insert itself gives the better error.
            _ => Ok(Views::Run),
        }
    }

    /// A table records an insert's token just before it stores the rows. If the server dies in between, or a
    /// replica loses the part, that table acknowledges every retry and stores none. So look for the rows.
    async fn confirm(&self, rows: &[&Row], views: Views) -> Result<()> {
        let missing = match self.missing_rows(rows).await {
            Err(error) if error.code() == Some(ACCESS_DENIED) && views == Views::Run => {
                tracing::warn!(%error, "a retried insert cannot be confirmed without `SELECT`");
                return Ok(());
            }
            missing => missing?,
        };
        if !missing.is_empty() {
            tracing::warn!(commits = missing.len(), "a table lacks commits that the server acknowledged; repairing it");
            self.connection.stats.update(|stats| stats.repairs += 1);
            // The cause may be a materialized view that was dropped.
            self.monitor.invalidate();
        }
        self.repair(missing).await?;
        if views == Views::Skip {
            // The look-up compares keys only, and the tables may have an earlier form of these commits.
            self.copy_from_history(rows).await?;
        }
        // The retry may have closed a gap that the sink had found.
        self.monitor.resume_catch_up().await;
        Ok(())
    }

    /// Puts the rows into the tables that lack them, and into no other.
    async fn repair(&self, mut missing: Vec<MissingRow<'_>>) -> Result<()> {
        let mut attempts = 0..REPAIR_ATTEMPTS;
        while !missing.is_empty() {
            if attempts.next().is_none() {
                let message = "ClickHouse acknowledged commits, but its tables do not show them: \
                               check the tables for a row policy or an unusual TTL";
                return Err(Error::new(ErrorKind::Rejected, message));
            }
            let repair = Repair::of(&missing);
            self.resend(&repair.into_all_tables, Views::Run).await?;
            self.resend(&repair.into_history_only, Views::Skip).await?;
            self.copy_from_history(&repair.from_history).await?;
            // Another look-up could reach a replica that lags.
            if self.connection.schema.options().topology.replicated {
                break;
            }
            missing = self.missing_rows(&Vec::from_iter(missing.iter().map(|one| one.row))).await?;
        }
        Ok(())
    }

    /// Sends the rows with tokens that the server has never seen.
    async fn resend(&self, rows: &[&Row], views: Views) -> Result<()> {
        for insert in insert::split(rows, self.connection.schema.options()) {
            let token = new_token();
            self.connection.with_retries(|| self.send(&insert, &token, views)).await?;
            self.count(&insert);
        }
        Ok(())
    }

    async fn missing_rows<'a>(&self, rows: &[&'a Row]) -> Result<Vec<MissingRow<'a>>> {
        self.connection.with_retries(|| lookup::missing_rows(&self.connection, rows)).await
    }

    async fn copy_from_history(&self, rows: &[&Row]) -> Result<()> {
        let connection = &*self.connection;
        let ttl = connection.schema.options().ttl_seconds();
        let copy = |rows: Vec<_>| async move { copy_missing(connection, &at_their_times(&rows, ttl)).await };
        connection.with_retries(|| in_pieces(rows, copy)).await.map(drop)
    }
}

pub(super) fn new_token() -> String {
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
