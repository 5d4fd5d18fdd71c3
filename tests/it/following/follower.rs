//! The position, the status, and what stops a follower.

use std::sync::atomic::Ordering;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{Commit, DdlMode, DifferenceKind, ErrorKind, FollowOptions, Page, Sink, Source};
use test_server::Database;

use super::{Journal, orders};
use crate::support::*;

#[tokio::test]
async fn it_stores_the_source_and_goes_on_from_its_position() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..25)));
    let sink = connect(&db).await;
    stop_merges(&db).await;
    assert_eq!(db.query("EXISTS $db.sales_order_followers").await, "0");

    let follower = sink.follow(journal.clone(), orders(0).poll_interval(Duration::MAX)).unwrap();
    follower.caught_up().await.unwrap();
    let status = follower.status();
    assert_eq!((status.position.as_deref(), status.newest_commit_time), (Some("it's 25"), Some(time())));
    assert!(status.caught_up_at.is_some() && !status.has_stopped && status.last_error.is_none(), "{status:?}");

    journal.append(commits(25..30));
    follower.wake();
    eventually("the wake-up is served", async || counts(&db).await == [30, 30, 60]).await;
    follower.shutdown().await.unwrap();
    assert!(follower.status().has_stopped);
    assert_eq!(follower.caught_up().await.unwrap_err().kind(), ErrorKind::Stopped);

    let _polling = sink.follow(journal.clone(), orders(0)).unwrap();
    journal.append(commits(30..31));
    eventually("the poll finds the commit", async || sink.stats().commits == 31).await;
    assert_eq!(counts(&db).await, [31, 31, 62]);
}

#[tokio::test]
async fn the_manuals_query_tells_an_idle_store_from_one_that_is_down() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..1)));
    let follower = connect(&db).await.follow(journal.clone(), orders(0)).unwrap();
    follower.caught_up().await.unwrap();
    let sql = sql_in(include_str!("../../../docs/following.md")).next().unwrap().replace("analytics.", "$db.");
    assert_eq!(db.query(&sql).await, "orders\tfollowing\t2023-11-14 22:13:20.123\t1\t1\t");

    journal.is_down.store(true, Ordering::Relaxed);
    eventually("the error is saved", async || db.query(&sql).await.contains("the journal is down")).await;
    assert!(follower.status().last_error.unwrap().is_transient());

    journal.is_down.store(false, Ordering::Relaxed);
    journal.append(commits(1..2));
    follower.caught_up().await.unwrap();
    assert!(follower.status().last_error.is_none() && db.query(&sql).await.ends_with('\t'));
    assert_eq!(counts(&db).await, [2, 2, 4]);
    follower.shutdown().await.unwrap();
    assert!(db.query(&sql).await.starts_with("orders\tstopped\t"));
}

#[tokio::test]
async fn a_source_that_hangs_shows_as_an_error_and_is_read_again() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..15)));
    journal.hangs_at.store(10, Ordering::Relaxed);
    let sink = connect_with(&db, options(&db).request_timeout(Duration::from_secs(3))).await;
    let follower = sink.follow(journal.clone(), orders(0)).unwrap();
    let shows =
        |error: clickhouse_sink::Error| error.to_string().contains("not answered a read after the position it's 10");
    eventually("the hang shows", async || follower.status().last_error.is_some_and(shows)).await;
    journal.hangs_at.store(0, Ordering::Relaxed);
    follower.caught_up().await.unwrap();
    assert_eq!((final_counts(&db).await, follower.status().last_error.is_none()), ([15, 15, 30], true));
}

#[tokio::test]
async fn a_commit_that_the_server_refuses_stops_it_and_is_named() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..10)));
    let sink = connect(&db).await;
    db.query("ALTER TABLE $db.sales_order_state_events ADD CONSTRAINT no_17 CHECK aggregate_id != 'order-17'").await;
    let follower = sink.follow(journal.clone(), orders(0)).unwrap();
    follower.caught_up().await.unwrap();

    journal.append(commits(10..30));
    assert_mentions(follower.caught_up().await.unwrap_err(), &["/order-17@1", "no_17"]);
    assert_eq!(follower.shutdown().await.unwrap_err().code(), Some(469));
    let saved = "SELECT position, last_error LIKE '%order-17%' FROM $db.sales_order_followers FINAL";
    assert_eq!(db.query(saved).await, "it's 10\t1");

    db.query("ALTER TABLE $db.sales_order_state_events DROP CONSTRAINT no_17").await;
    sink.follow(journal, orders(0)).unwrap().caught_up().await.unwrap();
    assert_eq!(final_counts(&db).await, [30, 30, 60]);
}

