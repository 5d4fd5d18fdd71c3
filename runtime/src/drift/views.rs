//! How a view can differ from the expected one.

use super::catalog::Object;
use super::clauses::Clauses;
use super::difference::{DifferenceKind as Kind, Severity};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use super::leftover_views::drop_if_it_trusts_holes;
use super::old_rows::{Effects, describe_failures, has_rows};
use super::stored_columns;
use crate::schema::ddl;
use crate::schema::expected_view::ExpectedView;
use crate::view::lineage::{FlatLineage, Occasion, ViewAction};
use crate::view::mark::{LiveStatement, is_folded, is_unfolded};
use crate::view::past::HAS_HOLES;
use crate::view::statement::FIXED_TIME_SETTINGS;

pub(super) fn check(cx: &mut ServerCheck<'_>) {
    let schema = cx.schema;
    for expected in &schema.views {
        match cx.server.objects.get(&expected.name).filter(|live| !live.is_dropped_view()) {
            Some(live) => check_live(cx, expected, live),
            // An outdated writer creates no view, since the newer writer may have removed the view on purpose. A server
            // that DDL does not reach gets its views from the writers that connect to that server.
            None if cx.is_outdated() || !cx.is_reached_by_ddl() => {}
            None => {
                // If writers race to create the view, one wins. The others see the winner's view in their next check.
                let fix = Fix::new(Phase::View, Risk::Automatic, [for_old_rows(cx, expected).create(schema.options())]);
                let effects = Effects::of_checks(cx, expected);
                let (detail, fix) = (effects.after("is missing"), effects.applied_to(fix));
                cx.report(Kind::MissingObject, &expected.name, Severity::BreaksQueries, detail, Some(fix));
            }
        }
    }
    if cx.is_outdated() && !cx.is_remote {
        explain_other_writers_views(cx);
    }
}

/// The view that a new definition starts as.
fn for_old_rows(cx: &ServerCheck<'_>, expected: &ExpectedView) -> ExpectedView {
    let until_refolded = || expected.until_refolded(cx.schema.options(), &cx.schema.statements);
    has_rows(cx).then(until_refolded).flatten().unwrap_or_else(|| expected.clone())
}

/// Says why a change of the struct or of the options has no effect on the views.
fn explain_other_writers_views(cx: &mut ServerCheck<'_>) {
    let Some(flat) = cx.server.objects.get(cx.schema.state_flat_view()) else { return };
    let Some(live) = FlatLineage::parse(&flat.comment).definitions().last().copied() else { return };
    let mut views = cx.server.objects.values().chain(cx.server.other_views.values());
    let rely_on_fixed_times =
        !cx.schema.options().fixed_commit_times && views.any(|view| view.select.contains(FIXED_TIME_SETTINGS));
    let warning = ", and rely on `fixed_commit_times`, which this writer does not promise";
    if rely_on_fixed_times || live.revision == cx.schema.revision() {
        cx.findings.remarks.push(format!(
            "the views are a later writer's{}. To bring back this writer's views, raise `revision` above {}",
            if rely_on_fixed_times { warning } else { "" },
            live.revision
        ));
    }
}

fn check_live(cx: &mut ServerCheck<'_>, expected: &ExpectedView, live: &Object) {
    let name = &expected.name;
    let action = FlatLineage::decide(Some(&FlatLineage::parse(&live.comment)), expected.definition, cx.occasion);
    let new_view = (action == ViewAction::Replace).then(|| for_old_rows(cx, expected));
    let expected = new_view.as_ref().unwrap_or(expected);
    let has_right_source = check_source(cx, expected, live, action);
    if !has_right_source || !cx.is_reached_by_ddl() {
        return;
    }
    match action {
        ViewAction::Refuse => {
            let drop = ddl::drop_view(cx.schema.options(), name);
            let detail = format!(
                "was written by hand, so it is left alone: to let the sink create its own, rename it or run `{drop}`"
            );
            let fix = (live.engine == "View").then(|| take_over(cx, expected, live));
            return cx.report(Kind::HandWrittenView, name, Severity::BreaksQueries, detail, fix);
        }
        ViewAction::Leave => {
            drop_if_it_trusts_holes(cx, name, live);
            if let Some(column) = absent_stored_column(cx, expected, live) {
                let detail = format!("reads the missing column `{column}`: start the newer writer that made it");
                // Only the newer writer can fix this, so the difference must not stop the outdated writer.
                cx.report(Kind::MissingColumn, name, Severity::Harmless, detail, Some(take_over(cx, expected, live)));
            }
            return;
        }
        _ if cx.is_outdated() => {
            drop_if_it_trusts_holes(cx, name, live);
            return;
        }
        ViewAction::Replace => {
            let effects = Effects::of_replacing(cx, expected, live);
            let detail = effects.after(&format!("is older than this writer's definition, {}", expected.definition));
            let fix = effects.applied_to(replace(cx, expected, live));
            cx.report(Kind::OutdatedView, name, Severity::BreaksQueries, detail, Some(fix));
        }
        ViewAction::Nothing | ViewAction::Create => check_statement(cx, expected, live),
    }
    let columns = if expected.view.has_parameter() { Vec::new() } else { expected.view.all_columns() };
    for (column, expected_type) in columns {
        let (kind, detail) = match live.columns.get(&column) {
            Some((ty, _)) if *ty == expected_type => continue,
            Some((ty, _)) => (Kind::ColumnType, format!("has the column `{column}` as {ty}, not {expected_type}")),
            None => (Kind::MissingColumn, format!("lacks the column `{column}`")),
        };
        cx.report(kind, name, Severity::BreaksQueries, detail, Some(replace(cx, expected, live)));
    }
}

