//! Two real shards.

use std::sync::LazyLock;
use std::time::Duration;

use clickhouse_sink::{ClickHouseSink, Commit, DdlMode, DifferenceKind, Sink, SinkOptions, Topology};
use serde::Serialize;
use test_server::{Database, Fault, Proxy, Server, start_cluster};

use super::{lose_rows, write_with_late_retry};
use crate::following::{Journal, orders};
use crate::old_rows::{Earlier, FAILS, read};
use crate::support::*;
use crate::view_upgrades::{EACH_VIEW, Typed, typed_commit};

/// The shards of every test that kills no server.
static SERVERS: LazyLock<[Server; 2]> = LazyLock::new(|| start_cluster(1, ""));

/// One database on both shards. It has no tables at first.
struct Shards {
    dbs: [Database; 2],
    options: SinkOptions,
}

impl Shards {
    fn start() -> Self {
        Self::on(&SERVERS)
    }

    fn on([first, second]: &[Server; 2]) -> Self {
        let first = Database::on(first);
        let options = options(&first).topology(Topology::sharded("main"));
        let second = Database::on(second).named(first.name());
        Self { dbs: [first, second], options }
    }

    /// Without `ON CLUSTER`, DDL reaches one server, so each is given its own plan.
    async fn migrate<T: ClickHouseSink>(&self) {
        for db in &self.dbs {
            run_script(db, &Sink::<T>::plan_for(db.client(), self.options.clone()).await.unwrap()).await;
        }
    }

    /// `START` or `STOP`
    async fn merges(&self, verb: &str) {
        for db in &self.dbs {
            for table in ["state_events", "state", "events"] {
                db.query(&format!("SYSTEM {verb} MERGES $db.sales_order_{table}_local")).await;
            }
        }
    }
}

#[tokio::test]
async fn rows_spread_a_retry_counts_once_and_the_view_is_whole() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, stored = all, timeline, history_views)]
    struct Stored {
        total_cents: u64,
    }

    let shards = Shards::start();
    shards.migrate::<Order>().await;
    shards.merges("STOP").await;
    let proxy = Proxy::start(&SERVERS[0]).await;
    let sink = Sink::connect(proxy.client(), shards.options.clone()).await.unwrap();
    proxy.break_inserts([Fault::LostReply, Fault::CutBody(0.5)]);
    sink.write(&commits(0..1000)).await.unwrap();
    assert_eq!(counts(&shards.dbs[0]).await, [1000, 1000, 2000]);

    // Through the other server, which must pick the same shards.
    let second: Vec<_> = (0..1000).map(|number| commit(&format!("order-{number}"), 2)).collect();
    connect_with(&shards.dbs[1], shards.options.clone()).await.write(&second).await.unwrap();
    let whole = "SELECT count(), sum(total_cents) FROM $db.sales_order_state_flat";
    for db in &shards.dbs {
        let here: u64 = db.query("SELECT count() FROM $db.sales_order_state_local FINAL").await.parse().unwrap();
        assert!((400..600).contains(&here), "{here}");
        assert_eq!(db.query(whole).await, "1000\t200000");
    }

    shards.merges("START").await;
    shards.migrate::<Stored>().await;
    sink.write(&commits(1000..1010)).await.unwrap();
    for db in &shards.dbs {
        assert_eq!(connect_with::<Stored>(db, shards.options.clone()).await.drift().await.unwrap().differences(), []);
        assert_eq!(db.query(whole).await, "1010\t201000");
        for from in ["timeline WHERE valid_to > now()", "state_at(at = 4000000000)"] {
            assert_eq!(db.query(&whole.replace("state_flat", from)).await, "1010\t201000", "{from}");
        }
    }
}

#[tokio::test]
async fn a_shard_that_knows_a_token_without_its_rows_gets_them() {
    let shards = Shards::start();
    shards.migrate::<Order>().await;
    shards.merges("STOP").await;
    let proxy = Proxy::start(&SERVERS[0]).await;
    let sink = Sink::connect(proxy.client(), shards.options.clone()).await.unwrap();
    let lose = async {
        lose_rows(&shards.dbs[0], "state_local", "version = 1").await;
        lose_rows(&shards.dbs[1], "state_events_local", "version = 1").await;
        lose_rows(&shards.dbs[1], "events_local", "aggregate_id < 'order-5'").await;
    };
    write_with_late_retry(&proxy, &sink, &commits(0..100), lose).await;
    assert_eq!(final_counts(&shards.dbs[0]).await, [100, 100, 200]);
}

