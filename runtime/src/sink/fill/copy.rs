//! For a bounded set of commits, copies the rows that the state and events tables lack from the history.

use super::running_inserts::wait_for_running_inserts;
use crate::error::Result;
use crate::schema::catch_up::{self, Scope};
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, Extent};

/// The most rows that one statement copies.
const MAX_ROWS: usize = 100_000;

/// Each table that lacks rows on any running replica, with the hashes of those rows.
pub(super) async fn find_missing(connection: &Connection, scope: &Scope) -> Result<Vec<(TableKind, Vec<u64>)>> {
    let (schema, mut missing) = (&connection.schema, Vec::new());
    for view in schema.materialized_views() {
        let expected = catch_up::rows_from_history(schema, view.fills, scope);
        let hashes = missing_hashes(connection, view.fills, scope, &expected).await?;
        missing.extend((!hashes.is_empty()).then_some((view.fills, hashes)));
    }
    Ok(missing)
}

/// The hashes of the rows that the subquery `expected` gives and this table lacks, on a replica that lacks any.
pub(crate) async fn missing_hashes(
    connection: &Connection,
    kind: TableKind,
    scope: &Scope,
    expected: &str,
) -> Result<Vec<u64>> {
    let sql = format!("{} LIMIT {MAX_ROWS}", catch_up::missing(&connection.schema, kind, scope, expected));
    let answers = connection.query_each::<[u64; 1]>(Extent::WholeTable, &sql).await?;
    Ok(answers.into_iter().max_by_key(Vec::len).unwrap_or_default().into_flattened())
}

/// Copies the missing rows.
///
/// A running insert reaches the history before the other tables, so its rows look missing for a moment. To avoid
/// storing them twice, this copies only the rows that are still missing once the running inserts have ended.
pub(super) async fn copy_missing(connection: &Connection, scope: &Scope) -> Result<()> {
    let mut previous = Vec::new();
    loop {
        let missing = find_missing(connection, scope).await?;
        if missing.is_empty() || missing == previous {
            return Ok(());
        }
        wait_for_running_inserts(connection).await?;
        for (kind, hashes) in &missing {
            // A replica copies only the rows that its own history has, so each replica must get the statement.
            let sql = catch_up::statement(&connection.schema, *kind, scope, Some(hashes));
            for _ in 0..connection.load_balancer.requests_to_reach_all() {
                connection.insert_select(Extent::WholeTable, &sql).await?;
            }
        }
        if missing.iter().all(|(_, hashes)| hashes.len() < MAX_ROWS) {
            return Ok(());
        }
        previous = missing;
    }
}
