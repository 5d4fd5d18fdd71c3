//! After any change of a type, a view gives the true value or an error.

mod changes;
mod holes;
mod own_readers;
mod plan;
mod random;
pub mod statements;
mod time;

use clickhouse_sink::{ClickHouseSink, Commit, Sink};
use serde::Serialize;
use serde_json::Value;
use test_server::Database;

use crate::support::*;

pub const FAILS: &str = "FAILS";

/// Stands for any earlier release: it stores whatever JSON it is given, and has no columns.
#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
pub struct Earlier {
    #[serde(flatten)]
    pub keys: Value,
}

/// Stores each JSON object as the state of an aggregate, and as the payload of that aggregate's event `Paid`. The
/// aggregates' ids count from 0.
async fn write_earlier(db: &Database, rows: &[Value]) -> Sink<Earlier> {
    let commit = |(id, keys): (usize, &Value)| {
        let commit = Commit::new(id.to_string(), 1, time(), &Earlier { keys: keys.clone() }).unwrap();
        commit.event("Paid", 1, keys).unwrap()
    };
    let sink = connect(db).await;
    sink.write(&Vec::from_iter(rows.iter().enumerate().map(commit))).await.unwrap();
    sink
}

/// The result of a query of a view, or [`FAILS`] if the view's check fails the query.
pub async fn read(db: &Database, sql: &str) -> String {
    match db.try_query(sql, "TSVRaw").await {
        Ok(rows) => rows.replace("\\N", "NULL").replace(['\t', '\n'], " "),
        Err(error) => {
            assert_mentions(error, &["sales_order_", "cannot read", "alias", "default", "nullable", "rebuild"]);
            FAILS.to_owned()
        }
    }
}

/// One aggregate's cells of a column.
async fn cell(db: &Database, view: &str, column: &str, id: usize) -> String {
    read(db, &format!("SELECT {column} FROM $db.sales_order_{view} WHERE tenant_id = '' AND aggregate_id = '{id}'"))
        .await
}

/// The same from stored columns and from the [JSON](crate::views::create_json_views), which must agree.
async fn cell_both_ways(db: &Database, view: &str, column: &str, id: usize) -> String {
    let sql =
        format!("SELECT {column} FROM $db.json_sales_order_{view} WHERE tenant_id = '' AND aggregate_id = '{id}'");
    let stored = cell(db, view, column, id).await;
    assert_eq!(stored, read(db, &sql).await, "{sql}");
    stored
}
