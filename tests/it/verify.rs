//! `Sink::verify`.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use clickhouse_sink::{ClickHouseSink, Commit, Page, Sink, SinkEvent, Source, Verification};
use serde::Serialize;
use test_server::{Database, Fault, Proxy, Server};

use crate::following::{Journal, load, orders, tables};
use crate::support::*;

/// The missing, extra and different commits.
fn faults(found: &Verification) -> [u64; 3] {
    [found.missing(), found.extra(), found.different()]
}

/// Three versions of two orders, in three months.
fn history() -> Vec<Commit<Order>> {
    let versions = |id| (1..=3).map(move |version| commit_at(id, version, time() + 31 * DAY * version as u32));
    versions("a").chain(versions("b")).collect()
}

#[tokio::test]
async fn sound_tables_are_intact_by_their_hashes_alone_and_stay_unchanged() {
    let (db, proxy) = (Database::embedded(), Proxy::start(Server::shared()).await);
    let state = Order { customer: "\u{0}é\"".to_owned(), total_cents: 0 };
    let bare = Commit::new("it's \u{0}\n, ÿ", u64::MAX, time(), &state).unwrap().tenant_id("\\").deleted(true);
    let full = commit("c", 0).command_type("Pay").command_id("1").request_id("2").correlation_id("3").causation_id("4");
    let commits = [history(), vec![bare, full.header("b", "1").header("a", "")]].concat();
    let sink = Sink::connect(proxy.client(), options(&db)).await.unwrap();
    stop_merges(&db).await;
    for _ in 0..2 {
        sink.write(&commits).await.unwrap();
    }
    let before = (tables(&db).await, objects(&db).await);

    let mut is_first_scan = true;
    proxy.decide(move |request| match String::from_utf8_lossy(&request.body) {
        sql if sql.contains("first_block") => {
            Some(Fault::Answer(500, "Code: 62. DB::Exception: no commit is suspect (version 1.2.3.4)"))
        }
        sql if sql.contains("xxHash64") && std::mem::take(&mut is_first_scan) => Some(Fault::LostReply),
        _ => None,
    });
    let found = sink.verify(Journal::of([commits.clone(), commits].concat())).await.unwrap();
    assert_eq!(found.to_string(), "8 commits: 0 missing, 0 extra, 0 different; 0 pending, 0 expired");
    assert_eq!((sink.stats().retries, (tables(&db).await, objects(&db).await)), (1, before));
}

#[tokio::test]
async fn damage_to_each_table_is_counted_and_named_and_a_rebuild_mends_it() {
    let (db, journal) = (Database::new(), Journal::of(history()));
    let sink = connect(&db).await;
    load(&sink, &journal, 0).await;
    let assert_damage = async |damage: &str, expected, example| {
        db.query(&damage.replace("$t", "$db.sales_order")).await;
        let found = sink.verify(journal.clone()).await.unwrap();
        assert_eq!((faults(&found), found.is_intact()), (expected, false), "{found}");
        assert_mentions(&found, &[example, "`FollowOptions::generation`"]);
    };
    let damage = "ALTER TABLE $t_state_events DROP PARTITION 202312";
    assert_damage(damage, [2, 0, 0], "/b@1 is missing from `sales_order_state_events`").await;
    let damage = "DELETE FROM $t_events WHERE commit_id = '/a@2' AND sequence = 2";
    assert_damage(damage, [2, 0, 1], "/a@2 differs in `sales_order_events` (events)").await;
    let damage = "DELETE FROM $t_events WHERE commit_id = '/b@2'";
    assert_damage(damage, [3, 0, 1], "/b@2 is missing from `sales_order_events`").await;
    let damage =
        "INSERT INTO $t_state SELECT * REPLACE ('{}' AS state, true AS deleted) FROM $t_state WHERE commit_id = '/a@3'";
    assert_damage(damage, [3, 0, 2], "/a@3 differs in `sales_order_state` (state, metadata)").await;
    let damage = "DELETE FROM $t_state WHERE aggregate_id = 'b'";
    assert_damage(damage, [4, 0, 2], "/b@3 is missing from `sales_order_state`").await;
    let damage = "INSERT INTO $t_state SELECT * EXCEPT events FROM $t_state_events WHERE commit_id = '/b@2'";
    assert_damage(damage, [4, 0, 2], "/b@3 is missing from `sales_order_state`").await;
    let damage = "INSERT INTO $t_state (aggregate_id, version) VALUES ('z', 9)";
    assert_damage(damage, [4, 1, 2], "/z@9 is extra in `sales_order_state`").await;

    load(&sink, &journal, 1).await;
    assert!(sink.verify(journal).await.unwrap().is_intact());
}

#[tokio::test]
async fn a_source_that_has_changed_shows_in_each_part() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&commits(0..30)).await.unwrap();
    let mut changed = commits(4..22);
    changed.extend([commit_at("order-0", 1, time() + DAY / 86_400_000), commit("order-1", 1).header("by", "me")]);
    changed.push(commit("order-2", 1).event("Shipped", 1, &()).unwrap());
    let order = Order { customer: "buyer of order-3".to_owned(), total_cents: 101 };
    changed.push(
        Commit::new("order-3", 1, time(), &order)
            .unwrap()
            .event("Priced", 1, &1)
            .unwrap()
            .event("Paid", 2, &())
            .unwrap(),
    );

    let found = sink.verify(Journal::of(changed)).await.unwrap();
    assert_eq!((faults(&found), found.examples().len()), ([0, 8, 4], 9));
    for (number, part) in ["time", "metadata", "events", "state"].into_iter().enumerate() {
        assert_mentions(&found, &[&format!("/order-{number}@1 differs in `sales_order_state_events` ({part})")]);
    }
}

