//! The `SELECT` of each kind of view. Without [`Additions`] it is the view's definition, which is a stored format:
//! fingerprints hash it.
//!
//! Every source of rows has the alias `s`, and its JSON is read as `s.state`, `s.payload` or `s.item`. So a user's
//! column of the same name cannot shadow the JSON.

use super::event::{Event, is_object};
use super::payload::write_event_content;
use super::source::{Origin, RowSource};
use crate::column::flat_column::FlatColumn;
use crate::column::node::{ROOT, json_column};
use crate::column::{expression, stored};
use crate::model::aggregate::AggregateType;
use crate::model::ty::Container;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::sha256::Sha256;
use crate::sql::writer::{SqlWriter, same_text};

/// Overrides a settings profile under which floats would be parsed inexactly, or a commit that was replayed in another
/// month would count twice. The flat view's definition has no settings.
pub(super) const SETTINGS: &str = " SETTINGS allow_simdjson = 1, do_not_merge_across_partitions_select_final = 0";

/// The system columns of the highest version in a group.
pub(super) const LAST_VERSION: &str = "argMax(s.commit_id, s.version) AS commit_id, tenant_id, aggregate_id, \
    max(s.version) AS version, argMax(s.commit_time, s.version) AS commit_time, argMax(s.deleted, s.version) AS deleted";

/// The `valid_to` of a current version. Every commit is earlier, and a `Date` or a `DateTime` can still hold this time.
pub(super) const END_OF_TIME: &str = "toDateTime64('2106-01-01 00:00:00', 3, 'UTC')";

/// Everything that decides a view's `SELECT`.
pub(super) struct Select<'a> {
    pub(super) additions: Option<&'a Additions>,
    pub(super) aggregate: &'a AggregateType,
    pub(super) source: RowSource,
    pub(super) columns: &'a [FlatColumn],
    pub(super) stored: bool,
}

/// What a view's statement has, and its definition does not.
pub(super) struct Additions {
    /// Under a filter on the time, a server may skip a month before `FINAL` has seen that a replay moved a commit out
    /// of the month that it does read. No index looks through `identity`.
    pub(super) hides_time: bool,
    /// The expression of each column.
    pub(super) columns: Vec<String>,
    /// One for each list that the statement takes out of the JSON, outermost subquery first.
    pub(super) subqueries: Vec<Subquery>,
    /// The table or the subquery that the innermost of `subqueries` reads.
    pub(super) rows: String,
    /// If the view shows every event but some, the names of those events.
    pub(super) other_events: Option<String>,
    /// What follows the rows.
    pub(super) end: String,
}

/// What a statement adds to the subquery of an event or a `rows` field.
pub(super) struct Subquery {
    /// Further columns, each after a comma.
    pub(super) columns: String,
    /// For a `rows` field, the arrays of `ARRAY JOIN`.
    pub(super) arrays: String,
}

