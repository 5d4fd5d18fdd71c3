//! `erase`, `erase_many` and `erase_tenant`.

use std::sync::atomic::Ordering;

use clickhouse_sink::{ErrorKind, Sink};
use test_server::Database;
use tokio::task::JoinSet;

use super::{Journal, first_load, load, orders, tables};
use crate::support::*;

/// The aggregates that have a row on disk in any table.
async fn on_disk(db: &Database) -> String {
    let of = |table| format!("SELECT tenant_id || '/' || aggregate_id AS id FROM $db.sales_order_{table}");
    let all = ["state_events", "state", "events"].map(of).join(" UNION ALL ");
    db.query(&format!("SELECT DISTINCT id FROM ({all}) ORDER BY id SETTINGS apply_deleted_mask = 0"))
        .await
        .replace('\n', " ")
}

#[tokio::test]
async fn no_row_is_left_or_comes_back_until_it_is_written_again() {
    let db = Database::new();
    let (sink, other) = (connect::<Order>(&db).await, connect(&db).await);
    let keys = [("it's", "a'"), ("it's", "b"), ("other", "a'")];
    let versions = |(tenant, id)| {
        [1, 2].map(|version| commit_at(id, version, time() + 40 * DAY * version as u32).tenant_id(tenant))
    };
    let commits = keys.map(versions).concat();
    other.write(&commits).await.unwrap();
    db.query("DELETE FROM $db.sales_order_events WHERE aggregate_id = 'a''' AND tenant_id = 'it''s'").await;

    sink.erase("it's", "a'").await.unwrap();
    sink.catch_up().await.unwrap();
    assert_eq!(on_disk(&db).await, "it's/b other/a'");
    sink.erase_tenant("it's").await.unwrap();
    assert_eq!(on_disk(&db).await, "other/a'");
    assert_eq!(sink.drift().await.unwrap().differences(), []);

    // Only the two commits that were not erased are now stored twice. A merge would hide any further duplicate.
    stop_merges(&db).await;
    other.write(&commits).await.unwrap();
    assert_eq!(final_counts(&db).await, [6, 3, 12]);
    let [history, _, events] = counts(&db).await;
    assert_eq!([history, events], [8, 16]);
}

#[tokio::test]
async fn a_history_that_was_turned_off_is_erased_too() {
    let db = Database::new();
    connect(&db).await.write(&commits(0..2)).await.unwrap();
    connect_with::<Order>(&db, options(&db).history(false)).await.erase("", "order-0").await.unwrap();
    assert_eq!(on_disk(&db).await, "/order-1");
}

#[tokio::test]
async fn any_number_of_aggregates_can_be_erased_and_an_empty_tenant_cannot() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&[commits(0..3), vec![commit("order-1", 1).tenant_id("other")]].concat()).await.unwrap();
    assert_eq!(sink.erase_tenant("").await.unwrap_err().kind(), ErrorKind::Options);
    sink.erase_many(Vec::<(&str, &str)>::new()).await.unwrap();
    assert_eq!(counts(&db).await, [4, 4, 8]);

    // These ids take two mutations, and one of the stored aggregates is in each.
    let unknown = (0..600).map(|number| format!("order-1{number:01000}"));
    sink.erase_many(unknown.chain(["order-1".into(), "order-2".into()]).map(|id| ("", id))).await.unwrap();
    assert_eq!(on_disk(&db).await, "/order-0 other/order-1");
}

#[tokio::test(flavor = "multi_thread")]
async fn erasures_that_run_at_once_leave_nothing() {
    let (db, calls) = (Database::new(), rounds(8, 32));
    let sink = connect(&db).await;
    sink.write(&commits(0..calls + 1)).await.unwrap();
    let erase = |sink: Sink<Order>, number| async move { sink.erase("", &format!("order-{number}")).await.unwrap() };
    JoinSet::from_iter((1..=calls).map(|number| erase(sink.clone(), number))).join_all().await;
    assert_eq!(on_disk(&db).await, "/order-0");
}

#[tokio::test]
async fn a_page_in_another_processes_hand_brings_nothing_back() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..30)));
    let (sink, eraser) = (connect(&db).await, connect::<Order>(&db).await);
    load(&sink, &journal, 0).await;
    journal.take_delivered();
    journal.hangs_at.store(20, Ordering::Relaxed);
    let (follower, mut delivered) = (sink.follow(journal.clone(), orders(1)).unwrap(), 0);
    eventually("the last page is in hand", async || {
        delivered += journal.take_delivered();
        delivered == 30
    })
    .await;

    journal.erase("order-25");
    eraser.erase("", "order-25").await.unwrap();
    journal.hangs_at.store(0, Ordering::Relaxed);
    follower.caught_up().await.unwrap();
    assert_eq!((final_counts(&db).await, tables(&db).await), ([29, 29, 58], first_load(&journal).await));
}

#[tokio::test]
async fn a_commit_that_the_store_makes_during_an_erasure_is_stored_after_it() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..3)));
    let sink = connect(&db).await;
    let follower = sink.follow(journal.clone(), orders(0)).unwrap();
    follower.caught_up().await.unwrap();

    journal.erase("order-1");
    let tombstone = async {
        eventually("the erasure has started", async || sink.stats().erasures == 1).await;
        journal.append([commit("order-1", 2).deleted(true)]);
        follower.caught_up().await
    };
    tokio::try_join!(sink.erase("", "order-1"), tombstone).unwrap();
    assert_eq!((tables(&db).await, sink.stats().retries), (first_load(&journal).await, 0));

    sink.erase("", "order-2").await.unwrap();
    follower.shutdown().await.unwrap();
    assert_eq!(db.query("SELECT stopped_at IS NOT NULL FROM $db.sales_order_followers FINAL").await, "1");
}
