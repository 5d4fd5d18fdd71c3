//! The stored columns that a view reads.
//!
//! A column of an event or an element is an array in the commit's row. So it needs no table of its own, and corrections,
//! erasure, rebuilds and the TTL reach it with that row.

use super::lists::Place;
use crate::column::check::checked::Checked;
use crate::column::flat_column::FlatColumn;
use crate::column::node::{ROOT, name};
use crate::column::stored::{CHECK, LIST, flat_value, stored_column};
use crate::column::table_column::TableColumn;
use crate::model::ty::Container;
use crate::view::description::View;
use crate::view::elements::Elements;
use crate::view::source::Origin;

/// Half of what a server by default allows for a table's definition, which also has the stored columns of earlier
/// releases.
const MAX_DEFINITIONS: usize = 128 << 10;

#[derive(Clone, Debug)]
pub(crate) struct StoredView {
    /// One for each of the view's [levels](crate::view::source::RowSource::levels).
    pub(crate) levels: Vec<StoredLevel>,
    /// One for each of the view's columns.
    pub(crate) values: Vec<TableColumn>,
    /// The outcome of each value's check. Empty if the flat view is too wide for them, and checks the JSON.
    pub(crate) checks: Vec<TableColumn>,
}

/// The stored columns that describe a list.
#[derive(Clone, Debug)]
pub(crate) enum StoredLevel {
    /// Both columns have a value for each event of the commit, whatever its name.
    Events { names: TableColumn, revisions: TableColumn },
    /// Whether the field is unreadable, and each element's index or key.
    Elements { is_unreadable: TableColumn, positions: TableColumn },
}

impl StoredView {
    pub(crate) fn of(view: &View) -> Self {
        let (mut place, mut levels, mut label) = (Place::state(), Vec::new(), String::new());
        let stored = |place: &Place, prefix, name: &str, ty: &str, value: &str| {
            let (ty, value) = place.each(ty, value);
            stored_column(prefix, name, ty, &value)
        };
        for source in view.source.levels() {
            if let Some(field) = Elements::of(&source) {
                label = name(source.nodes, field.field);
                let elements = Checked::elements(source.nodes, field.field, place.row());
                let (ty, positions) = match field.container {
                    Container::Map => ("Array(String)", format!("arrayMap(e -> e.1, {})", elements.unchecked())),
                    _ => ("Array(UInt32)", format!("arrayEnumerate({})", elements.unchecked())),
                };
                levels.push(StoredLevel::Elements {
                    is_unreadable: stored(&place, CHECK, &label, "UInt8", elements.is_unreadable()),
                    positions: stored(&place, LIST, &label, ty, &positions),
                });
                place = place.elements(&source, field);
            } else if let Origin::Event(event) = source.origin {
                source.nodes[source.scope].name.clone_into(&mut label);
                let of_events = |name, value| stored(&place, LIST, name, "Array(LowCardinality(String))", value);
                let names = of_events("event_names", "events.1");
                let revisions = of_events("event_revisions", "events.2");
                levels.push(StoredLevel::Events { names, revisions });
                place = Place::events(&source, event);
            }
        }
        let pair = |column: &FlatColumn| {
            let checked = Checked::column(column, place.row());
            if view.source.scope == ROOT {
                return (flat_value(column), stored(&place, CHECK, column.name(), "UInt8", &checked.outcome()));
            }
            let name = format!("{label}_{}", column.name());
            let value = stored(&place, LIST, &name, &column.ty().to_string(), checked.value());
            (value, stored(&place, CHECK, &name, "UInt8", &checked.outcome()))
        };
        let (values, checks) = view.columns().iter().map(pair).unzip();
        Self { levels, values, checks }
    }

    /// The stored columns of each view, if the view gets any. The flat view is the first, and always gets its values.
    /// Another view gets its columns if `stores_all`, and while they fit in its table's definition.
    pub(crate) fn of_each(views: &[View], stores_all: bool) -> Vec<Option<Self>> {
        let mut tables = [Vec::new(), Vec::new()];
        let one = |view: &View| {
            let mut stored = (view.stored || stores_all).then(|| Self::of(view))?;
            let table: &mut Vec<TableColumn> = &mut tables[usize::from(view.reads_history())];
            let new = Vec::from_iter(stored.columns().filter(|column| !table.contains(column)).cloned());
            let size = |column: &TableColumn| column.name.len() + column.definition.len();
            if table.iter().chain(&new).map(size).sum::<usize>() <= MAX_DEFINITIONS {
                table.extend(new);
            } else if view.stored {
                stored.checks.clear();
                table.extend(stored.values.clone());
            } else {
                return None;
            }
            Some(stored)
        };
        views.iter().map(one).collect()
    }

    /// The columns of the lists, and then each value followed by its check.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &TableColumn> {
        let levels = self.levels.iter().flat_map(|level| match level {
            StoredLevel::Events { names, revisions } => [names, revisions],
            StoredLevel::Elements { is_unreadable, positions } => [positions, is_unreadable],
        });
        let pairs = self.values.iter().enumerate().flat_map(|(index, value)| [Some(value), self.checks.get(index)]);
        levels.chain(pairs.flatten())
    }
}
