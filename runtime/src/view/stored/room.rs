//! Which views get stored columns, given the room in each table's definition.

use super::columns::StoredView;
use super::one_parse::share_parses;
use crate::column::table_column::TableColumn;
use crate::view::description::View;

/// Half of what a server by default allows for a table's definition, which also has the stored columns of earlier
/// releases.
const MAX_DEFINITIONS: usize = 128 << 10;

/// The stored columns of each view, if the view gets any. The flat view is the first, and always gets its values.
/// Another view gets its columns if `stores_all`, and while they fit in its table's definition.
pub(crate) fn stored_views(views: &[View], stores_all: bool) -> Vec<Option<StoredView>> {
    let mut tables = [Vec::new(), Vec::new()];
    let one = |view: &View| {
        let mut stored = (view.stored || stores_all).then(|| StoredView::of(view))?;
        let table: &mut Vec<TableColumn> = &mut tables[usize::from(view.reads_history())];
        let new = Vec::from_iter(stored.columns().filter(|column| !table.contains(column)).cloned());
        if size(table.iter().chain(&new)) <= MAX_DEFINITIONS {
            table.extend(new);
        } else if view.stored {
            stored.checks.clear();
            table.extend(stored.values.clone());
        } else {
            return None;
        }
        Some(stored)
    };
    let mut all = Vec::from_iter(views.iter().map(one));

    // Shared parses make definitions longer, so they get only the room that no view needs.
    let mut room = MAX_DEFINITIONS.saturating_sub(size(&tables[0]));
    for (view, stored) in views.iter().zip(&mut all).filter(|(view, _)| stores_all && !view.reads_history()) {
        let Some(stored) = stored else { continue };
        let faster = share_parses(view, stored.clone());
        if let Some(rest) = (room + size(stored.columns())).checked_sub(size(faster.columns())) {
            (*stored, room) = (faster, rest);
        }
    }
    all
}

fn size<'a>(columns: impl IntoIterator<Item = &'a TableColumn>) -> usize {
    columns.into_iter().map(|column| column.name.len() + column.definition.len()).sum()
}
