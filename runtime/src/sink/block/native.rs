//! Commits as one block of ClickHouse's `Native` format, which the server reads whole or not at all.

use std::collections::HashSet;

use bytes::buf::Chain;
use bytes::{Buf, Bytes};

use super::precomputed::columns::Precomputed;
use super::strings::{write_column_header, write_length, write_string};
use crate::column::commit_column::CommitColumn;
use crate::commit::row::borrowed_row::Row;
use crate::schema::sink_schema::SinkSchema;
use crate::sql::writer::SqlWriter;

/// About how many bytes a row takes in a block, beside its text.
const ROW_OVERHEAD: usize = 112;

/// glibc keeps a freed allocation for the thread that has made it, unless the allocation has more than 32 MiB. So a
/// large block asks for that much. The part that stays unused takes no memory.
const LARGE_BLOCK: usize = 12 << 20;
const ALWAYS_MAPPED: usize = 33 << 20;

/// By default, a server refuses an insert with more partitions.
const MAX_MONTHS: u64 = 100;

/// The rows of one insert.
pub(crate) struct Block {
    /// The commits' own columns, and then the stored columns.
    pub(crate) bytes: Chain<Bytes, Bytes>,
    /// The names of the stored columns that the block has.
    pub(crate) stored: HashSet<String>,
    /// How many of the bytes are the commits' own.
    pub(super) commit_bytes: usize,
}

/// Which columns the blocks of a table have.
#[derive(Default)]
pub(crate) struct Format {
    /// Whether the table is the history, and not the state table.
    pub(crate) has_history: bool,
    /// The most months in one insert.
    pub(super) max_months: usize,
    pub(crate) precomputed: Precomputed,
}

impl Format {
    pub(crate) fn of(schema: &SinkSchema) -> Self {
        // Each month takes an entry of the deduplication window, and several inserts can be under way.
        let max_months = (schema.options().deduplication_window / 16).clamp(1, MAX_MONTHS) as usize;
        Self { has_history: schema.options().history, max_months, precomputed: Precomputed::of(schema) }
    }

    /// Encodes the rows. The same rows always give the same bytes, so a retry sends what the first attempt sent.
    pub(super) fn block(&self, rows: &[Row<'_>]) -> Block {
        let (own, stored) = (CommitColumn::list(self.has_history), self.precomputed.columns(rows));
        let capacity = |row: &Row<'_>| row.size() + row.tenant_id.len() + row.aggregate_id.len() + ROW_OVERHEAD;
        let bytes = 1024 + rows.iter().map(capacity).sum::<usize>();
        let mut block = Vec::with_capacity(if bytes > LARGE_BLOCK { bytes.max(ALWAYS_MAPPED) } else { bytes });
        write_length(&mut block, own.clone().count() + stored.names.len());
        write_length(&mut block, rows.len());
        let mut commit_bytes = 0;
        for column in own {
            write_column_header(&mut block, column.name(), column.ty());
            let start = block.len();
            write_column(&mut block, rows, column);
            commit_bytes += block.len() - start;
        }
        let bytes = Bytes::from(block).chain(stored.bytes.into());
        Block { bytes, stored: stored.names, commit_bytes }
    }
}

fn write_column(out: &mut Vec<u8>, rows: &[Row<'_>], column: CommitColumn) {
    let (each, metadata) = (rows.iter(), rows.iter().map(Row::metadata));
    match column {
        CommitColumn::CommitId => each.for_each(|row| write_commit_id(out, row)),
        CommitColumn::TenantId => each.for_each(|row| write_string(out, row.tenant_id)),
        CommitColumn::AggregateId => each.for_each(|row| write_string(out, row.aggregate_id)),
        CommitColumn::Version => each.for_each(|row| out.extend(row.version.to_le_bytes())),
        CommitColumn::CommitTime => each.for_each(|row| out.extend(row.millis.to_le_bytes())),
        CommitColumn::Deleted => out.extend(each.map(|row| u8::from(row.deleted))),
        CommitColumn::CommandType => metadata.for_each(|ids| write_string(out, &ids.command_type)),
        CommitColumn::StateFingerprint => write_fingerprints(out, rows),
        CommitColumn::CommandId => metadata.for_each(|ids| write_string(out, &ids.command_id)),
        CommitColumn::RequestId => metadata.for_each(|ids| write_string(out, &ids.request_id)),
        CommitColumn::CorrelationId => metadata.for_each(|ids| write_string(out, &ids.correlation_id)),
        CommitColumn::CausationId => metadata.for_each(|ids| write_string(out, &ids.causation_id)),
        CommitColumn::Headers => write_headers(out, rows),
        CommitColumn::State => each.for_each(|row| write_string(out, row.state())),
        CommitColumn::Events => write_events(out, rows),
    }
}

fn write_fingerprints(out: &mut Vec<u8>, rows: &[Row<'_>]) {
    for run in rows.chunk_by(|a, b| a.fingerprint == b.fingerprint) {
        let text = run[0].fingerprint.to_string();
        run.iter().for_each(|_| write_string(out, &text));
    }
}

/// [`Row::commit_id`] without an allocation.
fn write_commit_id(out: &mut Vec<u8>, row: &Row<'_>) {
    let mut digits = [0; 20];
    let mut writer = SqlWriter::new(&mut digits);
    writer.number(row.version);
    let len = writer.len();
    let parts = [row.tenant_id.as_bytes(), b"/", row.aggregate_id.as_bytes(), b"@", &digits[..len]];
    write_length(out, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

fn write_headers(out: &mut Vec<u8>, rows: &[Row<'_>]) {
    write_offsets(out, rows.iter().map(|row| row.metadata().headers.len()));
    rows.iter().flat_map(|row| row.metadata().headers.keys()).for_each(|name| write_string(out, name));
    rows.iter().flat_map(|row| row.metadata().headers.values()).for_each(|value| write_string(out, value));
}

/// Writes the names of all events, then their revisions, then their payloads.
fn write_events(out: &mut Vec<u8>, rows: &[Row<'_>]) {
    write_offsets(out, rows.iter().map(|row| row.events().len()));
    // One pass over the rows, as each read of a row's text is a cache miss.
    let (start, mut names, mut revisions) = (out.len(), Vec::new(), Vec::new());
    for [name, revision, payload] in rows.iter().flat_map(Row::events) {
        write_string(&mut names, name);
        write_string(&mut revisions, revision);
        write_string(out, payload);
    }
    names.append(&mut revisions);
    out.splice(start..start, names);
}

/// Writes where each row's array ends among the elements of all rows.
fn write_offsets(out: &mut Vec<u8>, lengths: impl Iterator<Item = usize>) {
    let mut end = 0_u64;
    for length in lengths {
        end += length as u64;
        out.extend(end.to_le_bytes());
    }
}
