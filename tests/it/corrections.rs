//! Two commits with one tenant, id and version.

use std::time::SystemTime;

use clickhouse_sink::{Commit, DdlMode};
use test_server::Database;

use crate::support::*;

/// Version 1 of the aggregate, with this total and as many events, which carry it too.
fn form(id: &str, total_cents: u64, time: SystemTime) -> Commit<Order> {
    let commit = Commit::new(id, 1, time, &Order { customer: String::new(), total_cents }).unwrap();
    (0..total_cents).fold(commit, |commit, _| commit.event("Priced", 1, &total_cents).unwrap())
}

/// The totals in the history, the state and the events, under `FINAL`.
async fn totals(db: &Database) -> String {
    let of = |table: &str, value: &str| format!("(SELECT groupArray({value}) FROM $db.sales_order_{table} FINAL)");
    let total = "JSONExtractUInt(state, 'total_cents')";
    let tables = [of("state_events", total), of("state", total), of("events", "toUInt8(payload)")];
    db.query(&format!("SELECT {}", tables.join(", "))).await.replace('\t', " ")
}

#[tokio::test]
async fn within_one_call_the_last_wins_in_every_table() {
    for later_time in [time(), time() - 40 * DAY, time() + 40 * DAY] {
        let db = Database::new();
        let sink = connect(&db).await;
        sink.write(&[form("k", 3, time()), form("k", 1, later_time)]).await.unwrap();
        assert_eq!(totals(&db).await, "[1] [1] [1]");
        assert_eq!((counts(&db).await, sink.stats().commits), ([1, 1, 1], 2));
    }
}

#[tokio::test]
async fn replace_leaves_nothing_of_what_was_written_before() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&[form("k", 3, time())]).await.unwrap();
    sink.write(&[form("k", 2, time())]).await.unwrap();
    assert_eq!(totals(&db).await, "[2] [2] [2,2,3]", "a plain write keeps the third event");

    let forms = [(3, time()), (1, time()), (2, time() + 40 * DAY), (0, time() - 40 * DAY), (3, time())];
    for (total, time) in forms {
        sink.replace(&[form("k", 9, time), form("k", total, time)]).await.unwrap();
        let events = format!("{:?}", vec![total; total as usize]).replace(' ', "");
        assert_eq!(totals(&db).await, format!("[{total}] [{total}] {events}"));
        assert_eq!(db.query("SELECT uniqExact(_partition_id) FROM $db.sales_order_state_events").await, "1");
    }
}

#[tokio::test]
async fn replace_touches_no_other_commit_and_works_without_the_history() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&[commit("k", 1), commit("k", 2), commit("k", 1).tenant_id("other")]).await.unwrap();
    sink.replace(&[form("k", 1, time())]).await.unwrap();
    assert_eq!(final_counts(&db).await, [3, 2, 5]);
    assert_eq!(db.query("SELECT sum(total_cents) FROM $db.sales_order_state_flat").await, "300");

    let db = Database::new();
    let sink = connect_with(&db, options(&db).history(false)).await;
    for total in [1, 2, 1] {
        sink.replace(&[form("k", total, time())]).await.unwrap();
        assert_eq!(db.query("SELECT total_cents FROM $db.sales_order_state_flat").await, total.to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_replacements_leave_the_tables_in_agreement() {
    let db = Database::new();
    let (first, second) = (connect(&db).await, connect(&db).await);
    for _ in 0..rounds(5, 100) {
        let (three, one) = ([form("k", 3, time())], [form("k", 1, time())]);
        tokio::try_join!(first.replace(&three), second.replace(&one)).unwrap();
        let totals = totals(&db).await;
        assert!(["[3] [3] [3,3,3]", "[1] [1] [1]"].contains(&totals.as_str()), "{totals}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_replacements_that_move_a_commit_leave_one_form() {
    let db = Database::new();
    let (first, second) = (connect(&db).await, connect(&db).await);
    for _ in 0..rounds(2, 30) {
        let (early, late) = ([form("k", 3, time())], [form("k", 1, time() + 40 * DAY)]);
        tokio::try_join!(first.replace(&early), second.replace(&late)).unwrap();
        let totals = totals(&db).await;
        assert!(["[3] [3] [3,3,3]", "[1] [1] [1]"].contains(&totals.as_str()), "{totals}");
        assert_eq!(db.query("SELECT uniqExact(_partition_id) FROM $db.sales_order_state_events").await, "1");
    }
}

#[tokio::test]
async fn a_catch_up_copies_the_corrected_form() {
    let db = Database::new();
    let sink = connect(&db).await;
    stop_merges(&db).await;
    for total in [1, 2] {
        sink.write(&[form("k", total, time())]).await.unwrap();
    }
    for table in ["state", "events"] {
        db.query(&format!("DROP TABLE $db.sales_order_{table}")).await;
    }
    sink.check().await.unwrap();
    assert_eq!(totals(&db).await, "[2] [2] [2,2]");
}

#[tokio::test]
async fn a_correction_that_missed_the_materialized_views_needs_a_catch_up() {
    for view in ["state_mv", "events_mv"] {
        let db = Database::new();
        connect(&db).await.write(&[form("k", 1, time())]).await.unwrap();
        let sink = connect_with(&db, options(&db).ddl(DdlMode::None)).await;
        db.query(&format!("DROP VIEW $db.sales_order_{view}")).await;
        sink.write(&[form("k", 2, time())]).await.unwrap();

        assert!(sink.needs_catch_up().await.unwrap(), "without {view}");
        sink.catch_up().await.unwrap();
        assert_eq!(totals(&db).await, "[2] [2] [2,2]");
        assert!(!sink.needs_catch_up().await.unwrap());
    }
}
