//! The steps of a rebuild, which loads the store into staging tables and swaps their partitions into the live tables.

use std::collections::BTreeSet;

use crate::error::{Error, ErrorKind, Result};
use crate::schema::ddl;
use crate::schema::table::TableKind;
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::literal;

/// Whether the live tables have any row. If they have none, a plain load does what a rebuild would.
pub(super) async fn is_needed(live: &Connection) -> Result<bool> {
    let schema = &live.schema;
    for &kind in schema.table_kinds() {
        let table = schema.qualified(schema.table_name(kind));
        if !live.has_rows(Extent::SomeRows, &format!("SELECT 1 FROM {table} LIMIT 1")).await? {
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

/// Creates the staging tables as copies of the live tables. Only tables of one structure can exchange partitions.
pub(super) async fn create_tables(live: &Connection, staging: &Connection) -> Result<()> {
    let options = staging.schema.options();
    for table in staging.schema.tables() {
        let sql = match table.distributes {
            None => ddl::create_table_like(options, &table, &live.schema.local_name(table.kind)),
            Some(_) => ddl::create_table(options, &table),
        };
        live.execute(Extent::Schema, &sql).await?;
    }
    for view in staging.schema.materialized_views() {
        live.execute(Extent::Schema, &ddl::create_materialized_view(options, &view)).await?;
    }
    Ok(())
}

/// Whether all staging tables are there. It looks for the table that [`drop_tables`] drops first.
pub(super) async fn has_tables(staging: &Connection) -> Result<bool> {
    staging.has_table(staging.schema.target()).await
}

/// Replaces each partition of the live tables in one step. The swap can be repeated while the staging tables exist.
pub(super) async fn swap(live: &Connection, staging: &Connection) -> Result<()> {
    let options = live.schema.options();
    for &kind in live.schema.table_kinds() {
        let source = staging.schema.local_name(kind);
        if options.topology.replicated {
            live.execute(Extent::WholeTable, &ddl::sync_replica(options, &source)).await?;
        }
        let (new, old) = (partitions(staging, kind).await?, partitions(live, kind).await?);
        // The months that only the old rows have go last, so that the table is never empty.
        for partition in new.iter().chain(old.difference(&new)) {
            let change = format!(
                "REPLACE PARTITION ID {partition} FROM {} SETTINGS max_partition_size_to_drop = 0",
                options.qualified(&source)
            );
            live.execute(Extent::WholeTable, &ddl::alter(options, &live.schema.local_name(kind), &change)).await?;
        }
        if kind == TableKind::History {
            // A catch-up that has read the old history must not write after the other tables are swapped.
            wait_for_running_inserts(live).await?;
        }
    }
    Ok(())
}

/// Each partition's id, as SQL.
async fn partitions(connection: &Connection, kind: TableKind) -> Result<BTreeSet<String>> {
    let table = connection.schema.qualified(connection.schema.table_name(kind));
    let sql = format!("SELECT DISTINCT _partition_id FROM {table}");
    Ok(connection.query::<[String; 1]>(Extent::WholeTable, &sql).await?.iter().map(|[id]| literal(id)).collect())
}

pub(super) async fn drop_tables(staging: &Connection) -> Result<()> {
    let schema = &staging.schema;
    let views = schema.materialized_views().into_iter().map(|view| view.name);
    let tables = schema.tables().into_iter().map(|table| table.name);
    for name in [schema.target().to_owned()].into_iter().chain(views).chain(tables) {
        staging.execute(Extent::WholeTable, &ddl::drop_table(schema.options(), &name)).await?;
    }
    Ok(())
}
