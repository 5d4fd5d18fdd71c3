//! Which stored columns a writer needs, and the optional steps that back-fill, speed up or drop stored columns.

use std::collections::HashSet;

use super::catalog::{Catalog, Object, Shortcuts};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::column::stored::is_stored_name;
use crate::column::table_column::TableColumn;
use crate::schema::ddl;
use crate::schema::expected_view::ExpectedView;
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::{Table, TableKind};
use crate::sql::writer::{identifier, list};
use crate::view::lineage::{FlatLineage, Occasion, ViewAction};

/// The stored columns that the views read, or will read once this writer has replaced them. A writer needs no stored
/// columns for a view that it leaves alone.
pub(super) fn needed(cx: &ServerCheck<'_>, table: &Table) -> Vec<TableColumn> {
    let is_left = |action| matches!(action, ViewAction::Leave | ViewAction::Refuse);
    let is_own = |view: &&ExpectedView| {
        let lineage = cx.catalog.connected.objects.get(&view.name).map(|live| FlatLineage::parse(&live.comment));
        !is_left(cx.flat_view_action) && !is_left(FlatLineage::decide(lineage.as_ref(), view.definition, cx.occasion))
    };
    let own = cx.schema.views.iter().filter(|view| view.stored.is_some()).filter(is_own);
    let names = HashSet::<_>::from_iter(own.flat_map(ExpectedView::stored_columns).map(|column| &column.name));
    table.stored.iter().filter(|column| names.contains(&column.name)).cloned().collect()
}

/// The names of the stored columns that a view's `SELECT` reads. There the table has the alias `s`.
pub(super) fn read_by(select: &str) -> impl Iterator<Item = &str> {
    let words = select.split([' ', ',', '(', ')']).filter_map(|word| word.strip_prefix("s."));
    words.filter(|name| is_stored_name(name))
}

impl Catalog {
    /// Whether a writer of this definition has made the views read stored columns that this schema's views do not.
    pub(super) fn shows_more_stored_columns(&self, schema: &SinkSchema) -> bool {
        schema.views.iter().filter(|view| view.stored.is_none()).any(|view| {
            self.connected.objects.get(&view.name).is_some_and(|live| {
                FlatLineage::parse(&live.comment).definitions().last() == Some(&view.definition)
                    && read_by(&live.select).next().is_some()
            })
        })
    }
}

/// The stored columns that any live view of this table reads.
fn read_now<'a>(cx: &ServerCheck<'a>, table: &Table) -> HashSet<&'a str> {
    let (history, views) = (cx.schema.state_events_table(), cx.server.objects.values());
    let reads_it = |view: &&Object| view.select.contains(history) == (table.kind == TableKind::History);
    views.chain(cx.server.other_views.values()).filter(reads_it).flat_map(|view| read_by(&view.select)).collect()
}

/// Offers to add the columns that only this writer's statements read, where the flat view has this writer's definition.
/// Returns the other stored columns that the writer needs, whose absence is drift.
pub(super) fn offer_new_columns(cx: &mut ServerCheck<'_>, table: &Table, live: &Object) -> Vec<TableColumn> {
    let (needed, read) = (needed(cx, table), read_now(cx, table));
    let is_missing = |column: &TableColumn| !live.columns.contains_key(&column.name);
    let is_new = |column: &TableColumn| {
        cx.flat_view_action == ViewAction::Nothing && is_missing(column) && !read.contains(column.name.as_str())
    };
    let (new, others): (Vec<_>, Vec<_>) = needed.iter().cloned().partition(is_new);
    if !new.is_empty() {
        let add = Fix::new(Phase::Alter, Risk::Automatic, ddl::add_columns(cx.schema.options(), table, &new));
        cx.offer(format!("`{}` lacks the stored columns of the views' new statements", table.name), add);
    }

    // Only at start-up, or writers with different expressions would change them back at every check.
    if table.kind == TableKind::State && cx.occasion == Occasion::StartUp {
        offer_shortcuts(cx, table, live, &needed);
    }

    // A stored value is only fast to read while its check is stored too.
    let flat = cx.schema.views[0].stored.as_ref();
    let pairs = flat.iter().flat_map(|flat| flat.values.iter().zip(&flat.checks));
    let mut checks_of_values = Vec::from_iter(pairs.filter(|(value, _)| !is_missing(value)).map(|(_, check)| check));
    checks_of_values.extend(flat.and_then(|flat| flat.parse.as_ref()).filter(|_| !checks_of_values.is_empty()));
    let fills_all = cx.schema.options().store_columns == Some(true);
    let is_filled = |column| fills_all || table.kind == TableKind::State && checks_of_values.contains(&column);
    let unfilled = Vec::from_iter(needed.iter().filter(|it| is_missing(it) && is_filled(it)).map(|it| &it.name));
    if live.has_rows && table.distributes.is_none() && !unfilled.is_empty() {
        let fill = Fix::new(Phase::BackFill, Risk::AutomaticIfGranted, [back_fill(cx, table, &unfilled)]);
        cx.offer(format!("old rows of `{}` lack the new stored columns", table.name), fill);
    }
    others
}

