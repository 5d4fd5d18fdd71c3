//! Deletes rows from the parts on disk, on every shard.

use crate::error::{Error, ErrorKind, Result};
use crate::schema::table::TableKind;
use crate::sink::server::change::Reach;
use crate::sink::server::connection::{Connection, Extent};

/// Deletes the rows that match, and waits until they are gone. Rows on a shard that DDL does not reach stay.
pub(super) async fn delete(connection: &Connection, kind: TableKind, condition: &str) -> Result<Reach> {
    let reach = mutate(connection, kind, &format!("DELETE WHERE {condition}")).await?;
    if has_rows_on_disk(connection, kind, condition).await? {
        // A mutation does not see the rows that a lightweight `DELETE` has hidden.
        return mutate(connection, kind, "APPLY DELETED MASK").await;
    }
    Ok(reach)
}

/// Waits until every running replica has every row that the table has now. A replica finishes a mutation only once it
/// has fetched all parts. Unlike `SYSTEM SYNC REPLICA`, this covers the replicas that do not get the request.
pub(crate) async fn wait_for_replicas(connection: &Connection, kind: TableKind) -> Result<()> {
    if connection.is_replicated() { mutate(connection, kind, "DELETE WHERE 0").await.map(drop) } else { Ok(()) }
}

/// Runs a mutation on the table that has the rows, and waits for every running replica.
pub(crate) async fn mutate(connection: &Connection, kind: TableKind, change: &str) -> Result<Reach> {
    connection.with_retries(|| connection.alter_rows(Extent::WholeTable, kind, change)).await
}

/// Whether any row matches, even a row that a lightweight `DELETE` hides.
pub(super) async fn has_rows_on_disk(connection: &Connection, kind: TableKind, condition: &str) -> Result<bool> {
    let table = connection.schema.qualified(connection.schema.table_name(kind));
    let sql = format!("SELECT 1 FROM {table} WHERE {condition} LIMIT 1 SETTINGS apply_deleted_mask = 0");
    connection.with_retries(|| connection.has_rows(Extent::WholeTable, &sql)).await
}

/// The error for rows that are still there after the method `call` has deleted them.
pub(super) fn rows_remain(connection: &Connection, call: &str) -> Error {
    let message = if !connection.schema.options().topology.ddl_reaches_all_shards() {
        format!(
            "`{call}` left rows on another shard, which DDL does not reach: add `on_cluster` to the topology, \
             or call `{call}` on a sink for each of the other servers"
        )
    } else {
        format!("`{call}` deleted rows, and they came back: stop whatever still writes them, and call `{call}` again")
    };
    Error::new(ErrorKind::Rejected, message)
}
