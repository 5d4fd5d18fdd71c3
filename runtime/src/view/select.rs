//! The `SELECT` of each kind of view. This text is a stored format: fingerprints hash it.
//!
//! Every source of rows has the alias `s`, and its JSON is read as `s.state`, `s.payload` or `s.item`. So a user's
//! column of the same name cannot shadow the JSON.

use super::event::{Event, is_object};
use super::source::{Origin, RowSource};
use crate::column::flat_column::FlatColumn;
use crate::column::node::{ROOT, json_column};
use crate::column::{expression, stored};
use crate::model::aggregate::AggregateType;
use crate::model::shape::Tagging;
use crate::model::ty::Container;
use crate::sql::writer::SqlWriter;

/// Overrides a settings profile under which floats would be parsed inexactly, or a commit that was replayed in another
/// month would count twice. The flat view does not get these settings: its text is a stored format without them, and
/// adding them would change every fingerprint.
const SETTINGS: &str = " SETTINGS allow_simdjson = 1, do_not_merge_across_partitions_select_final = 0";

/// Everything that decides a view's `SELECT`.
pub(super) struct Select<'a> {
    pub(super) database: Option<&'a str>,
    pub(super) aggregate: &'a AggregateType,
    pub(super) source: RowSource,
    pub(super) columns: &'a [FlatColumn],
    pub(super) stored: bool,
}

