//! Streams that cannot be folded or stored.

use test_server::{Fault, Proxy, Server};

use super::*;

const GOOD: &str = r#"{"cents":1}"#;

#[tokio::test]
async fn a_bad_stream_stays_at_its_last_good_version_until_it_is_mended() {
    let (db, store) = (Database::new(), Store::of(6, 1));
    let (sink, follower) = start::<First>(&db, &store).await;
    follower.caught_up().await.unwrap();
    let refuse = "ADD CONSTRAINT no_sevens CHECK NOT has(events.3, '{\"cents\":7}')";
    db.query(&format!("ALTER TABLE $db.sales_order_state_events {refuse}")).await;
    store.insert("0", 3, GOOD);
    store.insert("1", 1, r#"{"cents":2}"#);
    for (id, payload) in [("2", r#"{"cents":"12,50"}"#), ("3", r#"{"cents":13}"#), ("4", r#"{"cents":7}"#)] {
        store.append(id, payload);
    }
    let causes = ["lacks version 2", "is there twice", "does not decode", "made the fold panic", "no_sevens"];
    assert_mentions(follower.caught_up().await.unwrap_err(), &causes);
    ["2", "3", "4", "5"].iter().for_each(|id| _ = store.append(id, GOOD));
    follower.reached("", "5", 2).await.unwrap();
    assert_mentions(follower.reached("", "4", 3).await.unwrap_err(), &["parked", "no_sevens"]);
    follower.shutdown().await.unwrap();

    let follower = sink.follow(store.source(), quick()).unwrap();
    assert_mentions(follower.caught_up().await.unwrap_err(), &causes);
    let states =
        "SELECT groupArray((version, cents)) FROM (SELECT * FROM $db.sales_order_state_flat ORDER BY aggregate_id)";
    assert_eq!(db.query(states).await, "[(1,100),(1,101),(1,102),(1,103),(1,104),(2,106)]");
    let status = follower.status();
    assert!(status.parked_streams == 5 && !status.has_stopped, "{status:?}");
    let row = "SELECT JSONLength(parked), last_error LIKE '%parked%' FROM $db.sales_order_followers FINAL";
    assert_eq!(db.query(row).await, "5\t1");
    let found = sink.verify(store.source()).await.unwrap();
    assert_eq!((found.parked(), found.is_intact()), (4, false), "{found}");

    store.insert("0", 2, GOOD);
    store.delete(|event| event.payload == r#"{"cents":2}"#);
    ["2", "3"].iter().for_each(|id| store.edit(id, 2, |event| event.payload = GOOD.into()));
    db.query("ALTER TABLE $db.sales_order_state_events DROP CONSTRAINT no_sevens").await;
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
    assert_eq!((db.query(row).await, follower.status().last_error.is_none()), ("0\t0".to_owned(), true));
}

#[tokio::test]
async fn deploying_the_fix_frees_a_stream_that_has_no_commit_yet() {
    let (db, store) = (Database::new(), Store::of(1, 1));
    store.pay("unlucky", 13);
    let (_, follower) = start::<First>(&db, &store).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &[r#"version 1 of "unlucky""#]);
    follower.shutdown().await.unwrap();
    run::<Doubled>(&db, &store).await;
    assert_eq!(shown(&db).await, store.expected(2));
}

#[tokio::test]
async fn a_stream_that_is_parked_at_its_first_known_event_is_freed_too() {
    let (db, store) = (Database::new(), Store::default());
    store.append("a", "{}");
    store.pay("a", 13);
    let (_, follower) = start::<Choosy>(&db, &store).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &[r#"version 2 of "a""#]);
    store.edit("a", 2, |event| event.payload = GOOD.into());
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, ["a\t1\t0\t\\N\na\t2\t1\t1", "a\t2\t1"]);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_freed_streams_late_insert_does_not_undo_an_erasure() {
    let (db, store, proxy) = (Database::embedded(), Store::of(2, 1), Proxy::start(Server::shared()).await);
    store.append("0", "{}");
    let sink = Sink::<First>::connect(proxy.client(), options(&db)).await.unwrap();
    let follower = sink.follow(store.source(), quick()).unwrap();
    assert_mentions(follower.caught_up().await.unwrap_err(), &["parked"]);
    eventually("the round ends", async || !follower.status().is_rechecking).await;

    let inserts = proxy.break_inserts([Fault::Delay(Duration::from_secs(10))]);
    store.edit("0", 2, |event| event.payload = GOOD.into());
    let erase = async {
        eventually("the mend is on its way", async || !inserts.lock().unwrap().is_empty()).await;
        store.delete(|event| event.aggregate_id == "0");
        connect::<First>(&db).await.erase("", "0").await.unwrap();
    };
    tokio::join!(follower.caught_up(), erase).0.unwrap();
    assert_eq!((shown(&db).await, final_counts(&db).await), (store.expected(1), [1; 3]));
}

#[tokio::test]
async fn a_commit_must_have_its_events_id_and_version() {
    for (id, version) in [("order-0", 1), ("0", 2)] {
        let commit =
            move |state: &First, _: &RecordedEvent, ()| clickhouse_sink::Commit::new(id, version, time(), state);
        let mut source = FoldSource::from_fns(Store::of(1, 1), |_, _| Ok(()), commit);
        assert_mentions(source.read(None).await.unwrap_err(), &["another id or version"]);
    }
}

#[tokio::test]
async fn verify_does_not_take_a_parked_streams_stored_commits_for_extra() {
    let (db, store) = (Database::new(), Store::of(1, 5));
    run::<First>(&db, &store).await;
    store.edit("0", 3, |event| event.payload = "{}".into());
    for has_fixed_times in [false, true] {
        let sink = connect_with::<First>(&db, options(&db).fixed_commit_times(has_fixed_times)).await;
        let found = sink.verify(store.source()).await.unwrap();
        assert_eq!((found.parked(), found.extra(), found.missing()), (1, 0, 0), "{found}");
    }
}

#[tokio::test]
async fn deleting_the_bad_events_frees_a_stream() {
    let (db, store) = (Database::new(), Store::of(1, 1));
    store.insert("0", 3, GOOD);
    store.append("bad", "{}");
    let (_, follower) = start::<First>(&db, &store).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &["2 of the streams are parked"]);
    store.0.lock().unwrap()[1..].fill(None);
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn past_a_thousand_parked_streams_the_follower_stops() {
    let (db, store) = (Database::new(), Store::default());
    (0..=1000).for_each(|id| store.insert(&id.to_string(), 1, "{}"));
    let (_, follower) = start::<First>(&db, &store).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &["more than 1000 streams", "does not decode"]);
    assert!(follower.status().has_stopped);

    // The stream that found no room is mended last.
    store.0.lock().unwrap().iter_mut().flatten().for_each(|event| event.payload = GOOD.into());
    store.edit("999", 1, |event| event.payload = "{}".into());
    let (_, follower) = start::<First>(&db, &store).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &["1 of the streams are parked"]);
    follower.shutdown().await.unwrap();
    store.edit("999", 1, |event| event.payload = GOOD.into());
    run::<First>(&db, &store).await;
    assert_eq!(shown(&db).await, store.expected(1));
}

#[tokio::test]
async fn a_second_event_of_a_version_is_an_error_with_any_cache() {
    for (cache, version) in [(0, 1), (0, 2), (1 << 20, 1), (1 << 20, 2)] {
        let store = Store::of(1, 3);
        let mut source = store.source::<First>().cache_bytes(cache);
        assert_eq!(source.read(None).await.unwrap().commits().len(), 3);
        store.insert("0", version, GOOD);
        assert_mentions(source.read(Some("3")).await.unwrap_err(), &["is there twice"]);
    }
}

#[tokio::test]
async fn the_metrics_show_a_parked_stream_and_the_round() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let (exporter, _installed) = (recorder.handle(), metrics::set_default_local_recorder(&recorder));
    let (db, store) = (Database::new(), Store::of(2, 2));
    store.append("bad", "{}");
    let _running = start::<First>(&db, &store).await;
    let read = |name: &str| crate::metrics::reading(&exporter, &format!("follower_{name}"), db.name()).unwrap();
    eventually("the round has ended", async || read("rechecked_at_seconds") > 1e9).await;
    assert_eq!(["parked_streams", "rechecked_commits", "mended_commits"].map(read), [1.0, 4.0, 0.0]);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn an_erased_aggregate_stays_away_although_its_stream_is_parked() {
    let (db, store) = (Database::new(), Store::of(1, 2));
    store.append("0", "{}");
    let (sink, follower) = start::<First>(&db, &store).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &["parked"]);
    sink.erase("", "0").await.unwrap();
    store.append("0", GOOD);
    assert_mentions(follower.caught_up().await.unwrap_err(), &["`Sink::refold`"]);
    assert_eq!(final_counts(&db).await, [0; 3]);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn with_a_tenant_that_the_fold_gives_a_stream_is_freed_and_a_missing_one_is_found() {
    let (db, store) = (Database::new(), Store::of(1, 1));
    store.append("bad", "{}");
    let sink = connect::<First>(&db).await;
    let follow = || sink.follow(store.source().decorate(|commit, _| commit.tenant_id("acme")), quick()).unwrap();
    let follower = follow();
    assert_mentions(follower.reached("acme", "bad", 1).await.unwrap_err(), &["parked"]);
    store.edit("bad", 1, |event| event.payload = GOOD.into());
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
    follower.shutdown().await.unwrap();
    sink.erase("acme", "0").await.unwrap();
    assert_mentions(go_round(&follow()).await.unwrap_err(), &["lack 1 of"]);
}
