//! `refold`, `replace` and `reached` beside a running follower.

use clickhouse_sink::testing::assert_source;
use test_server::{Fault, Proxy, Server};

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
async fn a_refold_that_is_cut_off_at_any_table_is_finished_by_the_next_call() {
    let (db, store, proxy) = (Database::embedded(), Store::of(1, 1), Proxy::start(Server::shared()).await);
    let sink = Sink::<First>::connect(proxy.client(), options(&db)).await.unwrap();
    for table in ["state_events", "state", "events"] {
        store.pay("0", 5);
        sink.write(&assert_source(store.source()).await).await.unwrap();
        store.delete(|event| event.version == 2);
        let denied = Fault::Answer(500, "Code: 497. DB::Exception: Not enough privileges. (version 1.2.3.4)");
        let deletion = format!("sales_order_{table}` DELETE");
        proxy.decide(move |request| String::from_utf8_lossy(&request.body).contains(&deletion).then_some(denied));
        sink.refold(store.source(), [("", "0")]).await.unwrap_err();
        proxy.decide(|_| None);
        sink.refold(store.source(), [("", "0")]).await.unwrap();
        assert_eq!((shown(&db).await, final_counts(&db).await), (store.expected(1), [1; 3]), "{table}");
    }
}

#[tokio::test]
async fn a_tenant_that_the_fold_gives_is_refolded_although_the_stores_first_pages_are_empty() {
    let (db, store) = (Database::new(), Store::of(200, 1));
    store.delete(|event| event.aggregate_id != "199");
    let source = store.source().decorate(|commit, _| commit.tenant_id("acme"));
    connect::<First>(&db).await.refold(source, [("acme", "199")]).await.unwrap();
    assert_eq!(shown(&db).await, store.expected(1));
}

#[tokio::test]
async fn a_stream_is_shortened_under_the_tenant_that_the_fold_gives() {
    let (db, store) = (Database::new(), Store::of(1, 3));
    let source = || store.source().decorate(|commit, _| commit.tenant_id("acme"));
    let sink = connect::<First>(&db).await;
    sink.write(&assert_source(source()).await).await.unwrap();
    store.delete(|event| event.version == 3);
    sink.refold(source(), [("", "0")]).await.unwrap();
    assert_eq!((shown(&db).await, final_counts(&db).await), (store.expected(1), [2, 1, 2]));
}

#[tokio::test]
async fn reached_waits_for_a_commits_events_unless_it_has_none() {
    let (db, store) = (Database::new(), Store::of(1, 1));
    store.append("0", "{}");
    let (sink, follower) = start::<Choosy>(&db, &store).await;
    go_round(&follower).await.unwrap();
    follower.reached("", "0", 2).await.unwrap();

    // The follower has not stored this commit, so no audit mends it.
    let other = Store::default();
    other.pay("other", 5);
    let commits = assert_source(other.source()).await;
    sink.write(&commits).await.unwrap();
    db.query("ALTER TABLE $db.sales_order_events DELETE WHERE aggregate_id = 'other' SETTINGS mutations_sync = 2")
        .await;
    assert!(tokio::time::timeout(Duration::from_secs(1), follower.reached("", "other", 1)).await.is_err());
    sink.write(&commits).await.unwrap();
    follower.reached("", "other", 1).await.unwrap();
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
