//! The stored columns that a view reads.
//!
//! A column of an event or an element is an array in the commit's row. So it needs no table of its own, and
//! corrections, erasure, rebuilds and the TTL reach it with that row.

use super::faults::{self, COLUMNS_PER_CHECK};
use super::lists::Place;
use crate::column::check::checked::Checked;
use crate::column::check::stored::{CheckType, skippable_check, stored_check};
use crate::column::flat_column::FlatColumn;
use crate::column::node::{ROOT, name};
use crate::column::stored::{LIST, flat_value, stored_column};
use crate::column::table_column::TableColumn;
use crate::model::ty::Container;
use crate::view::description::View;
use crate::view::elements::Elements;
use crate::view::source::Origin;

#[derive(Clone, Debug)]
pub(crate) struct StoredView {
    /// One for each of the view's [levels](crate::view::source::RowSource::levels).
    pub(crate) levels: Vec<StoredLevel>,
    /// One for each of the view's columns.
    pub(crate) values: Vec<TableColumn>,
    /// A state has a [finding](Checked::finding) for each value, and an event or an element has [`faults`]. Empty if
    /// the flat view is too wide for them, and checks the JSON.
    pub(crate) checks: Vec<TableColumn>,
}

/// The stored columns that describe a list.
#[derive(Clone, Debug)]
pub(crate) enum StoredLevel {
    /// Both columns have a value for each event of the commit, whatever its name.
    Events { names: TableColumn, revisions: TableColumn },
    /// Whether the field is unreadable anywhere in the commit, and each element's index or key.
    Elements { is_unreadable: TableColumn, positions: TableColumn },
}

impl StoredView {
    pub(crate) fn of(view: &View) -> Self {
        let (mut place, mut levels, mut label) = (Place::state(view.source.missing_keys), Vec::new(), String::new());
        let stored = |place: &Place, name: &str, ty: &str, value: &str| {
            let (ty, value) = place.each(ty, value);
            stored_column(LIST, name, ty, &value)
        };
        // An insert brings the history's checks, but cannot reach the state table through the materialized view.
        let check = |name: &str, ty: CheckType, expression: &str, has_floats: bool| match view.reads_history() {
            true => stored_check(name, ty, expression),
            false => skippable_check(name, ty, expression, has_floats),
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
                    is_unreadable: check(&label, CheckType::Bits, &place.bits_of_any(elements.is_unreadable()), false),
                    positions: stored(&place, &label, ty, &positions),
                });
                place = place.elements(&source, field);
            } else if let Origin::Event(event) = source.origin {
                source.nodes[source.scope].name.clone_into(&mut label);
                let of_events = |name, value| stored(&place, name, "Array(LowCardinality(String))", value);
                let names = of_events("event_names", "events.1");
                let revisions = of_events("event_revisions", "events.2");
                levels.push(StoredLevel::Events { names, revisions });
                place = Place::events(&source, event);
            }
        }
        let checked = Vec::from_iter(view.columns().iter().map(|column| Checked::column(column, place.row())));
        let columns = view.columns().iter().zip(&checked);
        if view.source.scope == ROOT {
            let pair = |(column, checked): (&FlatColumn, &Checked)| {
                (
                    flat_value(column),
                    check(column.name(), CheckType::Text, &checked.finding(), checked.may_be_rounded()),
                )
            };
            let (values, checks) = columns.map(pair).unzip();
            return Self { levels, values, checks };
        }
        let value = |(column, checked): (&FlatColumn, &Checked)| {
            stored(&place, &format!("{label}_{}", column.name()), &column.ty().to_string(), &checked.unchecked())
        };
        let shared_check = |columns: &[Checked]| {
            let has_floats = columns.iter().any(Checked::may_be_rounded);
            check(&format!("{label}_columns"), CheckType::Bits, &faults::check(columns, &place), has_floats)
        };
        let (values, checks) =
            (columns.map(value).collect(), checked.chunks(COLUMNS_PER_CHECK).map(shared_check).collect());
        Self { levels, values, checks }
    }

    /// How many values share each of the [`checks`](Self::checks).
    #[cfg(feature = "client")]
    pub(crate) fn columns_per_check(&self) -> usize {
        if self.levels.is_empty() { 1 } else { COLUMNS_PER_CHECK }
    }

    /// All of the view's stored columns. In a state, each value is followed by its check.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &TableColumn> {
        let levels = self.levels.iter().flat_map(|level| match level {
            StoredLevel::Events { names, revisions } => [names, revisions],
            StoredLevel::Elements { is_unreadable, positions } => [positions, is_unreadable],
        });
        let pairs = self.values.iter().enumerate().flat_map(|(index, value)| [Some(value), self.checks.get(index)]);
        levels.chain(pairs.flatten())
    }
}
