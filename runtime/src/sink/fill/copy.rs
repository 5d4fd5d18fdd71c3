//! For a bounded set of commits, copies the rows that the state and events tables lack from the history.

use super::running_inserts::wait_for_running_inserts;
use crate::error::Result;
use crate::schema::catch_up::{self, Scope};
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, Extent};

/// The most rows that one statement copies.
const MAX_ROWS: usize = 100_000;

/// Each table that lacks rows on any replica, with the hashes of those rows.
pub(super) async fn find_missing(
    connection: &Connection,
    scope: &Scope,
    extent: Extent,
) -> Result<Vec<(TableKind, Vec<u64>)>> {
    let mut missing = Vec::new();
    for view in connection.schema.materialized_views() {
        let sql = format!("{} LIMIT {MAX_ROWS}", catch_up::missing(&connection.schema, view.fills, scope));
        let ask = || connection.query::<[u64; 1]>(extent, &sql);
        let hashes = connection.replicas.ask_until(ask, |hashes| !hashes.is_empty()).await?.into_flattened();
        missing.extend((!hashes.is_empty()).then_some((view.fills, hashes)));
    }
    Ok(missing)
}

/// Copies the missing rows, and returns whether there were any.
///
/// A running insert reaches the history before the other tables, so its rows look missing for a moment. To avoid
/// storing them twice, this copies only the rows that are still missing once the running inserts have ended.
pub(crate) async fn copy_missing(connection: &Connection, scope: &Scope, extent: Extent) -> Result<bool> {
    let mut previous = Vec::new();
    loop {
        let missing = find_missing(connection, scope, extent).await?;
        if missing.is_empty() || missing == previous {
            return Ok(!previous.is_empty());
        }
        wait_for_running_inserts(connection).await?;
        for (kind, hashes) in &missing {
            // A replica copies only the rows that its own history has.
            let sql = catch_up::statement(&connection.schema, *kind, scope, Some(hashes));
            connection.replicas.ask_each(|| connection.execute(extent, &sql)).await?;
        }
        if missing.iter().all(|(_, hashes)| hashes.len() < MAX_ROWS) {
            return Ok(true);
        }
        previous = missing;
    }
}
