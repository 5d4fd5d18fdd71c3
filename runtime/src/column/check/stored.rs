//! The stored columns for checks.

use super::checked::ROUNDS_FLOATS;
use crate::column::insert_mark::is_marked;
use crate::column::stored::{CHECK, stored_column};
use crate::column::table_column::TableColumn;
use crate::sql::condition::{all, unless};

#[derive(Clone, Copy)]
pub(crate) enum CheckType {
    Text,
    Bits,
}

impl CheckType {
    /// The column's type, and its value for a row that passes.
    fn sql(self) -> (&'static str, &'static str) {
        match self {
            Self::Text => ("String", "''"),
            Self::Bits => ("UInt8", "0"),
        }
    }
}

pub(crate) fn stored_check(name: &str, ty: CheckType, expression: &str) -> TableColumn {
    stored_column(CHECK, name, ty.sql().0.to_owned(), expression)
}

/// A check that the server skips in an insert with its [`mark`](crate::column::insert_mark). It has the name and the
/// values of the plain check.
pub(crate) fn skippable_check(name: &str, ty: CheckType, expression: &str, has_floats: bool) -> TableColumn {
    let mut check = stored_check(name, ty, expression);
    // No insert knows how the server parses floats.
    let is_skipped = all([is_marked(&check.name), unless(!has_floats, format!("NOT ({ROUNDS_FLOATS})"))]);
    check.wrap_expression(|own| format!("if({is_skipped}, {}, {own})", ty.sql().1));
    check
}
