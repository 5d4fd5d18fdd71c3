//! The stored checks of events and elements. A check is one byte for each commit, in which a bit says that one column
//! cannot read one of the commit's events or elements. An array for each column would double the server's work on
//! insert.

use super::lists::Place;
use crate::column::check::checked::{Checked, ROUNDS_FLOATS};

/// How many columns share a check. The next bit says that floats may be inexact.
pub(super) const COLUMNS_PER_CHECK: usize = 7;

/// The expression of the check that these columns share.
pub(super) fn check(columns: &[Checked], place: &Place) -> String {
    let rounded = columns.iter().any(Checked::may_be_rounded).then_some((COLUMNS_PER_CHECK, ROUNDS_FLOATS));
    let faults = columns.iter().map(Checked::is_unreadable).enumerate().chain(rounded);
    place.bits_of_any(&Vec::from_iter(faults.map(|(bit, fault)| format!("({fault}) * {}", 1 << bit))).join(" + "))
}

/// Makes the columns read these stored values and checks.
pub(in crate::view) fn read_from(columns: &mut [Checked], values: Vec<String>, checks: &[String]) {
    for (index, (column, value)) in columns.iter_mut().zip(values).enumerate() {
        let has = |bit: usize| format!("bitAnd({}, {})", checks[index / COLUMNS_PER_CHECK], 1 << bit);
        column.read_all_from(value, has(index % COLUMNS_PER_CHECK), has(COLUMNS_PER_CHECK));
    }
}
