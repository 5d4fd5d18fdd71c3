//! How a table's engine, keys and columns can differ from the expected ones.

use super::catalog::Object;
use super::clauses::Clauses;
use super::difference::{DifferenceKind as Kind, Severity};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use super::{replicas, stored_columns, table_settings};
use crate::column::stored::is_stored_name;
use crate::column::table_column::TableColumn;
use crate::schema::catch_up::COPY_SETTINGS;
use crate::schema::ddl;
use crate::schema::table::{Table, TableKind};
use crate::sql::lexer::same_sql;
use crate::sql::writer::{list, literal};

pub(super) fn check(cx: &mut ServerCheck<'_>, table: &Table) {
    let Some(live) = cx.server.objects.get(&table.name) else {
        let create = Fix::new(Phase::Create, Risk::Automatic, create_missing(cx, table));
        let detail = if replicas::is_empty_replica(cx) { replicas::MISSING_ON_REPLICA } else { "is missing" };
        return cx.report(Kind::MissingObject, &table.name, severity(table), detail, Some(create));
    };
    replicas::check_same_table(cx, table, live);
    let clauses = Clauses::of(&live.engine_full);
    let can_alter = check_engine_and_keys(cx, table, live, &clauses) && has_key_types(table, live);
    check_columns(cx, table, live, &table.kind.columns(), severity(table), can_alter);
    let stored = stored_columns::offer_new_columns(cx, table, live);
    check_columns(cx, table, live, &stored, Severity::BreaksQueries, can_alter);
    if can_alter && table.distributes.is_none() {
        table_settings::check(cx, table, &clauses);
    }
}

/// A sink without a follower still reads the followers' table, to verify, to replace and to erase. So it offers to add
/// the columns that an earlier release's table lacks.
pub(super) fn offer_followers_columns(cx: &mut ServerCheck<'_>) {
    for table in &cx.schema.tables_of(&[TableKind::Followers]) {
        let Some(live) = cx.server.objects.get(&table.name).filter(|live| live.comment == table.comment) else {
            continue;
        };
        let mut missing = table.kind.columns();
        missing.retain(|column| !live.columns.contains_key(&column.name));
        if !missing.is_empty() {
            let add = Fix::new(Phase::Alter, Risk::Automatic, ddl::add_columns(cx.schema.options(), table, &missing));
            cx.offer(format!("`{}` lacks columns that this release reads", table.name), add);
        }
    }
}

/// Only followers need the followers' table, so a difference in it does not stop other writes.
fn severity(table: &Table) -> Severity {
    if table.kind == TableKind::Followers { Severity::BreaksQueries } else { Severity::BreaksWrites }
}

fn create(cx: &ServerCheck<'_>, table: &Table) -> Vec<String> {
    let table = Table { stored: stored_columns::needed(cx, table), ..table.clone() };
    let options = cx.schema.options();
    // A replicated table is created with its stored columns.
    let stored = if options.topology.replicated { &[] } else { &table.stored[..] };
    [vec![ddl::create_table(options, &table)], ddl::add_columns(options, &table, stored)].concat()
}

fn create_missing(cx: &ServerCheck<'_>, table: &Table) -> Vec<String> {
    let mut statements = create(cx, table);
    if let Some(replica) = replicas::create_like_replica(cx, table) {
        statements[0] = replica;
    }
    statements
}

/// Returns whether the engine and the keys are as expected. They cannot be altered, so the fix recreates the table.
fn check_engine_and_keys(cx: &mut ServerCheck<'_>, table: &Table, live: &Object, clauses: &Clauses) -> bool {
    let engine = ddl::engine(cx.schema.options(), table);
    let is_merge_tree = table.distributes.is_none();
    let is_cloud = is_merge_tree && live.engine == "SharedReplacingMergeTree";
    let has_engine = (is_cloud || engine.starts_with(&format!("{}(", live.engine)))
        && clauses.engine_arguments(is_merge_tree) == Clauses::of(&engine).engine_arguments(false);

    let mut found = Vec::new();
    if !has_engine {
        let arguments = list(clauses.engine_arguments(is_merge_tree));
        // The arguments of other engines may include a password, so they are not shown.
        let shown = if live.engine.ends_with("MergeTree") || live.engine == "Distributed" { &arguments } else { ".." };
        found.push((Kind::Engine, format!("has the engine {}({shown}), not {engine}", live.engine)));
    }
    for (kind, what, live, expected) in [
        (Kind::SortingKey, "sorting", &live.sorting_key, table.kind.sorting_key()),
        (Kind::PartitionKey, "partition", &live.partition_key, table.kind.partition_key()),
    ] {
        if is_merge_tree && !same_sql(live, expected) {
            found.push((kind, format!("has the {what} key ({live}), not ({expected})")));
        }
    }
    for (kind, detail) in &found {
        cx.report(*kind, &table.name, severity(table), detail, Some(recreate(cx, table, live)));
    }
    found.is_empty()
}