/// Compares the statement of a view that has this writer's definition. Another statement is no drift.
fn check_statement(cx: &mut ServerCheck<'_>, expected: &ExpectedView, live: &Object) {
    if expected.refuses_holes() != live.select.contains(HAS_HOLES) {
        let detail = match expected.refuses_holes() {
            true => "gives wrong answers, since the history may lack commits",
            false => "fails, although the history is whole again",
        };
        let fix = replace(cx, expected, live);
        return cx.report(Kind::OutdatedView, &expected.name, Severity::BreaksQueries, detail, Some(fix));
    }
    let difference = match expected.mark.compare(&live.select) {
        LiveStatement::LaterForm => return,
        LiveStatement::EarlierForm => Some("has the statement of an earlier release, which can read an old row wrong"),
        // Only at start-up, or writers with different defaults would replace each other's view at every check.
        LiveStatement::Different if cx.occasion == Occasion::StartUp => {
            Some("differs from this writer's view in a default, in `stored = all` or in `fixed_commit_times`")
        }
        LiveStatement::Different | LiveStatement::Same => None,
    };
    let new_view = if may_be_newer_than_rows(live) { &for_old_rows(cx, expected) } else { expected };
    if let Some(difference) = difference {
        let effects = Effects::of_checks(cx, expected);
        let reason = effects.after(&format!("`{}` {difference}", expected.name));
        cx.offer(reason, effects.applied_to(replace(cx, new_view, live)));
    } else if let Some(failures) = describe_failures(cx, expected).filter(|_| !cx.is_remote) {
        cx.findings.remarks.push(format!("`{}` cannot read some old rows. {failures}", expected.name));
    }
    check_security_and_comments(cx, new_view, live);
}

/// Whether a view that does not yet read its table as a fold's may have been defined after some rows were made.
fn may_be_newer_than_rows(live: &Object) -> bool {
    is_unfolded(&live.select) || !is_folded(&live.select) && FlatLineage::parse(&live.comment).definitions().len() > 1
}

/// Compares what no fingerprint covers: whose grants the view runs with, and its columns' comments.
fn check_security_and_comments(cx: &mut ServerCheck<'_>, expected: &ExpectedView, live: &Object) {
    let name = &expected.name;
    let has_other_comment = |(column, comment): &(&str, String)| live.column_comments.get(*column) != Some(comment);
    match (cx.schema.options().definer_views, Clauses::of(&live.create).has_definer_security()) {
        (true, false) => {
            let detail = "runs with its reader's grants, although the options have `definer_views`";
            cx.report(Kind::ViewSecurity, name, Severity::BreaksQueries, detail, Some(replace(cx, expected, live)));
        }
        (false, true) => {
            let reason = format!("`{name}` runs with its definer's grants, although the options lack `definer_views`");
            cx.offer(reason, Fix { risk: Risk::Destructive, ..replace(cx, expected, live) });
        }
        // Only at start-up, or writers with different comments would overwrite each other's comments at every check.
        _ if cx.occasion == Occasion::StartUp && expected.comments().iter().any(has_other_comment) => {
            cx.offer(
                format!("the comments of `{name}` are not this writer's doc comments"),
                replace(cx, expected, live),
            );
        }
        _ => {}
    }
}

/// Returns whether the view reads the right table. A view may read any table if this release cannot parse its lineage,
/// as when it was written by hand or by a later release.
fn check_source(cx: &mut ServerCheck<'_>, expected: &ExpectedView, live: &Object, action: ViewAction) -> bool {
    let (source, table) = (Clauses::of(&live.select).source(), expected.view.table());
    if source == [cx.schema.database(), &table] || FlatLineage::parse(&live.comment).definitions().is_empty() {
        return true;
    }
    let mut detail = format!("reads `{}`, not `{}.{table}`", source.join("."), cx.schema.database());
    if source.last() != Some(&table) {
        detail += ": two aggregates give this view's name, so rename the event or field, or one of the aggregates";
        cx.report(Kind::Owner, &expected.name, Severity::BreaksQueries, detail, None);
        return false;
    }
    let fix = if action == ViewAction::Leave {
        detail += ": start the newer writer that made it";
        take_over(cx, expected, live)
    } else {
        replace(cx, expected, live)
    };
    cx.report(Kind::ViewSource, &expected.name, Severity::BreaksQueries, detail, Some(fix));
    false
}

fn replace(cx: &ServerCheck<'_>, expected: &ExpectedView, live: &Object) -> Fix {
    Fix::new(Phase::View, Risk::Automatic, [expected.replace(cx.schema.options(), &FlatLineage::parse(&live.comment))])
}

/// The steps for an operator to replace a view that is hand-written or newer. The steps first add this writer's stored
/// columns, because a writer does not add them while it leaves the view alone.
fn take_over(cx: &ServerCheck<'_>, expected: &ExpectedView, live: &Object) -> Fix {
    let tables = cx.schema.tables().into_iter();
    let add_columns = tables.flat_map(|table| ddl::add_columns(cx.schema.options(), &table, &table.stored));
    Fix::new(Phase::View, Risk::Destructive, Vec::from_iter(add_columns.chain(replace(cx, expected, live).statements)))
}

/// A stored column that the live view reads and its table lacks, as when an older writer recreated the table.
fn absent_stored_column<'a>(cx: &ServerCheck<'_>, expected: &ExpectedView, live: &'a Object) -> Option<&'a str> {
    let table = cx.server.objects.get(&expected.view.table())?;
    stored_columns::read_by(&live.select).find(|name| !table.columns.contains_key(*name))
}
