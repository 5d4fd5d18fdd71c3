//! Rebuilds, by `generation`.

use std::sync::atomic::Ordering;

use clickhouse_sink::{Commit, FollowOptions};
use test_server::Database;

use super::{Journal, first_load, load, orders, tables};
use crate::old_rows::{Earlier, FAILS, read};
use crate::support::*;

/// What a projection with a bug makes of the store: more events, versions, aggregates and months.
fn buggy() -> Journal {
    let extra_event = commits(0..30).into_iter().map(|commit| commit.event("Stale", 1, &()).unwrap());
    Journal::of(extra_event.chain([commit("order-1", 9), commit_at("ghost", 1, time() - 100 * DAY)]))
}

async fn staging_tables(db: &Database) -> String {
    db.query("SELECT count() FROM system.tables WHERE database = '$db' AND name LIKE 'rebuild%'").await
}

#[tokio::test]
async fn from_right_to_buggy_to_right_each_equals_a_first_load() {
    let (db, right) = (Database::new(), Journal::of(commits(0..30)));
    let sink = connect(&db).await;
    db.query("ALTER TABLE $db.sales_order_events ADD INDEX by_name event_name TYPE set(9) GRANULARITY 1").await;
    for (generation, journal) in (0..).zip([&right, &buggy(), &right, &Journal::default()]) {
        load(&sink, journal, generation).await;
        assert_eq!(tables(&db).await, first_load(journal).await, "at generation {generation}");
        assert_eq!(staging_tables(&db).await, "0");
    }
    assert_eq!(sink.drift().await.unwrap().differences(), []);
}

#[tokio::test]
async fn readers_see_the_old_rows_until_it_is_complete_and_it_resumes() {
    let (db, right) = (Database::new(), Journal::of(commits(0..30)));
    let sink = connect(&db).await;
    load(&sink, &buggy(), 0).await;
    let before = tables(&db).await;

    right.hangs_at.store(20, Ordering::Relaxed);
    let follower = sink.follow(right.clone(), orders(1)).unwrap();
    eventually("two pages are loaded", async || follower.status().position.as_deref() == Some("it's 20")).await;
    assert!(follower.status().is_rebuilding);
    follower.shutdown().await.unwrap();
    assert_eq!(tables(&db).await, before);

    right.hangs_at.store(0, Ordering::Relaxed);
    let resumed = connect(&db).await;
    load(&resumed, &right, 1).await;
    assert_eq!((tables(&db).await, resumed.stats().commits), (first_load(&right).await, 10));
}

#[tokio::test]
async fn an_old_row_fails_until_the_swap_mends_it() {
    let (db, right) = (Database::new(), Journal::of(commits(0..30)));
    write(&connect(&db).await, "order-0", &Earlier { keys: serde_json::json!({ "total_cents": 1.0 }) }).await;
    let sink = connect(&db).await;
    load(&sink, &Journal::default(), 0).await;
    let sum = async || read(&db, "SELECT sum(total_cents) FROM $db.sales_order_state_flat").await;

    right.hangs_at.store(20, Ordering::Relaxed);
    let follower = sink.follow(right.clone(), orders(1)).unwrap();
    eventually("two pages are loaded", async || follower.status().position.as_deref() == Some("it's 20")).await;
    assert_eq!(sum().await, FAILS);
    right.hangs_at.store(0, Ordering::Relaxed);
    follower.caught_up().await.unwrap();
    assert_eq!(sum().await, "3000");
}

#[tokio::test]
async fn an_older_generation_stops_and_cannot_undo_it() {
    let (db, old, right) = (Database::new(), buggy(), Journal::of(commits(0..30)));
    let sink = connect(&db).await;
    let running = sink.follow(old.clone(), orders(1)).unwrap();
    running.caught_up().await.unwrap();
    load(&sink, &right, 2).await;

    old.append(commits(50..60));
    assert_mentions(running.caught_up().await.unwrap_err(), &["generation 2"]);
    assert_mentions(sink.follow(old, orders(1)).unwrap().caught_up().await.unwrap_err(), &["generation 2"]);
    assert_eq!(tables(&db).await, first_load(&right).await);
}

