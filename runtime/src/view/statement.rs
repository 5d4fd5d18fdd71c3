//! The `SELECT` that a view is created with: its definition, with the database and the checks of old rows.

use super::description::View;
use super::event::is_object;
use super::mark::Mark;
use super::past;
use super::payload::write_event_content;
use super::select::{Additions, Subquery};
use super::source::{Origin, RowSource};
use crate::column::check::checked::{Checked, StoredRow};
use crate::column::check::floats::MarkedCopy;
use crate::column::check::known_keys::has_only_known_keys;
use crate::column::check::payload::Payload;
use crate::column::expression::{write_elements, write_repaired};
use crate::column::flat_column::FlatColumn;
use crate::column::node::{ROOT, json_column, name};
use crate::column::stored::{stored_check, stored_name};
use crate::model::ty::Container;
#[cfg(feature = "client")]
use crate::model::ty::Scalar;
use crate::sql::condition::FALSE;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::render;

/// What a user can do about a row that a view cannot read.
pub(crate) const FIXES: &str = "add #[serde(alias)], #[serde(default)] or #[sink(nullable)], or rebuild the tables";

/// What a statement needs to know beside its view.
#[derive(Clone, Debug)]
pub(crate) struct Statements {
    pub(crate) database: String,
    /// The table that has the history's rows on each server.
    pub(crate) local_history: String,
    /// The flat view's fingerprints with and without `stored`. A commit with either was checked against today's
    /// columns.
    pub(crate) flat_fingerprints: [Fingerprint; 2],
    /// Whether the state table stores the checks of its stored columns.
    pub(crate) stores_checks: bool,
}

impl Statements {
    /// The view's `SELECT`, and the mark that it starts with.
    pub(crate) fn select(&self, view: &View) -> (String, Mark) {
        let (view_name, source) = (view.name(), &view.source);
        let column = |column: &FlatColumn| {
            let rows = if column.ty().scalar().is_time() {
                "an old row, or a time that this server misreads"
            } else {
                "an old row"
            };
            let message = format!("the column {} of {view_name} cannot read {rows}: {FIXES}", column.name());
            self.column(source, column, view.stored).or_throw(&message)
        };
        let elements = |field: &str, elements: Checked| {
            elements.or_throw(&format!("{view_name} cannot read the field {field} of an old row: {FIXES}"))
        };
        let select = self.select_of(view, view.columns().iter().map(column).collect(), &elements);
        let mark = Mark(Fingerprint::of(&select));
        (format!("{mark} {select}"), mark)
    }

    /// The queries that find the rows which a view cannot read, each with the names of the columns or the `rows` field
    /// that it looks at. A query has `commit_id`, and a column `fails_<n>` for each name, counted from 0.
    #[cfg(feature = "client")]
    pub(crate) fn searches(&self, view: &View) -> Vec<(Vec<String>, String)> {
        let search = |source: RowSource, names: Vec<String>, conditions: Vec<String>| {
            let columns = (0..names.len()).map(|n| FlatColumn::new(format!("fails_{n}"), Scalar::Bool));
            let view = view.with_columns(source, columns.collect());
            (names, self.select_of(&view, conditions, &|_, elements| elements.unchecked()))
        };
        let (source, columns) = (view.source, view.columns().iter());
        let own = columns.map(|column| (column.name().to_owned(), self.column(&source, column, false).fails()));
        let (names, conditions) = own.unzip();
        let fields =
            std::iter::successors(source.parent(), |(parent, ..)| parent.parent()).map(|(parent, field, _)| {
                search(parent, vec![name(parent.nodes, field)], vec![elements(&parent, field).fails()])
            });
        fields.chain([search(source, names, conditions)]).filter(|(names, _)| !names.is_empty()).collect()
    }

    fn column(&self, source: &RowSource, column: &FlatColumn, is_stored: bool) -> Checked {
        let mut checked = Checked::column(column, stored_row(source, &marked(source)));
        if is_stored {
            checked.read_value_from(&stored_name(column));
        }
        if is_stored && self.stores_checks {
            checked.read_outcome_from(&stored_check(column).0);
        }
        // The flat view's fingerprint says nothing about the type of an element or an event.
        match (source.scope, source.origin) {
            (ROOT, Origin::StateAt) => checked.trust_rows_unless("s.is_old"),
            (ROOT, _) => checked.trust_rows_unless(&self.is_old()),
            _ => {}
        }
        checked
    }

