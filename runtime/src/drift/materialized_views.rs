//! How a materialized view can differ from the expected one.

use super::catch_up::{self, Scope};
use super::clauses::Clauses;
use super::difference::{DifferenceKind as Kind, Severity};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use super::tokens::same_sql;
use crate::schema::ddl;
use crate::schema::table::MaterializedView;

pub(super) fn check(cx: &mut ServerCheck<'_>, view: &MaterializedView) {
    let (schema, objects) = (cx.schema, &cx.server.objects);
    let (drop, create) =
        (ddl::drop_view(schema.options(), &view.name), ddl::create_materialized_view(schema.options(), view));
    let is_right = match objects.get(&view.name) {
        None => {
            let create = Fix::new(Phase::MaterializedView, Risk::Automatic, [create.clone()]);
            cx.differs(Kind::MissingObject, &view.name, Severity::BreaksWrites, "is missing or detached", Some(create));
            false
        }
        Some(live) if live.engine != "MaterializedView" => {
            cx.differs(Kind::Engine, &view.name, Severity::BreaksWrites, "is not a materialized view: rename it", None);
            false
        }
        Some(live) => {
            let mut found = Vec::new();
            if Clauses::of(&live.create).target() != [schema.database(), &view.to] {
                found.push(format!("does not fill `{}`", view.to));
            }
            if !same_sql(&live.select, &ddl::materialized_view_select(schema.options(), view)) {
                found.push(format!("does not read every commit of `{}` as it is", view.from));
            }
            let replace = Fix::new(Phase::MaterializedView, Risk::Destructive, [drop.clone(), create.clone()]);
            for detail in &found {
                cx.differs(Kind::MaterializedView, &view.name, Severity::BreaksWrites, detail, Some(replace.clone()));
            }
            found.is_empty()
        }
    };

    let has_history = objects.get(&view.from).is_some_and(|history| history.has_rows);
    if has_history && !(is_right && objects.contains_key(&view.to)) {
        let reason = format!("`{}` may lack commits that the history has", view.to);
        if is_right {
            cx.offer(reason.clone(), Fix::new(Phase::DropMaterializedView, Risk::Automatic, [drop]));
            cx.offer(reason.clone(), Fix::new(Phase::MaterializedView, Risk::Automatic, [create]));
        }
        for phase in [Phase::CatchUpBefore, Phase::CatchUpAfter] {
            cx.offer(
                reason.clone(),
                Fix::new(phase, Risk::Automatic, [catch_up::statement(schema, view.fills, Scope::All)]),
            );
        }
    }
}