/// Recreates a table and copies its rows. The old table is kept as `<name>_replaced_<the start of its UUID>`.
fn recreate(cx: &ServerCheck<'_>, table: &Table, live: &Object) -> Fix {
    let (schema, options) = (cx.schema, cx.schema.options());
    // The check of every server must give the same statements, or the plan would recreate the table `ON CLUSTER` once
    // for each server.
    let first = cx.catalog.servers().find_map(|server| server.objects.get(&table.name)).unwrap_or(live);
    let old = format!("{}_replaced_{:.8}", table.name, first.uuid);
    let mut views = schema.materialized_views();
    views.retain(|view| view.from == table.name || view.to == table.name);

    let mut statements = Vec::from_iter(views.iter().map(|view| ddl::drop_view(options, &view.name)));
    statements.push(ddl::rename_table(options, &table.name, &old));
    statements.extend(create(cx, table));
    if table.distributes.is_none() || live.engine != "Distributed" {
        let columns = table.kind.columns().into_iter().map(|column| column.name);
        let columns = list(columns.filter(|name| live.columns.contains_key(name)));
        let (from, to) = match (&options.topology.shards, &options.topology.on_cluster) {
            // The earlier statements ran on every shard, but the copy runs on one server, so it reads the whole
            // cluster.
            (Some(cluster), Some(_)) => (
                format!("cluster({})", list([cluster, &options.database, &old].map(|name| literal(name)))),
                schema.table_name(table.kind),
            ),
            _ => (schema.qualified(&old), table.name.as_str()),
        };
        let to = schema.qualified(to);
        statements.push(format!("INSERT INTO {to} ({columns})\nSELECT {columns} FROM {from}\n{COPY_SETTINGS}"));
    }
    statements.extend(views.iter().map(|view| ddl::create_materialized_view(options, view)));
    Fix::new(Phase::Recreate, Risk::Destructive, statements)
}

fn check_columns(
    cx: &mut ServerCheck<'_>,
    table: &Table,
    live: &Object,
    expected: &[TableColumn],
    severity: Severity,
    can_alter: bool,
) {
    let missing: Vec<_> = expected.iter().filter(|column| !live.columns.contains_key(&column.name)).cloned().collect();
    let add = Fix::new(Phase::Alter, Risk::Automatic, ddl::add_columns(cx.schema.options(), table, &missing));
    for column in expected {
        let name = &column.name;
        let Some((ty, kind)) = live.columns.get(name) else {
            let fix = if can_alter { add.clone() } else { recreate(cx, table, live) };
            cx.report(Kind::MissingColumn, &table.name, severity, format!("lacks the column `{name}`"), Some(fix));
            continue;
        };
        // A `DEFAULT` that an operator added is harmless. Any other kind, such as `MATERIALIZED`, changes what is
        // stored.
        let kind = if kind == "DEFAULT" { "" } else { kind };
        let expected_kind = if is_stored_name(name) { "MATERIALIZED" } else { "" };
        if *ty != column.ty || kind != expected_kind {
            // Giving the column a `DEFAULT` removes `MATERIALIZED` or the like, and says what a NULL becomes.
            let change = if !expected_kind.is_empty() || kind.is_empty() && !ty.contains("Nullable(") {
                format!("MODIFY COLUMN {name} {}", column.definition)
            } else {
                format!("MODIFY COLUMN {name} {} DEFAULT defaultValueOfTypeName({})", column.ty, literal(&column.ty))
            };
            let modify =
                Fix::new(Phase::Alter, Risk::Destructive, [ddl::alter(cx.schema.options(), &table.name, &change)]);
            let fix = if can_alter { modify } else { recreate(cx, table, live) };
            let (found, wanted) = (format!("{ty} {kind}"), format!("{} {expected_kind}", column.ty));
            let detail = format!("has the column `{name}` as {}, not {}", found.trim_end(), wanted.trim_end());
            cx.report(Kind::ColumnType, &table.name, severity, detail, Some(fix));
        }
    }
}

/// Whether the columns that the engine sorts, partitions or replaces by have the expected types. Their types cannot be
/// altered.
fn has_key_types(table: &Table, live: &Object) -> bool {
    let keys = [table.kind.sorting_key(), table.kind.partition_key(), table.kind.version_column()];
    let is_key =
        |column: &&TableColumn| table.distributes.is_none() && keys.iter().any(|key| key.contains(&column.name));
    table
        .kind
        .columns()
        .iter()
        .filter(is_key)
        .all(|column| live.columns.get(&column.name).is_none_or(|(ty, _)| *ty == column.ty))
}
