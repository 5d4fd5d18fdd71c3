//! Names and JSON that nobody meant well.

use clickhouse_sink::{
    AggregateType, ClickHouseSink, ColumnType, FlatColumn, FlatLineage, Scalar, SinkField, SinkSchema,
};
use serde::Serialize;
use serde_json::{Value, json};
use test_server::Database;

use super::random::Everything;
use super::{install_and_read, read_cells};
use crate::support::*;

#[derive(Serialize, SinkField)]
#[serde(tag = "t'?")]
enum Odd {
    #[serde(rename = "v'); --\\", alias = "`?")]
    Variant {
        #[serde(rename = "{x:UInt8}")]
        inner: u8,
    },
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "o'; DROP ?\n", aggregate = "`\\\"é\0")]
struct OddNames {
    #[serde(rename = "it's a `key`? \\ \" ; -- /*\n\t\0 é $P", alias = "?'")]
    key: u8,
    #[sink(rename = "s.state")]
    dotted: u8,
    #[serde(rename = "1")]
    digit: u8,
    #[serde(rename = "")]
    #[sink(rename = "NULL")]
    empty: u8,
    #[sink(expand, rename = "*")]
    odd: Odd,
}

#[tokio::test]
async fn any_characters_stay_text() {
    let db = Database::new().with_suffix(" it's `?`; \\ é.\n");
    let state = OddNames { key: 1, dotted: 2, digit: 3, empty: 4, odd: Odd::Variant { inner: 5 } };
    assert_eq!(read_cells::<_, OddNames>(&db, &[state]).await, [["1", "2", "3", "4", "v'); --\\", "5"]]);

    let db = Database::new().with_suffix(" it's `?`; \\ é.\n");
    let sink = connect::<OddNames>(&db).await;
    assert_eq!(sink.drift().await.unwrap().differences(), []);
    db.query(&format!("DROP VIEW {}", sink.schema().qualified(sink.schema().state_mv()))).await;
    run_script(&db, &sink.plan().await.unwrap()).await;
    assert_eq!(sink.drift().await.unwrap().differences(), []);
}

#[tokio::test]
async fn run_time_columns_read_their_keys() {
    let db = Database::new();
    let columns = [
        FlatColumn::new("it's", ColumnType::new(Scalar::UInt8).nullable()),
        FlatColumn::new("city", Scalar::String).at(["address", "?"]),
        FlatColumn::new("at", Scalar::DateTime64(1)),
    ];
    let schema = SinkSchema::new(AggregateType::new("a", "b"), &options(&db), columns, 0, false).unwrap();
    db.query("CREATE DATABASE $db").await;
    install_and_read(&db, &schema).await;
    let state = json!({ "it's": 7, "address": { "?": "Oslo" }, "at": "2023-11-14T23:13:20.5+01:00" });
    insert_states(&db, "a_b", [state.to_string()]).await;
    assert_eq!(install_and_read(&db, &schema).await, [["7", "Oslo", "2023-11-14 22:13:20.5"]]);
}

/// A stored column that threw would fail the inserts of every older writer.
#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn no_json_makes_an_expression_throw() {
    let db = Database::new();
    let schema =
        SinkSchema::new(AggregateType::new("a", "b"), &options(&db), Everything::FLAT_COLUMNS, 0, true).unwrap();
    db.query("CREATE DATABASE $db").await;
    for statement in schema.ddl().into_iter().chain([schema.flat_view(&FlatLineage::default())]) {
        db.query(&statement).await;
    }

    let (max, min, long) = (i64::MAX, i64::MIN, "9".repeat(400));
    let values = json!([
        null, true, -1, 0.5, 1e308, -1e308, u64::MAX, max, min, "", " ", "-", "nan", "1e999", "1e-999", "0x1", "\u{0}", long,
        "99999-99-99", "0000-00-00", "2023-02-31", "0000-01-01T00:00:00Z", "9999-12-31T23:59:60.9999999999-23:59",
        "+262142-12-31T23:59:59Z", "-009999-01-02T01:59:59Z", "2262-04-12T00:00:00Z", "1600-01-01 00:00:00.0 +99:99:99", "[",
        [], [[]], [max, max], [min, min], [0, 0], [9999, 999], [max, max, max, max, max, max, max, max, max],
        [min, min, min, min, min, min], [2023, max, 0, 0, 0, 0], ["a", "b"], {}, { "": {} },
        { "secs_since_epoch": max, "nanos_since_epoch": min }, { "secs_since_epoch": min, "nanos_since_epoch": "x" },
    ]);
    let everywhere = |value: &Value| {
        let keys = Everything::FLAT_COLUMNS.iter().map(|column| (column.name().to_owned(), value.clone()));
        let mut state = Value::Object(keys.collect());
        state["optional"] = state.clone();
        state.to_string()
    };
    let broken = ["", "{", "null", "[1]", "\"text\"", r#"{"u8":1e9999}"#].map(str::to_owned);
    let states: Vec<_> = values.as_array().unwrap().iter().map(everywhere).chain(broken).collect();
    let count = states.len();
    insert_states(&db, "a_b", states).await;
    assert_eq!(db.query("SELECT count() FROM $db.a_b_state_flat").await, count.to_string());
    let checks = "SELECT count() FROM system.columns WHERE database = '$db' AND startsWith(name, 'check_')";
    assert_eq!(db.query(checks).await, Everything::FLAT_COLUMNS.len().to_string());
    assert_mentions(objects(&db).await, &["defaultValueOfArgumentType(parse_"]);
}

/// As another program would write them.
async fn insert_states(db: &Database, prefix: &str, states: impl IntoIterator<Item = String>) {
    let row = |(id, state)| json!({ "aggregate_id": format!("{id}"), "state": state }).to_string();
    let rows: String = states.into_iter().enumerate().map(row).collect();
    load_json_rows(db, &format!("`{}`.{prefix}_state_events", db.name()), rows).await;
}
