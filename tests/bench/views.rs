//! Each kind of typed view on a million commits, beside its plain definition and beside the JSON query that gives the
//! same answer.

use clickhouse_sink::{ClickHouseSink, Sink, SinkOptions};
use test_server::Database;

use crate::baskets::{ORDERS, Order, VERSIONS, commits};
use crate::measure::{Goal, medians, report, timed};

/// What is asked, of the view and by hand.
const QUERIES: [(&str, &str, &str); 8] = [
    (
        "the history",
        "SELECT country, sum(total_cents) FROM $db.shop_order_history_flat",
        "SELECT JSONExtract(state, 'country', 'String'), sum(JSONExtract(state, 'total_cents', 'UInt64')) \
         FROM $db.shop_order_state_events FINAL",
    ),
    (
        "the state at a time",
        "SELECT sum(total_cents) FROM $db.shop_order_state_at(at = '2026-02-10 00:00:00')",
        "SELECT sum(cents) FROM (SELECT JSONExtract(argMax(state, version), 'total_cents', 'UInt64') AS cents \
         FROM $db.shop_order_state_events FINAL WHERE commit_time <= toDateTime64('2026-02-10 00:00:00', 3, 'UTC') \
         GROUP BY tenant_id, aggregate_id)",
    ),
    (
        "an event, by hand from `_events`",
        "SELECT sum(cents) FROM $db.shop_order_event_paid",
        "SELECT sum(JSONExtract(payload, 'Paid', 'cents', 'UInt64')) FROM $db.shop_order_events FINAL \
         WHERE event_name = 'Paid'",
    ),
    (
        "an event, by hand from the history",
        "SELECT sum(cents) FROM $db.shop_order_event_paid",
        "SELECT sum(JSONExtract(event.3, 'Paid', 'cents', 'UInt64')) FROM $db.shop_order_state_events FINAL \
         ARRAY JOIN events AS event WHERE event.1 = 'Paid'",
    ),
    (
        "rows of the current state",
        "SELECT sum(quantity * unit_cents) FROM $db.shop_order_state_flat__lines",
        "SELECT sum(JSONExtract(line, 'quantity', 'UInt64') * JSONExtract(line, 'unit_cents', 'UInt64')) \
         FROM $db.shop_order_state FINAL ARRAY JOIN JSONExtractArrayRaw(state, 'lines') AS line",
    ),
    (
        "rows of the history",
        "SELECT sum(quantity * unit_cents) FROM $db.shop_order_history_flat__lines",
        "SELECT sum(JSONExtract(line, 'quantity', 'UInt64') * JSONExtract(line, 'unit_cents', 'UInt64')) \
         FROM $db.shop_order_state_events FINAL ARRAY JOIN JSONExtractArrayRaw(state, 'lines') AS line",
    ),
    (
        "an array and a map",
        "SELECT tags[1], sum(fees['tax']) FROM $db.shop_order_history_flat",
        "SELECT JSONExtract(state, 'tags', 'Array(String)')[1], \
         sum(JSONExtract(state, 'fees', 'Map(String, UInt64)')['tax']) FROM $db.shop_order_state_events FINAL",
    ),
    (
        "one aggregate's rows at a time",
        "SELECT sum(quantity) FROM $db.shop_order_state_at__lines(at = '2026-02-10 00:00:00') \
         WHERE tenant_id = '' AND aggregate_id = 'order-7'",
        "SELECT sum(JSONExtract(line, 'quantity', 'UInt64')) FROM (SELECT argMax(state, version) AS last \
         FROM $db.shop_order_state_events FINAL WHERE commit_time <= toDateTime64('2026-02-10 00:00:00', 3, 'UTC') \
         AND tenant_id = '' AND aggregate_id = 'order-7') ARRAY JOIN JSONExtractArrayRaw(last, 'lines') AS line",
    ),
];

pub async fn run() {
    let db = Database::new();
    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    for first in (0..ORDERS).step_by(12_500) {
        sink.write(&Vec::from_iter((first..first + 12_500).flat_map(|number| commits::<Order>(number, 18))))
            .await
            .unwrap();
    }
    for table in ["state_events", "state", "events"] {
        db.query(&format!("OPTIMIZE TABLE $db.shop_order_{table} FINAL")).await;
    }

    let size = db.query("SELECT round(avg(length(state))) FROM $db.shop_order_state_events").await;
    let version = db.query("SELECT version()").await;
    println!("A typed view / JSON by hand, on ClickHouse {version}: {} commits of {size} bytes", ORDERS * VERSIONS);
    for (what, typed, by_hand) in QUERIES {
        race(&db, what, [typed, by_hand], Goal::AtMost(1.1)).await;
    }

    for view in Order::VIEWS {
        let definition = view.select().replace("FROM `", "FROM $db.`");
        db.query(&format!("CREATE VIEW $db.plain_{} AS {definition}", view.name())).await;
    }
    println!("A typed view / its definition, which has no checks");
    against_definitions(&db, || Goal::AtMost(1.15)).await;
    for table in ["state_events", "state"] {
        make_rows_old(&db, &format!("shop_order_{table}")).await;
    }
    println!("The same, if every row is from an earlier definition");
    against_definitions(&db, || Goal::None).await;
}

async fn against_definitions(db: &Database, goal: fn() -> Goal) {
    let text_of_rows = "SELECT max(sku) FROM $db.shop_order_history_flat__lines";
    let queries = QUERIES.iter().filter(|(what, ..)| !what.ends_with("from the history"));
    for (what, typed) in queries.map(|query| (query.0, query.1)).chain([("text in rows of the history", text_of_rows)])
    {
        let what = what.trim_end_matches(", by hand from `_events`");
        race(db, what, [typed, &typed.replace("$db.", "$db.plain_")], goal()).await;
    }
}

/// Times two queries that must give one answer.
async fn race(db: &Database, what: &str, queries: [&str; 2], goal: Goal) {
    let sql = queries.map(|sql| format!("{sql} GROUP BY ALL ORDER BY ALL"));
    let answer = db.query(&sql[0]).await;
    let run = async |side: usize| timed(async { assert_eq!(db.query(&sql[side]).await, answer) }).await;
    let [first, second] = medians(9, run).await;
    report(what, first, second, goal);
}

/// Gives every row of the table the fingerprint of another definition.
pub async fn make_rows_old(db: &Database, table: &str) {
    let change = "UPDATE state_fingerprint = '0000000000000000' WHERE 1 SETTINGS mutations_sync = 1";
    db.query(&format!("ALTER TABLE $db.{table} {change}")).await;
}
