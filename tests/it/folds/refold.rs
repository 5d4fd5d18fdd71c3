//! `refold`, `replace` and `reached` beside a running follower.

use clickhouse_sink::testing::assert_source;

use super::*;

#[tokio::test]
async fn a_redacted_event_is_gone_from_the_parts_and_from_the_cache() {
    let (db, store) = (Database::new(), Store::of(2, 1));
    let (_, follower) = start::<First>(&db, &store).await;
    for cents in [987_654_000, 1] {
        follower.reached("", "0", store.pay("0", cents)).await.unwrap();
    }
    store.edit("0", 2, |event| event.payload = r#"{"cents":25}"#.into());
    connect::<First>(&db).await.refold(store.source(), [("", "0")]).await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));

    follower.reached("", "0", store.pay("0", 1)).await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
    for table in ["state_events", "state", "events"] {
        let text = format!("SELECT countIf(toString(tuple(*)) LIKE '%987654%') FROM $db.sales_order_{table}");
        assert_eq!(db.query(&text).await, "0", "{table}");
    }
}

#[tokio::test]
async fn replace_clears_the_followers_cache() {
    let (db, store) = (Database::new(), Store::of(1, 2));
    let (sink, follower) = start::<First>(&db, &store).await;
    go_round(&follower).await.unwrap();
    store.edit("0", 1, |event| event.payload = r#"{"cents":25}"#.into());
    sink.replace(&assert_source(store.source()).await).await.unwrap();
    store.pay("0", 1);
    follower.caught_up().await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
}

#[tokio::test]
async fn refold_does_the_other_streams_and_names_one_that_cannot_be_folded() {
    let (db, store) = (Database::new(), Store::of(1, 2));
    let sink = connect::<First>(&db).await;
    store.append("bad", "{}");
    let error = sink.refold(store.source(), [("", "bad"), ("", "0"), ("", "unknown")]).await.unwrap_err();
    assert_mentions(error, &[r#"version 1 of "bad" does not decode"#]);
    assert_eq!(shown(&db).await, Store::of(1, 2).expected(1));
}

#[tokio::test]
async fn reached_needs_no_poll_and_also_answers_for_a_commit_that_is_stored_already() {
    let (db, store) = (Database::new(), Store::of(1, 1));
    let sink = connect::<First>(&db).await;
    let follower = sink.follow(store.source(), quick().poll_interval(Duration::from_secs(3600))).unwrap();
    go_round(&follower).await.unwrap();
    let read_own_write = async |id: usize| {
        let version = store.pay(&id.to_string(), 1);
        follower.reached("", &id.to_string(), version).await.unwrap();
        let sql = format!("SELECT max(version) FROM $db.sales_order_event_paid WHERE aggregate_id = '{id}'");
        assert_eq!(db.query(&sql).await, version.to_string());
    };
    futures_util::future::join_all((0..8).map(read_own_write)).await;
    follower.reached("", "0", 1).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(500), follower.reached("", "0", 3)).await.is_err());
    follower.shutdown().await.unwrap();
    assert_mentions(follower.reached("", "0", 3).await.unwrap_err(), &["shut down"]);
}

#[tokio::test]
async fn a_stream_is_an_aggregate_only_once_it_has_an_event() {
    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", history_views, events = Paid)]
    struct Choosy {
        cents: u64,
    }

    impl Fold for Choosy {
        type Event = Paid;

        fn apply(&mut self, event: &Paid) {
            self.cents += event.cents;
        }

        fn decode(recorded: &RecordedEvent) -> Result<Vec<Paid>, Box<dyn std::error::Error + Send + Sync>> {
            Ok(Vec::from_iter(serde_json::from_str(&recorded.payload)))
        }
    }

    let (db, store) = (Database::new(), Store::default());
    for (id, payload) in [("foreign", "{}"), ("foreign", "{}"), ("a", "{}"), ("a", r#"{"cents":5}"#), ("a", "{}")] {
        store.append(id, payload);
    }
    let (sink, follower) = start::<Choosy>(&db, &store).await;
    go_round(&follower).await.unwrap();
    sink.refold(store.source(), [("", "foreign"), ("", "a")]).await.unwrap();
    assert_eq!(shown(&db).await, ["a\t1\t0\t\\N\na\t2\t5\t5\na\t3\t5\t\\N", "a\t3\t5"]);
    assert!(sink.verify(store.source()).await.unwrap().is_intact());
}
