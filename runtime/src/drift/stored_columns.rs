//! Which stored columns a writer needs, and the optional steps that back-fill or drop stored columns.

use super::catalog::Object;
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::column::stored::{is_check_name, is_stored_name};
use crate::schema::ddl;
use crate::schema::table::{Column, Table, TableKind};
use crate::sql::writer::{identifier, list};
use crate::view::lineage::ViewAction;

/// The stored columns that the flat view reads, or will read once this writer has replaced it. A writer that leaves the
/// view alone needs no stored columns.
pub(super) fn needed<'t>(cx: &ServerCheck<'_>, table: &'t Table) -> &'t [Column] {
    if matches!(cx.flat_view_action, ViewAction::Leave | ViewAction::Refuse) { &[] } else { &table.stored }
}

/// Offers to add the checks that only this writer's statement reads, where the flat view has this writer's definition.
/// Returns the other stored columns that the writer needs, whose absence is drift.
pub(super) fn offer_new_checks(cx: &mut ServerCheck<'_>, table: &Table, live: &Object) -> Vec<Column> {
    let (options, view) = (cx.schema.options(), cx.server.objects.get(cx.schema.state_flat_view()));
    let is_missing = |column: &Column| !live.columns.contains_key(&column.name);
    let is_new_check = |column: &Column| {
        let is_unread = view.is_some_and(|view| !view.select.contains(&column.name));
        cx.flat_view_action == ViewAction::Nothing && is_check_name(&column.name) && is_missing(column) && is_unread
    };
    let (new, others): (Vec<_>, Vec<_>) = needed(cx, table).iter().cloned().partition(is_new_check);
    if !new.is_empty() {
        let add = Fix::new(Phase::Alter, Risk::Automatic, ddl::add_columns(options, table, &new));
        cx.offer(format!("`{}` lacks the stored checks of the flat view's new statement", table.name), add);
    }

    // A stored value is only fast to read while its check is stored too.
    let pairs = needed(cx, table)
        .windows(2)
        .filter(|pair| is_check_name(&pair[1].name) && is_missing(&pair[1]) && !is_missing(&pair[0]));
    let unfilled = Vec::from_iter(pairs.map(|pair| &pair[1].name));
    if live.has_rows && table.distributes.is_none() && !unfilled.is_empty() {
        let fill = Fix::new(Phase::BackFill, Risk::AutomaticIfGranted, [back_fill(cx, table, &unfilled)]);
        cx.offer(format!("old rows of `{}` have stored values without stored checks", table.name), fill);
    }
    others
}

fn back_fill(cx: &ServerCheck<'_>, table: &Table, columns: &[&String]) -> String {
    ddl::alter(cx.schema.options(), &table.name, &each("MATERIALIZE COLUMN", columns))
}

fn each(verb: &str, columns: &[&String]) -> String {
    list(columns.iter().map(|name| format!("{verb} {}", identifier(name))))
}

/// Offers to back-fill the stored columns that old rows lack, and to drop the stored columns that nothing reads.
pub(super) fn offer_clean_up(cx: &mut ServerCheck<'_>) {
    let (schema, server) = (cx.schema, cx.server);
    let view = server.objects.get(schema.state_flat_view()).map_or("", |view| &view.select);
    // In reverse, so that a column is dropped from a `Distributed` table before it is dropped from the local tables.
    for table in schema.tables().iter().rev().filter(|table| table.kind == TableKind::State) {
        let Some(live) = server.objects.get(&table.name) else { continue };
        let all_parts = server.parts.get("state");
        let is_unfilled = |name: &&String| !live.columns.contains_key(*name) || server.parts.get(*name) < all_parts;
        let mut unfilled: Vec<_> = needed(cx, table).iter().map(|column| &column.name).filter(is_unfilled).collect();
        let planned = cx.findings.fixes.iter().filter(|fix| fix.phase == Phase::BackFill);
        unfilled.retain(|name| !planned.clone().any(|fix| fix.statements[0].contains(*name)));
        if live.has_rows && table.distributes.is_none() && !unfilled.is_empty() {
            let fill = back_fill(cx, table, &unfilled);
            let reason =
                format!("old rows of `{}` compute stored columns on each read until they are back-filled", table.name);
            cx.offer(reason, Fix::new(Phase::CleanUp, Risk::Offered, [fill]));
        }

        let is_read =
            |name: &String| view.contains(name.as_str()) || table.stored.iter().any(|column| column.name == *name);
        let stored = live.columns.iter().filter(|(name, (_, kind))| kind == "MATERIALIZED" && is_stored_name(name));
        let unread: Vec<_> = stored.map(|(name, _)| name).filter(|name| !is_read(name)).collect();
        if !unread.is_empty() {
            let drop = ddl::alter(schema.options(), &table.name, &each("DROP COLUMN IF EXISTS", &unread));
            let reason =
                format!("`{}` has stored columns that neither the flat view nor this writer reads", table.name);
            cx.offer(reason, Fix::new(Phase::CleanUp, Risk::Destructive, [drop]));
        }
    }
}
