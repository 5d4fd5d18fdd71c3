//! Text that users' databases and pins depend on. A release may add to the files in `golden`, and never
//! change what they have.

use clickhouse_sink::{ClickHouseSink, DdlMode, FlatLineage, SinkSchema};
use serde::Serialize;
use test_server::Database;

use crate::support::*;
use crate::values::{Everything, Shapes};

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 1, stored, fingerprint = "64e33a923e7a1498")]
struct Stored {
    customer: String,
    total_cents: u64,
}

#[test]
fn the_select_of_every_type_and_shape_is_unchanged() {
    assert_golden::<Everything>("types.snapshot");
    assert_golden::<Shapes>("shapes.snapshot");
}

#[test]
fn the_ddl_is_unchanged() {
    let options = clickhouse_sink::SinkOptions::new("analytics").history_ttl(36_500 * DAY);
    let schema = SinkSchema::of::<Stored>(&options).unwrap();
    let lineage = FlatLineage::default().followed_by(SinkSchema::of::<Order>(&options).unwrap().definition());
    let script = String::from_iter(schema.ddl().into_iter().map(|sql| sql + ";\n\n"));
    let (frozen, frozen_view) = include_str!("golden/storage-1.sql").split_once("CREATE OR REPLACE VIEW").unwrap();
    // Of a stored value, the name and the type are a stored format. Its expression, its check and the parse are none.
    let formats = |script: &str| {
        let lines = script.lines().filter(|line| !line.contains(" check_") && !line.contains("EXISTS parse_"));
        let formats = lines.map(|line| match line.split_once(" MATERIALIZED ") {
            Some((column, _)) if column.contains("ADD COLUMN") => column,
            _ => line.trim_end_matches([',', ';']),
        });
        Vec::from_iter(formats.map(str::to_owned))
    };
    assert_eq!(formats(&script), formats(frozen));
    assert!(frozen_view.replace("`analytics`.", "").contains(&format!("(\n{}\n)", schema.flat_select())));
    assert_eq!(schema.flat_view(&lineage).lines().last(), frozen_view.trim_end_matches([';', '\n']).lines().last());
}

#[tokio::test]
async fn tables_and_rows_in_format_1_open() {
    let db = Database::new();
    db.query("CREATE DATABASE $db").await;
    for statement in include_str!("golden/storage-1.sql").split_terminator(";\n\n") {
        db.query(&statement.replace("`analytics`", "$db")).await;
    }
    let commit = commit("a", 1).tenant_id("acme").header("k", "v");
    let table = format!("{}.sales_order_state_events", db.name());
    load_json_rows(&db, &table, include_str!("golden/storage-1.jsonl").to_owned()).await;

    let validate = options(&db).history_ttl(36_500 * DAY).ddl(DdlMode::Validate);
    connect_with::<Stored>(&db, validate.clone()).await;
    connect_with(&db, validate).await.write(&[commit]).await.unwrap();
    assert_eq!(db.query("SELECT uniqExact(*) FROM $db.sales_order_state_events").await, "1");
    assert_eq!(db.query("SELECT commit_id, total_cents FROM $db.sales_order_state_flat").await, "acme/a@1\t100");
}
