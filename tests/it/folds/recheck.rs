//! The recheck of one instance.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use super::*;

#[tokio::test]
async fn a_changed_apply_is_found_and_only_what_differs_is_written() {
    let (db, store) = (Database::new(), Store::of(300, 3));
    assert_eq!([run::<First>(&db, &store).await, run::<First>(&db, &store).await], [900, 0]);

    let (sink, follower) = start::<Doubled>(&db, &store).await;
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(2));
    let status = follower.status();
    assert_eq!((status.mended_commits, status.rechecked_commits, sink.stats().commits), (900, 900, 900));
    assert!(status.rechecked_at.is_some() && !status.is_rechecking, "{status:?}");
    let watch = include_str!("../../../docs/folds.md").split("```sql").nth(1).unwrap().split("```").next().unwrap();
    let row =
        format!("SELECT rechecked, mended, went_round_at > now() - 600 FROM ({})", watch.replace("analytics", "$db"));
    assert_eq!(db.query(&row).await, "900\t900\t1");
    follower.shutdown().await.unwrap();

    store.edit("7", 2, |event| event.payload = r#"{"cents":999}"#.into());
    assert_eq!(run::<Doubled>(&db, &store).await, 2);
    assert_eq!(shown(&db).await, store.expected(2));
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_later_round_mends_an_edited_event_and_no_cache_brings_it_back() {
    let (db, store) = (Database::new(), Store::of(3, 2));
    let sink = connect::<First>(&db).await;
    let follower = sink.follow(store.source(), quick().recheck_interval(Duration::from_millis(200))).unwrap();
    go_round(&follower).await.unwrap();
    store.edit("1", 1, |event| event.payload = r#"{"cents":5}"#.into());
    store.edit("2", 2, |event| event.time += Duration::from_secs(90 * 86_400));
    eventually("the edits are mended", async || shown(&db).await == store.expected(1) && sink.stats().commits >= 9)
        .await;
    store.pay("1", 1);
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
    assert_eq!(
        db.query("SELECT uniqExact(commit_time) FROM $db.sales_order_events WHERE commit_id = '/2@2'").await,
        "1"
    );
}

#[derive(Serialize, clickhouse_sink::SinkField)]
enum Phase {
    Open { tags: HashSet<u64> },
}

macro_rules! with_sets {
    ($($name:ident: $add:ident;)*) => {$(
        #[derive(Default, Serialize, ClickHouseSink)]
        #[sink(context = "sales", aggregate = "order")]
        struct $name {
            set: HashSet<u64>,
            map: HashMap<u64, HashSet<u64>>,
            list: std::collections::VecDeque<u64>,
            #[serde(flatten)]
            phase: Option<Phase>,
        }

        impl Fold for $name {
            type Event = Paid;

            fn apply(&mut self, event: &Paid) {
                self.set.insert(event.cents);
                self.map.entry(event.cents % 7).or_default().insert(event.cents);
                self.list.$add(event.cents);
                self.phase = Some(Phase::Open { tags: self.set.iter().copied().collect() });
            }
        }
    )*};
}

with_sets!(Forwards: push_back; Backwards: push_front;);

#[tokio::test]
async fn the_order_of_a_hash_table_is_no_difference_and_that_of_a_list_beside_it_is() {
    let (db, store) = (Database::new(), Store::of(1, 30));
    assert_eq!([run::<Forwards>(&db, &store).await, run::<Forwards>(&db, &store).await], [30, 0]);
    assert!(connect::<Forwards>(&db).await.verify(store.source()).await.unwrap().is_intact());
    assert_eq!(connect::<Backwards>(&db).await.verify(store.source()).await.unwrap().different(), 29);
    assert_eq!(run::<Backwards>(&db, &store).await, 29);
}

#[tokio::test]
async fn a_fold_with_two_results_is_an_error_and_is_not_rewritten() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let (db, store) = (Database::new(), Store::of(40, 2));
    let sink = connect::<First>(&db).await;
    let source =
        store.source().decorate(|commit, _| commit.request_id(CALLS.fetch_add(1, Ordering::Relaxed).to_string()));
    let follower = sink.follow(source, quick()).unwrap();
    for _ in 0..2 {
        assert_mentions(
            go_round(&follower).await.unwrap_err(),
            &["two results for the same events", "metadata of /0@1"],
        );
    }
    assert_eq!((sink.stats().commits, follower.status().parked_streams), (80, 40));
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_fold_that_reads_the_date_is_an_error_and_a_stream_that_is_edited_twice_is_none() {
    static DAY: AtomicU64 = AtomicU64::new(0);
    let (db, store) = (Database::new(), Store::of(2, 2));
    let sink = connect::<First>(&db).await;
    let source = store.source().decorate(|commit, _| commit.request_id(DAY.load(Ordering::Relaxed).to_string()));
    let follower = sink.follow(source, quick().recheck_interval(Duration::from_millis(100))).unwrap();
    go_round(&follower).await.unwrap();
    for cents in [1, 2] {
        store.edit("0", 1, |event| event.payload = format!(r#"{{"cents":{cents}}}"#));
        eventually("the edit is mended", async || shown(&db).await == store.expected(1)).await;
    }
    follower.caught_up().await.unwrap();

    DAY.store(1, Ordering::Relaxed);
    eventually("a stream is parked", async || follower.status().parked_streams > 0).await;
    for _ in 0..2 {
        assert_mentions(follower.caught_up().await.unwrap_err(), &["two results for the same events", "/0@1"]);
    }
    let days = "SELECT max(request_id) FROM $db.sales_order_state_events WHERE aggregate_id = '0'";
    assert_eq!(db.query(days).await, "0");
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn the_recheck_adds_and_removes_no_aggregate_and_names_those() {
    let (db, store) = (Database::new(), Store::of(4, 2));
    run::<First>(&db, &store).await;
    connect::<First>(&db).await.erase("", "0").await.unwrap();
    store.delete(|event| event.aggregate_id == "1" || (&*event.aggregate_id, event.version) == ("2", 2));
    let before = shown(&db).await;

    let (sink, follower) = start::<First>(&db, &store).await;
    assert_mentions(go_round(&follower).await.unwrap_err(), &["lack 1 of", r#"("", "0")"#, "`Sink::refold`"]);
    let status = follower.status();
    assert_eq!((status.missing_aggregates, status.extra_aggregates, shown(&db).await), (1, 2, before));
    let extra = "SELECT JSONExtractRaw(recheck, 'extra', 'named') FROM $db.sales_order_followers FINAL";
    assert_eq!(db.query(extra).await, r#"[["","1"],["","2"]]"#);

    sink.refold(store.source(), ["0", "1", "2"].map(|id| ("", id))).await.unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!((follower.status().extra_aggregates, shown(&db).await), (0, store.expected(1)));
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn extra_aggregates_that_have_no_names_are_counted_again_once_the_named_ones_are_gone() {
    let (db, store) = (Database::new(), Store::of(103, 1));
    run::<First>(&db, &store).await;
    store.delete(|event| event.aggregate_id != "102");
    let (sink, follower) = start::<First>(&db, &store).await;
    go_round(&follower).await.unwrap();
    assert_eq!(follower.status().extra_aggregates, 102);
    sink.erase_many((0..102).map(|id| ("", id.to_string()))).await.unwrap();
    eventually("none is left", async || follower.caught_up().await.is_ok() && follower.status().extra_aggregates == 0)
        .await;
}

/// Deletes an aggregate that no sample names, so that only the search of the store can miss it.
async fn lose_aggregate_3(db: &Database) {
    for table in ["state_events", "state", "events"] {
        let delete = "DELETE WHERE aggregate_id = '3' SETTINGS mutations_sync = 2";
        db.query(&format!("ALTER TABLE $db.sales_order_{table} {delete}")).await;
    }
}

/// Changes a part of the record in the follower's row.
async fn edit_record(db: &Database, old: &str, new: &str) {
    let row = "$db.sales_order_followers";
    let changed = format!("version + 1 AS version, replaceOne(recheck, '{old}', '{new}') AS recheck");
    db.query(&format!("INSERT INTO {row} SELECT * REPLACE ({changed}) FROM {row} FINAL")).await;
    assert_eq!(db.query(&format!("SELECT position(recheck, '{new}') > 0 FROM {row} FINAL")).await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_aggregate_is_found_before_the_round_has_passed_all_keys() {
    let (db, store) = (Database::new(), Store::of(500, 1));
    run::<First>(&db, &store).await;
    lose_aggregate_3(&db).await;
    let (_release, halt) = gate();
    let source = store.source::<First>().decorate(move |commit, event| {
        if event.aggregate_id == "99" {
            halt();
        }
        commit
    });
    let follower = connect(&db).await.follow(source, quick()).unwrap();
    eventually("it is found", async || follower.status().missing_aggregates == 1).await;
}

#[tokio::test]
async fn a_search_that_goes_on_from_its_place_comes_back_to_the_stores_start() {
    let (db, store) = (Database::new(), Store::of(10, 1));
    run::<First>(&db, &store).await;
    lose_aggregate_3(&db).await;
    edit_record(&db, r#""search":null"#, r#""search":{"after":"5"}"#).await;
    assert_mentions(go_round(&start::<First>(&db, &store).await.1).await.unwrap_err(), &[r#"("", "3")"#]);
}

#[tokio::test]
async fn expired_commits_stay_away_and_their_state_is_mended() {
    let (db, store) = (Database::new(), Store::of(2, 3));
    let options = options(&db).history_ttl(Duration::from_secs(86_400));
    let follower = connect_with::<First>(&db, options.clone()).await.follow(store.source(), quick()).unwrap();
    go_round(&follower).await.unwrap();
    follower.shutdown().await.unwrap();
    for table in ["state_events", "events"] {
        db.query(&format!("OPTIMIZE TABLE $db.sales_order_{table} FINAL")).await;
    }
    let sink = connect_with::<Doubled>(&db, options).await;
    sink.follow(store.source(), quick()).unwrap().caught_up().await.unwrap();
    assert_eq!((sink.stats().commits, &shown(&db).await[1]), (2, &store.expected(2)[1]));
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_tenant_that_the_fold_gives_and_a_stream_longer_than_a_piece_are_rechecked() {
    let (db, store) = (Database::new(), Store::of(1, 35_000));
    store.pay("short", 1);
    for factor in [1, 2] {
        let sink = connect::<First>(&db).await;
        let apply = move |state: &mut First, event: &RecordedEvent| {
            state.cents += factor * event.version;
            Ok(())
        };
        let commit = |state: &First, event: &RecordedEvent, ()| {
            Ok(clickhouse_sink::Commit::new(&event.aggregate_id, event.version, event.time, state)?.tenant_id("acme"))
        };
        let follower = sink.follow(FoldSource::from_fns(store.clone(), apply, commit), quick()).unwrap();
        go_round(&follower).await.unwrap();
        assert_eq!((follower.status().extra_aggregates, sink.stats().commits), (0, 35_001));
        follower.shutdown().await.unwrap();
    }
    let wrong = "SELECT count(), countIf(cents != version * (version + 1)) FROM $db.sales_order_history_flat";
    assert_eq!(db.query(wrong).await, "35001\t0");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_round_goes_on_from_its_place_and_new_commits_arrive_meanwhile() {
    let (db, store) = (Database::new(), Store::of(1000, 1));
    run::<First>(&db, &store).await;
    // The round halts in its second step.
    let (release, halt) = gate();
    let source = store.source::<Doubled>().decorate(move |commit, event| {
        if event.aggregate_id == "5" {
            halt();
        }
        commit
    });
    let follower = connect(&db).await.follow(source, quick()).unwrap();
    eventually("a step is done", async || follower.status().rechecked_commits > 0).await;
    drop(release);
    follower.reached("", "new", store.pay("new", 1)).await.unwrap();
    follower.shutdown().await.unwrap();
    let done = follower.status().rechecked_commits;

    let folded = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&folded);
    let source = store.source::<Doubled>().decorate(move |commit, event| {
        count.fetch_add(u64::from(event.aggregate_id == "0"), Ordering::Relaxed);
        commit
    });
    let follower = connect(&db).await.follow(source, quick()).unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(2));
    assert!(done >= 1000 || folded.load(Ordering::Relaxed) == 0, "the round began again after {done} commits");
}

#[tokio::test]
async fn a_round_that_begins_among_the_keys_compares_each_commit_once() {
    let (db, store) = (Database::new(), Store::of(500, 1));
    run::<First>(&db, &store).await;
    edit_record(&db, r#""place":null"#, r#""place":{"tables":{"after":["","2"],"began_after":null}}"#).await;

    let (_, follower) = start::<Doubled>(&db, &store).await;
    go_round(&follower).await.unwrap();
    assert_eq!((shown(&db).await, follower.status().rechecked_commits), (store.expected(2), 500));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: `.ci/run` runs it"]
async fn an_interrupted_step_keeps_the_streams_that_it_has_mended() {
    let (db, store) = (Database::new(), Store::of(100, 1));
    run::<First>(&db, &store).await;
    let ((release, halt), (halted, mut halts)) = (gate(), tokio::sync::watch::channel(false));
    let early_folds = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&early_folds);
    // The headers make three pieces of the one step. The first has these 35 streams, and the last has stream 99.
    let source = store.source::<Doubled>().decorate(move |commit, event| {
        count.fetch_add(u64::from(matches!(event.aggregate_id.parse().unwrap(), 0..5 | 10..40)), Ordering::Relaxed);
        if event.aggregate_id == "99" {
            halted.send_replace(true);
            halt();
        }
        commit.header("padding", "x".repeat(500_000))
    });
    let follower = connect(&db).await.follow(source, quick()).unwrap();
    halts.wait_for(|has_halted| *has_halted).await.unwrap();
    let correction = clickhouse_sink::Commit::new("99", 1, time(), &First { cents: 1 }).unwrap();
    connect(&db).await.replace(&[correction.typed_event(&Paid { cents: 1 }).unwrap()]).await.unwrap();
    drop(release);

    follower.caught_up().await.unwrap();
    assert_eq!((shown(&db).await, follower.status().rechecked_commits), (store.expected(2), 100));
    let early_folds = early_folds.load(Ordering::Relaxed);
    assert!(early_folds < 70, "35 events were folded {early_folds} times");
}

#[tokio::test]
async fn a_duplicate_does_not_pass_for_a_lost_commit_with_the_same_text() {
    let (db, store) = (Database::new(), Store::default());
    assert_eq!([0, 0, 7].map(|cents| store.pay("1", cents)), [1, 2, 3]);
    run::<First>(&db, &store).await;
    let history = "$db.sales_order_state_events";
    for table in [history, "$db.sales_order_events"] {
        db.query(&format!("ALTER TABLE {table} DELETE WHERE version = 2 SETTINGS mutations_sync = 2")).await;
    }
    stop_merges(&db).await;
    db.query(&format!("INSERT INTO {history} SELECT * FROM {history} WHERE version = 1")).await;
    run::<First>(&db, &store).await;
    assert_eq!(shown(&db).await, store.expected(1));
}

#[tokio::test]
async fn floats_are_decoded_exactly() {
    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct Reading {
        value: f64,
    }

    #[derive(Serialize, Deserialize, SinkEvent)]
    struct Measured {
        value: f64,
    }

    impl Fold for Reading {
        type Event = Measured;

        fn apply(&mut self, event: &Measured) {
            self.value = event.value;
        }
    }

    let (store, mut rng) = (Store::default(), fastrand::Rng::with_seed(1));
    let payloads = Vec::from_iter((0..1000).map(|_| format!(r#"{{"value":{:?}}}"#, 1.0 + rng.f64() * 1000.0)));
    payloads.iter().for_each(|payload| _ = store.append("a", payload));
    let commits = clickhouse_sink::testing::assert_source(store.source::<Reading>()).await;
    assert_eq!(Vec::from_iter(commits.iter().map(|commit| commit.state_json())), payloads);
}

#[tokio::test]
async fn between_rounds_an_idle_follower_sends_nothing() {
    let (db, proxy) = (Database::embedded(), test_server::Proxy::start(test_server::Server::shared()).await);
    let sink = Sink::<First>::connect(proxy.client(), options(&db)).await.unwrap();
    let follower = sink.follow(Store::of(3, 2).source(), quick()).unwrap();
    go_round(&follower).await.unwrap();
    let requests = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&requests);
    proxy.decide(move |_| {
        count.fetch_add(1, Ordering::Relaxed);
        None
    });
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(requests.load(Ordering::Relaxed), 0);
}
