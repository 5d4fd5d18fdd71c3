//! How often a follower folds each event.

use std::sync::atomic::{AtomicU64, Ordering};

use clickhouse_sink::Commit;

use super::*;

/// Counts the calls of `apply`.
#[derive(Clone, Default)]
struct Calls(Arc<AtomicU64>);

impl Calls {
    fn source(&self, store: &Store) -> FoldSource<First, Store> {
        let calls = self.clone();
        let apply = move |state: &mut First, recorded: &RecordedEvent| {
            calls.0.fetch_add(1, Ordering::Relaxed);
            let paid = serde_json::from_str(&recorded.payload).unwrap();
            state.apply(&paid);
            Ok(paid)
        };
        let commit = |state: &First, recorded: &RecordedEvent, paid: Paid| {
            Commit::new(&recorded.aggregate_id, recorded.version, time(), state)?.typed_event(&paid)
        };
        FoldSource::from_fns(store.clone(), apply, commit)
    }

    fn take(&self) -> u64 {
        self.0.swap(0, Ordering::Relaxed)
    }
}

/// The streams take turns, so that no small cache has a state when its next event comes.
fn in_turns(streams: u64, versions: u64) -> Store {
    let store = Store::default();
    for number in 0..streams * versions {
        store.insert(
            &(number % streams).to_string(),
            number / streams + 1,
            &format!(r#"{{"cents":{}}}"#, 100 + number),
        );
    }
    store
}

#[tokio::test]
async fn states_that_outgrow_the_cache_are_folded_about_once() {
    let (db, store, calls) = (Database::new(), in_turns(1000, 20), Calls::default());
    let sink = connect::<First>(&db).await;
    stop_merges(&db).await;
    let follower = sink.follow(calls.source(&store).cache_bytes(10_000), quick()).unwrap();
    follower.caught_up().await.unwrap();
    let folds = calls.take();
    assert!((20_000..=24_000).contains(&folds), "{folds}");
    assert_eq!((sink.stats().commits, shown(&db).await), (20_000, store.expected(1)));

    follower.shutdown().await.unwrap();
    calls.take();
    let found = sink.verify(calls.source(&store).cache_bytes(10_000)).await.unwrap();
    assert!(found.is_intact() && calls.take() <= 24_000, "{found}");
}

#[tokio::test]
async fn a_stream_that_is_folded_ahead_of_the_position_is_parked_at_its_fault() {
    let (db, store) = (Database::new(), in_turns(1000, 10));
    store.delete(|event| (&*event.aggregate_id, event.version) == ("1", 6));
    store.edit("2", 7, |event| event.payload = "{}".to_owned());
    store.insert("3", 8, r#"{"cents":1}"#);
    let sink = connect::<First>(&db).await;
    let follower = sink.follow(store.source::<First>().cache_bytes(10_000), quick()).unwrap();
    let _ = follower.caught_up().await;
    let others = "SELECT count() FROM $db.sales_order_history_flat WHERE aggregate_id NOT IN ('1', '2', '3')";
    let ends = "SELECT version FROM $db.sales_order_state_flat WHERE aggregate_id IN ('1', '2') ORDER BY aggregate_id";
    assert_eq!((&*db.query(others).await, &*db.query(ends).await), ("9970", "5\n6"));
    assert_eq!(follower.status().parked_streams, 3);
}

#[tokio::test]
async fn gaps_in_some_streams_do_not_have_the_others_folded_again() {
    let (db, store, calls) = (Database::new(), in_turns(500, 40), Calls::default());
    store.delete(|event| event.version > 1 && event.aggregate_id == event.version.to_string());
    let sink = connect::<First>(&db).await;
    let follower = sink.follow(calls.source(&store).cache_bytes(10_000), quick()).unwrap();
    assert_mentions(follower.caught_up().await.unwrap_err(), &["38 of the streams are parked"]);
    let folds = calls.take();
    assert!(folds <= 2 * 20_000, "{folds}");
}

#[tokio::test]
async fn new_events_of_a_parked_stream_do_not_have_it_folded_again() {
    let (db, store, calls) = (Database::new(), in_turns(1, 1000), Calls::default());
    let follower = connect::<First>(&db).await.follow(calls.source(&store), quick()).unwrap();
    store.pay("0", 13);
    assert_mentions(follower.caught_up().await.unwrap_err(), &["parked"]);
    calls.take();
    for _ in 0..20 {
        store.pay("0", 1);
        follower.reached("", "other", store.pay("other", 1)).await.unwrap();
    }
    let folds = calls.take();
    assert!(folds <= 5000, "{folds}");
    store.edit("0", 1001, |event| event.payload = r#"{"cents":1}"#.into());
    follower.caught_up().await.unwrap();
    follower.reached("", "0", store.pay("0", 1)).await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
}

#[tokio::test]
async fn instances_that_take_turns_in_a_load_lose_no_commit_that_was_folded_ahead() {
    let (db, store) = (Database::new(), in_turns(3000, 10));
    let sinks = [connect::<First>(&db).await, connect(&db).await];
    let followers = [(&sinks[0], 10_000), (&sinks[1], 1 << 30)]
        .map(|(sink, bytes)| sink.follow(store.source::<First>().cache_bytes(bytes), quick()).unwrap());
    for follower in &followers {
        follower.caught_up().await.unwrap();
    }
    assert_eq!(shown(&db).await, store.expected(1));
}

#[tokio::test]
async fn a_long_stream_whose_events_come_out_of_order_is_folded_about_once() {
    let (mut rng, store, calls) = (fastrand::Rng::with_seed(1), Store::default(), Calls::default());
    let mut versions = Vec::from_iter(1..=40_000);
    versions.sort_by_cached_key(|version| version + if rng.u8(..100) < 9 { rng.u64(2..40) } else { 0 });
    versions.iter().for_each(|&version| store.insert("hot", version, r#"{"cents":1}"#));

    let (mut source, mut position, mut commits) = (calls.source(&store), None, Vec::new());
    while commits.len() < versions.len() {
        let page = source.read(position.as_deref()).await.unwrap();
        commits.extend(page.commits().iter().map(|commit| commit.state_json().to_owned()));
        position = page.position().map(str::to_owned);
    }
    assert!(commits.into_iter().eq(versions.iter().map(|version| format!(r#"{{"cents":{version}}}"#))));
    let folds = calls.take();
    assert!(folds <= 44_000, "{folds}");
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn two_instances_keep_a_long_streams_state_while_they_take_turns() {
    let (db, store, calls) = (Database::new(), in_turns(1, 5000), Calls::default());
    let sinks = [connect::<First>(&db).await, connect(&db).await];
    let followers = sinks.each_ref().map(|sink| sink.follow(calls.source(&store), quick()).unwrap());
    let pay = async |times: usize| {
        for turn in 0..times {
            followers[turn % 2].reached("", "0", store.pay("0", 1)).await.unwrap();
            followers[turn % 2].caught_up().await.unwrap();
        }
    };
    for follower in &followers {
        go_round(follower).await.unwrap();
    }
    pay(4).await;
    calls.take();
    pay(20).await;
    let folds = calls.take();
    assert!(folds <= 2 * 2 * 20, "{folds}");
    assert_eq!(shown(&db).await, store.expected(1));
}