impl Select<'_> {
    pub(super) const fn write(&self, out: &mut SqlWriter<'_>) {
        write_start(out, &self.source, matches!(self.additions, Some(Additions { hides_time: true, .. })));
        self.write_rest(out);
    }

    /// The fingerprint of what [`write`](Self::write) writes without additions.
    pub(super) const fn fingerprint(&self) -> Fingerprint {
        const fn start(source: &RowSource) -> Sha256 {
            let mut hash = Sha256::new();
            write_start(&mut SqlWriter::Hash(&mut hash), source, false);
            hash
        }
        // Most views start alike, and the compiler evaluates a constant only once.
        const START_OF_STATES: Sha256 = start(&RowSource::STATE);
        let mut hash = match self.source.origin {
            Origin::State | Origin::History | Origin::StateAt => START_OF_STATES,
            Origin::Timeline | Origin::Event(_) => start(&self.source),
        };
        self.write_rest(&mut SqlWriter::Hash(&mut hash));
        Fingerprint(hash.finish())
    }

    const fn write_rest(&self, out: &mut SqlWriter<'_>) {
        write_position_columns(out, &self.source, true);
        let json = json_column(self.source.nodes, self.source.scope);
        let mut columns = self.columns;
        while let [column, rest @ ..] = columns {
            out.bytes(b", ");
            if let Some(additions) = self.additions {
                out.text(additions.columns.as_slice()[self.columns.len() - columns.len()].as_str());
            } else if self.stored {
                out.text("s.");
                stored::write_stored_name(out, column);
            } else {
                expression::write(out, column.ty, &column.source, json);
            }
            out.bytes(b" AS `");
            out.escaped(column.name());
            out.bytes(b"`");
            columns = rest;
        }
        out.text(" FROM ");
        let subqueries = if let Some(additions) = self.additions { additions.subqueries.as_slice() } else { &[] };
        self.write_rows(out, &self.source, subqueries);
        out.text(match (self.source, self.additions) {
            (_, Some(additions)) => additions.end.as_str(),
            (RowSource { origin: Origin::State, scope: ROOT, .. }, None) => "",
            (_, None) => SETTINGS,
        });
    }

    /// Writes a table or a subquery that has the source's system columns and its JSON.
    const fn write_rows(&self, out: &mut SqlWriter<'_>, source: &RowSource, subqueries: &[Subquery]) {
        match (source.parent(), source.origin) {
            _ if self.additions.is_some() && subqueries.is_empty() => self.write_table(out),
            (Some((parent, field, container)), _) => self.write_elements(out, &parent, field, container, subqueries),
            (None, Origin::State | Origin::History) => self.write_table(out),
            (None, Origin::StateAt) => self.write_states_at(out),
            (None, Origin::Timeline) => self.write_timeline(out),
            (None, Origin::Event(event)) => {
                self.write_events(out, event, is_object(source.nodes, source.scope), subqueries.first());
            }
        }
    }

    const fn write_table(&self, out: &mut SqlWriter<'_>) {
        if let Some(additions) = self.additions {
            return out.text(additions.rows.as_str());
        }
        out.text("`");
        self.aggregate.write_name(out, self.source.table());
        out.text("` AS s FINAL");
    }

    /// Writes the subquery for each aggregate's state at the time `at`.
    const fn write_states_at(&self, out: &mut SqlWriter<'_>) {
        out.texts(&["(SELECT ", LAST_VERSION, ", argMax(s.state, s.version) AS state FROM "]);
        self.write_table(out);
        out.text(" WHERE s.commit_time <= {at:DateTime64(3, 'UTC')} GROUP BY tenant_id, aggregate_id) AS s");
    }

    /// Writes the subquery for the versions that were the state for some time. A version is the state from its own time
    /// to the earliest time of any higher version.
    const fn write_timeline(&self, out: &mut SqlWriter<'_>) {
        out.texts(&[
            "(SELECT * FROM (SELECT *, commit_time AS valid_from, ifNull(minOrNull(commit_time) OVER (PARTITION BY \
             tenant_id, aggregate_id ORDER BY version DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), ",
            END_OF_TIME,
            ") AS valid_to FROM ",
        ]);
        self.write_table(out);
        out.text(") WHERE valid_from < valid_to) AS s");
    }

    /// Writes the subquery for one event's rows. It reads the history and not `_events`, which can keep events that a
    /// corrected commit has lost.
    const fn write_events(&self, out: &mut SqlWriter<'_>, event: &Event, is_object: bool, added: Option<&Subquery>) {
        out.text(
            "(SELECT commit_id, tenant_id, aggregate_id, version, commit_time, sequence, \
             toLowCardinality(revision) AS event_revision, command_type, command_id, request_id, correlation_id, \
             causation_id, ",
        );
        write_event_content(out, event, is_object, "json");
        out.text(" AS payload");
        write_from(out, added);
        self.write_table(out);
        // With a `WHERE` in place of these filters, 24.8 does not pass a reader's filter on to the table's key.
        out.text(" ARRAY JOIN ");
        self.write_of_event(out, "events.2", event, " AS revision, ");
        self.write_of_event(out, "events.3", event, " AS json, ");
        self.write_of_event(out, "arrayEnumerate(events)", event, " AS sequence) AS s");
    }

    const fn write_of_event(&self, out: &mut SqlWriter<'_>, array: &str, event: &Event, after: &str) {
        let Some(Additions { other_events: Some(names), .. }) = self.additions else {
            return write_filtered(out, array, "events.1", event, after);
        };
        out.texts(&["arrayFilter((x, name) -> NOT has([", names.as_str(), "], name), ", array, ", events.1)", after]);
    }

    const fn write_elements(
        &self,
        out: &mut SqlWriter<'_>,
        parent: &RowSource,
        field: usize,
        container: Container,
        subqueries: &[Subquery],
    ) {
        let (added, inner) =
            if let [added, inner @ ..] = subqueries { (Some(added), inner) } else { (None, subqueries) };
        let is_map = matches!(container, Container::Map);
        out.text("(SELECT ");
        write_table_columns(out, parent, false);
        if let Some((grandparent, ..)) = parent.parent() {
            write_position_columns(out, &grandparent, false);
            out.text(", s.");
            parent.write_position_name(out, true);
            out.text(" AS `");
            parent.write_position_name(out, false);
            out.text("`");
        }
        out.text(if is_map { ", element.1 AS item_key, " } else { ", position AS item_index, " });
        expression::write_repaired(out, if is_map { "element.2" } else { "element" });
        out.text(" AS item");
        write_from(out, added);
        self.write_rows(out, parent, inner);
        out.text(" ARRAY JOIN ");
        if let Some(added) = added {
            return out.texts(&[added.arrays.as_str(), ") AS s"]);
        }
        let json = json_column(parent.nodes, parent.scope);
        expression::write_elements(out, parent.nodes, field, container, json);
        out.text(" AS element");
        if !is_map {
            out.text(", arrayEnumerate(");
            expression::write_elements(out, parent.nodes, field, container, json);
            out.text(") AS position");
        }
        out.text(") AS s");
    }
}

