//! Sends SQL, and reads the text of its rows.
//!
//! Every request is a simple query, with its values as literals. It is one round trip and one transaction, and leaves
//! nothing behind in the session. So it works through a pooler such as PgBouncer, and can be dropped at any moment.

use std::str::FromStr;

use clickhouse_sink::Result;
use serde_json::Value;
use sqlx::postgres::PgRow;
use sqlx::{ColumnIndex, Executor, PgConnection, Row};

use super::failure::{failed, refused};

/// Compiling a query takes longer than reading a page. A row policy must fail a query, and never hide a row.
pub(super) const SETTINGS: &str = "SET LOCAL jit = off; SET LOCAL row_security = off;";

pub(super) async fn rows(connection: &mut PgConnection, sql: &str) -> Result<Vec<PgRow>> {
    connection.fetch_all(format!("{SETTINGS} {sql}").as_str()).await.map_err(failed)
}

pub(super) async fn has_rows(connection: &mut PgConnection, sql: &str) -> Result<bool> {
    Ok(!rows(connection, &format!("{sql} LIMIT 1")).await?.is_empty())
}

/// The first column of each row, without the NULLs.
pub(super) async fn values<T: FromStr>(connection: &mut PgConnection, sql: &str) -> Result<Vec<T>> {
    rows(connection, sql).await?.iter().filter_map(|row| value(row, 0).transpose()).collect()
}

/// What the planner expects each of these queries to cost.
pub(super) async fn costs(connection: &mut PgConnection, queries: &[&str]) -> Result<Vec<f64>> {
    let explain = String::from_iter(queries.iter().map(|sql| format!("EXPLAIN (FORMAT JSON) {sql};")));
    let plans = values::<Value>(connection, &explain).await?;
    Ok(plans.iter().filter_map(|plan| plan[0]["Plan"]["Total Cost"].as_f64()).collect())
}

pub(super) fn text(row: &PgRow, column: impl ColumnIndex<PgRow>) -> Result<Option<&str>> {
    row.try_get_unchecked(column).map_err(failed)
}

pub(super) fn value<T: FromStr>(row: &PgRow, column: impl ColumnIndex<PgRow>) -> Result<Option<T>> {
    let parse = |text: &str| text.parse().map_err(|_| refused("PostgreSQL has sent a value of another type".into()));
    text(row, column)?.map(parse).transpose()
}

pub(super) fn is_true(row: &PgRow, column: impl ColumnIndex<PgRow>) -> Result<bool> {
    Ok(text(row, column)? == Some("t"))
}

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A literal without a type, which takes the type of the column that it is compared with.
pub(super) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The literal of an array. The server parses that far faster than a literal for each element.
pub(super) fn array(elements: impl Iterator<Item = impl AsRef<str>>) -> String {
    let quoted = elements.map(|text| format!("\"{}\"", text.as_ref().replace('\\', "\\\\").replace('"', "\\\"")));
    literal(&format!("{{{}}}", Vec::from_iter(quoted).join(",")))
}
