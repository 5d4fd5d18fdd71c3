//! What is sorted: a commit's key, and the hashes of that commit or of one of its rows.
//!
//! A record is the tenant and the id, each ended by a byte that UTF-8 never has, then the version, a tag and some
//! numbers. So the records of a commit sort together, and an aggregate's commits sort by version.

use twox_hash::XxHash64;

use crate::commit::row::digest::{Digest, IDS, Lists};
use crate::commit::row::owned_row::OwnedRow;
use crate::schema::table::TableKind;
use crate::sink::compare::wanted::Content;

const END_OF_TEXT: u8 = 0xff;

/// A table's tag is its place here. The source's tag comes after those.
const TABLES: [TableKind; 3] = [TableKind::History, TableKind::Events, TableKind::State];

/// A commit of the source.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub(super) content: Content,
    /// Whether a follower may have yet to store the commit.
    pub(super) is_recent: bool,
    /// The hash of its row in the state table, as the server computes it.
    pub(super) state_row: u64,
    /// The sum of the hashes of its rows in the events table.
    pub(super) event_rows: u64,
}

pub(super) enum Record {
    Commit(Expected),
    Row { table: TableKind, replica: u64, hash: u64 },
}

/// A row of [`hash_query`]: a commit's key, the number of an event or 0, the row's hash, and its replica.
pub(super) type HashedRow = (String, String, u64, u64, u64, u64);

/// Hashes each row's exact text, as [`of_commit`] does. A history row's hash is the sum of the other tables' hashes.
/// `table` and `replica` are SQL.
pub(super) fn hash_query(kind: TableKind, table: &str, replica: &str) -> String {
    let hash = |texts: &str| {
        let shared = format!("toString(toUnixTimestamp64Milli(commit_time)), {IDS}");
        format!("xxHash64(concatWithSeparator('\\0', {shared}, {texts}))")
    };
    let headers =
        "arrayStringConcat(arrayMap((k, v) -> concat(k, '\\0', v, '\\0'), mapKeys(headers), mapValues(headers)))";
    let state = hash(&format!("toString(toUInt8(deleted)), {headers}, state"));
    // `FINAL` would only drop copies from the other tables, and a copy that differs is worth a second look.
    let (sequence, hash, modifier) = match kind {
        TableKind::Events => ("sequence", hash("toString(sequence), event_name, event_revision, payload"), ""),
        TableKind::History => {
            let event = hash("toString(n), e.1, e.2, e.3");
            ("0", format!("{state} + arraySum(arrayMap((e, n) -> {event}, events, arrayEnumerate(events)))"), "")
        }
        _ => ("0", state, " FINAL"),
    };
    format!(
        "SELECT tenant_id, aggregate_id, version, {sequence} AS event_number, {hash} AS row_hash, {replica} AS replica \
         FROM {table}{modifier}"
    )
}

pub(super) fn of_row(
    kind: TableKind,
    (tenant_id, aggregate_id, version, sequence, hash, replica): HashedRow,
) -> Vec<u8> {
    let tag = TABLES.iter().position(|&table| table == kind).unwrap_or_default();
    record((&tenant_id, &aggregate_id, version), tag, &[hash, replica, sequence])
}

/// `number` counts the source's commits, so that of two commits with one key the later sorts last.
pub(super) fn of_commit(owned: &OwnedRow, number: u64, is_recent: bool) -> Vec<u8> {
    let row = owned.as_row();
    let Digest { millis, ids, headers, state, events } = Digest::of(&row, Lists::of(owned));
    let shared = format!("{millis}\0{}", row.metadata().ids().join("\0"));
    let (shared, hash) = (shared.as_bytes(), |texts: &[&[u8]]| XxHash64::oneshot(0, &texts.join(&0)));
    let all_headers =
        String::from_iter(row.metadata().headers.iter().flat_map(|(name, value)| [name, "\0", value, "\0"]));
    let state_row = hash(&[shared, if row.deleted { b"1" } else { b"0" }, all_headers.as_bytes(), row.state()]);
    let event_row = |([name, revision, payload], sequence): ([&[u8]; 3], u32)| {
        hash(&[shared, sequence.to_string().as_bytes(), name, revision, payload])
    };
    let event_rows = row.events().zip(1..).map(event_row).fold(0, u64::wrapping_add);
    let flags = (row.size() as u64) << 2 | u64::from(owned.has_hash_order) << 1 | u64::from(is_recent);
    let numbers = [number, flags, state_row, event_rows, millis.cast_unsigned(), ids, headers, state, events];
    record((row.tenant_id, row.aggregate_id, row.version), TABLES.len(), &numbers)
}

fn record((tenant_id, aggregate_id, version): (&str, &str, u64), tag: usize, numbers: &[u64]) -> Vec<u8> {
    let mut record = Vec::with_capacity(tenant_id.len() + aggregate_id.len() + 11 + size_of_val(numbers));
    for text in [tenant_id, aggregate_id] {
        record.extend_from_slice(text.as_bytes());
        record.push(END_OF_TEXT);
    }
    record.extend(version.to_be_bytes());
    record.push(tag as u8);
    record.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
    record
}

/// The start of a record, up to its tag.
#[derive(Clone)]
pub(super) struct Key(Vec<u8>);

impl Key {
    pub(super) fn of(record: &[u8]) -> Self {
        let texts = record.split_inclusive(|&byte| byte == END_OF_TEXT).take(2).map(<[u8]>::len).sum::<usize>();
        Self(record[..texts + 8].to_vec())
    }

    pub(super) fn is_of(&self, record: &[u8]) -> bool {
        record.starts_with(&self.0)
    }

    pub(super) fn has_aggregate_of(&self, record: &[u8]) -> bool {
        record.starts_with(&self.0[..self.0.len() - 8])
    }

    /// The tenant, the id and the version.
    pub(super) fn parts(&self) -> (&str, &str, u64) {
        let mut parts = self.0.splitn(3, |&byte| byte == END_OF_TEXT);
        let [tenant_id, aggregate_id] =
            [(); 2].map(|()| str::from_utf8(parts.next().unwrap_or_default()).unwrap_or_default());
        (tenant_id, aggregate_id, self.version())
    }

    pub(super) fn version(&self) -> u64 {
        self.0.last_chunk().copied().map_or(0, u64::from_be_bytes)
    }

    /// What a record with this key says.
    pub(super) fn read(&self, record: &[u8]) -> Record {
        let (tag, numbers) = (record[self.0.len()], record[self.0.len() + 1..].as_chunks().0);
        let number = |at: usize| u64::from_be_bytes(numbers[at]);
        if let Some(&table) = TABLES.get(usize::from(tag)) {
            return Record::Row { table, replica: number(1), hash: number(0) };
        }
        let [_, flags, state_row, event_rows, millis, ids, headers, state, events] = std::array::from_fn(number);
        let content = Content {
            digest: Digest { millis: millis.cast_signed(), ids, headers, state, events },
            lists: if flags & 2 == 0 { Lists::Ordered } else { Lists::Unordered },
            bytes: (flags >> 2) as usize,
        };
        Record::Commit(Expected { content, is_recent: flags & 1 != 0, state_row, event_rows })
    }
}

impl Expected {
    /// The sum of the hashes of the commit's rows in this table.
    pub(super) fn hash_in(&self, kind: TableKind) -> u64 {
        match kind {
            TableKind::Events => self.event_rows,
            TableKind::History => self.state_row.wrapping_add(self.event_rows),
            _ => self.state_row,
        }
    }
}
