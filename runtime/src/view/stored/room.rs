//! Which views get stored columns, given the room in each table's definition.

use super::columns::StoredView;
use crate::column::table_column::TableColumn;
use crate::view::description::View;

/// Half of what a server by default allows for a table's definition, which also has the stored columns of earlier
/// releases.
const MAX_DEFINITIONS: usize = 128 << 10;
/// [Shortcuts](StoredView::with_shortcuts) make the state table's definition longer, and may take part of the other half.
const MAX_WITH_SHORTCUTS: usize = 208 << 10;

/// The stored columns of each view, if the view gets any. The flat view is the first, and always gets its values.
/// Another view gets its columns if `stores_all`, and while they fit in its table's definition.
pub(crate) fn stored_views(views: &[View], stores_all: bool, is_old: &str) -> Vec<Option<StoredView>> {
    let mut tables = [Vec::new(), Vec::new()];
    let one = |(index, view): (usize, &View)| {
        let mut stored = (view.stored || stores_all).then(|| StoredView::of(view))?;
        let table: &mut Vec<TableColumn> = &mut tables[usize::from(view.reads_history())];
        let new = Vec::from_iter(stored.columns().filter(|column| !table.contains(column)).cloned());
        if size(table.iter().chain(&new)) <= MAX_DEFINITIONS {
            table.extend(new);
        } else if index == 0 {
            stored.checks.clear();
            table.extend(stored.columns().cloned());
        } else {
            return None;
        }
        Some(stored)
    };
    let mut all = Vec::from_iter(views.iter().enumerate().map(one));

    if let Some(flat) = &mut all[0] {
        let faster = flat.with_shortcuts(&views[0], is_old);
        if size(&tables[0]) + size(faster.columns()) <= MAX_WITH_SHORTCUTS + size(flat.columns()) {
            *flat = faster;
        }
    }
    all
}

fn size<'a>(columns: impl IntoIterator<Item = &'a TableColumn>) -> usize {
    columns.into_iter().map(|column| column.name.len() + column.definition.len()).sum()
}
