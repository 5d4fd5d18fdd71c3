//! What `stored = all` and `fixed_commit_times` gain on a million commits, in the server's CPU time. It reads `/proc`.

use std::time::Duration;

use clickhouse_sink::{Commit, Sink, SinkOptions};
use test_server::{Database, Server};

use crate::baskets::{Basket, ORDERS, Order, Stored, VERSIONS, commits, long_lived_commits};
use crate::measure::{Goal, cpu_time, medians, report};

/// The seconds between orders that spread a million commits over twelve months.
const PAUSE: u64 = 124;

/// What is asked, by how many times the views must win, the query of the views `$view_..`, and the same by hand.
const QUERIES: [(&str, f64, &str, &str); 6] = [
    (
        "three fields of the history",
        25.0,
        "SELECT country, sum(total_cents), sum(length(email)) FROM $view_history_flat",
        "SELECT JSONExtract(state, 'country', 'String'), sum(JSONExtract(state, 'total_cents', 'UInt64')), \
         sum(length(JSONExtract(state, 'email', 'String'))) FROM $history FINAL",
    ),
    (
        "two fields of one event",
        8.0,
        "SELECT sum(cents), sum(length(reference)) FROM $view_event_paid",
        "SELECT sum(JSONExtract(event.3, 'Paid', 'cents', 'UInt64')), \
         sum(length(JSONExtract(event.3, 'Paid', 'reference', 'String'))) \
         FROM $history FINAL ARRAY JOIN events AS event WHERE event.1 = 'Paid'",
    ),
    (
        "two fields of `rows`",
        12.0,
        "SELECT sum(quantity * unit_cents) FROM $view_history_flat__lines",
        "SELECT sum(JSONExtract(line, 'quantity', 'UInt64') * JSONExtract(line, 'unit_cents', 'UInt64')) \
         FROM $history FINAL ARRAY JOIN JSONExtractArrayRaw(state, 'lines') AS line",
    ),
    (
        "one day's sum",
        20.0,
        ONE_DAY,
        "SELECT sum(JSONExtract(event.3, 'Paid', 'cents', 'UInt64')) FROM $history FINAL \
         ARRAY JOIN events AS event WHERE event.1 = 'Paid' AND toDate(commit_time) = '2026-05-05'",
    ),
    ("the state at a time", 4.0, STATE_AT, STATE_AT_BY_HAND),
    ("one time of the timeline", 1.0, TIMELINE, STATE_AT_BY_HAND),
];

const ONE_DAY: &str = "SELECT sum(cents) FROM $view_event_paid WHERE toDate(commit_time) = '2026-05-05'";
const STATE_AT: &str = "SELECT sum(total_cents) FROM $view_state_at(at = $time)";
const TIMELINE: &str = "SELECT sum(total_cents) FROM $view_timeline WHERE valid_from <= $time AND $time < valid_to";
const STATE_AT_BY_HAND: &str = "SELECT sum(JSONExtract(last, 'total_cents', 'UInt64')) FROM (SELECT \
    argMax(state, version) AS last FROM $history FINAL WHERE commit_time <= $time GROUP BY tenant_id, aggregate_id)";

pub async fn run() {
    let db = Database::embedded();
    load(&db, false, ORDERS, |number| commits::<Order>(number, PAUSE)).await;
    load(&db, true, ORDERS, |number| commits::<Stored>(number, PAUSE)).await;
    println!("The server's CPU time by hand / with both switches, on {} commits, before merges", ORDERS * VERSIONS);
    for (what, _, typed, by_hand) in QUERIES {
        let [by_hand, stored] = cpu_times(&db, [("shop_order", by_hand), ("shop_stored", typed)]).await;
        report(what, by_hand, stored, Goal::None);
    }

    merge(&db, "order").await;
    merge(&db, "stored").await;
    create_plain_tables(&db).await;
    println!("The same after merges, and then the time with both switches / that of a table of plain columns");
    for (what, goal, typed, by_hand) in QUERIES {
        let sides = [("shop_order", by_hand), ("shop_stored", typed), ("plain", typed), ("shop_order", typed)];
        let [by_hand, stored, plain, unstored] = cpu_times(&db, sides).await;
        report(what, by_hand, stored, Goal::AtLeast(goal));
        report("  with both switches / plain columns", stored, plain, Goal::None);
        report("  with neither switch / by hand", unstored, by_hand, Goal::None);
    }

    println!("The server's peak memory for the state at a time");
    for (what, prefix, sql) in [("by hand", "shop_order", STATE_AT_BY_HAND), ("`_state_at`", "shop_order", STATE_AT)] {
        println!("  {what}: {} MB", peak_memory(&db, &spelled(prefix, sql)).await);
    }
    let disk = "SELECT table, round(sum(bytes_on_disk) / 1e6) FROM system.parts \
                WHERE active AND database = '$db' AND startsWith(table, 'shop_') GROUP BY table ORDER BY table";
    println!("MB on disk\n{}", db.query(disk).await);
    drop(db);
    long_lived_orders().await;
    one_day_of_more_months().await;
}

