//! Stored columns through upgrades. The value tests run with and without them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clickhouse_sink::{ClickHouseSink, DdlMode, DifferenceKind, Sink};
use serde::Serialize;
use test_server::Database;

use crate::support::*;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 1, stored)]
struct SwitchedOn {
    customer: String,
    total_cents: u64,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 2, stored)]
struct Added {
    customer: String,
    total_cents: u64,
    coupon: Option<String>,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 3, stored)]
struct Retyped {
    customer: String,
    total_cents: f64,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 4)]
struct SwitchedOff {
    customer: String,
    total_cents: u64,
}

/// The stored values, without their prefix and hash.
async fn stored_columns(db: &Database) -> String {
    let sql = "SELECT substring(name, 6, length(name) - 22), type FROM system.columns \
               WHERE database = '$db' AND default_kind = 'MATERIALIZED' AND startsWith(name, 'flat_') ORDER BY 1, 2";
    db.query(sql).await.replace('\t', " ").replace('\n', ", ")
}

#[tokio::test(flavor = "multi_thread")]
async fn upgrades_work_on_a_full_table_while_an_old_writer_inserts() {
    async fn upgrade<T: ClickHouseSink>(db: &Database, ty: &str) -> Sink<T> {
        let sink = connect(db).await;
        let sql = "SELECT count() >= 5000, countIf(total_cents != 100 OR customer != 'buyer of ' || aggregate_id), \
                   any(toTypeName(total_cents)) FROM $db.sales_order_state_flat";
        assert_eq!(db.query(sql).await, format!("1\t0\t{ty}"));
        sink
    }

    let db = Database::new();
    let old = connect::<Order>(&db).await;
    old.write(&commits(0..5000)).await.unwrap();
    let is_done = Arc::new(AtomicBool::new(false));
    let old_writer = tokio::spawn({
        let is_done = Arc::clone(&is_done);
        async move {
            let mut written = 5000;
            while !is_done.load(Ordering::Relaxed) {
                old.write(&commits(written..written + 10)).await.unwrap();
                old.check().await.unwrap();
                written += 10;
            }
            written
        }
    });

    let on = upgrade::<SwitchedOn>(&db, "UInt64").await;
    let added = upgrade::<Added>(&db, "UInt64").await;
    write(&added, "new", &Added { customer: "buyer of new".into(), total_cents: 100, coupon: Some("X".into()) }).await;
    assert_eq!(db.query("SELECT groupArray(coupon) FROM $db.sales_order_state_flat").await, "['X']");
    upgrade::<Retyped>(&db, "Float64").await;
    write(&on, "late", &SwitchedOn { customer: "buyer of late".into(), total_cents: 100 }).await;
    upgrade::<SwitchedOff>(&db, "UInt64").await;

    is_done.store(true, Ordering::Relaxed);
    let written = old_writer.await.unwrap() + 2;
    assert_eq!(db.query("SELECT sum(total_cents) FROM $db.sales_order_state_flat").await, (written * 100).to_string());
    assert_eq!(
        stored_columns(&db).await,
        "coupon Nullable(String), customer String, total_cents Float64, total_cents UInt64"
    );
}

#[tokio::test]
async fn the_plan_offers_to_fill_old_rows() {
    let db = Database::new();
    connect(&db).await.write(&commits(0..10)).await.unwrap();
    let sink = connect::<SwitchedOn>(&db).await;
    assert!(sink.drift().await.unwrap().is_empty());

    let plan = sink.plan().await.unwrap();
    let [step] = plan.steps() else { panic!("{plan}") };
    assert!(!step.is_destructive());
    db.query(&format!("{} SETTINGS mutations_sync = 1", step.sql())).await;
    assert_eq!(sink.plan().await.unwrap().to_string(), "-- Nothing to do.\n");
    assert_eq!(db.query("SELECT sum(total_cents) FROM $db.sales_order_state_flat").await, "1000");
}

#[tokio::test]
async fn the_plan_offers_to_drop_only_what_nothing_reads() {
    let db = Database::new();
    let added = connect::<Added>(&db).await;
    db.query("ALTER TABLE $db.sales_order_state ADD COLUMN flat_mine UInt8 MATERIALIZED 1").await;
    let retyped = connect::<Retyped>(&db).await;
    assert!(added.plan().await.unwrap().is_empty(), "each column is read by the view or by this writer");

    let plan = retyped.plan().await.unwrap();
    assert!(matches!(plan.steps(), [step] if step.is_destructive()), "{plan}");
    assert_mentions(&plan, &["`flat_coupon_", "`check_coupon_"]);
    run_script(&db, &plan).await;
    added.check().await.unwrap();
    write(&added, "a", &Added { customer: "c".into(), total_cents: 5, coupon: None }).await;
    assert_eq!(stored_columns(&db).await, " UInt8, customer String, total_cents Float64");
    assert_eq!(db.query("SELECT total_cents FROM $db.sales_order_state_flat").await, "5");
}

#[tokio::test]
async fn validate_names_a_missing_stored_column() {
    let db = Database::new();
    let sink = connect::<SwitchedOn>(&db).await;
    let (column, _) = sink.schema().expected().swap_remove(1).columns.pop().unwrap();
    db.query(&format!("ALTER TABLE $db.sales_order_state DROP COLUMN {column}")).await;

    let error = Sink::<SwitchedOn>::connect(db.client(), options(&db).ddl(DdlMode::Validate)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), [(DifferenceKind::MissingColumn, "state")]);
    sink.check().await.unwrap();
    assert_eq!(stored_columns(&db).await, "customer String, total_cents UInt64");
}
