//! Writes to replicas, and `ON CLUSTER`. These need a full server: set `CLICKHOUSE_ENGINE` to 24.8 or 25.8.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, FollowOptions, Page, Sink, SinkEvent, SinkOptions, Source, Topology};
use clickhouse_sink::{FoldSource, RecordedEvent};
use serde::Serialize;
use test_server::{Database, Fault, Proxy, Server, assert_mentions, eventually};

use crate::cluster::replicas;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct Order {
    cents: u64,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 1, stored = all, timeline, events = Paid)]
struct Stored {
    cents: u64,
    tip: Option<u64>,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 2, timeline, events = Paid)]
struct Wider {
    cents: u64,
    tip: Option<u64>,
    fee: Option<u64>,
}

#[derive(Serialize, SinkEvent)]
struct Paid(u64);

/// The first version of each of these orders, with one event. One month has most of them, and two months have a few.
fn commits(numbers: Range<u64>, cents: u64) -> Vec<Commit<Order>> {
    let time =
        |number: u64| UNIX_EPOCH + Duration::from_secs(1_700_000_000 + (number % 10).saturating_sub(7) * 2_600_000);
    let commit =
        |number: u64| Commit::new(number.to_string(), 1, time(number), &Order { cents })?.event("Paid", 1, &cents);
    numbers.map(commit).collect::<Result<_, _>>().unwrap()
}

/// An event store of one page.
struct Store(Vec<Commit<Order>>);

impl Source<Order> for Store {
    type Error = &'static str;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, Self::Error> {
        Ok(Page::new(if after.is_none() { self.0.clone() } else { Vec::new() }, "end"))
    }
}

/// Runs a statement for each replicated table of each server.
async fn for_each_table(databases: &[Database], statement: &str) {
    for db in databases {
        for table in db.query("SELECT table FROM system.replicas WHERE database = '$db'").await.lines() {
            db.query(&format!("{statement} $db.{table}")).await;
        }
    }
}

/// Each server must give this many rows of the history, the state and the events, and this sum of the flat view.
async fn assert_everywhere(databases: &[Database], modifier: &str, rows: u64, cents: u64) {
    for_each_table(databases, "SYSTEM SYNC REPLICA").await;
    let counts = ["state_events", "state", "events"]
        .map(|table| format!("(SELECT count() FROM $db.sales_order_{table} {modifier})"));
    let sql = format!("SELECT {}, sum(cents) FROM $db.sales_order_state_flat", counts.join(", "));
    for db in databases {
        assert_eq!(db.query(&sql).await, format!("{rows}\t{rows}\t{rows}\t{cents}"));
    }
}

/// Rechecks and refolds the tables of another aggregate.
async fn a_changed_fold_reaches_every_server(server: &Server, databases: &[Database], options: SinkOptions) {
    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "till")]
    struct Till {
        cents: u64,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "till")]
    struct Renamed {
        total: u64,
    }

    let source = |cents: u64| {
        let events =
            Vec::from_iter((0..60).map(|n| RecordedEvent::new((n / 3).to_string(), n % 3 + 1, UNIX_EPOCH, "")));
        let commit = move |till: &Till, event: &RecordedEvent, ()| {
            Commit::new(&event.aggregate_id, event.version, event.time, till)?.event("Paid", 1, &cents)
        };
        let apply = move |till: &mut Till, _: &RecordedEvent| {
            till.cents += cents;
            Ok(())
        };
        FoldSource::from_fns(events, apply, commit)
    };
    let assert_sum = async |cents: &str| {
        for db in databases {
            assert_eq!(db.query("SELECT sum(cents) FROM $db.sales_till_state_flat").await, cents);
        }
    };
    let sink = Sink::connect(server.client(), options.clone()).await.unwrap();
    for (cents, mended, sum) in [(1, 0, "60"), (2, 60, "120"), (2, 0, "120")] {
        let follower = sink.follow(source(cents), FollowOptions::new("tills")).unwrap();
        follower.caught_up().await.unwrap();
        follower.reached("", "19", 3).await.unwrap();
        assert_sum(sum).await;
        // A commit is written once more if it is compared again before every replica has fetched it.
        assert!((mended..=2 * mended).contains(&follower.status().mended_commits), "{follower:?}");
        follower.shutdown().await.unwrap();
    }
    sink.refold(source(3), [("", "0"), ("", "1")]).await.unwrap();
    assert_sum("126").await;

    // A release replaces the views, and never follows.
    let follower = sink.follow(source(3), FollowOptions::new("tills").heartbeat(Duration::from_millis(500))).unwrap();
    follower.caught_up().await.unwrap();
    Sink::<Renamed>::connect(server.client(), options).await.unwrap();
    follower.caught_up().await.unwrap();
    eventually("the views are back", async || !follower.status().is_rechecking).await;
    assert_sum("180").await;
    follower.shutdown().await.unwrap();
}

