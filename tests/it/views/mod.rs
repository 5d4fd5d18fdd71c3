//! The views of the history, the events and the lists.

mod collections;
mod events;
mod fold;
mod payloads;
mod snapshots;

use clickhouse_sink::{ClickHouseSink, Commit, Sink, View};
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
    connect_with_views::<T>(db).await.write(&commits).await.unwrap();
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