#[tokio::test]
async fn a_running_followers_lag_is_no_damage_and_a_stopped_followers_is() {
    let (db, journal) = (Database::new(), Journal::of(history()));
    let sink = connect(&db).await;
    let follower = sink.follow(journal.clone(), orders(0).poll_interval(Duration::MAX)).unwrap();
    follower.caught_up().await.unwrap();
    // Lets the follower make the read that follows one with commits.
    tokio::time::sleep(Duration::from_secs(1)).await;
    journal.append([commit("a", 4), commit("c", 1)]);
    let auditor = connect(&db).await;
    let found = auditor.verify(journal.clone()).await.unwrap();
    assert_eq!((faults(&found), found.pending(), found.commits()), ([0; 3], 2, 8));

    db.query("DELETE FROM $db.sales_order_state WHERE aggregate_id = 'a'").await;
    assert_eq!(auditor.verify(journal.clone()).await.unwrap().examples(), ["/a@3 is missing from `sales_order_state`"]);
    follower.shutdown().await.unwrap();
    assert_eq!(faults(&auditor.verify(journal.clone()).await.unwrap()), [2, 0, 0]);

    db.query("TRUNCATE TABLE $db.sales_order_followers").await;
    assert_eq!(faults(&sink.verify(journal.clone()).await.unwrap()), [2, 0, 0]);
    load(&sink, &Journal::of(history()), 0).await;
    let other = sink.follow(Journal::default(), clickhouse_sink::FollowOptions::new("of an empty store")).unwrap();
    other.caught_up().await.unwrap();
    assert_eq!(faults(&sink.verify(journal).await.unwrap()), [2, 0, 0]);
}

#[tokio::test]
async fn expired_commits_are_not_missing_and_without_a_history_only_the_state_counts() {
    let (db, journal) = (Database::new(), Journal::of(history()));
    journal.append([commit_at("b", 4, SystemTime::now())]);
    let sink = connect(&db).await;
    load(&sink, &journal, 0).await;
    for table in ["state_events", "events"] {
        let ttl = "toDateTime(commit_time) + INTERVAL 1 YEAR SETTINGS mutations_sync = 2";
        db.query(&format!("ALTER TABLE $db.sales_order_{table} MODIFY TTL {ttl}")).await;
    }
    let found = sink.verify(journal.clone()).await.unwrap();
    assert_eq!((faults(&found), found.expired()), ([0; 3], 6));
    db.query("TRUNCATE TABLE $db.sales_order_events").await;
    assert_eq!(faults(&sink.verify(journal.clone()).await.unwrap()), [1, 0, 0]);

    let db = Database::new();
    let sink = connect_with(&db, options(&db).history(false)).await;
    sink.write(&history()).await.unwrap();
    assert_eq!(sink.verify(journal).await.unwrap().examples(), ["/b@4 is missing from `sales_order_state`"]);
}

#[tokio::test]
async fn the_order_of_a_hash_table_is_no_difference_and_that_of_a_list_is() {
    #[derive(Serialize, SinkEvent)]
    struct Tagged {
        tags: HashSet<u8>,
    }

    #[derive(Serialize, SinkEvent)]
    enum Event {
        #[sink(nested)]
        Tagging(Tagged),
    }

    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "cart", events = Event)]
    struct Cart {
        prices: HashMap<u8, u8>,
        #[serde(skip_serializing_if = "HashSet::is_empty")]
        tags: HashSet<u8>,
        queue: Vec<u8>,
    }

    struct Carts(Vec<Commit<Cart>>);

    impl Source<Cart> for Carts {
        type Error = &'static str;

        async fn read(&mut self, after: Option<&str>) -> Result<Page<Cart>, Self::Error> {
            Ok(if after.is_none() { Page::last(self.0.clone(), "end") } else { Page::caught_up() })
        }
    }

    let carts = |queue: [u8; 2], tags: u8| {
        let with_map = Cart { prices: (0..30).zip(0..).collect(), queue: queue.to_vec(), ..Cart::default() };
        let with_set = Cart { tags: (tags..tags + 30).collect(), ..Cart::default() };
        let commit = |id, cart| Commit::new(id, 1, time(), cart).unwrap().event("Filled", 1, cart).unwrap();
        let nested = Event::Tagging(Tagged { tags: (0..30).collect() });
        vec![commit("map", &with_map), commit("set", &with_set).typed_event(&nested).unwrap()]
    };
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&carts([1, 2], 10)).await.unwrap();
    assert_eq!(faults(&sink.verify(Carts(carts([1, 2], 10))).await.unwrap()), [0; 3]);
    assert_eq!(faults(&sink.verify(Carts(carts([2, 1], 11))).await.unwrap()), [0, 0, 2]);
}