    fn is_old(&self) -> String {
        let [plain, stored] = self.flat_fingerprints;
        format!("s.state_fingerprint NOT IN ('{plain}', '{stored}')")
    }

    /// `read_elements` gives the SQL for the elements of the `rows` field with this name.
    fn select_of(&self, view: &View, columns: Vec<String>, read_elements: &dyn Fn(&str, Checked) -> String) -> String {
        let sources = std::iter::successors(Some(view.source), |source| Some(source.parent()?.0));
        let subqueries = sources.filter_map(|source| match (source.parent(), source.origin) {
            (Some((parent, field, _)), _) => Some(elements_subquery(
                &source,
                &parent,
                field,
                &read_elements(&name(parent.nodes, field), elements(&parent, field)),
            )),
            (None, Origin::State | Origin::History) => None,
            (None, Origin::StateAt) => Some(Subquery {
                columns: format!(", argMax({}, s.version) AS is_old", self.is_old()),
                rows: past::condition(&view.name(), &self.database, &self.local_history),
            }),
            (None, Origin::Event(event)) => {
                let MarkedCopy { exists, json } = MarkedCopy::of("json");
                let content = render(|out| write_event_content(out, event, is_object(source.nodes, source.scope), "m"));
                let marked = format!(", if({exists}, arrayMap(m -> {content}, [{json}])[1], '') AS marked");
                let columns = marked + ", payload = json AS is_bare" + &known_keys_column(&source, "payload");
                Some(Subquery { columns, rows: String::new() })
            }
        });
        view.select_with(&Additions { database: &self.database, columns, subqueries: subqueries.collect() })
    }
}

fn elements(parent: &RowSource, field: usize) -> Checked {
    Checked::elements(parent.nodes, field, stored_row(parent, &marked(parent)))
}

/// Joins each of the `elements` with its position and its marked copy.
fn elements_subquery(source: &RowSource, parent: &RowSource, field: usize, elements: &str) -> Subquery {
    let container = parent.nodes[field].container();
    let (value, positions) = match container {
        Container::Map => (".2", String::new()),
        _ => ("", format!(", arrayEnumerate({elements}) AS position")),
    };
    let repaired = |raw: &str| render(|out| write_repaired(out, &format!("{raw}{value}")));
    let MarkedCopy { exists, json } = marked(parent);
    let marked = render(|out| write_elements(out, parent.nodes, field, container, &json));
    Subquery {
        columns: format!(
            ", if(marked_element{value} = '', '', {}) AS marked{}",
            repaired("marked_element"),
            known_keys_column(source, &repaired("element"))
        ),
        rows: format!(
            "{elements} AS element{positions}, \
             arrayResize(if({exists}, {marked}, []), length({elements})) AS marked_element"
        ),
    }
}

/// In an event, the subquery's column that says whether its JSON has only known keys.
fn known_keys_column(source: &RowSource, json: &str) -> String {
    let Origin::Event(_) = source.origin else { return String::new() };
    format!(", {} AS has_known_keys", has_only_known_keys(source.nodes, source.scope, json))
}

fn marked(source: &RowSource) -> MarkedCopy {
    if source.scope == ROOT { MarkedCopy::of("s.state") } else { MarkedCopy::in_column("s.marked") }
}

fn stored_row<'a>(source: &RowSource, marked: &'a MarkedCopy) -> StoredRow<'a> {
    let event = if let Origin::Event(event) = source.origin { Some(event) } else { None };
    StoredRow {
        json: json_column(source.nodes, source.scope),
        marked,
        has_known_keys: event.map_or(FALSE, |_| "s.has_known_keys"),
        payload: event
            .filter(|_| source.parent().is_none())
            .map(|event| Payload { variant: event.variant, tagging: event.tagging }),
    }
}