impl Select<'_> {
    pub(super) const fn write(&self, out: &mut SqlWriter<'_>) {
        out.text("SELECT ");
        write_table_columns(out, &self.source);
        write_position_columns(out, &self.source, true);
        let json = json_column(self.source.nodes, self.source.scope);
        let mut columns = self.columns;
        while let [column, rest @ ..] = columns {
            out.text(", ");
            if self.stored {
                out.text("s.");
                stored::write_stored_name(out, column);
            } else {
                expression::write(out, column.ty, &column.source, json);
            }
            out.text(" AS ");
            out.identifier(column.name());
            columns = rest;
        }
        out.text(" FROM ");
        self.write_rows(out, &self.source);
        if !matches!(self.source, RowSource { origin: Origin::State, scope: ROOT, .. }) {
            out.text(SETTINGS);
        }
    }

    /// Writes a table or a subquery that has the source's system columns and its JSON.
    const fn write_rows(&self, out: &mut SqlWriter<'_>, source: &RowSource) {
        match (source.parent(), source.origin) {
            (Some((parent, field, container)), _) => self.write_elements(out, &parent, field, container),
            (None, Origin::State | Origin::History) => self.write_table(out),
            (None, Origin::StateAt) => self.write_states_at(out),
            (None, Origin::Event(event)) => self.write_events(out, event, is_object(source.nodes, source.scope)),
        }
    }

    const fn write_table(&self, out: &mut SqlWriter<'_>) {
        if let Some(database) = self.database {
            out.identifier(database);
            out.text(".");
        }
        out.text("`");
        self.aggregate.write_name(out, self.source.table());
        out.text("` AS s FINAL");
    }

    /// Writes the subquery for each aggregate's state at the time `at`. It groups by the table's key, so that a
    /// reader's filter on one aggregate reaches the table.
    const fn write_states_at(&self, out: &mut SqlWriter<'_>) {
        out.text(
            "(SELECT argMax(s.commit_id, s.version) AS commit_id, tenant_id, aggregate_id, max(s.version) AS version, \
             argMax(s.commit_time, s.version) AS commit_time, argMax(s.deleted, s.version) AS deleted, \
             argMax(s.state, s.version) AS state FROM ",
        );
        self.write_table(out);
        out.text(" WHERE s.commit_time <= {at:DateTime64(3, 'UTC')} GROUP BY tenant_id, aggregate_id) AS s");
    }

    /// Writes the subquery for one event's rows. It reads the history and not `_events`, which can keep events that a
    /// corrected commit has lost.
    const fn write_events(&self, out: &mut SqlWriter<'_>, event: &Event, is_object: bool) {
        out.text(
            "(SELECT commit_id, tenant_id, aggregate_id, version, commit_time, sequence, \
             toLowCardinality(revision) AS event_revision, command_type, command_id, request_id, correlation_id, \
             causation_id, ",
        );
        write_event_content(out, event, is_object);
        out.text(" AS payload FROM ");
        self.write_table(out);
        // With a `WHERE` in place of these filters, 24.8 does not pass a reader's filter on to the table's key.
        out.text(" ARRAY JOIN ");
        write_filtered(out, "events.2", event, " AS revision, ");
        write_filtered(out, "events.3", event, " AS json, ");
        write_filtered(out, "arrayEnumerate(events)", event, " AS sequence) AS s");
    }

    const fn write_elements(&self, out: &mut SqlWriter<'_>, parent: &RowSource, field: usize, container: Container) {
        let is_map = matches!(container, Container::Map);
        out.text("(SELECT ");
        write_table_columns(out, parent);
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
        out.text(" AS item FROM ");
        self.write_rows(out, parent);
        out.text(" ARRAY JOIN ");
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

const fn write_table_columns(out: &mut SqlWriter<'_>, source: &RowSource) {
    let mut columns = source.table_columns();
    while let [column, rest @ ..] = columns {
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
/// `after`.
const fn write_filtered(out: &mut SqlWriter<'_>, array: &str, event: &Event, after: &str) {
    // `=` is faster than `IN`.
    out.texts(&["arrayFilter((x, name) -> name ", if let [_] = event.names { "= (" } else { "IN (" }]);
    out.literals(event.names);
    out.texts(&["), ", array, ", events.1)", after]);
}

/// Writes the SQL for the event's own JSON: the variant's content if the payload is a whole enum, and otherwise the
/// payload. A payload in exactly the form that serde writes is cut with `substring`, which spares the server a parse.
const fn write_event_content(out: &mut SqlWriter<'_>, event: &Event, is_object: bool) {
    let name = event.variant[0];
    let brace = if is_object { "{" } else { "" };
    match event.tagging {
        Tagging::Internal(_) | Tagging::Untagged => return out.text("json"),
        Tagging::External => {
            write_cut_after(out, &["{\"", name, "\":"], brace);
            out.text("multiIf(");
            let mut names = event.variant;
            while let [name, rest @ ..] = names {
                out.text(if is_object { "JSONType(json, " } else { "JSONHas(json, " });
                out.literal(name);
                out.text(if is_object { ") = 'Object', " } else { "), " });
                write_member(out, name);
                names = rest;
            }
        }
        Tagging::Adjacent(tag, content) => {
            write_cut_after(out, &["{\"", tag, "\":\"", name, "\",\"", content, "\":"], brace);
            out.text("multiIf(JSONExtract(json, ");
            out.literal(tag);
            out.text(", 'String') IN (");
            out.literals(event.variant);
            out.text("), ");
            write_member(out, content);
        }
    }
    out.text("json))");
}

/// Opens an `if`, which is faster than `multiIf`. If the payload starts with `prefix` and `brace`, the `if` gives the
/// text between the prefix and the payload's closing brace. The caller writes the other branch.
const fn write_cut_after(out: &mut SqlWriter<'_>, mut prefix: &[&str], brace: &str) {
    out.text("if(startsWith(json, '");
    let mut len = 0;
    while let [part, rest @ ..] = prefix {
        out.escaped(part);
        len += part.len();
        prefix = rest;
    }
    out.texts(&[brace, "'), substring(json, "]);
    out.number(len as u64 + 1);
    out.text(", -1), ");
}

/// Writes the result of one branch of `multiIf`: the payload's member `key`, as JSON text.
const fn write_member(out: &mut SqlWriter<'_>, key: &str) {
    out.text("arrayMap(r -> ");
    expression::write_repaired(out, "r");
    out.text(", [JSONExtractRaw(json, ");
    out.literal(key);
    out.text(")])[1], ");
}
