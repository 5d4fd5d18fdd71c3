//! The views of past states, which a history that expires cannot serve.

use super::catalog::Object;
use super::clauses::{Clauses, Expiry};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::schema::ddl;
use crate::schema::table::TableKind;
use crate::view::mark::has_checks;
use crate::view::source::TIMELINE;

pub(super) fn history_expires(cx: &ServerCheck<'_>) -> bool {
    let history = cx.server.objects.get(&cx.schema.local_name(TableKind::History));
    history.is_some_and(|history| Clauses::of(&history.engine_full).ttl() != Expiry::Never)
}

/// Whether a view that this writer's schema does not have shows past states.
pub(super) fn needs_whole_history(cx: &ServerCheck<'_>, name: &str, live: &Object) -> bool {
    let suffix = name.strip_prefix(&cx.schema.aggregate_type().name(TIMELINE));
    live.has_parameter() || suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with("__"))
}

/// Drops a view that would give wrong answers under the TTL, and offers to drop a view that fails by itself.
pub(super) fn drop_under_ttl(cx: &mut ServerCheck<'_>, name: &str, live: &Object) {
    // With shards, a reader may lack the grant that lets the view see the local table's TTL.
    let (phase, risk, effect) = if has_checks(&live.select) && cx.schema.options().topology.shards.is_none() {
        (Phase::CleanUp, Risk::Destructive, "fails every query")
    } else {
        (Phase::View, Risk::AutomaticDestructive, "gives wrong answers")
    };
    let drop = Fix::new(phase, risk, [ddl::drop_view(cx.schema.options(), name)]);
    cx.offer(format!("`{name}` {effect}, since the history has a TTL"), drop);
}
