//! The views of the history, the events and the lists.

mod collections;
mod events;
mod fold;
mod nested;
mod payloads;
mod snapshots;
mod timeline;

use clickhouse_sink::{ClickHouseSink, Commit, FlatLineage, Sink, SinkSchema, View};
use test_server::Database;

use crate::support::*;

/// Connects, and checks that each view returns the columns and types that the derive lists.
pub async fn connect_with_views<T: ClickHouseSink>(db: &Database) -> Sink<T> {
    let sink = connect(db).await;
    for view in T::VIEWS {
        let name = view.name();
        // A view converts to the types in its list of columns, so the test asks the view's query where it can.
        let source = if view.select().contains("{at:") {
            format!("$db.{name}(at = '2026-01-01 00:00:00')")
        } else {
            let sql = format!("SELECT as_select FROM system.tables WHERE database = '$db' AND name = '{name}'");
            format!("({})", db.try_query(&sql, "TSVRaw").await.unwrap())
        };
        let sql = format!("SELECT * FROM {source} LIMIT 0");
        let header = db.try_query(&sql, "JSONCompactEachRowWithNamesAndTypes").await.unwrap();
        let header = Vec::from_iter(header.lines().map(|line| serde_json::from_str::<Vec<String>>(line).unwrap()));
        let live = Vec::from_iter(header[0].iter().zip(&header[1]).map(|(name, ty)| format!("{name} {ty}")));
        assert_eq!(live[live.len() - view.columns().len()..], columns(view), "{name}");
    }
    sink
}

/// Connects and writes each state as an aggregate of its own, in the order of their ids.
async fn write_states<T: ClickHouseSink>(db: &Database, states: &[T]) {
    states.iter().for_each(clickhouse_sink::testing::assert_sample);
    let commit = |(number, state)| Commit::new(format!("{number}"), 1, time(), state).unwrap();
    let commits = Vec::from_iter(states.iter().enumerate().map(commit));
    write_with_views(db, &commits).await;
}

/// Connects and writes. With `stored = all`, it checks the stored columns against the JSON.
pub async fn write_with_views<T: ClickHouseSink>(db: &Database, commits: &[Commit<T>]) {
    connect_with_views::<T>(db).await.write(commits).await.unwrap();
    if T::STORED_ALL {
        assert_precomputed_as_the_server_would::<T>(db).await;
        create_json_views::<T>(db).await;
        for view in T::VIEWS {
            let at = if view.select().contains("{at:") { "(at = 4000000000)" } else { "" };
            let sorted = async |prefix| {
                let mut rows = rows(db, &format!("SELECT * FROM $db.{prefix}{}{at}", view.name())).await;
                rows.sort();
                rows
            };
            assert_eq!(sorted("").await, sorted("json_").await, "{}", view.name());
        }
    }
}

/// Creates each view as it is without `stored`, with `json_` before its name.
pub async fn create_json_views<T: ClickHouseSink>(db: &Database) {
    let unstored = SinkSchema::new(T::AGGREGATE_TYPE.clone(), &options(db), T::FLAT_COLUMNS, 0, false).unwrap();
    for view in T::VIEWS {
        let statement = unstored.view_sql(view, &FlatLineage::default());
        assert!(!statement.contains("s.list_") && !statement.contains("s.flat_"), "{statement}");
        db.query(&statement.replacen("`.`", "`.`json_", 1)).await;
    }
}

/// Each stored column must have what its expression gives in a query, also if an insert brought its values or its mark.
pub async fn assert_precomputed_as_the_server_would<T: ClickHouseSink>(db: &Database) {
    let schema = SinkSchema::of::<T>(&options(db)).unwrap();
    let sql = format!(
        "SELECT name, type, default_expression FROM system.columns \
         WHERE database = '$db' AND table = '{}' AND default_kind = 'MATERIALIZED'",
        schema.state_events_table()
    );
    let columns = db.try_query(&sql, "JSONCompactEachRow").await.unwrap();
    let columns = columns.lines().map(|line| serde_json::from_str(line).unwrap());
    assert_stored_as_computed(db, schema.state_events_table(), columns, "0").await;

    let state = schema.expected().into_iter().find(|object| object.name == schema.state_table()).unwrap();
    let values = state.columns.into_iter().filter(|(name, _)| name.starts_with("flat_"));
    let columns = values.zip(schema.columns()).map(|((name, ty), column)| [name, ty, column.expression()]);
    // Older servers store the float -0 as 0 in a column that has mostly zeros.
    let lost_sign = "version() < '26' AND (pair.2, pair.3) = ('[0]', '[-0]')";
    assert_stored_as_computed(db, schema.state_table(), columns, lost_sign).await;
}

/// Each column has its name, its type, and the expression that it must equal.
async fn assert_stored_as_computed(
    db: &Database,
    table: &str,
    columns: impl Iterator<Item = [String; 3]>,
    is_excused: &str,
) {
    let pairs = columns.map(|[name, ty, expression]| {
        format!("('{name}', toString([{name}]), toString([CAST({expression} AS {ty})]))")
    });
    let pairs = Vec::from_iter(pairs.chain(["('', '', '')".to_owned()])).join(", ");
    let differs = format!("pair.2 != pair.3 AND NOT ({is_excused})");
    let wrong = format!("SELECT pair FROM (SELECT arrayJoin([{pairs}]) AS pair FROM $db.{table} AS s) WHERE {differs}");
    assert_eq!(db.query(&wrong).await, "");
}

/// The rows of a query, with ` | ` between the values.
async fn rows(db: &Database, sql: &str) -> Vec<String> {
    db.query(sql).await.lines().map(|row| row.replace('\t', " | ").replace("\\N", "NULL")).collect()
}

/// `name Type` for each column.
fn columns(view: &View) -> Vec<String> {
    view.columns().iter().map(|column| format!("{} {}", column.name(), column.ty())).collect()
}

fn names<T: ClickHouseSink>() -> Vec<String> {
    T::VIEWS.iter().map(View::name).collect()
}
