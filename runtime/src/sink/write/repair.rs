//! Decides how missing rows reach the tables that lack them, without storing them twice in any other table.

use crate::commit::row::borrowed_row::Row;
use crate::sink::fill::lookup::MissingRow;

#[derive(Default)]
pub(super) struct Repair<'a> {
    /// No table has these rows, so they are inserted as usual.
    pub(super) into_all_tables: Vec<Row<'a>>,
    /// The materialized views have seen these rows already, and must not see them again.
    pub(super) into_history_only: Vec<Row<'a>>,
    /// Once the history has these rows, they are copied into the state or events table.
    pub(super) from_history: Vec<Row<'a>>,
}

impl<'a> Repair<'a> {
    pub(super) fn of(missing: &[MissingRow<'a>]) -> Self {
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
