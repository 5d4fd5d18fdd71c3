//! The `SELECT` that a view is created with: its definition, with the database, the checks of old rows, and any stored
//! columns in place of the JSON.

use super::commits::Commits;
use super::description::View;
use super::elements::Elements;
use super::event::{Event, is_object};
use super::mark::Mark;
use super::past::Storage;
use super::payload::write_event_content;
use super::select::{Additions, SETTINGS, Subquery};
use super::source::{Origin, RowSource};
use super::stored::columns::StoredView;
use super::stored::faults;
use super::stored::joins::{Joins, joins};
use crate::column::check::checked::{Checked, StoredRow};
use crate::column::check::floats::MarkedCopy;
use crate::column::check::known_keys::has_only_known_keys;
use crate::column::check::payload::Payload;
use crate::column::flat_column::FlatColumn;
use crate::column::node::{ROOT, json_column, name};
use crate::column::stored::{flat_value, hash_in};
use crate::model::ty::{Container, Scalar};
use crate::sql::condition::FALSE;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::{list, literal, render};

/// What a user can do about a row that a view cannot read.
pub(crate) fn fixes(view: &View) -> &'static str {
    match view.is_folded() {
        true => "let this release's follower run, which refolds the old rows",
        false => "add #[serde(alias)], #[serde(default)] or #[sink(nullable)], or rebuild the tables",
    }
}

/// The state table has no months.
const FLAT_SETTINGS: &str = " SETTINGS allow_simdjson = 1";

/// With fixed times, all rows of a commit are in one month.
pub(crate) const FIXED_TIME_SETTINGS: &str =
    " SETTINGS allow_simdjson = 1, do_not_merge_across_partitions_select_final = 1";

/// A server may ignore a view's settings for a reader with `readonly = 1`.
const REFUSE_MERGE_WITHIN_MONTHS: &str = " WHERE throwIf(getSetting('do_not_merge_across_partitions_select_final'), \
    'this view would count a commit twice that was replayed in another month: set \
    do_not_merge_across_partitions_select_final = 0 in the profile of the reader, or give the reader \
    readonly = 2') = 0";

/// What a statement needs to know beside its view.
#[derive(Clone, Debug)]
pub(crate) struct Statements {
    pub(crate) storage: Storage,
    /// The flat view's fingerprints with and without `stored`. A commit with either was checked against today's
    /// columns.
    pub(crate) flat_fingerprints: [Fingerprint; 2],
    /// The names of the events that have views, with their aliases.
    pub(crate) event_names: Vec<String>,
}

impl Statements {
    /// The view's `SELECT`, and the mark that it starts with.
    pub(crate) fn select(&self, view: &View, stored: Option<&StoredView>) -> (String, Mark) {
        let (source, fixes, mut commits) = (&view.source, fixes(view), Commits::new(view, &self.storage));
        let mut columns = Vec::from_iter(view.columns().iter().map(|column| checked(source, column)));
        let unreadable = |level: &RowSource| {
            let field = Elements::of(level).map(|elements| name(level.nodes, elements.field)).unwrap_or_default();
            format!("{} cannot read the field {field} of an old row: {fixes}", view.name())
        };
        let (rows, subqueries) = match stored.filter(|_| self.names_of_other_events(view).is_none()) {
            _ if source.scope == ROOT => {
                self.read_states(view, stored, &mut columns, &mut commits);
                (commits.sql(), Vec::new())
            }
            Some(stored) => {
                let Joins { rows, values, checks } = joins(source, stored, commits, unreadable);
                faults::read_from(&mut columns, values, &checks);
                (rows, Vec::new())
            }
            None => {
                commits.carry("state", "s.state".to_owned());
                (commits.sql(), subqueries(source, |level, elements| elements.or_throw(&unreadable(level))))
            }
        };
        let or_throw = |(column, checked): (&FlatColumn, Checked)| {
            let rows = match column.ty().scalar() {
                Scalar::Decimal(_) => "an old row, or digits past its scale (raise scale, or add #[sink(truncate)])",
                scalar if scalar.is_time() => "an old row, or a time that this server misreads",
                _ => "an old row",
            };
            checked.or_throw(&format!("the column {} of {} cannot read {rows}: {fixes}", column.name(), view.name()))
        };
        let select = self.select_of(view, view.columns().iter().zip(columns).map(or_throw).collect(), subqueries, rows);
        let mark = Mark { statement: Fingerprint::of(&select), missing_keys: source.missing_keys };
        (format!("{mark} {select}"), mark)
    }

    /// Makes the state's own columns read these commits.
    fn read_states(&self, view: &View, stored: Option<&StoredView>, all: &mut [Checked], commits: &mut Commits<'_>) {
        for (index, (column, checked)) in view.columns().iter().zip(all).enumerate() {
            if let Some(value) = stored.and_then(|stored| stored.values.get(index)) {
                checked.read_value_from(format!("s.{}", value.name));
            }
            match stored.and_then(|stored| stored.checks.get(index)) {
                Some(check) => checked.read_finding_from(&format!("s.{}", check.name), &self.flat_fingerprints),
                None => checked.trust_rows_unless(&self.is_old("s.")),
            }
            if view.needs_whole_history() {
                // By the hash, a later writer sees that the column reads what its own column reads.
                let value = flat_value(column);
                checked.carry(|part, sql| commits.carry(&format!("{part}{index}_{}", hash_in(&value.name)), sql));
            }
        }
    }

