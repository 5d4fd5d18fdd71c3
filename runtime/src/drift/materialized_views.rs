//! How a materialized view can differ from the expected one, and when that calls for a catch-up.

use super::clauses::Clauses;
use super::difference::{DifferenceKind as Kind, Severity};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::schema::catch_up::{self, Scope};
use crate::schema::ddl;
use crate::schema::table::MaterializedView;
use crate::sql::lexer::same_sql;

pub(super) fn check(cx: &mut ServerCheck<'_>) {
    let (schema, objects) = (cx.schema, &cx.server.objects);
    let (options, marker) = (schema.options(), schema.catch_up_marker());
    let mut is_behind = false;
    for view in schema.materialized_views() {
        let was_filling = check_definition(cx, &view) && objects.contains_key(&view.to);
        let has_history = objects.get(&view.from).is_some_and(|history| history.has_rows);
        if has_history && !was_filling || objects.contains_key(&marker) {
            let sql = catch_up::statement(schema, view.fills, &Scope::all(options.ttl_seconds()), None);
            let reason = format!(
                "`{}` may lack commits that the history has (for a large table, `Sink::catch_up` needs less memory)",
                view.to
            );
            cx.offer(reason, Fix::new(Phase::CatchUp, Risk::Automatic, [sql]));
            is_behind = true;
        }
    }
    if is_behind {
        let reason = "this view tells the next writer that a catch-up is unfinished";
        if !objects.contains_key(&marker) {
            cx.offer(
                reason.to_owned(),
                Fix::new(Phase::MarkCatchUp, Risk::Automatic, [ddl::create_marker(options, &marker)]),
            );
        }
        cx.offer(
            reason.to_owned(),
            Fix::new(Phase::UnmarkCatchUp, Risk::Automatic, [ddl::drop_view(options, &marker)]),
        );
    }
}

/// Returns whether the materialized view exists and has the expected definition.
fn check_definition(cx: &mut ServerCheck<'_>, view: &MaterializedView) -> bool {
    let options = cx.schema.options();
    let create = ddl::create_materialized_view(options, view);
    let Some(live) = cx.server.objects.get(&view.name) else {
        let create = Fix::new(Phase::MaterializedView, Risk::Automatic, [create]);
        cx.report(Kind::MissingObject, &view.name, Severity::BreaksWrites, "is missing or detached", Some(create));
        return false;
    };
    if live.engine != "MaterializedView" {
        cx.report(Kind::Engine, &view.name, Severity::BreaksWrites, "is not a materialized view: rename it", None);
        return false;
    }
    let mut found = Vec::new();
    if Clauses::of(&live.create).target() != [options.database.as_str(), &view.to] {
        found.push(format!("does not fill `{}`", view.to));
    }
    if !same_sql(&live.select, &ddl::materialized_view_select(options, view)) {
        found.push(format!("does not have the expected `SELECT` from `{}`", view.from));
    }
    let replace = Fix::new(Phase::MaterializedView, Risk::Destructive, [ddl::drop_view(options, &view.name), create]);
    for detail in &found {
        cx.report(Kind::MaterializedView, &view.name, Severity::BreaksWrites, detail, Some(replace.clone()));
    }
    found.is_empty()
}
