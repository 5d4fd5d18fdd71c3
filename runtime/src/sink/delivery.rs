//! The write path: sends each insert until it is acknowledged, and makes sure that a retried one is stored.

use std::sync::Arc;

use tracing::Instrument;

use super::connection::{Connection, Views};
use super::failure::ACCESS_DENIED;
use super::insert::{self, Insert};
use super::lookup::{self, MissingRow};
use super::monitor::SchemaMonitor;
use super::repair::Repair;
use super::unconfirmed::UnconfirmedInserts;
use crate::commit::row::Row;
use crate::drift::catch_up::{self, Scope};
use crate::error::{Error, ErrorKind, Result};

/// The server can crash during a repair too.
const REPAIR_ATTEMPTS: usize = 2;

pub(super) struct Delivery {
    pub(super) connection: Arc<Connection>,
    monitor: Arc<SchemaMonitor>,
    unconfirmed: UnconfirmedInserts,
}

impl Delivery {
    pub(super) fn new(connection: Arc<Connection>, monitor: Arc<SchemaMonitor>) -> Self {
        Self { connection, monitor, unconfirmed: UnconfirmedInserts::default() }
    }

    pub(super) async fn write(&self, rows: &[&Row]) -> Result<()> {
        let sizes = rows.iter().try_for_each(|row| row.check_size());
        sizes.inspect_err(|_| self.connection.stats.update(|stats| stats.failures += 1))?;
        self.write_inserts(rows, insert::split(rows, self.connection.schema.options())).await
    }

    /// Stores the inserts that `rows` were split into.
    pub(super) async fn write_inserts(&self, rows: &[&Row], inserts: impl Iterator<Item = Insert>) -> Result<()> {
        let table = self.connection.schema.target();
        let span = tracing::info_span!("clickhouse_sink.write", table, commits = rows.len());
        let write = async {
            for insert in inserts {
                self.store(rows, &insert).await.map_err(with_advice)?;
            }
            Ok(())
        };
        write.instrument(span.clone()).await.inspect_err(|error: &Error| {
            tracing::error!(parent: &span, %error, "commits were not stored");
            self.connection.stats.update(|stats| stats.failures += 1);
        })
    }

    /// Writes those of the rows that a table lacks, whatever tokens the server remembers, and counts them.
    pub(super) async fn write_missing(&self, rows: &[&Row]) -> Result<usize> {
        rows.iter().try_for_each(|row| row.check_size())?;
        let missing = lookup::missing_rows(&self.connection, rows).await?;
        let count = missing.len();
        self.repair(missing).await?;
        self.connection.stats.update(|stats| stats.commits += count as u64);
        Ok(count)
    }

    async fn store(&self, rows: &[&Row], insert: &Insert) -> Result<()> {
        let was_retried = self.send(insert, Views::Run).await?;
        // Replicated tables record a token and its rows at once.
        if was_retried && !self.connection.schema.options().topology.replicated {
            self.confirm(&Vec::from_iter(insert.positions.iter().map(|&at| rows[at]))).await?;
        }
        self.unconfirmed.remove(&insert.token);
        let (commits, bytes) = (insert.positions.len(), insert.body.len());
        tracing::debug!(commits, bytes, token = insert.token, "stored");
        self.connection.stats.update(|stats| {
            stats.commits += commits as u64;
            stats.bytes += bytes as u64;
            stats.inserts += 1;
        });
        Ok(())
    }

    /// Sends the insert until it is acknowledged. Returns whether an earlier attempt, in this call or
    /// another, went unacknowledged.
    async fn send(&self, insert: &Insert, views: Views) -> Result<bool> {
        let attempt = || async {
            self.monitor.ensure_writable().await?;
            let was_sent_before = self.unconfirmed.add(&insert.token);
            let sent = self.connection.insert(insert, views).await;
            if sent.as_ref().is_err_and(|error| !error.is_transient()) {
                self.monitor.invalidate();
            }
            sent.map(|()| was_sent_before)
        };
        self.connection.with_retries(attempt).await
    }

    /// A table records an insert's token just before it stores the rows. If the server dies in between,
    /// that table acknowledges every retry and stores none. So after a retry, look for the rows.
    async fn confirm(&self, rows: &[&Row]) -> Result<()> {
        let missing = match lookup::missing_rows(&self.connection, rows).await {
            Err(error) if error.code() == Some(ACCESS_DENIED) => {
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
        self.repair(missing).await
    }

    /// Puts the rows into the tables that lack them, and into no other.
    async fn repair(&self, mut missing: Vec<MissingRow<'_>>) -> Result<()> {
        let connection = &self.connection;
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
            for rows in repair.from_history.chunks(lookup::KEYS_PER_QUERY) {
                let keys = Vec::from_iter(rows.iter().map(|row| (&*row.tenant_id, &*row.aggregate_id, row.version)));
                for view in connection.schema.materialized_views() {
                    let sql = catch_up::statement(&connection.schema, view.fills, Scope::Only(&keys));
                    connection.with_retries(|| connection.fill(&sql)).await?;
                }
            }
            // Another look-up could reach a replica that lags.
            if connection.schema.options().topology.replicated {
                break;
            }
            missing = lookup::missing_rows(connection, &Vec::from_iter(missing.iter().map(|one| one.row))).await?;
        }
        Ok(())
    }

    /// Sends the rows with tokens that the server has never seen.
    async fn resend(&self, rows: &[&Row], views: Views) -> Result<()> {
        for insert in insert::split(rows, self.connection.schema.options()) {
            let insert = Insert { token: format!("repair-{:032x}", fastrand::u128(..)), ..insert };
            let sent = self.send(&insert, views).await;
            self.unconfirmed.remove(&insert.token);
            sent?;
        }
        Ok(())
    }
}

fn with_advice(error: Error) -> Error {
    let advice = if error.is_transient() {
        "Some of the commits may be stored. Writing the same commits again is safe, and may succeed."
    } else {
        "Some of the commits may be stored. Writing the same commits again is safe, but fails until the cause is fixed."
    };
    error.with_advice(advice)
}