#[tokio::test]
async fn an_abandoned_rebuild_is_dropped_and_an_erasure_reaches_a_running_one() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..30)));
    let sink = connect(&db).await;
    load(&sink, &journal, 0).await;
    journal.hangs_at.store(20, Ordering::Relaxed);
    for generation in [1, 2] {
        let follower = sink.follow(journal.clone(), orders(generation)).unwrap();
        let saved = "SELECT generation, position FROM $db.sales_order_followers FINAL";
        eventually("two pages are loaded", async || db.query(saved).await == format!("{generation}\tit's 20")).await;
        follower.shutdown().await.unwrap();
        assert_eq!(staging_tables(&db).await, "5");
    }
    sink.erase("", "order-3").await.unwrap();
    journal.hangs_at.store(0, Ordering::Relaxed);
    load(&sink, &journal, 2).await;
    assert_eq!(final_counts(&db).await, [29, 29, 58]);
}

#[tokio::test]
async fn the_tables_other_followers_read_their_stores_again() {
    let db = Database::new();
    let sink = connect(&db).await;
    let other = sink.follow(Journal::of(commits(100..105)), FollowOptions::new("other")).unwrap();
    other.caught_up().await.unwrap();
    load(&sink, &Journal::of(commits(0..10)), 1).await;
    other.caught_up().await.unwrap();
    assert_eq!(final_counts(&db).await, [15, 15, 30]);
}

#[tokio::test]
async fn it_works_without_the_history_and_can_lower_a_version() {
    let db = Database::new();
    let sink = connect_with(&db, options(&db).history(false)).await;
    let versions = |last| Journal::of((1..=last).map(|version| commit("a", version)).collect::<Vec<Commit<Order>>>());
    load(&sink, &versions(3), 0).await;
    load(&sink, &versions(2), 1).await;
    assert_eq!(db.query("SELECT version FROM $db.sales_order_state_flat").await, "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_followers_that_rebuild_at_once_both_end_complete() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&[commit("stale", 1)]).await.unwrap();
    let follow = |name, numbers| sink.follow(Journal::of(commits(numbers)), FollowOptions::new(name).generation(1));
    let (first, second) = (follow("first", 0..10).unwrap(), follow("second", 10..30).unwrap());
    for _ in 0..2 {
        tokio::try_join!(first.caught_up(), second.caught_up()).unwrap();
    }
    assert_eq!(final_counts(&db).await, [30, 30, 60]);
}

#[tokio::test]
async fn a_table_that_is_altered_meanwhile_gets_new_staging_tables_and_leftovers_are_dropped() {
    let (db, right) = (Database::new(), Journal::of(commits(0..30)));
    let sink = connect(&db).await;
    load(&sink, &buggy(), 0).await;
    for (generation, change) in [(1, "ADD INDEX i version TYPE minmax GRANULARITY 1"), (2, "DROP INDEX i")] {
        sink.write(&[commit("stale", 1)]).await.unwrap();
        right.hangs_at.store(20, Ordering::Relaxed);
        let follower = sink.follow(right.clone(), orders(generation)).unwrap();
        let saved = "SELECT generation, position FROM $db.sales_order_followers FINAL";
        eventually("two pages are loaded", async || db.query(saved).await == format!("{generation}\tit's 20")).await;
        db.query(&format!("ALTER TABLE $db.sales_order_state {change}")).await;
        // What a `CREATE` leaves that timed out.
        let name = "SELECT max(name) FROM system.tables WHERE database = '$db' AND name LIKE 'rebuild%state_events'";
        let leftover = format!("{:.30}00000000_state_events", db.query(name).await);
        db.query(&format!("CREATE TABLE $db.{leftover} AS $db.sales_order_state_events")).await;

        right.hangs_at.store(0, Ordering::Relaxed);
        follower.caught_up().await.unwrap();
        follower.shutdown().await.unwrap();
        assert_eq!((tables(&db).await, staging_tables(&db).await), (first_load(&right).await, "0".to_owned()));
    }
}
