//! The requests of one read, on one connection, so that the status and the events are of one server.

use clickhouse_sink::{EventRange, RecordedEvent, Result};
use futures_util::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::{Executor, PgPool, Postgres};

use super::failure::failed;
use super::position::{Position, Stamp};
use super::request::{SETTINGS, value, values};
use super::row;
use super::statements::{Statements, column};
use super::status::Status;

pub(super) struct Session<'a> {
    pub(super) connection: PoolConnection<Postgres>,
    pub(super) statements: &'a Statements,
    pub(super) status: Status,
}

/// An event, and where it is in the table.
pub(super) struct Found {
    pub(super) event: RecordedEvent,
    pub(super) ordinal: i64,
    /// A query does not show which transaction has written the row.
    xmin: Option<i64>,
}

impl<'a> Session<'a> {
    pub(super) async fn start(pool: &PgPool, statements: &'a Statements) -> Result<Self> {
        let mut connection = pool.acquire().await.map_err(failed)?;
        let status = Status::read(&mut connection, &statements.names, &statements.status).await?;
        Ok(Self { connection, statements, status })
    }

    /// Whether the status is out of date, as after a `TRUNCATE` since the session began.
    pub(super) async fn has_changed(&mut self) -> Result<bool> {
        let now = Status::read(&mut self.connection, &self.statements.names, &self.statements.status).await?;
        Ok(!self.status.stamp.holds_for(&now.stamp))
    }

    /// Whether this is the position's own event. A counted version may have shifted.
    pub(super) fn is_at(&self, position: &Position, Found { event, ordinal, .. }: &Found) -> bool {
        (position.ordinal, &position.tenant_id, &position.aggregate_id)
            == (*ordinal, &event.tenant_id, &event.aggregate_id)
            && (self.statements.names.counts_versions() || position.version as u64 == event.version)
    }

    pub(super) async fn events(&mut self, sql: &str) -> Result<Vec<Found>> {
        let Statements { names, forms, .. } = self.statements;
        let found = |row: &PgRow| -> Result<Found> {
            let (ordinal, xmin) = (value(row, row::ORDINAL)?.unwrap_or_default(), value(row, row::XMIN)?);
            Ok(Found { event: row::event(row, names, forms)?, ordinal, xmin })
        };
        // Each row is freed before the next arrives.
        let (sql, mut events) = (format!("{SETTINGS} {sql}"), Vec::new());
        let mut rows = self.connection.fetch(sql.as_str());
        while let Some(row) = rows.try_next().await.map_err(failed)? {
            events.push(found(&row)?);
        }
        Ok(events)
    }

    /// The first event of this position's stream, from this version up to the position's.
    pub(super) async fn find(&mut self, position: &Position, first_version: i64) -> Result<Option<Found>> {
        let versions = first_version as u64..=position.version as u64;
        let range = EventRange::new(&position.tenant_id, &position.aggregate_id, versions);
        Ok(self.events(&(self.statements.ranges(&[&range], i64::MAX, true) + " LIMIT 1")).await?.pop())
    }

    pub(super) async fn position_after(&mut self, found: &Found, stamp: Stamp) -> Result<Position> {
        let xmin = match found.xmin {
            Some(xmin) => xmin,
            // The rows from before the migration are of many transactions, and no new event can sort before them.
            None if found.ordinal == 0 => 0,
            None => {
                // For an ordinal with many rows, the planner would answer `=` by scanning the table.
                let (rows, ordinal) =
                    (self.statements.table_rows(">=", found.ordinal), self.statements.names.ordinal());
                let sql = format!("SELECT e.xmin {rows} ORDER BY {} LIMIT 1", column(ordinal));
                values(&mut self.connection, &sql).await?.pop().unwrap_or_default()
            }
        };
        Ok(Position::after(&found.event, found.ordinal, xmin, stamp))
    }
}
