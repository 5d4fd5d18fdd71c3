//! Whether the history may lack commits, in which case the views of past states must fail.
//!
//! Nothing in the rows shows that a commit is missing. So a writer that sees a cause creates a marker, which outlives
//! that cause. Only a rebuild, a fold's recheck or an operator drops the marker.

use super::catalog::Catalog;
use super::clauses::{Clauses, Expiry};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use crate::schema::ddl;
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;

impl Catalog {
    /// Why the history is losing commits, or has just lost them.
    pub(crate) fn cause_of_holes(&self, schema: &SinkSchema) -> Option<&'static str> {
        let [history, state] = [TableKind::History, TableKind::State].map(|kind| schema.local_name(kind));
        let on_each_server = |name| self.servers().filter_map(move |server| server.objects.get(name));
        let has_history = on_each_server(&history).next().is_some();
        let has_ttl = on_each_server(&history).any(|table| Clauses::of(&table.engine_full).ttl() != Expiry::Never);
        match schema.options() {
            options if !options.history => has_history.then_some("is turned off"),
            options if has_ttl || options.history_ttl.is_some() => Some("has a TTL"),
            _ => (!has_history && on_each_server(&state).any(|table| table.has_rows)).then_some("starts late"),
        }
    }

    pub(crate) fn has_holes_marker(&self, schema: &SinkSchema) -> bool {
        self.servers().any(|server| server.objects.contains_key(&schema.holes_marker()))
    }

    /// Whether the history may lack commits.
    pub(crate) fn shows_holes(&self, schema: &SinkSchema) -> bool {
        self.has_holes_marker(schema) || self.cause_of_holes(schema).is_some()
    }
}

/// Offers the marker. It comes before the fixes that would hide the cause.
pub(super) fn check(cx: &mut ServerCheck<'_>) {
    let (schema, marker) = (cx.schema, cx.schema.holes_marker());
    if let Some(cause) = cx.catalog.cause_of_holes(schema).filter(|_| !cx.catalog.has_holes_marker(schema)) {
        let create = Fix::new(Phase::Create, Risk::Automatic, [ddl::create_holes_marker(schema.options(), &marker)]);
        cx.offer(format!("the history {cause}, and `{marker}` keeps a view of past states from trusting it"), create);
    }
}
