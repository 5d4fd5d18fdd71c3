//! Two releases side by side.

use super::*;

/// Appends events in several batches, which both followers race to store.
async fn pay_beside(store: &Store, followers: [&Follower; 2]) {
    for batch in 0..6 {
        let version = store.pay(&batch.to_string(), 30);
        followers[batch % 2].reached("", &batch.to_string(), version).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn the_later_start_wins_and_a_rollback_needs_no_step() {
    let (db, store) = (Database::new(), Store::of(10, 2));
    let (old_sink, old) = start::<First>(&db, &store).await;
    go_round(&old).await.unwrap();
    let (_, new) = start::<Doubled>(&db, &store).await;
    new.caught_up().await.unwrap();
    pay_beside(&store, [&old, &new]).await;
    eventually("the new fold wins", async || new.caught_up().await.is_ok() && shown(&db).await == store.expected(2))
        .await;
    assert!(old_sink.stats().commits < 20 + 20, "the old release has rewritten the new one's work");

    new.shutdown().await.unwrap();
    old.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn older_views_stand_by_and_come_back_after_a_rollback() {
    let (db, store) = (Database::new(), Store::of(10, 2));
    let (sink, old) = start::<First>(&db, &store).await;
    old.caught_up().await.unwrap();
    let _archive = sink.follow(Unaware(Store::default().source()), FollowOptions::new("archive")).unwrap();
    for events in [26, 32] {
        let (_, new) = start::<WithTips>(&db, &store).await;
        new.caught_up().await.unwrap();
        let (restarted_sink, restarted) = start::<First>(&db, &store).await;
        restarted.caught_up().await.unwrap();
        old.caught_up().await.unwrap();
        assert!(old.status().is_standing_by && restarted.status().is_standing_by);
        pay_beside(&store, [&restarted, &new]).await;
        assert_eq!((db.query(TIPS).await, restarted_sink.stats().commits), (format!("{events}\t{events}"), 0));

        restarted.shutdown().await.unwrap();
        new.shutdown().await.unwrap();
        old.caught_up().await.unwrap();
        assert_eq!((shown(&db).await, old.status().is_standing_by), (store.expected(1), false));
        db.query("SELECT * FROM $db.sales_order_state_flat").await;
    }
}

/// The first release, with a higher revision.
#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, events = Paid, revision = 1)]
struct Revised {
    cents: u64,
}

const TIPS: &str =
    "SELECT (SELECT sum(tips) FROM $db.sales_order_state_flat), sum(tip) FROM $db.sales_order_event_paid";

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_release_that_connects_loses_its_views_until_it_follows() {
    let (db, store) = (Database::new(), Store::of(2, 2));
    let (_, old) = start::<First>(&db, &store).await;
    go_round(&old).await.unwrap();
    let late = connect::<WithTips>(&db).await;
    old.caught_up().await.unwrap();
    assert_mentions(db.try_query(TIPS, "TSV").await.unwrap_err(), &["refolds the old rows"]);
    go_round(&old).await.unwrap();
    assert_eq!(db.query("SELECT count() FROM system.columns WHERE database = '$db' AND name = 'tips'").await, "0");

    let new = late.follow(store.source(), quick()).unwrap();
    new.caught_up().await.unwrap();
    assert_eq!((db.query(TIPS).await, new.status().is_standing_by), ("4\t4".to_owned(), false));
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn the_holder_takes_its_views_back_from_a_higher_revision_and_not_from_a_running_follower_of_another_name() {
    let (db, store) = (Database::new(), Store::of(2, 2));
    let with_short_lease = quick().heartbeat(Duration::from_millis(300));
    let follower = connect::<WithTips>(&db).await.follow(store.source(), with_short_lease).unwrap();
    go_round(&follower).await.unwrap();
    drop(connect::<Revised>(&db).await);
    db.try_query(TIPS, "TSV").await.unwrap_err();
    go_round(&follower).await.unwrap();
    assert_eq!(db.query(TIPS).await, "4\t4");

    let rival = connect::<First>(&db).await.follow(Store::default().source(), FollowOptions::new("other")).unwrap();
    rival.caught_up().await.unwrap();
    // That is twice the lease.
    tokio::time::sleep(Duration::from_secs(8)).await;
    db.try_query(TIPS, "TSV").await.unwrap_err();
    rival.shutdown().await.unwrap();
    eventually("the views are back", async || db.try_query(TIPS, "TSV").await.is_ok()).await;
}

#[tokio::test]
async fn without_auto_a_release_whose_views_are_not_live_stands_by() {
    let (db, store) = (Database::new(), Store::of(2, 2));
    let (_, new) = start::<WithTips>(&db, &store).await;
    new.caught_up().await.unwrap();
    let old = connect_with::<First>(&db, options(&db).ddl(clickhouse_sink::DdlMode::None)).await;
    let old = old.follow(store.source(), quick()).unwrap();
    eventually("the old release stands by", async || old.status().is_standing_by).await;
    assert_eq!(db.query(TIPS).await, "4\t4");
}

#[tokio::test]
async fn what_an_earlier_release_of_the_crate_writes_meanwhile_is_mended() {
    let (db, store) = (Database::new(), Store::of(10, 2));
    let (old_sink, sink) = (connect::<First>(&db).await, connect::<WithTips>(&db).await);
    let new = sink.follow(store.source(), quick().poll_interval(Duration::from_secs(3600))).unwrap();
    go_round(&new).await.unwrap();
    let old = old_sink.follow(Unaware(store.source()), quick()).unwrap();
    for id in ["1", "new"] {
        old.reached("", id, store.pay(id, 5)).await.unwrap();
    }
    old.shutdown().await.unwrap();
    new.caught_up().await.unwrap();
    assert_eq!(db.query("SELECT sum(tip) FROM $db.sales_order_event_paid").await, "22");
    assert_eq!(sink.stats().commits, 20 + 2);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_rebuild_that_would_remove_most_aggregates_stops_and_locks_nobody_out() {
    let (db, store) = (Database::new(), Store::of(5, 1));
    let (sink, good) = start::<First>(&db, &store).await;
    good.caught_up().await.unwrap();
    let rebuild = async |options: FollowOptions| sink.follow(Store::of(2, 1).source(), options)?.caught_up().await;
    let error = rebuild(quick().generation(1)).await.unwrap_err();
    assert_mentions(error, &["the tables have 5, and the source gives 2", "`FollowOptions::allow_removal`"]);
    let others = Store::of(9, 1);
    others.delete(|event| event.aggregate_id.as_str() < "4");
    let error = sink.follow(others.source(), quick().generation(2)).unwrap().caught_up().await.unwrap_err();
    assert_mentions(error, &["the source gives 1 of those"]);
    store.pay("0", 1);
    good.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
    assert_eq!(db.query("SHOW TABLES FROM $db LIKE 'rebuild%'").await, "");

    rebuild(quick().generation(1).allow_removal(true)).await.unwrap();
    assert_eq!(shown(&db).await, Store::of(2, 1).expected(1));
    assert_mentions(good.caught_up().await.unwrap_err(), &["generation 1"]);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn an_unfinished_rebuild_holds_a_correction_back_and_forgets_a_position_that_another_swap_has_undone() {
    let (db, large, small) = (Database::new(), Store::of(5, 1), Store::default());
    small.pay("small", 1);
    let sink = connect::<First>(&db).await;
    let load = async |name: &str, store: &Store, generation| {
        let follower = sink.follow(Unaware(store.source()), FollowOptions::new(name).generation(generation))?;
        follower.caught_up().await.and(follower.shutdown().await)
    };
    load("large", &large, 0).await.unwrap();
    load("small", &small, 0).await.unwrap();
    assert_mentions(load("small", &small, 1).await.unwrap_err(), &["would remove most"]);

    let impatient = connect_with::<First>(&db, options(&db).retry_for(Duration::ZERO)).await;
    let correction = clickhouse_sink::Commit::new("small", 1, time(), &First { cents: 2 }).unwrap();
    let corrections = [correction];
    assert_mentions(impatient.replace(&corrections).await.unwrap_err(), &["a rebuild is under way"]);

    load("large", &large, 1).await.unwrap();
    load("small", &small, 0).await.unwrap();
    assert_eq!(final_counts(&db).await, [6; 3]);

    // A correction that has waited does not undo an erasure that came meanwhile.
    load("small", &small, 1).await.unwrap_err();
    let erase = async {
        small.delete(|_| true);
        sink.erase("", "small").await.unwrap();
        load("small", &small, 0).await.unwrap();
    };
    tokio::join!(biased; sink.replace(&corrections), erase).0.unwrap();
    assert_eq!(final_counts(&db).await, [5; 3]);
}

#[tokio::test]
async fn an_insert_of_an_earlier_release_that_was_killed_before_it_saved_is_mended() {
    let (db, store) = (Database::new(), Store::of(1, 1));
    let killed = connect::<Doubled>(&db).await;
    let (_, follower) = start::<First>(&db, &store).await;
    go_round(&follower).await.unwrap();
    follower.reached("", "new", store.pay("new", 5)).await.unwrap();
    killed.write(store.source().read(Some("1")).await.unwrap().commits()).await.unwrap();
    assert_ne!(shown(&db).await, store.expected(1));
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
}
