//! A place in the table, and whether that place still means what it meant.
//!
//! Events are read in the order of their transactions' ids and their keys. Those ids belong to one history of one
//! server: after a restore, new events can get ids that a follower has passed. So a position also describes its event's
//! row. Its text is a stored format: `start`, or the JSON list of [`Position`]'s fields.

use clickhouse_sink::RecordedEvent;
use std::fmt;

use sha2::{Digest, Sha256};

/// The position before all events.
pub(super) const START: &str = "start";

/// What the server says before a page is read.
pub(super) struct Status {
    /// Every transaction with a lower id has ended.
    pub(super) horizon: i64,
    /// No transaction with this id or a higher one has ended.
    pub(super) next_xid: i64,
    /// The highest id that an event has.
    pub(super) newest_xid: Option<i64>,
    /// Changes when the server starts or the table is replaced. Only then can events have been lost.
    pub(super) run: String,
    /// The number of the column of ids. It changes when that column is made again.
    pub(super) column: i64,
}

/// The place after one event.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Position {
    pub(super) xid: i64,
    pub(super) tenant_id: String,
    pub(super) aggregate_id: String,
    pub(super) version: i64,
    /// A hash of the event's time and payload.
    digest: u32,
    /// The transaction that wrote the row. A restore from a dump writes every row again.
    xmin: i64,
    run: String,
    column: i64,
}

/// Where reading goes on.
#[derive(Debug, PartialEq)]
pub(super) enum Resume {
    AtPosition,
    /// The table has the position's event, but newer events may sort before that event.
    AtStart,
    /// The table has lost events that were read.
    Never,
}

impl Position {
    pub(super) fn after(event: &RecordedEvent, (xid, xmin): (i64, i64), status: &Status) -> Self {
        let nanos = event.time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let hash = Sha256::new().chain_update(nanos.to_be_bytes()).chain_update(&event.payload).finalize();
        Self {
            xid,
            tenant_id: event.tenant_id.clone(),
            aggregate_id: event.aggregate_id.clone(),
            version: event.version as i64,
            digest: u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]),
            xmin,
            run: status.run.clone(),
            column: status.column,
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (xid, tenant_id, aggregate_id, version, digest, xmin, run, column) = serde_json::from_str(text).ok()?;
        Some(Self { xid, tenant_id, aggregate_id, version, digest, xmin, run, column })
    }

    pub(super) fn is_same_place(&self, other: &Self) -> bool {
        (self.xid, &self.tenant_id, &self.aggregate_id, self.version)
            == (other.xid, &other.tenant_id, &other.aggregate_id, other.version)
    }

    /// Whether nothing can have been lost or renumbered since this position was made. If its event is gone, the event
    /// was erased.
    pub(super) fn is_current(&self, status: &Status) -> bool {
        (&self.run, self.column) == (&status.run, status.column) && self.xid < status.next_xid
    }

    /// For a position that is not current. `today` is the position after the event that now has this position's key.
    pub(super) fn resume(&self, today: Option<&Self>) -> Resume {
        match today.filter(|today| today.digest == self.digest) {
            None => Resume::Never,
            Some(it) if (it.xid, it.xmin, it.column) == (self.xid, self.xmin, self.column) => Resume::AtPosition,
            Some(_) => Resume::AtStart,
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { xid, tenant_id, aggregate_id, version, digest, xmin, run, column } = self;
        serde_json::json!([xid, tenant_id, aggregate_id, version, digest, xmin, run, column]).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_frozen_and_reads_back() {
        let status = Status { horizon: 9, next_xid: 9, newest_xid: Some(7), run: "1.5/16385".to_owned(), column: 8 };
        let position = Position::after(&RecordedEvent::new("a\"", 3, std::time::UNIX_EPOCH, "{}"), (7, 6), &status);
        let text = r#"[7,"","a\"",3,859509759,6,"1.5/16385",8]"#;
        assert_eq!((position.to_string().as_str(), Position::parse(text)), (text, Some(position)));
    }
}
