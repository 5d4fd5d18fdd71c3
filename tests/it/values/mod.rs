//! Whatever serde writes for a field, its column returns.

mod by_hand;
mod decimals;
mod declared;
mod enums;
mod foreign;
mod hostile;
mod random;
mod secrets;
mod structs;
mod versions;
mod wide;

use clickhouse_sink::testing::assert_sample;
use clickhouse_sink::{ClickHouseSink, Commit, FlatColumn, FlatLineage, Scalar, Sink, SinkSchema};
use test_server::Database;

pub use self::enums::Shapes;
pub use self::random::Everything;
use crate::support::*;

const FORMAT: &str = "JSONCompactStringsEachRowWithNamesAndTypes";
const FAILS: &str = "FAILS";

/// `name Type` for each flat column.
fn columns<T: ClickHouseSink>() -> Vec<String> {
    T::FLAT_COLUMNS.iter().map(|column| format!("{} {}", column.name(), column.ty())).collect()
}

/// Each state as the flat view returns it, with ` | ` between the values.
async fn read_back<T: ClickHouseSink>(states: &[T]) -> Vec<String> {
    states.iter().for_each(assert_sample);
    read_as::<T, T>(states).await
}

/// The rows of an old writer, in the view of a new one.
async fn read_as<Old: ClickHouseSink, New: ClickHouseSink>(states: &[Old]) -> Vec<String> {
    read_cells::<Old, New>(&Database::new(), states).await.iter().map(|row| row.join(" | ")).collect()
}

/// The values as text. They are read in three ways, which must agree: parsed by the view, from stored
/// columns that were added after the rows, and from stored columns that the insert filled.
async fn read_cells<Old: ClickHouseSink, New: ClickHouseSink>(db: &Database, states: &[Old]) -> Vec<Vec<String>> {
    let commit = |(number, state)| Commit::new(format!("{number:06}"), 1, time(), state).unwrap();
    let commits: Vec<_> = states.iter().enumerate().map(commit).collect();
    let sink: Sink<Old> = connect(db).await;
    sink.write(&commits).await.unwrap();

    let schema = |stored| SinkSchema::new(Old::AGGREGATE_TYPE.clone(), &options(db), New::FLAT_COLUMNS, 9, stored);
    let (plain, stored) = (schema(false).unwrap(), schema(true).unwrap());
    let parsed = install_and_read(db, &plain).await;
    assert_eq!(parsed.len(), states.len());
    assert_eq!(install_and_read(db, &stored).await, parsed, "stored columns, on older rows");

    db.query(&format!("TRUNCATE TABLE {}", stored.qualified(stored.state_table()))).await;
    connect(db).await.write(&commits).await.unwrap();
    assert_eq!(install_and_read(db, &stored).await, parsed, "stored columns, filled on insert");

    assert_eq!(New::FLAT_FINGERPRINT, SinkSchema::of::<New>(&options(db)).unwrap().flat_fingerprint());
    parsed
}

async fn install_and_read(db: &Database, schema: &SinkSchema) -> Vec<Vec<String>> {
    for statement in schema.ddl().into_iter().chain([schema.flat_view(&FlatLineage::default())]) {
        db.query(&statement).await;
    }
    let view = schema.qualified(schema.state_flat_view());
    let text = match db.try_query(&format!("SELECT * FROM {view} ORDER BY aggregate_id"), FORMAT).await {
        Ok(text) => text,
        Err(_) => return read_each_cell(db, schema).await,
    };
    let rows = serde_json::Deserializer::from_str(&text).into_iter::<Vec<String>>();
    let mut rows = rows.map(|row| row.unwrap().split_off(6));

    let columns = schema.columns();
    assert_eq!(rows.next().unwrap(), Vec::from_iter(columns.iter().map(FlatColumn::name)));
    assert_eq!(rows.next().unwrap(), Vec::from_iter(columns.iter().map(|column| column.ty().to_string())));
    rows.map(|row| columns.iter().zip(row).map(|(column, text)| respell(column, text)).collect()).collect()
}

/// Reads the cells one at a time, with [`FAILS`] for a cell whose check fails the query.
async fn read_each_cell(db: &Database, schema: &SinkSchema) -> Vec<Vec<String>> {
    let (view, mut rows) = (schema.qualified(schema.state_flat_view()), Vec::new());
    for id in db.query(&format!("SELECT aggregate_id FROM {view} ORDER BY 1")).await.lines() {
        let mut row = Vec::new();
        for column in schema.columns() {
            let sql = format!("SELECT `{}` FROM {view} WHERE tenant_id = '' AND aggregate_id = '{id}'", column.name());
            row.push(match db.try_query(&sql, "JSONCompactStringsEachRow").await {
                Ok(text) => respell(column, serde_json::from_str::<(String,)>(&text).unwrap().0),
                Err(error) => {
                    assert_mentions(error, &[&format!("the column {} of {}", column.name(), schema.state_flat_view())]);
                    FAILS.to_owned()
                }
            });
        }
        rows.push(row);
    }
    rows
}

/// A float as Rust prints it.
fn respell(column: &FlatColumn, text: String) -> String {
    match column.ty().scalar() {
        _ if text == "ᴺᵁᴸᴸ" => "NULL".to_owned(),
        Scalar::Float32 => format!("{:?}", text.parse::<f32>().unwrap()),
        Scalar::Float64 => format!("{:?}", text.parse::<f64>().unwrap()),
        _ => text,
    }
}

/// Whether the server is older than 26, and so knows only the years 1900 to 2299.
async fn is_older(db: &Database) -> bool {
    db.query("SELECT version() < '26'").await == "1"
}
