//! Reads pages and ranges of events.
//!
//! A sequence number is handed out before its transaction commits, so event 8 can appear after event 9. A transaction's
//! id is too, but the server knows which transactions are running. So a page has only the events of transactions that
//! are older than every running one.

use std::time::Duration;

use clickhouse_sink::{Error, ErrorKind, EventPage, EventRange, RecordedEvent, Result};
use futures_util::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{PgConnection, PgPool};
use tokio::time::{Instant, sleep};

use super::failure::{failed, refused};
use super::names::{Names, XID};
use super::position::{Position, Resume, START, Status};
use super::row;
use super::statements::Statements;

/// How long a read waits for running transactions, before it says which one it waits for.
const PATIENCE: Duration = Duration::from_secs(5);
/// The first and the longest pause between looks at the running transactions.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

const BLOCKER: &str = "
    SELECT concat(' (process ', pid, ', open since ' || date_trunc('second', xact_start), ')')
    FROM pg_stat_activity WHERE backend_xid::text = ($1 % 4294967296)::text LIMIT 1";

pub(super) struct Log<'a> {
    pub(super) pool: &'a PgPool,
    pub(super) names: &'a Names,
    pub(super) statements: &'a Statements,
}

impl Log<'_> {
    pub(super) async fn read(&self, after: Option<&str>, limit: usize) -> Result<EventPage> {
        let position = match after.filter(|text| *text != START).map(Position::parse) {
            Some(None) => return Ok(EventPage::UnknownPosition),
            position => position.flatten(),
        };
        // The newest transaction that had an event when this read began. The last page must reach it.
        let mut goal = None;
        loop {
            // One connection, so that the status and the page are of one server.
            let mut connection = self.pool.acquire().await.map_err(failed)?;
            let status = self.status(&mut connection).await?;
            let Some((events, end)) = self.page(&mut connection, &status, position.as_ref(), limit).await? else {
                return Ok(EventPage::UnknownPosition);
            };
            drop(connection);
            let end = end.as_ref().map_or_else(|| START.to_owned(), Position::to_string);
            let goal = *goal.get_or_insert(status.newest_xid.unwrap_or(0));
            if events.len() >= limit {
                return Ok(EventPage::More(events, end));
            } else if goal < status.horizon {
                let has_moved = end != after.unwrap_or(START);
                return Ok(if has_moved { EventPage::Last(events, end) } else { EventPage::CaughtUp });
            }
            match self.wait_until_ended(goal).await {
                Err(_) if !events.is_empty() => return Ok(EventPage::More(events, end)),
                waited => waited?,
            }
        }
    }

    async fn status(&self, connection: &mut PgConnection) -> Result<Status> {
        let status = sqlx::query_as(&self.statements.status).fetch_one(connection).await.map_err(failed)?;
        let (horizon, next_xid, newest_xid, run, column) = status;
        match newest_xid {
            Some(newest) if newest >= next_xid => Err(refused(format!(
                "the transaction ids have gone back, as after a restore from a dump: {table} has the id {newest}, and \
                 the server is at {next_xid}, so new events would sort before old ones. Run this SQL, and the next \
                 follower reads the table again:\nALTER TABLE {table} DROP COLUMN {XID};\n{migration}",
                table = self.names.table(),
                migration = self.names.migration()
            ))),
            _ => Ok(Status { horizon, next_xid, newest_xid, run, column }),
        }
    }

    /// The events after a position and below the horizon, and the position after those. `None` if events are lost.
    async fn page(
        &self,
        connection: &mut PgConnection,
        status: &Status,
        mut after: Option<&Position>,
        limit: usize,
    ) -> Result<Option<(Vec<RecordedEvent>, Option<Position>)>> {
        if let Some(position) = after.filter(|position| !position.is_current(status)) {
            match position.resume(self.find(connection, status, position, position.version).await?.as_ref()) {
                Resume::AtPosition => {}
                Resume::AtStart => after = None,
                Resume::Never => return Ok(None),
            }
        }
        let Some(after) = after else {
            let query = sqlx::query(&self.statements.first_page).bind(status.horizon.to_string()).bind(limit as i64);
            let rows = query.fetch_all(&mut *connection).await.map_err(failed)?;
            let end = self.position_after(rows.last(), status)?;
            self.refuse_null_keys(connection, end.as_ref().filter(|_| rows.len() == limit)).await?;
            return Ok(Some((self.events(&rows)?, end)));
        };

        // The position's own event is read too, so that the position always describes a row as that row is now.
        let mut rows = self.rows(connection, &self.statements.page, status, after, limit + 1).await?;
        let is_there = self.position_after(rows.first(), status)?.is_some_and(|first| first.is_same_place(after));
        // An erasure takes a whole stream. If the stream's start is still there, its end was lost.
        if !is_there && self.find(connection, status, after, 0).await?.is_some_and(|first| first.xid <= after.xid) {
            return Ok(None);
        }
        rows.truncate(limit + usize::from(is_there));
        let events = self.events(&rows[usize::from(is_there)..])?;
        if rows.is_empty() {
            rows = self.rows(connection, &self.statements.before, status, after, 1).await?;
        }
        let end = self.position_after(rows.last(), status)?;
        self.refuse_null_keys(connection, end.as_ref().filter(|end| events.len() == limit && end.xid != after.xid))
            .await?;
        Ok(Some((events, end)))
    }

    /// The position after the first event of this position's stream, from this version up to the position's.
    async fn find(
        &self,
        connection: &mut PgConnection,
        status: &Status,
        position: &Position,
        first_version: i64,
    ) -> Result<Option<Position>> {
        let query = sqlx::query(&self.statements.ranges).bind([&position.tenant_id]).bind([&position.aggregate_id]);
        let row = query.bind([first_version]).bind([position.version]).fetch_optional(connection).await;
        self.position_after(row.map_err(failed)?.as_ref(), status)
    }

    async fn rows(
        &self,
        connection: &mut PgConnection,
        sql: &str,
        status: &Status,
        place: &Position,
        limit: usize,
    ) -> Result<Vec<PgRow>> {
        let query = sqlx::query(sql).bind(status.horizon.to_string()).bind(limit as i64).bind(place.xid.to_string());
        let query = query.bind(&place.tenant_id).bind(&place.aggregate_id).bind(place.version);
        query.fetch_all(connection).await.map_err(failed)
    }

    /// If a page ends within a transaction, the next page would skip that transaction's rows with a NULL in their key.
    async fn refuse_null_keys(&self, connection: &mut PgConnection, cut: Option<&Position>) -> Result<()> {
        let (Some(sql), Some(cut)) = (&self.statements.null_key, cut) else { return Ok(()) };
        self.events(&sqlx::query(sql).bind(cut.xid.to_string()).fetch_all(connection).await.map_err(failed)?).map(drop)
    }

    pub(super) async fn load(&self, ranges: &[EventRange], mut each: impl FnMut(RecordedEvent)) -> Result<()> {
        let texts = |of: fn(&EventRange) -> &str| Vec::from_iter(ranges.iter().map(of));
        let number = |version: &u64| i64::try_from(*version).unwrap_or(i64::MAX);
        let mut rows = sqlx::query(&self.statements.ranges)
            .bind(texts(|range| &range.tenant_id))
            .bind(texts(|range| &range.aggregate_id))
            .bind(Vec::from_iter(ranges.iter().map(|range| number(range.versions.start()))))
            .bind(Vec::from_iter(ranges.iter().map(|range| number(range.versions.end()))))
            .fetch(self.pool);
        while let Some(row) = rows.try_next().await.map_err(failed)? {
            each(self.event(&row)?);
        }
        Ok(())
    }

    pub(super) async fn wait_for_writers(&self) -> Result<()> {
        // A snapshot does not show a running transaction whose id is higher than any that has ended. A new id is higher
        // than all. A standby hands out no ids.
        let sql = "SELECT (CASE WHEN pg_is_in_recovery() THEN pg_snapshot_xmax(pg_current_snapshot()) \
                   ELSE pg_current_xact_id() END)::text::int8 - 1";
        self.wait_until_ended(sqlx::query_scalar(sql).fetch_one(self.pool).await.map_err(failed)?).await
    }

    /// Waits until every transaction up to this one has ended.
    async fn wait_until_ended(&self, xid: i64) -> Result<()> {
        let (start, mut pause) = (Instant::now(), PAUSES[0]);
        loop {
            let sql = "SELECT pg_snapshot_xmin(pg_current_snapshot())::text::int8";
            let oldest: i64 = sqlx::query_scalar(sql).fetch_one(self.pool).await.map_err(failed)?;
            if oldest > xid {
                return Ok(());
            } else if start.elapsed() > PATIENCE {
                let about = sqlx::query_scalar(BLOCKER).bind(oldest).fetch_optional(self.pool).await.map_err(failed)?;
                let message = format!(
                    "the open transaction {oldest}{} holds reading back, as it may yet add events: commit it or end it",
                    about.unwrap_or_else(|| " (see `pg_prepared_xacts`, or the primary server)".to_owned())
                );
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            sleep(pause).await;
            pause = PAUSES[1].min(pause * 2);
        }
    }

    fn event(&self, row: &PgRow) -> Result<RecordedEvent> {
        row::event(row, self.names, self.statements.has_timestamp)
    }

    fn events(&self, rows: &[PgRow]) -> Result<Vec<RecordedEvent>> {
        rows.iter().map(|row| self.event(row)).collect()
    }

    fn position_after(&self, row: Option<&PgRow>, status: &Status) -> Result<Option<Position>> {
        row.map(|row| Ok(Position::after(&self.event(row)?, row::transactions(row)?, status))).transpose()
    }
}