/// `FINAL` has more to do when every month has rows of all aggregates.
async fn long_lived_orders() {
    let db = Database::embedded();
    load(&db, false, ORDERS, long_lived_commits::<Order>).await;
    load(&db, true, ORDERS, long_lived_commits::<Stored>).await;
    merge(&db, "order").await;
    merge(&db, "stored").await;
    println!("By hand / with both switches, after merges, for orders with random ids that live nine months");
    for (what, goal, typed, by_hand) in QUERIES {
        let [by_hand, stored] = cpu_times(&db, [("shop_order", by_hand), ("shop_stored", typed)]).await;
        report(what, by_hand, stored, Goal::AtLeast(goal));
    }
}

async fn one_day_of_more_months() {
    let databases = [Database::embedded(), Database::embedded()];
    for (db, orders) in databases.iter().zip([ORDERS / 10, ORDERS]) {
        load(db, true, orders, |number| commits::<Stored>(number, PAUSE * 10)).await;
        merge(db, "stored").await;
    }
    let sql = spelled("shop_stored", ONE_DAY);
    let [year, decade] = medians(7, async |side| cpu_time_of(&databases[side], &sql).await).await;
    report("one day's sum in 120 months / in 12 months", decade, year, Goal::AtMost(1.2));
}

async fn load<T: Basket, I: Iterator<Item = Commit<T>>>(
    db: &Database,
    has_fixed_times: bool,
    orders: u64,
    commits: impl Fn(u64) -> I,
) {
    let options = SinkOptions::new(db.name()).fixed_commit_times(has_fixed_times);
    let sink = Sink::<T>::connect(db.client(), options).await.unwrap();
    db.query(&format!("SYSTEM STOP MERGES $db.{}", sink.schema().state_events_table())).await;
    for first in (0..orders).step_by(2500) {
        sink.write(&Vec::from_iter((first..first + 2500).flat_map(&commits))).await.unwrap();
    }
    for table in [sink.schema().state_table(), sink.schema().events_table()] {
        db.query(&format!("OPTIMIZE TABLE $db.{table} FINAL")).await;
    }
}

async fn merge(db: &Database, aggregate: &str) {
    db.query(&format!("SYSTEM START MERGES $db.shop_{aggregate}_state_events")).await;
    db.query(&format!("OPTIMIZE TABLE $db.shop_{aggregate}_state_events FINAL")).await;
}

/// Copies each view into a `MergeTree`, which needs no `FINAL` and no checks.
async fn create_plain_tables(db: &Database) {
    for view in ["history_flat", "history_flat__lines", "event_paid", "timeline"] {
        let engine = "MergeTree PARTITION BY toYYYYMM(commit_time) ORDER BY (tenant_id, aggregate_id, version)";
        db.query(&format!("CREATE TABLE $db.plain_{view} ENGINE = {engine} AS SELECT * FROM $db.shop_stored_{view}"))
            .await;
        db.query(&format!("OPTIMIZE TABLE $db.plain_{view} FINAL")).await;
    }
    db.query(
        "CREATE VIEW $db.plain_state_at AS SELECT argMax(total_cents, version) AS total_cents \
         FROM $db.plain_history_flat WHERE commit_time <= {at:DateTime64(3, 'UTC')} GROUP BY tenant_id, aggregate_id",
    )
    .await;
}

fn spelled(prefix: &str, sql: &str) -> String {
    let sql = sql.replace("$history", "$view_state_events").replace("$view", &format!("$db.{prefix}"));
    sql.replace("$time", "'2026-09-10 00:00:00'") + " GROUP BY ALL ORDER BY ALL"
}

/// Each side is the prefix of some tables, and a query. All sides must give one answer.
async fn cpu_times<const SIDES: usize>(db: &Database, sides: [(&str, &str); SIDES]) -> [Duration; SIDES] {
    let queries = sides.map(|(prefix, sql)| spelled(prefix, sql));
    let answer = db.query(&queries[0]).await;
    for sql in &queries[1..] {
        assert_eq!(db.query(sql).await, answer, "{sql}");
    }
    medians(7, async |side| cpu_time_of(db, &queries[side]).await).await
}

/// Repeats the query until the hundredths of a second in which Linux counts no longer matter.
async fn cpu_time_of(db: &Database, sql: &str) -> Duration {
    let (server, mut runs) = (Server::shared().id(), 0);
    let start = cpu_time(server);
    while cpu_time(server) - start < Duration::from_millis(500) {
        db.query(sql).await;
        runs += 1;
    }
    (cpu_time(server) - start) / runs
}

/// The lowest limit in MB, to within ten, under which the query runs.
async fn peak_memory(db: &Database, sql: &str) -> u64 {
    for megabytes in (10..).step_by(10) {
        let limits = format!("max_memory_usage = {megabytes}000000, max_bytes_ratio_before_external_group_by = 0");
        if db.try_query(&format!("{sql} SETTINGS {limits}"), "TSV").await.is_ok() {
            return megabytes;
        }
    }
    unreachable!()
}
