//! The stored columns that a view reads.
//!
//! A column of an event or an element is an array in the commit's row. So it needs no table of its own, and
//! corrections, erasure, rebuilds and the TTL reach it with that row.

use super::faults::{self, COLUMNS_PER_CHECK};
use super::lists::Place;
use crate::column::check::checked::Checked;
use crate::column::flat_column::FlatColumn;
use crate::column::node::{ROOT, name};
use crate::column::state_parse::StateParse;
use crate::column::stored::{CHECK, LIST, flat_value, stored_column};
use crate::column::table_column::TableColumn;
use crate::model::ty::Container;
use crate::view::description::View;
use crate::view::elements::Elements;
use crate::view::source::Origin;

#[derive(Clone, Debug)]
pub(crate) struct StoredView {
    /// The column from which the flat view's other columns take their [parse](crate::column::state_parse).
    pub(crate) parse: Option<TableColumn>,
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
        let (mut place, mut levels, mut label) =
            (Place::state("state", view.source.missing_keys), Vec::new(), String::new());
        let stored = |place: &Place, name: &str, ty: &str, value: &str| {
            let (ty, value) = place.each(ty, value);
            stored_column(LIST, name, ty, &value)
        };
        let check_of_bits = |name: &str, bits: &str| stored_column(CHECK, name, "UInt8".to_owned(), bits);
        for source in view.source.levels() {
            if let Some(field) = Elements::of(&source) {
                label = name(source.nodes, field.field);
                let elements = Checked::elements(source.nodes, field.field, place.row());
                let (ty, positions) = match field.container {
                    Container::Map => ("Array(String)", format!("arrayMap(e -> e.1, {})", elements.unchecked())),
                    _ => ("Array(UInt32)", format!("arrayEnumerate({})", elements.unchecked())),
                };
                levels.push(StoredLevel::Elements {
                    is_unreadable: check_of_bits(&label, &place.bits_of_any(elements.is_unreadable())),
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
        if view.source.scope == ROOT {
            let check = |(column, checked): (&FlatColumn, &Checked)| {
                stored_column(CHECK, column.name(), "String".to_owned(), &checked.finding())
            };
            let checks = view.columns().iter().zip(&checked).map(check).collect();
            return Self { parse: None, levels, values: view.columns().iter().map(flat_value).collect(), checks };
        }
        let value = |(column, checked): (&FlatColumn, &Checked)| {
            stored(&place, &format!("{label}_{}", column.name()), &column.ty().to_string(), &checked.unchecked())
        };
        let values = view.columns().iter().zip(&checked).map(value).collect();
        let shared_check = |columns| check_of_bits(&format!("{label}_columns"), &faults::check(columns, &place));
        Self { parse: None, levels, values, checks: checked.chunks(COLUMNS_PER_CHECK).map(shared_check).collect() }
    }

    /// The flat view's columns, with expressions that are quick for the server. An insert brings the history's columns,
    /// but it cannot reach the state table through the materialized view. `is_old` is the SQL for whether a row is of
    /// another definition than today's flat view.
    pub(super) fn with_shortcuts(&self, view: &View, is_old: &str) -> Self {
        let (parse, mut faster) = (StateParse::of(view.columns()), self.clone());
        for (index, column) in view.columns().iter().enumerate() {
            let parsed = parse.as_ref().and_then(|parse| parse.members[index].as_ref());
            if let Some(parsed) = parsed {
                faster.values[index].compute_by(&parsed.value);
            }
            let Some(check) = faster.checks.get_mut(index) else { continue };
            // In a table's expression, the server computes both branches of an `if`. It skips only what has no input.
            let checked = |json| Checked::column(column, Place::state(json, view.source.missing_keys).row());
            let doubted = format!("arrayResize([state], {})", checked("state").may_heed_finding(is_old, parsed));
            check.compute_by(&format!("arrayMap(doubted -> {}, {doubted})[1]", checked("doubted").finding()));
        }
        Self { parse: parse.map(|parse| parse.column), ..faster }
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
        self.parse.iter().chain(levels).chain(pairs.flatten())
    }
}
