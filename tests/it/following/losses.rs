//! Tables that lose commits which a follower has stored, and a store that loses them.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use clickhouse_sink::{DdlMode, ErrorKind, Follower, Sink};
use test_server::Database;

use super::{Journal, first_load, load, orders, tables};
use crate::support::*;

/// A follower that has stored 40 commits, in four inserts.
async fn four_inserts(sink: &Sink<Order>, journal: &Journal, heartbeat: Duration) -> Follower {
    let options = orders(0).poll_interval(Duration::MAX).heartbeat(heartbeat);
    let follower = sink.follow(journal.clone(), options).unwrap();
    for start in [0, 10, 20, 30] {
        journal.append(commits(start..start + 10));
        follower.caught_up().await.unwrap();
    }
    assert_eq!(journal.take_delivered(), 40);
    follower
}

async fn lose_from(db: &Database, table: &str, first: u64) {
    let condition = format!("toUInt64(substring(aggregate_id, 7)) >= {first}");
    db.query(&format!("ALTER TABLE $db.sales_order_{table} DELETE WHERE {condition} SETTINGS mutations_sync = 2"))
        .await;
}

#[tokio::test]
async fn the_store_is_read_again_as_far_back_as_the_loss_goes() {
    let (db, journal) = (Database::new(), Journal::default());
    let sink = connect(&db).await;
    let follower = four_inserts(&sink, &journal, Duration::MAX).await;
    let complete = tables(&db).await;
    for (table, first_lost, read_again) in [("events", 35, 10), ("state", 20, 20), ("state_events", 19, 30)] {
        lose_from(&db, table, first_lost).await;
        follower.caught_up().await.unwrap();
        assert_eq!((&tables(&db).await, journal.take_delivered()), (&complete, read_again), "{table}");
    }
    follower.shutdown().await.unwrap();

    load(&sink, &journal, 0).await;
    assert_eq!(journal.take_delivered(), 0);
    db.query("DROP TABLE $db.sales_order_state_events SYNC").await;
    let _unasked = connect(&db).await.follow(journal.clone(), orders(0)).unwrap();
    eventually("the start has noticed", async || tables(&db).await == complete).await;
}

#[tokio::test]
async fn a_loss_shows_although_the_sampled_commits_were_erased_before() {
    for (erased, first_lost) in [(["order-20", "order-29"], 20), (["order-30", "order-39"], 30)] {
        let (db, journal) = (Database::new(), Journal::default());
        let sink = connect(&db).await;
        let follower = four_inserts(&sink, &journal, Duration::MAX).await;
        erased.iter().for_each(|id| journal.erase(id));
        sink.erase_many(erased.map(|id| ("", id))).await.unwrap();
        // The loss may come before the follower has seen the erasure, or after.
        for _ in 0..2 {
            lose_from(&db, "state_events", first_lost).await;
            follower.caught_up().await.unwrap();
            assert_eq!((final_counts(&db).await[0], follower.status().last_error.is_none()), (38, true));
        }
    }
}

#[tokio::test]
async fn erasing_or_correcting_the_newest_inserts_only_aggregate_replays_nothing() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..10)));
    let sink = connect(&db).await;
    let follower = sink.follow(journal.clone(), orders(0)).unwrap();
    follower.caught_up().await.unwrap();
    journal.append([commit("last", 1), commit("last", 2)]);
    follower.caught_up().await.unwrap();
    journal.take_delivered();

    sink.replace(&[commit_at("last", 2, time() + 40 * DAY)]).await.unwrap();
    follower.caught_up().await.unwrap();
    sink.erase("", "last").await.unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!((final_counts(&db).await, journal.take_delivered()), ([10, 10, 20], 0));
}

#[tokio::test]
async fn an_idle_follower_notices_by_itself_and_says_so_until_the_commits_are_back() {
    let (db, journal) = (Database::new(), Journal::default());
    let follower = four_inserts(&connect(&db).await, &journal, Duration::from_secs(1)).await;
    journal.hangs_at.store(30, Ordering::Relaxed);
    lose_from(&db, "state_events", 10).await;
    eventually("some are back", async || final_counts(&db).await[0] == 30).await;
    assert_mentions(follower.status().last_error.unwrap(), &["have lost commits"]);
    journal.hangs_at.store(0, Ordering::Relaxed);
    eventually("all are back", async || final_counts(&db).await == [40, 40, 80]).await;
}

