//! The stored checks of events and elements. A check is one byte for each commit, in which a bit says that one column
//! cannot read one of the commit's events or elements. An array for each column would double the server's work on
//! insert.

use super::lists::Place;
use crate::column::check::checked::{Checked, ROUNDS_FLOATS};
use crate::column::check::payload::Payload;
use crate::sql::condition::{FALSE, TRUE};
use crate::sql::writer::list;

/// How many columns share a check. The next bit says that floats may be inexact.
pub(super) const COLUMNS_PER_CHECK: usize = 7;

/// The expression of the check that these columns share.
pub(super) fn check(columns: &[Checked], place: &Place) -> String {
    let rounded = columns.iter().any(Checked::may_be_rounded).then_some((COLUMNS_PER_CHECK, ROUNDS_FLOATS));
    let faults = columns.iter().map(Checked::is_unreadable).enumerate().chain(rounded);
    let bits = Vec::from_iter(faults.map(|(bit, fault)| format!("({fault}) * {}", 1 << bit))).join(" + ");
    place.bits_of_any(&name_repeats(bits, place.row().payload.into_iter().flat_map(Payload::repeated_conditions)))
}

/// Spells each repeated condition only once, since each insert takes longer with a longer table definition.
fn name_repeats(mut sql: String, conditions: impl Iterator<Item = String>) -> String {
    let (mut names, mut arrays) = (Vec::new(), Vec::new());
    for condition in conditions.filter(|condition| ![TRUE, FALSE].contains(&condition.as_str())) {
        if sql.matches(&condition).count() > 1 {
            let name = format!("t{}", names.len());
            sql = sql.replace(&condition, &name);
            names.push(name);
            arrays.push(format!("[{condition}]"));
        }
    }
    if names.is_empty() { sql } else { format!("arrayMap(({}) -> {sql}, {})[1]", list(names), list(arrays)) }
}

/// Makes the columns read these stored values and checks.
pub(in crate::view) fn read_from(columns: &mut [Checked], values: Vec<String>, checks: &[String]) {
    for (index, (column, value)) in columns.iter_mut().zip(values).enumerate() {
        let has = |bit: usize| format!("bitAnd({}, {})", checks[index / COLUMNS_PER_CHECK], 1 << bit);
        column.read_all_from(value, has(index % COLUMNS_PER_CHECK), has(COLUMNS_PER_CHECK));
    }
}
