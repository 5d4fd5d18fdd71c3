//! The names of the `MATERIALIZED` columns that `stored` asks for, which are a stored format.
//!
//! A view's values and their checks are in separate columns, since a check that threw on insert would fail the writes
//! of an older release. A name ends in the hash of the column's definition, so a column never changes its meaning. The
//! hash is of the plain definition, also where the table has a [faster one](TableColumn::compute_by).

use super::expression;
use super::flat_column::FlatColumn;
use super::table_column::TableColumn;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::sha256::Sha256;
use crate::sql::writer::{SqlWriter, render};

/// The prefix for the value of a flat column.
const FLAT: &str = "flat_";
/// The prefix for the values of a commit's events or elements. Earlier releases take every column with the prefix
/// [`FLAT`] for a column of the state table.
pub(crate) const LIST: &str = "list_";
/// The prefix for the outcomes of a check.
pub(crate) const CHECK: &str = "check_";
/// The prefix for the type of a [state's parse](super::state_parse).
pub(crate) const PARSE: &str = "parse_";

/// Writes `flat_<name>_<hash>`. `<name>` is the first 32 bytes of the column's name, with `_` for each byte that would
/// need quotes. `<hash>` is the fingerprint of the column's type and expression.
pub(crate) const fn write_stored_name(out: &mut SqlWriter<'_>, column: &FlatColumn) {
    let mut hash = Sha256::new();
    write_stored_definition(&mut SqlWriter::Hash(&mut hash), column);
    write_name(out, FLAT, column.name(), hash.finish());
}

const fn write_name(out: &mut SqlWriter<'_>, prefix: &str, name: &str, hash: u64) {
    out.text(prefix);
    let name = name.as_bytes();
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
    out.hex(hash);
}

const fn write_stored_definition(out: &mut SqlWriter<'_>, column: &FlatColumn) {
    column.ty.write(out, "'");
    out.text(" MATERIALIZED ");
    expression::write(out, column.ty, &column.source, "state");
}

/// The stored value of a flat column.
pub(crate) fn flat_value(column: &FlatColumn) -> TableColumn {
    TableColumn {
        name: render(|out| write_stored_name(out, column)),
        ty: column.ty.to_string(),
        definition: render(|out| write_stored_definition(out, column)),
    }
}

/// The column `<prefix><name>_<hash>`, whose name is spelled as [`write_stored_name`] spells a flat column's.
pub(crate) fn stored_column(prefix: &str, name: &str, ty: String, expression: &str) -> TableColumn {
    let definition = format!("{ty} MATERIALIZED {expression}");
    let hash = Fingerprint::of(&definition).0;
    TableColumn { name: render(|out| write_name(out, prefix, name, hash)), ty, definition }
}

/// The column `parse_<hash>`, which has nothing but its type.
pub(super) fn parse_column(ty: String) -> TableColumn {
    TableColumn { name: format!("{PARSE}{}", Fingerprint::of(&ty)), definition: format!("{ty} MATERIALIZED 0"), ty }
}

/// The hash at the end of a stored column's name.
pub(crate) fn hash_in(name: &str) -> &str {
    name.rsplit_once('_').map_or("", |(_, hash)| hash)
}

/// Whether the name has the form of a stored column's name, whichever state or release wrote it.
pub(crate) fn is_stored_name(name: &str) -> bool {
    let rest = [FLAT, LIST, CHECK].iter().find_map(|prefix| name.strip_prefix(prefix));
    rest.map(hash_in).or(name.strip_prefix(PARSE)).and_then(Fingerprint::parse).is_some()
}
