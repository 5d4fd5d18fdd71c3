//! The hash of a row's exact text, which the server and the client both compute. Equal hashes spare a comparison the
//! reading of that text.

use twox_hash::XxHash64;

use crate::commit::row::borrowed_row::Row;
use crate::commit::row::digest::IDS;
use crate::schema::table::TableKind;

/// The SQL for the hash of a row of this table.
pub(crate) fn row_hash(kind: TableKind) -> String {
    let hash = |texts: &str| {
        let shared = format!("toString(version), toString(toUnixTimestamp64Milli(commit_time)), {IDS}");
        format!("xxHash64(concatWithSeparator('\\0', {shared}, {texts}))")
    };
    let headers =
        "arrayStringConcat(arrayMap((k, v) -> concat(k, '\\0', v, '\\0'), mapKeys(headers), mapValues(headers)))";
    let state = hash(&format!("toString(toUInt8(deleted)), {headers}, state"));
    match kind {
        TableKind::Events => hash("toString(sequence), event_name, event_revision, payload"),
        TableKind::History => {
            let event = hash("toString(n), e.1, e.2, e.3");
            format!("{state} + arraySum(arrayMap((e, n) -> {event}, events, arrayEnumerate(events)))")
        }
        _ => state,
    }
}

/// The hashes of one commit's rows.
#[derive(Clone, Copy)]
pub(crate) struct RowHashes {
    /// Of its row in the state table.
    pub(crate) state: u64,
    /// The sum for its rows in the events table.
    pub(crate) events: u64,
}

impl RowHashes {
    pub(crate) fn of(row: &Row<'_>) -> Self {
        let headers = &row.metadata().headers;
        let headers = String::from_iter(headers.iter().flat_map(|(name, value)| [name, "\0", value, "\0"]));
        let state = hash(row, &[if row.deleted { b"1" } else { b"0" }, headers.as_bytes(), row.state()]);
        Self { state, events: event_hashes(row).fold(0, u64::wrapping_add) }
    }

    /// The sum of the hashes of the commit's rows in this table.
    pub(crate) fn in_table(self, kind: TableKind) -> u64 {
        match kind {
            TableKind::Events => self.events,
            TableKind::History => self.state.wrapping_add(self.events),
            _ => self.state,
        }
    }
}

/// The hash of each of the commit's rows in the events table.
pub(crate) fn event_hashes(row: &Row<'_>) -> impl Iterator<Item = u64> {
    let of_event = |([name, revision, payload], sequence): ([&[u8]; 3], u32)| {
        hash(row, &[sequence.to_string().as_bytes(), name, revision, payload])
    };
    row.events().zip(1..).map(of_event)
}

fn hash(row: &Row<'_>, texts: &[&[u8]]) -> u64 {
    let mut text = Vec::with_capacity(row.size() + 64);
    text.extend(format!("{}\0{}", row.version, row.millis).as_bytes());
    for part in row.metadata().ids().map(str::as_bytes).iter().chain(texts) {
        text.push(0);
        text.extend(*part);
    }
    XxHash64::oneshot(0, &text)
}
