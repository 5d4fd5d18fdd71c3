//! The statements that create and change a schema's objects.

use super::objects::{Column, Feed, Holds, Table};
use super::{SinkSchema, owner};
use crate::sql::writer::{identifier, list, literal};
use crate::view::description::View;
use crate::view::lineage::FlatLineage;

/// Keeps an aggregate on one shard, so that `FINAL` sees all of its versions.
pub(crate) const SHARDING_KEY: &str = "cityHash64(tenant_id, aggregate_id)";

/// Replicated tables also forget inserts by age, on newer servers after an hour. This is a week.
pub(crate) const WINDOW_AGE: (&str, u64) = ("replicated_deduplication_window_seconds", 604_800);

/// A statement may have 256 KiB by default.
const COLUMNS_PER_ALTER: usize = 100;

fn on_cluster(schema: &SinkSchema) -> String {
    let cluster = schema.options.topology.on_cluster.as_deref();
    cluster.map(|cluster| format!(" ON CLUSTER {}", literal(cluster))).unwrap_or_default()
}

/// The name as DDL gives it: with the database, and then the cluster.
fn subject(schema: &SinkSchema, name: &str) -> String {
    schema.qualified(name) + &on_cluster(schema)
}

pub(crate) fn create_database(schema: &SinkSchema) -> String {
    format!("CREATE DATABASE IF NOT EXISTS {}{}", identifier(schema.database()), on_cluster(schema))
}

pub(crate) fn create_table(schema: &SinkSchema, table: &Table) -> String {
    let columns: Vec<_> =
        table.columns.iter().map(|column| format!("    {} {}", column.name, column.definition)).collect();
    let mut lines = vec![
        format!("CREATE TABLE IF NOT EXISTS {} (\n{}\n)", subject(schema, &table.name), columns.join(",\n")),
        format!("ENGINE = {}", engine(schema, table)),
    ];
    if table.distributes.is_none() {
        if table.holds != Holds::State {
            lines.push(format!("PARTITION BY {}", table.holds.partition_key()));
        }
        lines.push(format!("ORDER BY ({})", table.holds.sorting_key()));
        lines.extend(ttl_seconds(schema, table).map(|seconds| format!("TTL {}", ttl(seconds))));
        let (setting, seconds) = WINDOW_AGE;
        let age = if schema.options.topology.replicated { format!(", {setting} = {seconds}") } else { String::new() };
        lines.push(format!("SETTINGS {} = {}{age}", window_setting(schema), schema.options.deduplication_window));
    }
    lines.push(format!("COMMENT {}", literal(&owner::comment(&schema.aggregate_type))));
    lines.join("\n")
}

pub(crate) fn engine(schema: &SinkSchema, table: &Table) -> String {
    match &table.distributes {
        Some((cluster, local)) => {
            format!("Distributed({}, {SHARDING_KEY})", list([cluster, schema.database(), local].map(literal)))
        }
        None => {
            let replicated = if schema.options.topology.replicated { "Replicated" } else { "" };
            format!("{replicated}ReplacingMergeTree({})", table.holds.version_column())
        }
    }
}

pub(crate) fn ttl_seconds(schema: &SinkSchema, table: &Table) -> Option<u64> {
    schema.options.ttl_seconds().filter(|_| table.holds != Holds::State)
}

/// A TTL is a `DateTime`, which ends in 2106. A sum past that would wrap round and delete the row at
/// once, so it stops there.
pub(crate) fn ttl(seconds: u64) -> String {
    format!("toDateTime(commit_time) + toIntervalSecond(least({seconds}, 4294967295 - toUInt32(commit_time)))")
}

pub(crate) fn window_setting(schema: &SinkSchema) -> &'static str {
    if schema.options.topology.replicated {
        "replicated_deduplication_window"
    } else {
        "non_replicated_deduplication_window"
    }
}

pub(crate) fn alter(schema: &SinkSchema, table: &str, change: &str) -> String {
    format!("ALTER TABLE {} {change}", subject(schema, table))
}

pub(crate) fn add_columns(schema: &SinkSchema, table: &Table, columns: &[Column]) -> Vec<String> {
    let add = |column: &Column| format!("\n    ADD COLUMN IF NOT EXISTS {} {}", column.name, column.definition);
    let statement = |columns: &[Column]| {
        format!("ALTER TABLE {}{}", subject(schema, &table.name), columns.iter().map(add).collect::<Vec<_>>().join(","))
    };
    columns.chunks(COLUMNS_PER_ALTER).map(statement).collect()
}

pub(crate) fn rename_table(schema: &SinkSchema, from: &str, to: &str) -> String {
    format!("RENAME TABLE {} TO {}", schema.qualified(from), subject(schema, to))
}

pub(crate) fn feed_select(schema: &SinkSchema, feed: &Feed) -> String {
    feed.fills.select_from(&schema.qualified(&feed.from))
}

pub(crate) fn create_feed(schema: &SinkSchema, feed: &Feed) -> String {
    format!(
        "CREATE MATERIALIZED VIEW IF NOT EXISTS {} TO {} AS\n{}",
        subject(schema, &feed.name),
        schema.qualified(&feed.to),
        feed_select(schema, feed)
    )
}

pub(crate) fn drop_view(schema: &SinkSchema, name: &str) -> String {
    format!("DROP VIEW IF EXISTS {}", subject(schema, name))
}

/// Without the parentheses, older servers take `COMMENT` for an alias.
pub(crate) fn flat_view(schema: &SinkSchema, verb: &str, lineage: &FlatLineage) -> String {
    format!(
        "{verb} {} AS (\n{}\n)\nCOMMENT {}",
        subject(schema, &schema.state_flat),
        View::flat(schema.aggregate_type.clone(), schema.columns.clone(), schema.stored).select_in(schema.database()),
        literal(&lineage.followed_by(schema.definition).to_string())
    )
}
