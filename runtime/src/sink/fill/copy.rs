//! Copies what the state and events tables lack of a bounded set of commits from the history.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::schema::catch_up::{self, Scope};
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, not_clickhouse};
use crate::sink::server::failure::ACCESS_DENIED;
use crate::sql::writer::{list, literal};

/// The most rows that one statement copies.
const MAX_ROWS: usize = 100_000;
/// How long to wait for inserts that cannot be seen.
const UNSEEN_INSERTS: Duration = Duration::from_secs(1);

/// For each table that lacks rows, their hashes.
pub(crate) async fn find_missing(
    connection: &Connection,
    scope: &Scope,
    timeout: Duration,
) -> Result<Vec<(TableKind, Vec<u64>)>> {
    let mut missing = Vec::new();
    for view in connection.schema.materialized_views() {
        let sql = format!("{} LIMIT {MAX_ROWS}", catch_up::missing(&connection.schema, view.fills, scope));
        let hashes: Result<Vec<u64>, _> = connection.copy_query(&sql, timeout).await?.lines().map(str::parse).collect();
        let hashes = hashes.map_err(|_| not_clickhouse())?;
        missing.extend((!hashes.is_empty()).then_some((view.fills, hashes)));
    }
    Ok(missing)
}

/// Returns whether any row was missing.
///
/// A running insert reaches the history before the other tables, so its rows look missing for a moment. To
/// double none of those, this copies only the rows that are still missing once the running inserts have ended.
pub(crate) async fn copy_missing(connection: &Connection, scope: &Scope, timeout: Duration) -> Result<bool> {
    let mut previous = Vec::new();
    loop {
        let missing = find_missing(connection, scope, timeout).await?;
        if missing.is_empty() || missing == previous {
            return Ok(!previous.is_empty());
        }
        wait_for_running_inserts(connection).await?;
        for (kind, hashes) in &missing {
            connection
                .copy_query(&catch_up::statement(&connection.schema, *kind, scope, Some(hashes)), timeout)
                .await?;
        }
        if missing.iter().all(|(_, hashes)| hashes.len() < MAX_ROWS) {
            return Ok(true);
        }
        previous = missing;
    }
}

/// Waits, for at most the time of a request, until the inserts into our tables that are running now have ended.
pub(crate) async fn wait_for_running_inserts(connection: &Connection) -> Result<()> {
    let (schema, start) = (&connection.schema, Instant::now());
    let topology = &schema.options().topology;
    if topology.replicated || topology.shards.is_some() {
        sleep(UNSEEN_INSERTS).await;
    }
    // Each insert into the history or the state table, and each copy from the history, names this prefix.
    let prefix = literal(schema.qualified(schema.state_table()).trim_end_matches('`'));
    let mut condition = format!("query_kind = 'Insert' AND position(query, {prefix}) > 0");
    while start.elapsed() < connection.timeout() {
        match connection.query(&format!("SELECT hex(query_id) FROM system.processes WHERE {condition}")).await {
            Err(error) if error.code() == Some(ACCESS_DENIED) => {
                sleep(UNSEEN_INSERTS.saturating_sub(start.elapsed())).await;
                break;
            }
            Ok(ids) if ids.is_empty() => break,
            ids => condition = format!("hex(query_id) IN ({})", list(ids?.lines().map(literal))),
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
