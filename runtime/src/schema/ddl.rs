//! The statements that create and change a schema's objects.

use super::options::SinkOptions;
use super::table::{MaterializedView, Table};
use crate::column::table_column::TableColumn;
use crate::sql::writer::{identifier, list, literal};

/// The setting by which replicated tables forget an insert's deduplication token by age, and its value: a week. The
/// default on newer servers is an hour.
pub(crate) const WINDOW_AGE: (&str, u64) = ("replicated_deduplication_window_seconds", 604_800);

/// The setting that keeps each insert's part in one file, and its value. With a file and a buffer for each of a
/// table's stored columns, an insert takes twice the time and ten times the memory.
pub(crate) const COMPACT_INSERTS: (&str, u64) = ("min_rows_for_wide_part", 65_537);

/// Limits the size of one `ALTER`, because ClickHouse accepts at most 256 KiB in a statement by default.
const COLUMNS_PER_ALTER: usize = 100;

fn on_cluster(options: &SinkOptions) -> String {
    let cluster = options.topology.on_cluster.as_deref();
    cluster.map(|cluster| format!(" ON CLUSTER {}", literal(cluster))).unwrap_or_default()
}

/// An object's name as DDL spells it: with the database, and followed by any `ON CLUSTER`.
pub(super) fn object_name(options: &SinkOptions, name: &str) -> String {
    options.qualified(name) + &on_cluster(options)
}

pub(crate) fn create_database(options: &SinkOptions) -> String {
    format!("CREATE DATABASE IF NOT EXISTS {}{}", identifier(&options.database), on_cluster(options))
}

pub(crate) fn create_table(options: &SinkOptions, table: &Table) -> String {
    // The server refuses a new replica unless it is created with all the columns of the other replicas.
    let stored = table.stored.iter().filter(|_| options.topology.replicated).cloned();
    let columns = table.kind.columns().into_iter().chain(stored);
    let columns = Vec::from_iter(columns.map(|column| format!("    {} {}", column.name, column.definition)));
    let name = object_name(options, &table.name);
    format!("CREATE TABLE IF NOT EXISTS {name} (\n{}\n)\n{}", columns.join(",\n"), storage(options, table))
}

/// Creates `table` with all the columns, codecs and indexes of the table `other`. `clauses` is what follows the engine
/// of `other`: its keys, TTL and settings.
#[cfg(feature = "client")]
pub(crate) fn create_table_like(options: &SinkOptions, table: &Table, other: &str, clauses: &str) -> String {
    // A replicated table gets its own engine clause. If it copied the engine of `other`, it could get the same
    // ZooKeeper path too.
    let storage = if options.topology.replicated {
        format!("ENGINE = {}{clauses}", engine(options, table))
    } else {
        String::new()
    };
    format!(
        "CREATE TABLE IF NOT EXISTS {} AS {}\n{storage}",
        object_name(options, &table.name),
        options.qualified(other)
    )
}

/// What follows the columns in `CREATE TABLE`.
fn storage(options: &SinkOptions, table: &Table) -> String {
    let mut lines = vec![format!("ENGINE = {}", engine(options, table))];
    if table.distributes.is_none() {
        if table.kind.keeps_history() {
            lines.push(format!("PARTITION BY {}", table.kind.partition_key()));
        }
        lines.push(format!("ORDER BY ({})", table.kind.sorting_key()));
        lines.extend(ttl_seconds(options, table).map(|seconds| format!("TTL {}", ttl(seconds))));
        let settings = [
            Some((window_setting(options), options.deduplication_window)),
            options.topology.replicated.then_some(WINDOW_AGE),
            table.wants_compact_inserts().then_some(COMPACT_INSERTS),
        ];
        let settings = settings.into_iter();
        lines.push(format!("SETTINGS {}", list(settings.flatten().map(|(name, value)| format!("{name} = {value}")))));
    }
    lines.push(format!("COMMENT {}", literal(&table.comment)));
    lines.join("\n")
}

/// Creates a new replica of a table. `definition` is an existing replica's `CREATE`, from its list of columns on.
pub(crate) fn create_replica(options: &SinkOptions, table: &Table, uuid: &str, definition: &str) -> String {
    let uuid = if definition.contains("{uuid}") { format!(" UUID {}", literal(uuid)) } else { String::new() };
    format!("CREATE TABLE IF NOT EXISTS {}{uuid}{} {definition}", options.qualified(&table.name), on_cluster(options))
}

