//! The extra checks for replicated tables, whose replicas must all have the same UUID and columns.

use super::catalog::Object;
use super::difference::{DifferenceKind as Kind, Severity};
use super::findings::ServerCheck;
use crate::schema::ddl;
use crate::schema::table::Table;
use crate::sql::lexer::find_punct;

pub(super) const MISSING_ON_REPLICA: &str = "is missing, although other replicas have the tables: \
    if that server has lost its disk, first run `SYSTEM DROP REPLICA` with its name on another replica";

/// Whether this server lacks the table that commits are inserted into, and another replica has that table.
pub(super) fn is_empty_replica(cx: &ServerCheck<'_>) -> bool {
    let target = cx.schema.local_name(cx.schema.table_kinds()[0]);
    cx.schema.options().topology.replicated
        && !cx.server.objects.contains_key(&target)
        && cx.catalog.servers().any(|server| server.objects.contains_key(&target))
}

/// ClickHouse Cloud replicates every table, and so ignores the `non_replicated_deduplication_window` that a topology
/// without replicas sets.
pub(super) fn check_cloud(cx: &mut ServerCheck<'_>) {
    if cx.server.is_cloud && !cx.schema.options().topology.replicated {
        let detail =
            "(the database) is on ClickHouse Cloud, which replicates every table: use `Topology::replicated()`";
        cx.report(Kind::Engine, cx.schema.database(), Severity::BreaksWrites, detail, None);
    }
}

/// With `{uuid}` in its path, a table replicates only with tables of the same UUID.
pub(super) fn check_same_table(cx: &mut ServerCheck<'_>, table: &Table, live: &Object) {
    let has_other_uuid = |peer: &Object| peer.uuid != live.uuid && live.engine_full.contains("{uuid}");
    if cx.schema.options().topology.on_cluster.is_some() && replica(cx, table).is_some_and(has_other_uuid) {
        let detail = "has a different UUID from its replicas, so it does not replicate with them: \
                      save its rows, drop it on the server that was added, and start a writer in `Auto`";
        cx.report(Kind::Engine, &table.name, Severity::BreaksWrites, detail, None);
    }
}

/// The `CREATE` that makes a new replica of a table that other servers have. It must give the UUID and all the columns
/// of the existing replicas, including the columns that older writers or an operator added.
pub(super) fn create_like_replica(cx: &ServerCheck<'_>, table: &Table) -> Option<String> {
    let peer = replica(cx, table)?;
    let definition = &peer.create[find_punct(&peer.create, '(')?..];
    Some(ddl::create_replica(cx.schema.options(), table, &peer.uuid, definition))
}

/// This table on the first server that has it as a replicated one.
fn replica<'a>(cx: &ServerCheck<'a>, table: &Table) -> Option<&'a Object> {
    let mut tables = cx.catalog.servers().filter_map(|server| server.objects.get(&table.name));
    tables.find(|live| cx.schema.options().topology.replicated && live.engine.starts_with("Replicated"))
}