    /// The queries that find the rows which a view cannot read, each with the names of the columns or the `rows` field
    /// that it looks at. A query has `commit_id`, and a column `fails_<n>` for each name, counted from 0.
    #[cfg(feature = "client")]
    pub(crate) fn searches(&self, view: &View) -> Vec<(Vec<String>, String)> {
        let search = |source: RowSource, names: Vec<String>, conditions: Vec<String>| {
            let columns = (0..names.len()).map(|n| FlatColumn::new(format!("fails_{n}"), Scalar::Bool));
            let view = view.with_columns(source, columns.collect());
            let subqueries = subqueries(&source, |_, elements| elements.unchecked());
            (names, self.select_of(&view, conditions, subqueries, Commits::new(&view, &self.storage).sql()))
        };
        // A past state can be any row of the history.
        let origin = if view.needs_whole_history() { Origin::History } else { view.source.origin };
        let source = RowSource { origin, ..view.source };
        let own = view.columns().iter().map(|column| {
            let mut checked = checked(&source, column);
            if source.scope == ROOT {
                checked.trust_rows_unless(&self.is_old("s."));
            }
            (column.name().to_owned(), checked.fails())
        });
        let (names, conditions) = own.unzip();
        let fields = source.levels().into_iter().rev().filter_map(|level| Elements::of(&level));
        let fields = fields
            .map(|field| search(field.parent, vec![name(source.nodes, field.field)], vec![elements(field).fails()]));
        fields.chain([search(source, names, conditions)]).filter(|(names, _)| !names.is_empty()).collect()
    }

    /// The flat view's fingerprint says nothing about the type of an element or an event, so only the state's own
    /// columns can rely on this. `alias` is what comes before the name of a table's column.
    pub(crate) fn is_old(&self, alias: &str) -> String {
        let [plain, stored] = self.flat_fingerprints;
        format!("{alias}state_fingerprint NOT IN ('{plain}', '{stored}')")
    }

    fn select_of(&self, view: &View, columns: Vec<String>, subqueries: Vec<Subquery>, rows: String) -> String {
        let end = match view.source.origin {
            Origin::State if view.source.scope == ROOT => FLAT_SETTINGS.to_owned(),
            Origin::State => SETTINGS.to_owned(),
            _ if self.storage.has_fixed_times => FIXED_TIME_SETTINGS.to_owned(),
            _ => [REFUSE_MERGE_WITHIN_MONTHS, SETTINGS].concat(),
        };
        let hides_time =
            !self.storage.has_fixed_times && matches!(view.source.origin, Origin::History | Origin::Event(_));
        let other_events = self.names_of_other_events(view);
        view.select_with(&Additions { hides_time, columns, subqueries, rows, other_events, end })
    }

    /// For the view of a variant with `#[serde(other)]`, the names of the events that it does not show, as SQL.
    fn names_of_other_events(&self, view: &View) -> Option<String> {
        let Origin::Event(event @ Event { is_other: true, .. }) = view.source.origin else { return None };
        let others = self.event_names.iter().filter(|name| !event.names.contains(&name.as_str()));
        Some(list(others.map(|name| literal(name))))
    }
}

/// The additions for each list that a view takes out of the JSON. `read_elements` gives the SQL for a level's elements.
fn subqueries(source: &RowSource, read_elements: impl Fn(&RowSource, Checked) -> String) -> Vec<Subquery> {
    let subquery = |level: &RowSource| match (Elements::of(level), level.origin) {
        (Some(field), _) => Some(elements_subquery(level, field, &read_elements(level, elements(field)))),
        (None, Origin::Event(event)) => {
            let MarkedCopy { exists, json, .. } = MarkedCopy::of("json");
            let content = render(|out| write_event_content(out, event, is_object(level.nodes, level.scope), "m"));
            let marked = format!(", if({exists}, arrayMap(m -> {content}, [{json}])[1], '') AS marked");
            let columns = marked + ", payload = json AS is_bare" + &known_keys_column(level, "payload");
            Some(Subquery { columns, arrays: String::new() })
        }
        (None, _) => None,
    };
    source.levels().iter().rev().filter_map(subquery).collect()
}

fn checked(source: &RowSource, column: &FlatColumn) -> Checked {
    Checked::column(column, stored_row(source, &marked(source)))
}

fn elements(Elements { parent, field, .. }: Elements) -> Checked {
    Checked::elements(parent.nodes, field, stored_row(&parent, &marked(&parent)))
}

/// Joins each of the `elements` with its position and its marked copy.
fn elements_subquery(source: &RowSource, field: Elements, elements: &str) -> Subquery {
    let positions = match field.container {
        Container::Map => String::new(),
        _ => format!(", arrayEnumerate({elements}) AS position"),
    };
    let known_keys = known_keys_column(source, &field.json("element"));
    let marked = field.marked(elements, &marked(&field.parent));
    Subquery {
        columns: format!(", {} AS marked{known_keys}", field.marked_json("marked_element")),
        arrays: format!("{elements} AS element{positions}, {marked} AS marked_element"),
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
    let (json, has_known_keys) = (json_column(source.nodes, source.scope), event.map_or(FALSE, |_| "s.has_known_keys"));
    let payload = event.filter(|_| source.parent().is_none()).map(|event| Payload {
        variant: event.variant,
        tagging: event.tagging,
        content: json,
        lacks_content: "s.payload = ''",
        is_bare: "s.is_bare",
        has_known_keys,
    });
    StoredRow { json, marked, has_known_keys, payload, missing_keys: source.missing_keys }
}
