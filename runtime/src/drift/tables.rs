//! How a table's engine, keys and columns can differ from the expected ones.

use super::catalog::Object;
use super::clauses::Clauses;
use super::difference::{DifferenceKind as Kind, Severity};
use super::findings::ServerCheck;
use super::fix::{Fix, Phase, Risk};
use super::tokens::same_sql;
use super::{catch_up, stored_columns, table_settings};
use crate::column::stored::is_stored_name;
use crate::schema::ddl;
use crate::schema::table::{Column, Table};
use crate::sql::writer::{list, literal};

pub(super) fn check(cx: &mut ServerCheck<'_>, table: &Table) {
    let Some(live) = cx.server.objects.get(&table.name) else {
        let create = Fix::new(Phase::Create, Risk::Automatic, create(cx, table));
        return cx.differs(Kind::MissingObject, &table.name, Severity::BreaksWrites, "is missing", Some(create));
    };
    let clauses = Clauses::of(&live.engine_full);
    let can_alter = check_engine_and_keys(cx, table, live, &clauses) && has_key_types(table, live);
    check_columns(cx, table, live, &table.kind.columns(), Severity::BreaksWrites, can_alter);
    check_columns(cx, table, live, stored_columns::needed(cx, table), Severity::BreaksQueries, can_alter);
    if can_alter && table.distributes.is_none() {
        table_settings::check(cx, table, &clauses);
    }
}

fn create(cx: &ServerCheck<'_>, table: &Table) -> Vec<String> {
    [
        vec![ddl::create_table(cx.schema.options(), table)],
        ddl::add_columns(cx.schema.options(), table, stored_columns::needed(cx, table)),
    ]
    .concat()
}

/// Returns whether they are right. None of them can be altered, so the fix is a new table.
fn check_engine_and_keys(cx: &mut ServerCheck<'_>, table: &Table, live: &Object, clauses: &Clauses) -> bool {
    let engine = ddl::engine(cx.schema.options(), table);
    let is_merge_tree = table.distributes.is_none();
    let is_cloud = is_merge_tree && live.engine == "SharedReplacingMergeTree";
    let has_engine = (is_cloud || engine.starts_with(&format!("{}(", live.engine)))
        && clauses.engine_arguments(is_merge_tree) == Clauses::of(&engine).engine_arguments(false);

    let mut found = Vec::new();
    if !has_engine {
        let arguments = list(clauses.engine_arguments(is_merge_tree));
        // Other engines may take a password.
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
        cx.differs(*kind, &table.name, Severity::BreaksWrites, detail, Some(rebuild(cx, table, live)));
    }
    found.is_empty()
}

/// Keeps the old table as `<name>_replaced_<the start of its UUID>`, and copies its rows.
fn rebuild(cx: &ServerCheck<'_>, table: &Table, live: &Object) -> Fix {
    let schema = cx.schema;
    let old = format!("{}_replaced_{:.8}", table.name, live.uuid);
    let views: Vec<_> =
        schema.materialized_views().into_iter().filter(|view| [&view.from, &view.to].contains(&&table.name)).collect();
    let mut statements: Vec<_> = views.iter().map(|view| ddl::drop_view(schema.options(), &view.name)).collect();
    statements.push(ddl::rename_table(schema.options(), &table.name, &old));
    statements.extend(create(cx, table));
    if table.distributes.is_none() || live.engine != "Distributed" {
        let columns = list(
            table.kind.columns().iter().map(|column| &column.name).filter(|name| live.columns.contains_key(*name)),
        );
        statements.push(catch_up::copy(&schema.qualified(&old), &schema.qualified(&table.name), &columns));
    }
    statements.extend(views.iter().map(|view| ddl::create_materialized_view(schema.options(), view)));
    Fix::new(Phase::Rebuild, Risk::Destructive, statements)
}

fn check_columns(
    cx: &mut ServerCheck<'_>,
    table: &Table,
    live: &Object,
    expected: &[Column],
    severity: Severity,
    can_alter: bool,
) {
    let missing: Vec<_> = expected.iter().filter(|column| !live.columns.contains_key(&column.name)).cloned().collect();
    let add = Fix::new(Phase::Alter, Risk::Automatic, ddl::add_columns(cx.schema.options(), table, &missing));
    for column in expected {
        let name = &column.name;
        let Some((ty, kind)) = live.columns.get(name) else {
            let fix = if can_alter { add.clone() } else { rebuild(cx, table, live) };
            cx.differs(Kind::MissingColumn, &table.name, severity, format!("lacks the column `{name}`"), Some(fix));
            continue;
        };
        // An operator's `DEFAULT` is harmless; any other kind decides what is stored.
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
            let fix = if can_alter { modify } else { rebuild(cx, table, live) };
            let (found, wanted) = (format!("{ty} {kind}"), format!("{} {expected_kind}", column.ty));
            let detail = format!("has the column `{name}` as {}, not {}", found.trim_end(), wanted.trim_end());
            cx.differs(Kind::ColumnType, &table.name, severity, detail, Some(fix));
        }
    }
}

/// The type of a column that the engine sorts, partitions or replaces by cannot be altered either.
fn has_key_types(table: &Table, live: &Object) -> bool {
    let keys = [table.kind.sorting_key(), table.kind.partition_key(), table.kind.version_column()];
    let is_key = |column: &&Column| table.distributes.is_none() && keys.iter().any(|key| key.contains(&column.name));
    table
        .kind
        .columns()
        .iter()
        .filter(is_key)
        .all(|column| live.columns.get(&column.name).is_none_or(|(ty, _)| *ty == column.ty))
}
