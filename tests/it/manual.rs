//! The manual's queries. Its grants and its move to more shards are in `own_server`.

use std::time::UNIX_EPOCH;

use clickhouse_sink::{ClickHouseSink, Commit, Sink, SinkEvent, SinkField};
use serde::Serialize;
use test_server::Database;

use crate::support::*;
use crate::views::connect_with_views;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", timeline, history_views, events = OrderEvent)]
struct Order {
    customer: &'static str,
    status: &'static str,
    total_cents: u64,
    coupon: Option<&'static str>,
    #[sink(rows)]
    lines: [Line; 2],
}

#[derive(Serialize, SinkField)]
struct Line {
    sku: &'static str,
    quantity: u32,
}

#[derive(Serialize, SinkEvent)]
enum OrderEvent {
    Placed,
    Paid { cents: u64 },
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "billing", aggregate = "invoice")]
struct Invoice {
    order_id: uuid::Uuid,
}

/// The first version is from 2026-01-01.
fn commit(id: &'static str, version: u32, status: &'static str, total_cents: u64) -> Commit<Order> {
    let lines = [Line { sku: "tea", quantity: 2 }, Line { sku: id, quantity: 1 }];
    let order = Order { customer: "shop", status, total_cents, coupon: (id == "a").then_some("WELCOME"), lines };
    let commit = Commit::new(id, version.into(), UNIX_EPOCH + DAY * (20_453 + version), &order).unwrap();
    commit
        .typed_event(&if status == "Paid" { OrderEvent::Paid { cents: total_cents } } else { OrderEvent::Placed })
        .unwrap()
}

/// Two orders of two versions, and a replay of each version of the first.
async fn write_orders(sink: &Sink<Order>) {
    sink.write(&[commit("a", 1, "Placed", 100), commit("b", 1, "Placed", 20)]).await.unwrap();
    sink.write(&[commit("a", 2, "Paid", 300), commit("b", 2, "Placed", 40).deleted(true)]).await.unwrap();
    sink.write(&[commit("a", 1, "Placed", 100), commit("a", 2, "Paid", 300)]).await.unwrap();
}

pub fn statements(page: &str, verb: &str) -> Vec<String> {
    sql_in(page).filter(|sql| sql.starts_with(verb)).map(|sql| sql.replace("analytics.", "$db.")).collect()
}

#[tokio::test]
async fn each_query_gives_the_right_answer() {
    let db = Database::new();
    write_orders(&connect_with_views(&db).await).await;
    let order_id = uuid::Uuid::from_u128(7);
    write(&connect(&db).await, "invoice", &Invoice { order_id }).await;

    let mut answers = Vec::new();
    for sql in [include_str!("../../README.md"), include_str!("../../docs/tables.md")]
        .map(|page| statements(page, "SELECT"))
        .concat()
    {
        answers.push(db.query(&sql).await);
    }
    assert_eq!(
        answers,
        [
            "shop\t340",
            "300",
            "120",
            "shop\t300",
            "2026-01-02\t300",
            "tea\t2\na\t1",
            "300\t\tPaid",
            "1",
            "0",
            "a\t100\nb\t20",
            "2026-01-01\t300\n2026-02-01\t300\n2026-03-01\t300",
            "Paid\t83520\nPlaced\t2880",
            "a\t2026-01-02 00:00:00.000\tPlaced\tPaid\t",
            "shop\t300",
            "a\t100\nb\t20",
            "Paid\t1\nPlaced\t3",
        ]
    );
    connect(&db).await.write(&[commit(order_id.to_string().leak(), 1, "Placed", 1)]).await.unwrap();
    let join =
        statements(include_str!("../../docs/tables.md"), "SELECT").into_iter().find(|sql| sql.contains("invoice"));
    assert_eq!(db.query(&join.unwrap()).await, "1");
}

#[tokio::test]
async fn the_rollup_counts_a_replay_once() {
    let db = Database::new();
    let sink = connect_with_views(&db).await;
    let create = statements(include_str!("../../docs/tables.md"), "CREATE")[0].replace("$db", db.name());
    let client = db.client().with_setting("allow_experimental_refreshable_materialized_view", "1");
    client.query_raw(&create).execute().await.unwrap();
    write_orders(&sink).await;
    db.query("SYSTEM REFRESH VIEW $db.revenue_by_day").await;
    let is_right = async || db.query("SELECT day, revenue FROM $db.revenue_by_day").await == "2026-01-02\t300";
    eventually("the refresh gives the revenue", is_right).await;
}

#[tokio::test]
async fn the_codecs_are_no_drift_and_change_no_answer() {
    let db = Database::new();
    let sink = connect_with_views(&db).await;
    for sql in statements(include_str!("../../docs/performance.md"), "ALTER") {
        db.query(&sql).await;
    }
    write_orders(&sink).await;
    let compressed = "SELECT count() FROM system.columns WHERE database = '$db' AND compression_codec LIKE '%ZSTD%'";
    assert_eq!(db.query(compressed).await, "4");
    assert!(sink.plan().await.unwrap().is_empty());
    assert_eq!(db.query("SELECT sum(cents) FROM $db.sales_order_event_paid").await, "300");
}

#[tokio::test]
async fn an_integer_of_256_bits_sums_exactly() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "chain", aggregate = "wallet")]
    struct Wallet {
        balance: &'static str,
    }

    let db = Database::new();
    let sink = connect(&db).await;
    write(&sink, "hex", &Wallet { balance: "0x100000000000000000000000000000001" }).await;
    write(&sink, "decimal", &Wallet { balance: "340282366920938463463374607431768211456" }).await;
    let sql = &statements(include_str!("../../docs/types.md"), "SELECT")[0];
    assert_eq!(db.query(sql).await, "680564733841876926926749214863536422913");
}
