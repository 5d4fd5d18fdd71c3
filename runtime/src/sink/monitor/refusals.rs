//! Options that would give a schema which cannot work on this server.

use crate::drift::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::BAD_ARGUMENTS;

const NEEDS_REPLICATED_DATABASE: &str = "`Topology::replicated()` alone needs a `Replicated` database: \
    create it with `ENGINE = Replicated(..)`, or add `on_cluster` to the topology";

fn needs_replicated_database(connection: &Connection) -> bool {
    connection.is_replicated() && connection.schema.options().topology.on_cluster.is_none()
}

/// Outside Cloud, `CREATE DATABASE` gives a plain database, in which a table's path cannot have `{uuid}`.
pub(super) async fn refuse_plain_database(connection: &Connection, catalog: &Catalog) -> Result<()> {
    let sql = "SELECT 1 FROM system.server_settings WHERE name = 'default_replica_path' AND value LIKE '%{uuid}%'";
    // An account that may not read the setting gets the same advice when the first table fails.
    if needs_replicated_database(connection)
        && !catalog.connected.has_database
        && !catalog.connected.is_cloud
        && connection.has_rows(Extent::Schema, sql).await.unwrap_or(false)
    {
        return Err(Error::new(ErrorKind::Options, NEEDS_REPLICATED_DATABASE));
    }
    Ok(())
}

/// Adds the likely cause to the error of a statement that mends the schema.
pub(super) fn with_advice(connection: &Connection, error: Error) -> Error {
    let is_plain_database = error.code() == Some(BAD_ARGUMENTS) && needs_replicated_database(connection);
    if is_plain_database { error.with_advice(NEEDS_REPLICATED_DATABASE) } else { error }
}

/// A view's definer has only its default roles, so nobody could read a view whose definer needs another role.
pub(super) async fn refuse_unreadable_views(connection: &Connection) -> Result<()> {
    let schema = &connection.schema;
    for &kind in schema.table_kinds().iter().filter(|_| schema.options().definer_views) {
        if !connection.is_readable_by_default(schema.table_name(kind)).await? {
            let message = format!(
                "with `definer_views`, a view runs with this account's default roles, which cannot read `{}`: \
                 grant `SELECT` on the tables to the account itself, or use `SET DEFAULT ROLE`",
                schema.table_name(kind)
            );
            return Err(Error::new(ErrorKind::Options, message));
        }
    }
    Ok(())
}
