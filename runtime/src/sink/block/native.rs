//! Commits as one block of ClickHouse's `Native` format, which the server reads whole or not at all.

use std::collections::HashMap;

use crate::column::commit_column::CommitColumn;
use crate::commit::row::borrowed_row::Row;
use crate::commit::row::cell::{Cell, cell};
use crate::sql::writer::SqlWriter;

/// The version of the `LowCardinality` layout.
const DICTIONARY_VERSION: u64 = 1;
/// The dictionary is part of this block, and its indexes are `UInt16`.
const DICTIONARY_FLAGS: u64 = 0x600 | 1;

/// About how many bytes a row takes in a block, beside its text.
const ROW_OVERHEAD: usize = 96;

/// The most rows in a block. A dictionary's index is a `UInt16`, and the server would split a larger block.
pub(super) const MAX_ROWS: usize = 1 << 16;

/// The bytes that a block spends on the names and types of its columns.
pub(super) fn header_bytes(with_events: bool) -> usize {
    CommitColumn::list(with_events).map(|column| column.name().len() + column.ty().len() + 2).sum()
}

/// Encodes the rows. The same rows always give the same bytes, so a retry sends what the first attempt sent.
pub(super) fn block(rows: &[Row<'_>], with_events: bool) -> Vec<u8> {
    let capacity = |row: &Row<'_>| row.size() + row.tenant_id.len() + row.aggregate_id.len() + ROW_OVERHEAD;
    let mut block = Vec::with_capacity(1024 + rows.iter().map(capacity).sum::<usize>());
    write_block(&mut block, rows, with_events);
    block
}

fn write_block(out: &mut Vec<u8>, rows: &[Row<'_>], with_events: bool) {
    let columns = CommitColumn::list(with_events);
    write_length(out, columns.clone().count());
    write_length(out, rows.len());
    for column in columns {
        write_string(out, column.name());
        write_string(out, column.ty());
        match column {
            CommitColumn::CommitId => rows.iter().for_each(|row| write_commit_id(out, row)),
            CommitColumn::Headers => write_headers(out, rows),
            CommitColumn::Events => write_events(out, rows),
            _ if column.ty().starts_with("LowCardinality") => write_dictionary(out, rows, column),
            _ => rows.iter().for_each(|row| write_scalar(out, cell(row, column))),
        }
    }
}

#[inline(always)]
fn write_scalar(out: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::Text(text) => write_string(out, text),
        Cell::Number(number) => write_u64(out, number),
        Cell::Millis(millis) => out.extend_from_slice(&millis.to_le_bytes()),
        Cell::Bool(flag) => out.push(flag.into()),
        Cell::Fingerprint(fingerprint) => write_string(out, fingerprint.to_string()),
        Cell::Headers(_) | Cell::CommitId | Cell::Events => unreachable!("these columns have their own functions"),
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

/// Writes a `LowCardinality` column: its distinct values in the order of first use, then each row's index.
fn write_dictionary(out: &mut Vec<u8>, rows: &[Row<'_>], column: CommitColumn) {
    let (mut known, mut values, mut indexes) = (HashMap::new(), Vec::new(), Vec::new());
    let is_same = |a: &Row<'_>, b: &Row<'_>| match (cell(a, column), cell(b, column)) {
        (Cell::Text(a), Cell::Text(b)) => is_same_text(a, b),
        (a, b) => a == b,
    };
    for run in rows.chunk_by(is_same) {
        let (value, next_index) = (cell(&run[0], column), known.len() as u16);
        let index = *known.entry(value).or_insert_with(|| {
            write_scalar(&mut values, value);
            next_index
        });
        run.iter().for_each(|_| indexes.extend_from_slice(&index.to_le_bytes()));
    }
    for number in [DICTIONARY_VERSION, DICTIONARY_FLAGS, known.len() as u64] {
        write_u64(out, number);
    }
    out.append(&mut values);
    write_u64(out, rows.len() as u64);
    out.append(&mut indexes);
}

/// `a == b` calls `memcmp`, which on some processors is very slow for the dangling pointer of an empty text.
#[inline]
pub(super) fn is_same_text(a: &[u8], b: &[u8]) -> bool {
    a.is_empty() && b.is_empty() || a == b
}

/// Writes where each row's array ends among the elements of all rows.
fn write_offsets(out: &mut Vec<u8>, lengths: impl Iterator<Item = usize>) {
    let mut end = 0;
    for length in lengths {
        end += length as u64;
        write_u64(out, end);
    }
}

#[inline]
fn write_u64(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(&number.to_le_bytes());
}

#[inline]
fn write_string(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    match text.as_ref() {
        [] => out.push(0),
        text => {
            write_length(out, text.len());
            out.extend_from_slice(text);
        }
    }
}

/// Writes a length as LEB128.
#[inline]
fn write_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}
