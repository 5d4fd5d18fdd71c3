//! The staging tables, which a rebuild loads before it swaps their rows into the live tables.
//!
//! They are named `rebuild_<hash of the live tables' name>_<hash of the follower's name>_<run>_state` and so
//! on, which is short whatever the live tables are called.

use std::collections::BTreeSet;

use crate::drift::structure::Definition;
use crate::error::{Error, ErrorKind, Result};
use crate::model::aggregate::AggregateType;
use crate::schema::ddl;
use crate::schema::options::DdlMode;
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::UNKNOWN_TABLE;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::{list, literal};

/// A connection to the staging tables of one run of one follower.
pub(crate) fn of_run(live: &Connection, follower: &str, run: &str) -> Result<Connection> {
    connect(live, &format!("{}_{run}", short_hash(follower)))
}

/// A connection to each set of staging tables that has any object: of this follower or, with `None`, of all.
pub(crate) async fn existing(live: &Connection, follower: Option<&str>) -> Result<Vec<Connection>> {
    let context = context(live) + "_";
    let sql = format!(
        "SELECT name FROM system.tables WHERE database = {} AND startsWith(name, {})",
        literal(live.schema.database()),
        literal(&(context.clone() + &follower.map(short_hash).unwrap_or_default()))
    );
    let names = live.query_all::<[String; 1]>(Extent::Schema, &sql).await?;
    let aggregates = BTreeSet::from_iter(names.iter().filter_map(|[name]| {
        let aggregate_and_suffix = name.strip_prefix(&context)?;
        Some(&aggregate_and_suffix[..aggregate_and_suffix.match_indices('_').nth(1)?.0])
    }));
    aggregates.into_iter().map(|aggregate| connect(live, aggregate)).collect()
}

/// Creates the staging tables as copies of the live tables. Only tables of one structure can exchange partitions.
pub(crate) async fn create(live: &Connection, staging: &Connection) -> Result<()> {
    let options = staging.schema.options();
    for table in staging.schema.tables() {
        let sql = if table.distributes.is_some() {
            ddl::create_table(options, &table)
        } else {
            let (original, definition) = (live.schema.local_name(table.kind), definition(live, table.kind).await?);
            ddl::create_table_like(options, &table, &original, definition.clauses())
        };
        live.run_ddl(Extent::Schema, &sql).await?;
    }
    for view in staging.schema.materialized_views() {
        live.run_ddl(Extent::Schema, &ddl::create_materialized_view(options, &view)).await?;
    }
    Ok(())
}

/// The definition of the table that has the rows, live or staging.
pub(crate) async fn definition(connection: &Connection, kind: TableKind) -> Result<Definition> {
    let name = connection.schema.local_name(kind);
    let sql = format!(
        "SELECT create_table_query, engine_full FROM system.tables WHERE database = {} AND name = {}",
        literal(connection.schema.database()),
        literal(&name)
    );
    let found = connection.query_all(Extent::Schema, &sql);
    let gone = || Error::new(ErrorKind::Rejected, format!("the table `{name}` is gone")).with_code(Some(UNKNOWN_TABLE));
    found.await?.pop().map(|(create, engine_full)| Definition { create, engine_full }).ok_or_else(gone)
}

/// Whether no live table was altered since its staging table was created.
pub(crate) async fn is_like_live(live: &Connection, staging: &Connection) -> Result<bool> {
    for &kind in live.schema.table_kinds() {
        if !definition(live, kind).await?.matches(&definition(staging, kind).await?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether every table and materialized view exists, as one object on all replicas.
///
/// If a replica dies in the middle of a `CREATE .. ON CLUSTER`, the statement is sent again, with a new UUID. Only that
/// replica then carries the second statement out, and its table never replicates with the others.
pub(crate) async fn is_complete(staging: &Connection) -> Result<bool> {
    let found = found_objects(staging).await?;
    Ok(objects(&staging.schema).iter().all(|name| found.iter().filter(|(found, _)| found == name).count() == 1))
}

/// The name of each table and materialized view that a running replica has and, if the table replicates, its UUID.
async fn found_objects(staging: &Connection) -> Result<BTreeSet<(String, String)>> {
    let sql = format!(
        "SELECT name, if(startsWith(engine, 'Replicated'), toString(uuid), '') FROM system.tables \
         WHERE database = {} AND name IN ({})",
        literal(staging.schema.database()),
        list(objects(&staging.schema).iter().map(|name| literal(name)))
    );
    Ok(staging.query_all(Extent::Schema, &sql).await?.into_iter().collect())
}

/// Creates a view which tells an instance that finds no staging tables that they were swapped in, and not lost.
pub(crate) async fn mark_as_swapped(staging: &Connection) -> Result<()> {
    let sql = ddl::create_swap_marker(staging.schema.options(), &swap_marker(staging));
    staging.run_ddl(Extent::Schema, &sql).await
}

pub(crate) async fn is_marked_as_swapped(staging: &Connection) -> Result<bool> {
    staging.has_table(&swap_marker(staging)).await
}

/// Drops all but the marker.
pub(crate) async fn drop_tables(staging: &Connection) -> Result<()> {
    for name in objects(&staging.schema) {
        staging.run_ddl(Extent::WholeTable, &ddl::drop_table(staging.schema.options(), &name)).await?;
    }
    Ok(())
}

pub(crate) async fn drop_all(staging: &Connection) -> Result<()> {
    // A swap leaves only the marker, and each statement takes seconds while a replica is stopped.
    if !found_objects(staging).await?.is_empty() {
        drop_tables(staging).await?;
    }
    staging.run_ddl(Extent::Schema, &ddl::drop_view(staging.schema.options(), &swap_marker(staging))).await
}

/// The table that takes the inserts comes first, so that no insert succeeds once another object is dropped.
fn objects(schema: &SinkSchema) -> Vec<String> {
    let views = schema.materialized_views().into_iter().map(|view| view.name);
    let tables = schema.tables().into_iter().map(|table| table.name).filter(|name| name != schema.target());
    [schema.target().to_owned()].into_iter().chain(views).chain(tables).collect()
}

fn swap_marker(staging: &Connection) -> String {
    staging.schema.aggregate_type().name("_swapped")
}

fn connect(live: &Connection, aggregate: &str) -> Result<Connection> {
    let options = live.schema.options().clone().ddl(DdlMode::None).followed(false);
    Ok(live.with_schema(SinkSchema::new(AggregateType::new(context(live), aggregate), &options, [], 0, false)?))
}

pub(crate) fn context(live: &Connection) -> String {
    format!("rebuild_{}", short_hash(live.schema.state_table()))
}

fn short_hash(name: &str) -> String {
    format!("{:.10}", Fingerprint::of(name))
}

/// Waits for up to `retry_for` while a rebuild is under way, as its swap would undo a correction.
pub(crate) async fn wait_for_rebuild(live: &Connection) -> Result<()> {
    let message =
        "a rebuild is under way, and would bring the earlier text back: call again once the follower has caught up";
    let look = || async {
        existing(live, None).await?.is_empty().then_some(()).ok_or_else(|| Error::new(ErrorKind::Unavailable, message))
    };
    live.with_retries(look).await
}