#[tokio::test]
async fn a_shard_that_is_down_gives_an_error_or_a_retry_and_no_loss() {
    let mut servers = start_cluster(1, "");
    let mut shards = Shards::on(&servers);
    shards.migrate::<Order>().await;
    shards.merges("STOP").await;
    let proxy = Proxy::start(&servers[0]).await;
    let patient = Sink::connect(proxy.client(), shards.options.clone()).await.unwrap();
    let impatient = connect_with(&shards.dbs[0], shards.options.clone().retry_for(Duration::ZERO)).await;
    servers[1].kill();
    let refused = Vec::from_iter(commits(0..100).into_iter().map(|commit| commit.tenant_id("refused")));
    let error = impatient.write(&refused).await.unwrap_err();
    assert!(error.is_transient(), "{error}");
    assert_eq!(impatient.stats().commits, 0);

    let restart = async {
        servers[1].restart();
        shards.dbs[1].move_to(&servers[1]);
        shards.merges("STOP").await;
    };
    write_with_late_retry(&proxy, &patient, &commits(0..100), restart).await;
    let retried = "SELECT count() FROM merge('$db', '^sales_order_(state|state_events|events)$') WHERE tenant_id = ''";
    assert_eq!(shards.dbs[0].query(retried).await, "400");
    impatient.write(&refused).await.unwrap();
    assert_eq!(final_counts(&shards.dbs[0]).await, [200, 200, 400]);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn drift_on_another_shard_is_seen_and_caught_up_on() {
    let shards = Shards::start();
    let [first, second] = &shards.dbs;
    let error = Sink::<Order>::connect(first.client(), shards.options.clone()).await.unwrap_err();
    assert_mentions(error, &["`sales_order_state_local` is missing (on the server"]);
    let other = connect_with::<Order>(second, shards.options.clone()).await;
    let sink = connect_with(first, shards.options.clone()).await;

    second.query("DROP VIEW $db.sales_order_events_mv").await;
    sink.write(&commits(0..100)).await.unwrap();
    assert_eq!(kinds(sink.check().await.unwrap_err().drift().unwrap()), [(DifferenceKind::MissingObject, "events_mv")]);
    sink.write(&commits(100..101)).await.unwrap_err();

    other.check().await.unwrap();
    sink.write(&commits(100..101)).await.unwrap();
    assert_eq!(counts(first).await, [101, 101, 202]);

    // Made again between two checks.
    sink.check().await.unwrap();
    second.query("DROP VIEW $db.sales_order_events_mv").await;
    sink.write(&commits(101..200)).await.unwrap();
    for statement in sink.schema().ddl() {
        second.query(&statement).await;
    }
    sink.check().await.unwrap();
    assert_eq!(counts(first).await, [200, 200, 400]);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn an_added_shard_or_a_changed_weight_stops_writes_before_an_aggregate_shows_twice() {
    let mut servers = start_cluster(1, "");
    let [mut grown, mut weighted] = [(); 2].map(|()| Shards::on(&servers));
    grown.options = grown.options.topology(Topology::sharded("first"));
    weighted.migrate::<Order>().await;
    for shards in [&grown, &weighted] {
        connect_with(&shards.dbs[0], shards.options.clone()).await.write(&commits(0..100)).await.unwrap();
    }
    let proxy = Proxy::start(&servers[0]).await;
    let running = Sink::<Order>::connect(proxy.client(), weighted.options.clone()).await.unwrap();

    // `first` gets the second shard, and the first shard of `main` gets another weight.
    let change = |xml: String| {
        let second_shard = xml.split("</shard>").nth(1).unwrap();
        let xml = xml.replace("</first>", &format!("{second_shard}</shard></first>"));
        xml.replace("<main><shard>", "<main><shard><weight>3</weight>")
    };
    for (index, server) in servers.iter_mut().enumerate() {
        server.restart_with(change);
        grown.dbs[index].move_to(server);
        weighted.dbs[index].move_to(server);
    }
    proxy.move_to(&servers[0]);
    grown.migrate::<Order>().await;

    let moved = [(DifferenceKind::Sharding, "state")];
    assert_eq!(kinds(&running.drift().await.unwrap()), moved);
    assert_eq!(kinds(running.check().await.unwrap_err().drift().unwrap()), moved);
    assert_mentions(running.plan().await.unwrap(), &["No SQL mends this", "now sends to other shards"]);
    let second = Vec::from_iter((0..100).map(|number| commit(&format!("order-{number}"), 2)));
    assert_mentions(running.write(&second).await.unwrap_err(), &["restore the cluster's shards and weights"]);
    for shards in [&grown, &weighted] {
        for db in &shards.dbs {
            let error = Sink::<Order>::connect(db.client(), shards.options.clone()).await.unwrap_err();
            assert_eq!(kinds(error.drift().unwrap()), moved);
            assert_eq!(db.query("SELECT count(), max(version) FROM $db.sales_order_state_flat").await, "100\t1");
        }
    }

    // Weights that never change are no drift, also while a shard is down.
    let fresh = Shards::on(&servers);
    fresh.migrate::<Order>().await;
    let sink = connect_with(&fresh.dbs[0], fresh.options.clone()).await;
    sink.write(&second).await.unwrap();
    sink.check().await.unwrap();
    assert_eq!(sink.plan().await.unwrap().to_string(), "-- Nothing to do.\n");
    servers[1].kill();
    sink.check().await.unwrap();
}

#[tokio::test]
async fn the_manuals_way_to_add_a_shard_keeps_each_aggregate_whole() {
    let (before, shards) = (Shards::start(), Shards::start());
    let old = connect_with(&before.dbs[0], before.options.clone().topology(Topology::sharded("first"))).await;
    let in_ten_years = |number| commit_at(&format!("order-{number}"), 1, time() + DAY * 10 * number);
    old.write(&Vec::from_iter((0..365).map(in_ten_years))).await.unwrap();
    // As the TTL would.
    for table in ["state_events", "events"] {
        before.dbs[0].query(&format!("ALTER TABLE $db.sales_order_{table}_local DROP PARTITION 202311")).await;
    }

    shards.migrate::<Order>().await;
    let db = &shards.dbs[0];
    for sql in sql_in(include_str!("../../../docs/clusters.md")) {
        db.query(&sql.replace("analytics_2", "$db").replace("analytics", before.dbs[0].name())).await;
    }
    assert_eq!(final_counts(db).await, [363, 365, 726]);

    let second: Vec<_> = (0..365).map(|number| commit(&format!("order-{number}"), 2)).collect();
    connect_with(db, shards.options.clone()).await.write(&second).await.unwrap();
    assert_eq!(db.query("SELECT count(), min(version) FROM $db.sales_order_state_flat").await, "365\t2");
    assert_ne!(shards.dbs[1].query("SELECT count() FROM $db.sales_order_state_local").await, "0");
}

#[tokio::test]
async fn a_view_that_reads_another_database_is_seen_on_any_server() {
    let shards = Shards::start();
    shards.migrate::<Order>().await;
    let [first, second] = &shards.dbs;
    let sink = connect_with::<Order>(first, shards.options.clone()).await;
    second.query("CREATE DATABASE old").await;
    second.query("CREATE TABLE old.sales_order_state AS $db.sales_order_state_local").await;
    let view = sink.schema().flat_view(&Default::default());
    second.query(&view.replace(&format!("FROM `{}`", second.name()), "FROM old")).await;
    assert_eq!(kinds(&sink.drift().await.unwrap()), [(DifferenceKind::ViewSource, "state_flat")]);
}

#[tokio::test]
async fn the_plan_that_rebuilds_a_table_on_the_cluster_keeps_the_rows_of_every_shard() {
    let shards = Shards::start();
    shards.migrate::<Order>().await;
    let sink = connect_with(&shards.dbs[0], shards.options.clone()).await;
    for db in &shards.dbs {
        let create = sink.schema().ddl().into_iter().find(|sql| sql.contains("ReplacingMergeTree(version)")).unwrap();
        db.query("DROP TABLE $db.sales_order_state_local").await;
        db.query(&create.replace("ReplacingMergeTree(version)", "MergeTree")).await;
    }
    sink.write(&commits(0..1000)).await.unwrap();

    // The build of 26.11 runs no `ON CLUSTER`, so each such statement goes to both servers from here.
    let on_cluster = shards.options.clone().topology(Topology::sharded("main").on_cluster("main"));
    for step in Sink::<Order>::plan_for(shards.dbs[0].client(), on_cluster).await.unwrap().steps() {
        let servers = if step.sql().contains(" ON CLUSTER 'main'") { 2 } else { 1 };
        for db in &shards.dbs[..servers] {
            db.query(&step.sql().replace(" ON CLUSTER 'main'", "")).await;
        }
    }
    assert_eq!(sink.drift().await.unwrap().differences(), []);
    assert_eq!(counts(&shards.dbs[0]).await, [1000, 1000, 2000]);
}

#[tokio::test]
async fn without_on_cluster_replace_names_the_stale_events_that_it_cannot_reach() {
    let shards = Shards::start();
    shards.migrate::<Order>().await;
    let [first, second] = &shards.dbs;
    let sink = connect_with(first, shards.options.clone()).await;
    sink.write(&commits(0..20)).await.unwrap();
    let order = Order { customer: String::new(), total_cents: 1 };
    let eventless =
        Vec::from_iter((0..20).map(|number| Commit::new(format!("order-{number}"), 1, time(), &order).unwrap()));
    assert_mentions(sink.replace(&eventless).await.unwrap_err(), &["another shard", "`on_cluster`"]);
    connect_with(second, shards.options.clone()).await.replace(&eventless).await.unwrap();
    assert_eq!(final_counts(first).await, [20, 20, 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: `.ci/run` runs it"]
async fn shards_are_followed_through_either_server_and_erased_on_each() {
    let mut shards = Shards::start();
    shards.options = shards.options.followed(true);
    shards.migrate::<Order>().await;
    shards.merges("STOP").await;
    let journal = Journal::default();
    let mut sinks = Vec::new();
    for (db, start) in shards.dbs.iter().zip([0, 25]) {
        journal.append(commits(start..start + 25));
        let sink = connect_with(db, shards.options.clone()).await;
        let follower = sink.follow(journal.clone(), orders(0)).unwrap();
        follower.caught_up().await.unwrap();
        follower.shutdown().await.unwrap();
        sinks.push(sink);
    }
    assert_eq!(counts(&shards.dbs[0]).await, [50, 50, 100]);
    assert_mentions(sinks[0].follow(journal, orders(1)).unwrap().caught_up().await.unwrap_err(), &["`on_cluster`"]);

    shards.merges("START").await;
    let all = || (0..50).map(|number| ("", format!("order-{number}")));
    assert_mentions(sinks[0].erase_many(all()).await.unwrap_err(), &["another shard"]);
    sinks[1].erase_many(all()).await.unwrap();
    assert_eq!(counts(&shards.dbs[0]).await, [0, 0, 0]);
}

#[tokio::test]
async fn every_kind_of_view_reads_all_shards() {
    let shards = Shards::start();
    shards.migrate::<Typed>().await;
    let sink = connect_with(&shards.dbs[0], shards.options.clone().ddl(DdlMode::Validate)).await;
    for numbers in [0..20, 10..30] {
        sink.write(&Vec::from_iter(numbers.map(|number| typed_commit(&number.to_string())))).await.unwrap();
    }
    for db in &shards.dbs {
        assert_eq!(db.query(EACH_VIEW).await, "150\t150\t150\t30");
    }
}

#[tokio::test]
async fn an_old_row_on_any_shard_fails_its_column_and_is_in_the_plan() {
    let shards = Shards::start();
    shards.migrate::<Earlier>().await;
    let earlier = connect_with(&shards.dbs[0], shards.options.clone().ddl(DdlMode::Validate)).await;
    let old = Earlier { keys: serde_json::json!({ "total_cents": 20.0, "lines": [{ "sku": 1 }] }) };
    let commit =
        |id: u8| Commit::new(id.to_string(), 1, time(), &old)?.event("Paid", 1, &serde_json::json!({ "amount": 1 }));
    earlier.write(&Vec::from_iter((0..20).map(|id| commit(id).unwrap()))).await.unwrap();

    let plan = Sink::<Typed>::plan_for(shards.dbs[1].client(), shards.options.clone()).await.unwrap();
    assert_mentions(plan, &["`total_cents` fails on 20 of 20", "`sku` fails on 20 of 20", "`cents` fails on 20 of 20"]);
    shards.migrate::<Typed>().await;
    for (column, view) in [
        ("total_cents", "state_flat"),
        ("total_cents", "state_at(at = 4000000000)"),
        ("sku", "history_flat__lines"),
        ("cents", "event_paid"),
    ] {
        assert_eq!(read(&shards.dbs[0], &format!("SELECT max({column}) FROM $db.sales_order_{view}")).await, FAILS);
        assert_eq!(read(&shards.dbs[0], &format!("SELECT count() FROM $db.sales_order_{view}")).await, "20");
    }
}