/// Retries, corrects, erases, rebuilds and upgrades.
async fn every_write_reaches_every_server(servers: &[Server], databases: &[Database], topology: Topology) {
    assert_ne!(test_server::engine_version(), "26.11", "this build leaves replicated tables read-only");
    let options = SinkOptions::new("analytics").topology(topology).followed(true).retry_for(Duration::from_secs(30));
    let proxy = Proxy::start(&servers[0]).await;
    let sink = Sink::connect(proxy.client(), options.clone()).await.unwrap();
    let other = Sink::connect(servers[1].client(), options.clone()).await.unwrap();

    for_each_table(databases, "SYSTEM STOP MERGES").await;
    // The last retry reaches the other server, as behind a load balancer.
    proxy.break_inserts([Fault::CutBody(0.5), Fault::LostReply].into_iter().chain([Fault::Answer(503, ""); 100]));
    let change_server = async {
        while sink.stats().retries < 3 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        proxy.move_to(&servers[1]);
        proxy.decide(|_| None);
    };
    let retried = commits(0..100, 1);
    tokio::join!(sink.write(&retried), change_server).0.unwrap();
    proxy.move_to(&servers[0]);
    assert_everywhere(databases, "", 100, 100).await;
    other.write(&commits(0..100, 1)).await.unwrap();
    assert_everywhere(databases, "FINAL", 100, 100).await;
    for_each_table(databases, "SYSTEM START MERGES").await;

    sink.replace(&commits(0..10, 2)).await.unwrap();
    other.erase("", "99").await.unwrap();
    assert_everywhere(databases, "FINAL", 99, 109).await;

    for (generation, cents) in [(0, 3), (1, 4)] {
        let store = Store(commits(100..150, cents));
        let follower =
            sink.follow(store, FollowOptions::new("orders").generation(generation).allow_removal(true)).unwrap();
        follower.caught_up().await.unwrap();
        follower.shutdown().await.unwrap();
    }
    let refused = sink.follow(Store(commits(130..200, 4)), FollowOptions::new("orders").generation(2)).unwrap();
    assert_mentions(refused.caught_up().await.unwrap_err(), &["the tables have 50, and the source gives 20 of those"]);
    let follower = sink.follow(Store(commits(100..150, 4)), FollowOptions::new("orders").generation(1)).unwrap();
    follower.caught_up().await.unwrap();
    follower.shutdown().await.unwrap();
    assert_everywhere(databases, "FINAL", 50, 200).await;
    let found = sink.verify(Store([commits(101..149, 4), commits(149..151, 5)].concat())).await.unwrap();
    assert_eq!([found.missing(), found.extra(), found.different()], [1, 1, 1], "{found}");

    a_changed_fold_reaches_every_server(&servers[0], databases, options.clone()).await;

    let options = options.fixed_commit_times(true);
    let upgraded = Sink::<Stored>::connect(servers[1].client(), options.clone()).await.unwrap();
    sink.write(&commits(150..160, 5)).await.unwrap();
    let commit =
        Commit::new("160", 1, UNIX_EPOCH, &Stored { cents: 6, tip: Some(7) }).unwrap().typed_event(&Paid(6)).unwrap();
    upgraded.write(&[commit]).await.unwrap();
    assert_everywhere(databases, "FINAL", 61, 256).await;
    let back_fill = upgraded.plan().await.unwrap();
    assert_mentions(&back_fill, &["MATERIALIZE COLUMN `check_cents_"]);
    for step in back_fill.steps() {
        databases[1].query(&format!("{} SETTINGS mutations_sync = 2", step.sql())).await;
    }
    assert_everywhere(databases, "FINAL", 61, 256).await;
    for db in databases {
        assert_eq!(db.query("SELECT sum(tip) FROM $db.sales_order_state_flat").await, "7");
        assert_eq!(db.query("SELECT sum(cents) FROM $db.sales_order_timeline").await, "256");
        assert_eq!(db.query("SELECT sum(Paid) FROM $db.sales_order_event_paid").await, "256");
    }
    assert_eq!(upgraded.drift().await.unwrap().differences(), []);

    // The columns that stay move to the new definition's parse, and every server back-fills the new columns.
    let wider = Sink::<Wider>::connect(servers[0].client(), options.store_columns(true)).await.unwrap();
    wider
        .write(&[Commit::new("161", 1, UNIX_EPOCH, &Wider { cents: 4, tip: None, fee: Some(3) }).unwrap()])
        .await
        .unwrap();
    for_each_table(databases, "SYSTEM SYNC REPLICA").await;
    let parses = "SELECT uniqExact(extract(default_expression, 'parse_[0-9a-f]+')) FROM system.columns \
                  WHERE database = '$db' AND default_expression LIKE '%defaultValueOfArgumentType(parse_%'";
    for db in databases {
        assert_eq!(db.query("SELECT sum(cents), sum(fee) FROM $db.sales_order_state_flat").await, "260\t3");
        assert_eq!(db.query(parses).await, "1");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_with_a_quorum() {
    let (running, databases) = replicas::<2>("{uuid}/{shard}").await;
    let topology = Topology::replicated().on_cluster("main").insert_quorum(2);
    every_write_reaches_every_server(&running.servers, &databases, topology).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_with_replicas() {
    let (running, databases) = replicas::<4>("{uuid}/{shard}").await;
    let topology = Topology::sharded_replicated("main").on_cluster("main");
    every_write_reaches_every_server(&running.servers, &databases, topology).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replicated_database() {
    let (running, databases) = replicas::<2>("{uuid}/{shard}").await;
    let path = fastrand::u64(..);
    for db in &databases {
        db.query(&format!("CREATE DATABASE $db ENGINE = Replicated('/{path}', '{{shard}}', '{{replica}}')")).await;
    }
    every_write_reaches_every_server(&running.servers, &databases, Topology::replicated()).await;
}
