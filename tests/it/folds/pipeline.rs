//! Several aggregates as one. The commands are tested in `tests/postgres`.

use clickhouse_sink::{ErrorKind, Pipeline};

use super::*;
use crate::following::Journal;

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "payout", history_views)]
struct Payout {
    cents: u64,
}

impl Fold for Payout {
    type Event = Paid;

    fn apply(&mut self, event: &Paid) {
        self.cents += event.cents;
    }
}

fn pipeline(db: &Database) -> Pipeline {
    Pipeline::new(db.client(), options(db))
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn one_aggregates_failure_stops_no_other_and_its_follower_is_started_again() {
    let (db, store, journal) = (Database::new(), Store::of(2, 1), Journal::of(commits(0..2)));
    connect::<Order>(&db).await;
    db.query("ALTER TABLE $db.sales_order_state_events ADD CONSTRAINT closed CHECK version = 0").await;
    db.query("CREATE VIEW $db.sales_payout_history_flat AS SELECT 1").await;
    let pipeline = pipeline(&db).follow(journal).follow(store.source::<Payout>());
    let running = pipeline.start().await.unwrap();
    assert_mentions(running.caught_up().await.unwrap_err(), &["sales/order: ", "closed", "sales/payout: ", "by hand"]);

    db.query("DROP VIEW $db.sales_payout_history_flat").await;
    let names_payout = async || running.caught_up().await.unwrap_err().to_string().contains("payout");
    // The first answer may be that of a start from before the drop.
    assert!(!names_payout().await || !names_payout().await);
    running.reached::<Payout>("", "0", store.pay("0", 5)).await.unwrap();
    let status = serde_json::to_value(running.status()).unwrap();
    let current = [&status, &status["aggregates"][0], &status["aggregates"][1]].map(|it| it["is_current"] == true);
    assert_eq!(current, [false, false, true], "{status}");

    db.query("ALTER TABLE $db.sales_order_state_events DROP CONSTRAINT closed").await;
    eventually("no call is needed for the next start", async || running.status().is_current).await;
    assert_eq!(final_counts(&db).await, [2, 2, 4]);
    running.shutdown().await.unwrap();
    assert_eq!(running.caught_up().await.unwrap_err().kind(), ErrorKind::Stopped);

    let has_fixed_times =
        "SELECT name FROM system.tables WHERE database = '$db' AND as_select LIKE '%select_final = 1%'";
    assert_eq!(db.query(has_fixed_times).await, "sales_payout_history_flat\nsales_payout_state_at");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_fold_is_not_current_until_the_recheck_has_mended_its_tables() {
    let (db, store) = (Database::new(), Store::of(1, 1));
    run::<First>(&db, &store).await;
    // Only the recheck folds this event again.
    let (release, halt) = gate();
    let source = store.source::<Doubled>().decorate(move |commit, _| {
        halt();
        commit
    });
    let running = pipeline(&db).follow(source).start().await.unwrap();
    eventually("the store is read", async || running.status().aggregates[0].follower.caught_up_at.is_some()).await;
    assert!(!running.status().is_current);
    drop(release);
    eventually("it is current", async || running.status().is_current).await;
    assert_eq!(shown(&db).await, store.expected(2));
}

#[tokio::test]
async fn it_goes_on_from_the_position_and_the_generation_of_the_tables_follower() {
    let (db, store) = (Database::new(), Store::of(3, 2));
    let earlier =
        connect::<First>(&db).await.follow(store.source(), FollowOptions::new("by hand").generation(4)).unwrap();
    earlier.caught_up().await.unwrap();
    earlier.shutdown().await.unwrap();
    store.pay("0", 1);

    let running = pipeline(&db).follow(store.source::<First>()).start().await.unwrap();
    running.caught_up().await.unwrap();
    assert_eq!((running.status().aggregates[0].stats.commits, shown(&db).await), (1, store.expected(1)));
    drop(running);
    let row = "SELECT name, generation, stopped_at IS NULL FROM $db.sales_order_followers FINAL";
    eventually("dropping it stops the follower", async || db.query(row).await == "by hand\t4\t0").await;
}

#[tokio::test]
async fn it_stores_every_views_columns_also_for_old_rows_unless_it_is_told_not_to() {
    let (db, store) = (Database::new(), Store::of(3, 2));
    let load = async |options| {
        let running = Pipeline::new(db.client(), options).follow(store.source::<First>()).start().await.unwrap();
        running.caught_up().await.unwrap();
        running.shutdown().await.unwrap();
        assert_eq!(shown(&db).await, store.expected(1));
    };
    let stored = "SELECT groupArray(table) FROM (SELECT DISTINCT table FROM system.columns \
                  WHERE database = '$db' AND startsWith(name, 'flat_') ORDER BY 1)";
    load(options(&db).store_columns(false)).await;
    let lineage = view_comment(&db).await;
    assert_eq!(db.query(stored).await, "[]");

    store.pay("0", 1);
    load(options(&db)).await;
    assert_eq!(db.query(stored).await, "['sales_order_state','sales_order_state_events']");
    assert_eq!(view_comment(&db).await, lineage);

    // A sink without the option goes along with the pipeline, and finds nothing left to back-fill.
    let before = objects(&db).await;
    let sink = connect_with::<First>(&db, options(&db).followed(true).fixed_commit_times(true)).await;
    eventually("old rows have their columns", async || sink.plan().await.unwrap().is_empty()).await;
    assert_eq!(objects(&db).await, before);
}

#[tokio::test]
async fn a_start_fails_for_what_no_retry_mends() {
    let (db, store) = (Database::new(), Store::default());
    let orders = || pipeline(&db).follow(store.source::<First>());
    let stranger = Pipeline::new(db.client().with_user("nobody").with_password("hunter2"), options(&db));
    for (pipeline, cause) in [
        (pipeline(&db), "no source"),
        (orders().follow(store.source::<Doubled>()), "would share the table `sales_order_"),
        (orders().follow_with(store.source::<Payout>(), FollowOptions::new("")), "name is empty"),
        (stranger.follow(store.source::<First>()), "name or password is wrong"),
    ] {
        let error = pipeline.start().await.unwrap_err();
        assert!(error.to_string().contains(cause) && !format!("{pipeline:?}{error:?}").contains("hunter2"), "{error}");
    }
    assert_eq!(objects(&db).await, "");
}