#[tokio::test]
async fn a_commit_that_cannot_be_made_stops_it_after_the_pages_before() {
    struct Broken;

    impl Source<Order> for Broken {
        type Error = Box<dyn std::error::Error + Send + Sync>;

        async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, Self::Error> {
            let time = if after.is_none() { time() } else { UNIX_EPOCH - DAY };
            Ok(Page::new(vec![Commit::new("a", 7, time, &Order { customer: String::new(), total_cents: 1 })?], "1"))
        }
    }

    let db = Database::new();
    let follower = connect(&db).await.follow(Broken, orders(0)).unwrap();
    let error = follower.caught_up().await.unwrap_err();
    assert_eq!((error.kind(), follower.status().position.as_deref()), (ErrorKind::Commit, Some("1")));
    assert_mentions(error, &["version 7 of \"a\""]);
}

#[tokio::test]
async fn a_source_that_panics_stops_it_after_the_pages_before() {
    struct Panics(Journal);

    impl Source<Order> for Panics {
        type Error = &'static str;

        async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, Self::Error> {
            assert_ne!(after, Some("it's 10"), "on purpose");
            self.0.read(after).await
        }
    }

    let (db, journal) = (Database::new(), Journal::of(commits(0..25)));
    let sink = connect(&db).await;
    let follower = sink.follow(Panics(journal.clone()), orders(0)).unwrap();
    let error = follower.caught_up().await.unwrap_err();
    assert_eq!((error.kind(), follower.status().has_stopped), (ErrorKind::EventStore, true));
    assert_mentions(error, &["the source panicked"]);
    let saved = db.query("SELECT position, last_error LIKE '%panicked%' FROM $db.sales_order_followers FINAL").await;
    assert_eq!((saved.as_str(), final_counts(&db).await), ("it's 10\t1", [10, 10, 20]));

    sink.follow(journal, orders(0)).unwrap().caught_up().await.unwrap();
    assert_eq!(final_counts(&db).await, [25, 25, 50]);
}

#[tokio::test]
async fn a_dropped_database_leads_to_a_replay() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..25)));
    let follower = connect(&db).await.follow(journal.clone(), orders(3)).unwrap();
    follower.caught_up().await.unwrap();
    db.query("DROP DATABASE $db").await;
    journal.append(commits(25..30));
    follower.caught_up().await.unwrap();
    assert_eq!(final_counts(&db).await, [30, 30, 60]);
}

#[tokio::test]
async fn a_restored_backup_leads_to_a_replay() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..10)));
    let follower = connect(&db).await.follow(journal.clone(), orders(0)).unwrap();
    let tables = ["state_events", "state", "events", "followers"].map(|table| format!("$db.sales_order_{table}"));
    follower.caught_up().await.unwrap();
    for table in &tables {
        db.query(&format!("CREATE TABLE {table}_backup AS {table}")).await;
        db.query(&format!("INSERT INTO {table}_backup SELECT * FROM {table}")).await;
    }
    journal.append(commits(10..20));
    follower.caught_up().await.unwrap();

    for (table, partition) in tables.iter().zip(["202311", "all", "202311", "all"]) {
        db.query(&format!("ALTER TABLE {table} REPLACE PARTITION ID '{partition}' FROM {table}_backup")).await;
    }
    journal.append(commits(20..30));
    follower.caught_up().await.unwrap();
    assert_eq!(final_counts(&db).await, [30, 30, 60]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_instances_never_save_a_position_past_what_is_stored() {
    let (db, journal) = (Database::new(), Journal::default());
    let start = async || connect(&db).await.follow(journal.clone(), orders(0)).unwrap();
    let (first, second) = tokio::join!(start(), start());
    first.caught_up().await.unwrap();
    for round in 0..rounds(10, 200) {
        journal.append(commits(round * 35..round * 35 + 35));
        second.wake();
        tokio::time::sleep(Duration::from_millis(60)).await;
        let saved = db.query("SELECT ifNull(position, 'it''s 0') FROM $db.sales_order_followers FINAL").await;
        assert!(final_counts(&db).await[0] >= saved.strip_prefix("it's ").unwrap().parse().unwrap());
    }
    tokio::try_join!(first.caught_up(), second.caught_up()).unwrap();
    assert_eq!(final_counts(&db).await, [35, 35, 70].map(|rows| rows * rounds(10, 200)));
}

#[tokio::test]
async fn under_validate_it_needs_its_table_and_the_plan_creates_it() {
    let (db, journal) = (Database::new(), Journal::of(commits(0..1)));
    connect::<Order>(&db).await;
    let validate = options(&db).ddl(DdlMode::Validate);
    let error = Sink::<Order>::connect(db.client(), validate.clone().followed(true)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), [(DifferenceKind::MissingObject, "followers")]);

    let sink = connect_with(&db, validate).await;
    let error = sink.follow(journal.clone(), orders(0)).unwrap().caught_up().await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), [(DifferenceKind::MissingObject, "followers")]);
    sink.write(&commits(1..2)).await.unwrap();

    run_script(&db, &sink.plan().await.unwrap()).await;
    sink.follow(journal.clone(), orders(0)).unwrap().caught_up().await.unwrap();
    assert_eq!(counts(&db).await, [2, 2, 4]);
    assert_eq!(sink.follow(journal, FollowOptions::new("")).unwrap_err().kind(), ErrorKind::Options);
}
