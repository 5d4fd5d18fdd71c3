//! A place in the table.
//!
//! Events are read in the order of their *ordinals* and their keys. An ordinal is the value of a serial column, or the
//! id of the inserting transaction. Either belongs to one history of one server: after a restore or a crash, new events
//! can get ordinals that a follower has passed. So a position also describes its event's row, and the server at that
//! time.
//!
//! Its text is a stored format: `start`, or a JSON list. An earlier release reads the same list, and compares the text
//! of the [`Stamp`] in it as a whole.

use std::fmt;

use clickhouse_sink::RecordedEvent;
use sha2::{Digest, Sha256};

/// The position before all events.
pub(super) const START: &str = "start";

/// The place after one event.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Position {
    pub(super) ordinal: i64,
    pub(super) tenant_id: String,
    pub(super) aggregate_id: String,
    pub(super) version: i64,
    /// A hash of the event's time and payload.
    pub(super) digest: u32,
    /// The transaction that wrote the row. A restore from a dump writes every row again.
    pub(super) xmin: i64,
    pub(super) stamp: Stamp,
}

/// The server and the table, when a page was read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Stamp {
    /// When the server started.
    pub(super) started: String,
    /// The table's oid.
    pub(super) table: i64,
    /// The number of the column of ordinals. It changes when that column is made again, or another is used.
    pub(super) column: i64,
    /// A position of an earlier release has none.
    pub(super) history: Option<History>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct History {
    /// Where in the write-ahead log the last recovery has ended. A crash of one backend changes only this.
    pub(super) recovered_to: i64,
    /// A hash of the files of the table, its partitions and its sequence. `TRUNCATE` changes that.
    pub(super) files: i64,
    /// Every event up to the position was committed before this place in the write-ahead log.
    pub(super) wal: i64,
    /// Every transaction with a lower id had ended.
    pub(super) oldest_xid: i64,
    /// No transaction with this id or a higher one had ended.
    pub(super) next_xid: i64,
}

impl Stamp {
    /// Whether nothing can have been lost, renumbered or attached between this stamp and a later one.
    pub(super) fn holds_for(&self, later: &Self) -> bool {
        let is_same =
            |(one, other): (History, History)| (one.recovered_to, one.files) == (other.recovered_to, other.files);
        (&self.started, self.table, self.column) == (&later.started, later.table, later.column)
            && self.history.zip(later.history).is_none_or(is_same)
    }

    fn parse(text: &str, column: i64) -> Option<Self> {
        let (started, numbers) = text.split_once('/')?;
        let numbers = numbers.split('/').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?;
        let history = match numbers[1..] {
            [recovered_to, files, wal, oldest_xid, next_xid, ..] => {
                Some(History { recovered_to, files, wal, oldest_xid, next_xid })
            }
            _ => None,
        };
        Some(Self { started: started.to_owned(), table: numbers[0], column, history })
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.started, self.table)?;
        let Some(History { recovered_to, files, wal, oldest_xid, next_xid }) = self.history else { return Ok(()) };
        write!(f, "/{recovered_to}/{files}/{wal}/{oldest_xid}/{next_xid}")
    }
}

impl Position {
    pub(super) fn after(event: &RecordedEvent, ordinal: i64, xmin: i64, stamp: Stamp) -> Self {
        Self {
            ordinal,
            tenant_id: event.tenant_id.clone(),
            aggregate_id: event.aggregate_id.clone(),
            version: event.version as i64,
            digest: digest(event),
            xmin,
            stamp,
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (ordinal, tenant_id, aggregate_id, version, digest, xmin, stamp, column): (_, _, _, _, _, _, String, _) =
            serde_json::from_str(text).ok()?;
        Some(Self { ordinal, tenant_id, aggregate_id, version, digest, xmin, stamp: Stamp::parse(&stamp, column)? })
    }

    /// The text of a position, where `None` is the start.
    pub(super) fn text(position: Option<&Self>) -> String {
        let Some(Self { ordinal, tenant_id, aggregate_id, version, digest, xmin, stamp }) = position else {
            return START.to_owned();
        };
        serde_json::json!([ordinal, tenant_id, aggregate_id, version, digest, xmin, stamp.to_string(), stamp.column])
            .to_string()
    }
}

pub(super) fn digest(event: &RecordedEvent) -> u32 {
    let nanos = event.time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos();
    let hash = Sha256::new().chain_update(nanos.to_be_bytes()).chain_update(event.payload_bytes()).finalize();
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_frozen_and_reads_back() {
        let history = History { recovered_to: 1, files: -2, wal: 3, oldest_xid: 4, next_xid: 5 };
        for (history, text) in [
            (None, r#"[7,"","a\"",3,859509759,6,"1.5/16385",8]"#),
            (Some(history), r#"[7,"","a\"",3,859509759,6,"1.5/16385/1/-2/3/4/5",8]"#),
        ] {
            let stamp = Stamp { started: "1.5".to_owned(), table: 16385, column: 8, history };
            let position = Position::after(&RecordedEvent::new("a\"", 3, std::time::UNIX_EPOCH, "{}"), 7, 6, stamp);
            assert_eq!((Position::text(Some(&position)).as_str(), Position::parse(text)), (text, Some(position)));
        }
    }
}