#[tokio::test]
async fn a_ttl_an_erasure_and_a_correction_are_no_loss() {
    let (db, journal) = (Database::new(), Journal::default());
    let sink = connect(&db).await;
    let follower = four_inserts(&sink, &journal, Duration::MAX).await;
    sink.erase_many([("", "order-0"), ("", "order-39")]).await.unwrap();
    sink.replace(&[commit_at("order-10", 1, SystemTime::now())]).await.unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!(final_counts(&db).await, [38, 38, 76]);
    assert_eq!(db.query("SELECT count() FROM $db.sales_order_followers WHERE samples LIKE '%order-39%'").await, "0");

    for table in ["state_events", "events"] {
        let ttl = "toDateTime(commit_time) + INTERVAL 1 YEAR SETTINGS mutations_sync = 2";
        db.query(&format!("ALTER TABLE $db.sales_order_{table} MODIFY TTL {ttl}")).await;
    }
    follower.caught_up().await.unwrap();
    assert_eq!((final_counts(&db).await, journal.take_delivered()), ([1, 38, 2], 0));
}

#[tokio::test]
async fn the_table_of_an_earlier_release_is_migrated_by_auto_or_by_the_plan() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..25)));
    load(&connect(&db).await, &journal, 0).await;
    let drop_columns =
        "ALTER TABLE $db.sales_order_followers DROP COLUMN samples, DROP COLUMN stopped_at, DROP COLUMN recheck";
    db.query(drop_columns).await;
    let validate = options(&db).ddl(DdlMode::Validate).followed(true);
    let error = Sink::<Order>::connect(db.client(), validate.clone()).await.unwrap_err();
    assert_mentions(error, &["lacks the column `samples`"]);
    let unchecked = connect_with(&db, options(&db).ddl(DdlMode::None)).await;
    assert_mentions(unchecked.verify(journal.clone()).await.unwrap_err(), &["lacks columns", "`Sink::plan`"]);
    run_script(&db, &unchecked.plan().await.unwrap()).await;
    journal.take_delivered();
    load(&connect_with(&db, validate).await, &journal, 0).await;
    assert_eq!(journal.take_delivered(), 0);

    // The migrated row has no samples, and an emptied table shows all the same.
    db.query(drop_columns).await;
    db.query("TRUNCATE TABLE $db.sales_order_state_events").await;
    let auto = connect(&db).await;
    assert!(auto.plan().await.unwrap().is_empty(), "also a sink without a follower migrates the table");
    load(&auto, &journal, 0).await;
    assert_eq!(tables(&db).await, first_load(&journal).await);
}

#[tokio::test]
async fn a_loss_that_no_replay_mends_stops_it() {
    let db = Database::new();
    connect_with::<Order>(&db, options(&db).followed(true)).await;
    db.query("DROP VIEW $db.sales_order_state_mv").await;
    let sink = connect_with(&db, options(&db).ddl(DdlMode::None)).await;
    let follower = sink.follow(Journal::of(commits(0..1)), orders(0)).unwrap();
    assert_mentions(follower.caught_up().await.unwrap_err(), &["missing materialized view"]);
}

#[tokio::test]
async fn a_store_that_is_behind_the_position_stops_it_until_a_rebuild() {
    let (db, restored) = (Database::new(), Journal::of(commits(0..10)));
    let sink = connect(&db).await;
    load(&sink, &Journal::of(commits(0..20)), 0).await;
    let error = sink.follow(restored.clone(), orders(0)).unwrap().caught_up().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::EventStore);
    assert_mentions(error, &["it's 20", "raise `FollowOptions::generation`"]);
    load(&sink, &restored, 1).await;
    assert_eq!(final_counts(&db).await, [10, 10, 20]);
}
