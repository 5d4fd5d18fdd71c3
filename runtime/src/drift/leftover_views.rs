//! The views that a sink has made for this aggregate, and that this writer does not keep up to date.

use super::catalog::Object;
use super::clauses::Clauses;
use super::difference::{DifferenceKind, Severity};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::schema::ddl;
use crate::schema::sink_schema::SinkSchema;
use crate::view::lineage::FlatLineage;
use crate::view::past::HAS_HOLES;
use crate::view::source::TIMELINE;

/// Drops each view that the state no longer has, if the view could give a wrong answer. Any other such view stays, as
/// someone may still query it, and the plan offers to drop it.
pub(super) fn check(cx: &mut ServerCheck<'_>) {
    for (name, live) in &cx.server.other_views {
        if !live.is_view_of(cx.schema) || !cx.is_reached_by_ddl() || drop_if_it_trusts_holes(cx, name, live) {
            continue;
        }
        // An outdated writer cannot tell which views the newer writer wants.
        let revision = FlatLineage::parse(&live.comment).definitions().last().map(|last| last.revision);
        if cx.is_outdated() || revision > Some(cx.schema.revision()) {
            continue;
        }
        let detail = "is not among the views that this state has with these options";
        if !live.misleads(name, cx.schema) {
            cx.offer(format!("`{name}` {detail}"), drop(cx, name, Phase::CleanUp, Risk::Destructive));
        } else {
            let fix = drop(cx, name, Phase::View, Risk::AutomaticDestructive);
            let detail = format!("{detail}, and would answer as if later commits were empty");
            cx.report(DifferenceKind::OutdatedView, name, Severity::BreaksQueries, detail, Some(fix));
        }
    }
}

/// Drops a view of past states that this writer cannot replace, if the view answers although the history may lack
/// commits. Returns whether it has.
pub(super) fn drop_if_it_trusts_holes(cx: &mut ServerCheck<'_>, name: &str, live: &Object) -> bool {
    let suffix = name.strip_prefix(&cx.schema.aggregate_type().name(TIMELINE));
    let is_of_past = live.has_parameter() || suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with("__"));
    let is_wrong = is_of_past
        && !live.select.contains(HAS_HOLES)
        && cx.catalog.shows_holes(cx.schema)
        && live.is_view_of(cx.schema);
    if is_wrong {
        let fix = drop(cx, name, Phase::View, Risk::AutomaticDestructive);
        let detail = "gives wrong answers, since the history may lack commits";
        cx.report(DifferenceKind::OutdatedView, name, Severity::BreaksQueries, detail, Some(fix));
    }
    is_wrong
}

/// Whether the view reads this writer's commits as they are meant. An event that the state no longer has keeps its
/// views, and so do past states with today's columns. The elements of a field that is gone would read as none.
fn stays_right(schema: &SinkSchema, name: &str, live: &Object) -> bool {
    let is_of_event = name.starts_with(&schema.aggregate_type().name("_event_"));
    let is_of_live_view = |parent: &str| name.strip_prefix(parent).is_some_and(|rest| rest.starts_with("__"));
    let has_todays_columns = schema.statements.flat_fingerprints.iter().any(|it| live.select.contains(&it.to_string()));
    let is_of_removed_event = is_of_event && !schema.views.iter().any(|view| is_of_live_view(&view.name));
    schema.options().history && (is_of_removed_event || has_todays_columns)
}

fn drop(cx: &ServerCheck<'_>, name: &str, phase: Phase, risk: Risk) -> Fix {
    Fix::new(phase, risk, [ddl::drop_view(cx.schema.options(), name)])
}

impl Object {
    /// Whether this view of a sink, which the schema does not have, would give wrong answers about its commits.
    pub(crate) fn misleads(&self, name: &str, schema: &SinkSchema) -> bool {
        !self.select.contains(HAS_HOLES) && !stays_right(schema, name, self)
    }

    /// Whether a sink made this view, for this aggregate's tables.
    pub(crate) fn is_view_of(&self, schema: &SinkSchema) -> bool {
        let reads_ours = |table: &String| [schema.state_table(), schema.state_events_table()].contains(&table.as_str());
        Clauses::of(&self.select).source().last().is_some_and(reads_ours)
            && !FlatLineage::parse(&self.comment).definitions().is_empty()
    }
}
