//! The `MATERIALIZED` columns of a `stored` state. Their names are a stored format.
//!
//! Each flat column has two: one for the value, and one for the outcome of the value's check. A check that threw on
//! insert would fail the writes of an older release.

use super::check::checked::{Checked, StoredRow};
use super::check::floats::MarkedCopy;
use super::expression;
use super::flat_column::FlatColumn;
use crate::sql::condition::FALSE;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::sha256::Sha256;
use crate::sql::writer::{SqlWriter, render};

const STORED_PREFIX: &str = "flat_";
const CHECK_PREFIX: &str = "check_";

/// Writes `flat_<name>_<hash>`. `<name>` is the first 32 bytes of the column's name, with `_` for each byte that would
/// need quotes. `<hash>` is the fingerprint of the column's type and expression.
pub(crate) const fn write_stored_name(out: &mut SqlWriter<'_>, column: &FlatColumn) {
    let mut hash = Sha256::new();
    write_stored_definition(&mut SqlWriter::Hash(&mut hash), column);

    out.text(STORED_PREFIX);
    let name = column.name().as_bytes();
    let name = if name.len() > 32 { name.split_at(32).0 } else { name };
    // Most names need no change, and the const evaluator is faster with one write than with a write for each byte.
    let mut unread = name;
    while let [b'a'..=b'z' | b'_' | b'0'..=b'9' | b'A'..=b'Z', rest @ ..] = unread {
        unread = rest;
    }
    if unread.is_empty() {
        out.bytes(name);
    } else {
        unread = name;
    }
    while let [byte, rest @ ..] = unread {
        out.bytes(&[if byte.is_ascii_alphanumeric() { *byte } else { b'_' }]);
        unread = rest;
    }
    out.bytes(b"_");
    out.hex(hash.finish());
}

const fn write_stored_definition(out: &mut SqlWriter<'_>, column: &FlatColumn) {
    column.ty.write(out);
    out.text(" MATERIALIZED ");
    expression::write(out, column.ty, &column.source, "state");
}

pub(crate) fn stored_name(column: &FlatColumn) -> String {
    render(|out| write_stored_name(out, column))
}

/// What follows the name in `ADD COLUMN`.
pub(crate) fn stored_definition(column: &FlatColumn) -> String {
    render(|out| write_stored_definition(out, column))
}

/// The name and the definition of the column that stores the [outcome](Checked::outcome) of a column's check. The name
/// is `check_<name>_<hash>`, where `<hash>` is the fingerprint of that definition.
pub(crate) fn stored_check(column: &FlatColumn) -> (String, String) {
    let row = StoredRow { json: "state", marked: &MarkedCopy::of("state"), has_known_keys: FALSE, payload: None };
    let definition = format!("UInt8 MATERIALIZED {}", Checked::column(column, row).outcome());
    let value = stored_name(column);
    let name = value[STORED_PREFIX.len()..].trim_end_matches(|c: char| c.is_ascii_hexdigit());
    (format!("{CHECK_PREFIX}{name}{}", Fingerprint::of(&definition)), definition)
}

/// Whether a stored column of this name holds the outcome of a check, and not a value.
pub(crate) fn is_check_name(name: &str) -> bool {
    name.starts_with(CHECK_PREFIX)
}

/// Whether the name has the form of a stored column's name, whichever state or release wrote it.
pub(crate) fn is_stored_name(name: &str) -> bool {
    let hash =
        name.strip_prefix(STORED_PREFIX).or(name.strip_prefix(CHECK_PREFIX)).and_then(|name| name.rsplit_once('_'));
    hash.is_some_and(|(_, hash)| Fingerprint::parse(hash).is_some())
}
