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
        let plain = (view.stored || stores_all).then(|| StoredView::of(view))?;
        let table: &mut Vec<TableColumn> = &mut tables[usize::from(view.reads_history())];
        let new = |stored: &StoredView| Vec::from_iter(stored.columns().filter(|it| !table.contains(it)).cloned());
        let size = |column: &TableColumn| column.name.len() + column.definition.len();
        let fits = |stored: &StoredView| table.iter().chain(&new(stored)).map(size).sum::<usize>() <= MAX_DEFINITIONS;
        let faster = (stores_all && !view.reads_history()).then(|| share_parses(view, plain.clone()));
        let stored = match faster.filter(fits) {
            Some(faster) => faster,
            None if fits(&plain) => plain,
            None if view.stored => StoredView { checks: Vec::new(), ..plain },
            None => return None,
        };
        table.extend(new(&stored));
        Some(stored)
    };
    views.iter().map(one).collect()
}
