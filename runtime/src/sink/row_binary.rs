//! Commits as `RowBinary`.

use crate::column::commit_column::CommitColumn;
use crate::commit::cell::{Cell, cell};
use crate::commit::row::Row;

pub(super) fn write(out: &mut Vec<u8>, row: &Row, with_events: bool) {
    for column in CommitColumn::list(with_events) {
        match cell(row, column) {
            Cell::Text(text) => string(out, text),
            Cell::Number(number) => out.extend_from_slice(&number.to_le_bytes()),
            Cell::Millis(millis) => out.extend_from_slice(&millis.to_le_bytes()),
            Cell::Bool(flag) => out.push(flag.into()),
            Cell::Fingerprint(fingerprint) => string(out, fingerprint.to_string()),
            Cell::CommitId => string(out, row.commit_id()),
            Cell::Headers(headers) => {
                length(out, headers.len());
                headers.iter().flat_map(|(name, value)| [name, value]).for_each(|text| string(out, text));
            }
            Cell::Events => {
                length(out, row.events().len());
                row.events().flatten().for_each(|part| string(out, part));
            }
        }
    }
}

fn string(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    length(out, text.as_ref().len());
    out.extend_from_slice(text.as_ref());
}

/// LEB128.
fn length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}
