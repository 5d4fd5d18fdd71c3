//! Decides how missing rows reach the tables that lack them, without doubling them in the others.

use crate::commit::row::borrowed_row::Row;
use crate::sink::fill::lookup::MissingRow;

#[derive(Default)]
pub(crate) struct Repair<'a> {
    /// No table has these, so they are inserted as usual.
    pub(crate) into_all_tables: Vec<Row<'a>>,
    /// The materialized views have seen these already, and must not see them again.
    pub(crate) into_history_only: Vec<Row<'a>>,
    /// Once the history has these, a catch-up copies them into the state or events table.
    pub(crate) from_history: Vec<Row<'a>>,
}

impl<'a> Repair<'a> {
    pub(crate) fn of(missing: &[MissingRow<'a>]) -> Self {
        let mut repair = Self::default();
        for &MissingRow { row, is_in_history, has_reached_views } in missing {
            match (is_in_history, has_reached_views) {
                (true, _) => repair.from_history.push(row),
                (false, false) => repair.into_all_tables.push(row),
                (false, true) => {
                    repair.into_history_only.push(row);
                    repair.from_history.push(row);
                }
            }
        }
        repair
    }
}
