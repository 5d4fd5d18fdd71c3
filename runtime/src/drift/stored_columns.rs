//! Which stored columns a writer needs, and the optional steps that back-fill or drop stored columns.

use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::column::stored::is_stored_name;
use crate::schema::ddl;
use crate::schema::table::{Column, Table, TableKind};
use crate::sql::writer::{identifier, list};
use crate::view::lineage::ViewAction;

/// The stored columns that the flat view reads, or will read once this writer has replaced it. A writer that leaves the
/// view alone needs no stored columns.
pub(super) fn needed<'t>(cx: &ServerCheck<'_>, table: &'t Table) -> &'t [Column] {
    if matches!(cx.flat_view_action, ViewAction::Leave | ViewAction::Refuse) { &[] } else { &table.stored }
}

/// Offers to back-fill the stored columns that old rows lack, and to drop the stored columns that nothing reads.
pub(super) fn offer_clean_up(cx: &mut ServerCheck<'_>) {
    let (schema, server) = (cx.schema, cx.server);
    let view = server.objects.get(schema.state_flat_view()).map_or("", |view| &view.select);
    // In reverse, so that a column is dropped from a `Distributed` table before it is dropped from the local tables.
    for table in schema.tables().iter().rev().filter(|table| table.kind == TableKind::State) {
        let Some(live) = server.objects.get(&table.name) else { continue };
        let each =
            |verb: &str, names: &[&String]| list(names.iter().map(|name| format!("{verb} {}", identifier(name))));

        let all_parts = server.parts.get("state");
        let is_unfilled = |name: &&String| !live.columns.contains_key(*name) || server.parts.get(*name) < all_parts;
        let unfilled: Vec<_> = needed(cx, table).iter().map(|column| &column.name).filter(is_unfilled).collect();
        if live.has_rows && table.distributes.is_none() && !unfilled.is_empty() {
            let fill = ddl::alter(schema.options(), &table.name, &each("MATERIALIZE COLUMN", &unfilled));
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