/// Offers today's expressions to the columns that an earlier definition or release has added. They change no row.
fn offer_shortcuts(cx: &mut ServerCheck<'_>, table: &Table, live: &Object, needed: &[TableColumn]) {
    let parse = cx.schema.views[0].stored.as_ref().and_then(|flat| flat.parse.as_ref()).map(|parse| &parse.name);
    let fingerprint = cx.schema.statements.flat_fingerprints[0].to_string();
    let is_outdated = |column: &&TableColumn| {
        let shortcuts = Shortcuts {
            parse: parse.filter(|parse| column.definition.contains(*parse)).cloned().unwrap_or_default(),
            trusts_fingerprint: column.definition.contains(&fingerprint),
            trusts_query_id: false,
        };
        live.shortcuts.get(&column.name).is_some_and(|live| *live != shortcuts)
            && live.columns.get(&column.name).is_some_and(|(ty, _)| *ty == column.ty)
    };
    let outdated = Vec::from_iter(needed.iter().filter(is_outdated).cloned());
    if !outdated.is_empty() {
        let statements = ddl::modify_columns(cx.schema.options(), table, &outdated);
        let reason = format!("`{}` computes its stored columns for an earlier definition or release", table.name);
        cx.offer(reason, Fix::new(Phase::Shortcuts, Risk::AutomaticIfGranted, statements));
    }
}

fn back_fill(cx: &ServerCheck<'_>, table: &Table, columns: &[&String]) -> String {
    ddl::alter(cx.schema.options(), &table.name, &each("MATERIALIZE COLUMN", columns))
}

fn each(verb: &str, columns: &[&String]) -> String {
    list(columns.iter().map(|name| format!("{verb} {}", identifier(name))))
}

/// Offers to back-fill the stored columns that old rows lack, and to drop the stored columns that nothing reads.
pub(super) fn offer_clean_up(cx: &mut ServerCheck<'_>) {
    // In reverse, so that a column is dropped from a `Distributed` table before it is dropped from the local tables.
    for table in cx.schema.tables().iter().rev() {
        let Some(live) = cx.server.objects.get(&table.name) else { continue };
        let needed = needed(cx, table);
        let is_unfilled =
            |name: &&String| !live.columns.contains_key(*name) || live.parts.get(*name) < live.parts.get("state");
        let mut unfilled: Vec<_> = needed.iter().map(|column| &column.name).filter(is_unfilled).collect();
        let planned = cx.findings.fixes.iter().filter(|fix| fix.phase == Phase::BackFill);
        let planned = planned.filter(|fix| fix.statements[0].contains(&identifier(&table.name)));
        unfilled.retain(|name| !planned.clone().any(|fix| fix.statements[0].contains(*name)));
        if live.has_rows && table.distributes.is_none() && !unfilled.is_empty() {
            let fill = back_fill(cx, table, &unfilled);
            let reason =
                format!("old rows of `{}` compute stored columns on each read until they are back-filled", table.name);
            cx.offer(reason, Fix::new(Phase::CleanUp, Risk::Offered, [fill]));
        }

        let mut read = read_now(cx, table);
        read.extend(table.stored.iter().map(|column| column.name.as_str()));
        let parses = Vec::from_iter(read.iter().filter_map(|name| Some(live.shortcuts.get(*name)?.parse.as_str())));
        read.extend(parses);
        let stored = live.columns.iter().filter(|(name, (_, kind))| kind == "MATERIALIZED" && is_stored_name(name));
        let unread: Vec<_> = stored.map(|(name, _)| name).filter(|name| !read.contains(name.as_str())).collect();
        if !unread.is_empty() {
            let drop = ddl::alter(cx.schema.options(), &table.name, &each("DROP COLUMN IF EXISTS", &unread));
            let reason = format!("`{}` has stored columns that neither a view nor this writer reads", table.name);
            cx.offer(reason, Fix::new(Phase::CleanUp, Risk::Destructive, [drop]));
        }
    }
}