pub(crate) fn engine(options: &SinkOptions, table: &Table) -> String {
    match &table.distributes {
        Some((cluster, local)) => {
            let arguments = list([cluster, &options.database, local].map(|name| literal(name)));
            format!("Distributed({arguments}, {})", table.kind.sharding_key())
        }
        None => {
            let replicated = if options.topology.replicated { "Replicated" } else { "" };
            format!("{replicated}ReplacingMergeTree({})", table.kind.version_column())
        }
    }
}

pub(crate) fn ttl_seconds(options: &SinkOptions, table: &Table) -> Option<u64> {
    options.ttl_seconds().filter(|_| table.kind.keeps_history())
}

/// A TTL is a `DateTime`, which ends in 2106. A sum past that would wrap around and delete the row at
/// once, so the expression caps it.
pub(crate) fn ttl(seconds: u64) -> String {
    format!("toDateTime(commit_time) + toIntervalSecond(least({seconds}, 4294967295 - toUInt32(commit_time)))")
}

pub(crate) fn window_setting(options: &SinkOptions) -> &'static str {
    if options.topology.replicated { "replicated_deduplication_window" } else { "non_replicated_deduplication_window" }
}

pub(crate) fn alter(options: &SinkOptions, table: &str, change: &str) -> String {
    format!("ALTER TABLE {} {change}", object_name(options, table))
}

pub(crate) fn add_columns(options: &SinkOptions, table: &Table, columns: &[TableColumn]) -> Vec<String> {
    define_columns(options, table, "ADD COLUMN IF NOT EXISTS", columns)
}

pub(crate) fn modify_columns(options: &SinkOptions, table: &Table, columns: &[TableColumn]) -> Vec<String> {
    define_columns(options, table, "MODIFY COLUMN IF EXISTS", columns)
}

fn define_columns(options: &SinkOptions, table: &Table, verb: &str, columns: &[TableColumn]) -> Vec<String> {
    let define = |column: &TableColumn| format!("\n    {verb} {} {}", column.name, column.definition);
    let statement = |columns: &[TableColumn]| {
        let changes = Vec::from_iter(columns.iter().map(define)).join(",");
        format!("ALTER TABLE {}{changes}", object_name(options, &table.name))
    };
    columns.chunks(COLUMNS_PER_ALTER).map(statement).collect()
}

pub(crate) fn rename_table(options: &SinkOptions, from: &str, to: &str) -> String {
    format!("RENAME TABLE {} TO {}", options.qualified(from), object_name(options, to))
}

pub(crate) fn materialized_view_select(options: &SinkOptions, view: &MaterializedView) -> String {
    view.fills.select_from(&options.qualified(&view.from))
}

pub(crate) fn create_materialized_view(options: &SinkOptions, view: &MaterializedView) -> String {
    format!(
        "CREATE MATERIALIZED VIEW IF NOT EXISTS {} TO {} AS\n{}",
        object_name(options, &view.name),
        options.qualified(&view.to),
        materialized_view_select(options, view)
    )
}

/// Creates the catch-up marker: a view that holds no data, and exists only while a catch-up is unfinished.
pub(crate) fn create_marker(options: &SinkOptions, name: &str) -> String {
    format!("CREATE VIEW IF NOT EXISTS {} AS SELECT 'unfinished' AS catch_up", object_name(options, name))
}

/// Creates a view that holds no data, and exists only while the history may lack commits.
pub(crate) fn create_holes_marker(options: &SinkOptions, name: &str) -> String {
    format!("CREATE VIEW IF NOT EXISTS {} AS SELECT 'may lack commits' AS history", object_name(options, name))
}

/// Creates a view that holds no data, and exists only from the end of a rebuild's swap to the end of the rebuild.
#[cfg(feature = "client")]
pub(crate) fn create_swap_marker(options: &SinkOptions, name: &str) -> String {
    format!("CREATE VIEW IF NOT EXISTS {} AS SELECT 'finished' AS swap", object_name(options, name))
}

/// Drops a table of any size, and waits for the statements that still read the table.
#[cfg(feature = "client")]
pub(crate) fn drop_table(options: &SinkOptions, name: &str) -> String {
    format!("DROP TABLE IF EXISTS {} SYNC SETTINGS max_table_size_to_drop = 0", object_name(options, name))
}

pub(crate) fn drop_view(options: &SinkOptions, name: &str) -> String {
    format!("DROP VIEW IF EXISTS {}", object_name(options, name))
}
