//! What is sorted: a commit's key, and the hashes of that commit or of one of its rows.
//!
//! A record is the tenant and the id, each ended by a byte that UTF-8 never has, then the version, a tag and some
//! numbers. So the records of a commit sort together, and an aggregate's commits sort by version.

use crate::commit::json::sets::Place;
use crate::commit::row::digest::Digest;
use crate::commit::row::owned_row::OwnedRow;
use crate::schema::table::TableKind;
use crate::sink::compare::row_hashes::{RowHashes, row_hash};
use crate::sink::compare::wanted::Content;

const END_OF_TEXT: u8 = 0xff;

/// A table's tag is its place here. The source's tag comes after those.
const TABLES: [TableKind; 3] = [TableKind::History, TableKind::Events, TableKind::State];

/// A commit of the source.
pub(super) struct Expected {
    pub(super) digest: Digest,
    pub(super) sets: Vec<Place>,
    pub(super) bytes: usize,
    /// Whether a follower may have yet to store the commit.
    pub(super) is_recent: bool,
    pub(super) hashes: RowHashes,
}

pub(super) enum Record {
    Commit(Expected),
    Row { table: TableKind, replica: u64, hash: u64 },
}

/// A row of [`hash_query`]: a commit's key, the number of an event or 0, the row's hash, and its replica.
pub(super) type HashedRow = (String, String, u64, u64, u64, u64);

/// Hashes each row of a table. `table` and `replica` are SQL.
pub(super) fn hash_query(kind: TableKind, table: &str, replica: &str) -> String {
    let (sequence, hash) = (if kind == TableKind::Events { "sequence" } else { "0" }, row_hash(kind));
    // `FINAL` would only drop copies from the other tables, and a copy that differs is worth a second look.
    let modifier = if kind.keeps_history() { "" } else { " FINAL" };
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
    let (Digest { millis, ids, headers, state, events }, hashes) = (Digest::of(&row, &owned.sets), RowHashes::of(&row));
    let flags = (row.size() as u64) << 1 | u64::from(is_recent);
    let mut numbers =
        vec![number, flags, hashes.state, hashes.events, millis.cast_unsigned(), ids, headers, state, events];
    numbers.extend(owned.sets.iter().map(|place| place.0));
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
        Record::Commit(Expected {
            digest: Digest { millis: millis.cast_signed(), ids, headers, state, events },
            sets: (9..numbers.len()).map(|at| Place(number(at))).collect(),
            bytes: (flags >> 1) as usize,
            is_recent: flags & 1 != 0,
            hashes: RowHashes { state: state_row, events: event_rows },
        })
    }
}

impl Expected {
    pub(super) fn content(&self) -> Content<'_> {
        Content { digest: self.digest, sets: &self.sets, bytes: self.bytes }
    }
}