const fn write_start(out: &mut SqlWriter<'_>, source: &RowSource, hides_time: bool) {
    out.text("SELECT ");
    write_table_columns(out, source, hides_time);
}

/// Ends a subquery's list of columns.
const fn write_from(out: &mut SqlWriter<'_>, added: Option<&Subquery>) {
    if let Some(added) = added {
        out.text(added.columns.as_str());
    }
    out.text(" FROM ");
}

const fn write_table_columns(out: &mut SqlWriter<'_>, source: &RowSource, hides_time: bool) {
    let mut columns = source.table_columns();
    while let [column, rest @ ..] = columns {
        if hides_time && same_text(column.name, "commit_time") {
            out.text("identity(s.commit_time) AS ");
        }
        out.text(column.name);
        columns = rest;
        if let [_, ..] = columns {
            out.text(", ");
        }
    }
}

const fn write_position_columns(out: &mut SqlWriter<'_>, source: &RowSource, is_innermost: bool) {
    if let Some((parent, ..)) = source.parent() {
        write_position_columns(out, &parent, false);
        out.text(", `");
        source.write_position_name(out, is_innermost);
        out.text("`");
    }
}

/// Writes a filter that keeps the elements of `array` that belong to this event or its aliases, and then writes
/// `after`. The array `names` has each element's event name.
pub(super) const fn write_filtered(out: &mut SqlWriter<'_>, array: &str, names: &str, event: &Event, after: &str) {
    // `=` is faster than `IN`.
    out.texts(&["arrayFilter((x, name) -> name ", if let [_] = event.names { "= (" } else { "IN (" }]);
    out.literals(event.names);
    out.texts(&["), ", array, ", ", names, ")", after]);
}
