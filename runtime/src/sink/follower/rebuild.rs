//! The steps of a rebuild: it loads the store into tables of its own, and then swaps their partitions in.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::schema::ddl;
use crate::schema::table::TableKind;
use crate::sink::fill::copy::wait_for_running_inserts;
use crate::sink::monitor::SchemaMonitor;
use crate::sink::server::connection::Connection;
use crate::sink::write::delivery::Delivery;
use crate::sink::write::preflight::change_all_tokens;
use crate::sql::writer::literal;

/// Whether the tables have any row. If they have none, a plain load does what a rebuild would.
pub(super) async fn is_needed(live: &Connection) -> Result<bool> {
    let schema = &live.schema;
    for &kind in schema.table_kinds() {
        let table = schema.qualified(schema.table_name(kind));
        if live.bounded_query(&format!("SELECT 1 FROM {table} LIMIT 1")).await?.is_empty() {
            continue;
        }
        if !schema.options().topology.ddl_reaches_all_shards() {
            let message = "a rebuild creates tables on every shard: add `on_cluster` to the topology, \
                           or truncate the tables on each server before you raise `generation`";
            return Err(Error::new(ErrorKind::Options, message));
        }
        return Ok(true);
    }
    Ok(false)
}

pub(super) fn delivery_to(staging: Connection) -> Delivery {
    let staging = Arc::new(staging);
    Delivery::new(Arc::clone(&staging), Arc::new(SchemaMonitor::new(staging)))
}

/// Creates the staging tables as copies of the live ones, since only like tables can exchange partitions.
pub(super) async fn create_tables(live: &Connection, staging: &Connection) -> Result<()> {
    let options = staging.schema.options();
    for table in staging.schema.tables() {
        let sql = match table.distributes {
            None => ddl::create_table_like(options, &table, &live.schema.local_name(table.kind)),
            Some(_) => ddl::create_table(options, &table),
        };
        live.query(&sql).await?;
    }
    for view in staging.schema.materialized_views() {
        live.query(&ddl::create_materialized_view(options, &view)).await?;
    }
    Ok(())
}

/// Whether the staging tables are there. The one that this looks for is the first to be dropped.
pub(super) async fn has_tables(staging: &Connection) -> Result<bool> {
    let table = staging.schema.qualified(staging.schema.target());
    Ok(staging.query(&format!("EXISTS TABLE {table}")).await?.trim() == "1")
}

/// Replaces each partition of the live tables at once. It can be repeated while the staging tables exist.
pub(super) async fn swap(live: &Connection, staging: &Connection) -> Result<()> {
    let options = live.schema.options();
    for &kind in live.schema.table_kinds() {
        let source = staging.schema.local_name(kind);
        if options.topology.replicated {
            live.long_query(&ddl::sync_replica(options, &source)).await?;
        }
        let (new, old) = (partitions(staging, kind).await?, partitions(live, kind).await?);
        // The months that only the old rows have go last, so that the table is never empty.
        for partition in new.iter().chain(old.difference(&new)) {
            let change = format!(
                "REPLACE PARTITION ID {partition} FROM {} SETTINGS max_partition_size_to_drop = 0",
                options.qualified(&source)
            );
            live.long_query(&ddl::alter(options, &live.schema.local_name(kind), &change)).await?;
        }
        if kind == TableKind::History {
            // A catch-up that has read the old history must not write after the other tables are swapped.
            wait_for_running_inserts(live).await?;
        }
    }
    change_all_tokens(live).await
}

/// Each partition's id, as SQL.
async fn partitions(connection: &Connection, kind: TableKind) -> Result<BTreeSet<String>> {
    let table = connection.schema.qualified(connection.schema.table_name(kind));
    Ok(connection
        .long_query(&format!("SELECT DISTINCT _partition_id FROM {table}"))
        .await?
        .lines()
        .map(literal)
        .collect())
}

pub(super) async fn drop_tables(staging: &Connection) -> Result<()> {
    let schema = &staging.schema;
    let views = schema.materialized_views().into_iter().map(|view| view.name);
    let tables = schema.tables().into_iter().map(|table| table.name);
    for name in [schema.target().to_owned()].into_iter().chain(views).chain(tables) {
        staging.long_query(&ddl::drop_table(schema.options(), &name)).await?;
    }
    Ok(())
}
