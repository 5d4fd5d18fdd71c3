//! Replicated DDL, drift and plans.
//!
//! The build of 26.11 leaves replicated tables read-only and runs no `ON CLUSTER`. So nothing is inserted,
//! no column is modified, and a statement with `ON CLUSTER` is run on each server without that clause.

use clickhouse_sink::{ClickHouseSink, DdlMode, DifferenceKind, ErrorKind, Plan, Sink, SinkOptions, Topology};
use serde::Serialize;
use test_server::Database;

use crate::cluster::replicas;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", stored)]
struct Order {
    total_cents: u64,
    coupon: Option<String>,
}

/// A later release, which no longer has one of the stored columns.
#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 1, stored)]
struct Later {
    total_cents: u64,
}

fn options(topology: Topology) -> SinkOptions {
    SinkOptions::new("analytics").topology(topology)
}

fn on_cluster() -> SinkOptions {
    options(Topology::replicated().on_cluster("main"))
}

/// Runs the plan on one server. `ON CLUSTER` would give each new table a UUID, so this does.
async fn run(db: &Database, plan: &Plan) {
    for step in plan.steps().iter().filter(|step| !step.sql().contains("MODIFY COLUMN")) {
        let is_new_table = step.sql().starts_with("CREATE TABLE") && !step.sql().contains(" UUID '");
        let uuid = format!(" UUID '{:08x}-0000-4000-8000-000000000000'", fastrand::u32(..));
        db.query(&step.sql().replacen(" ON CLUSTER 'main'", if is_new_table { &uuid } else { "" }, 1)).await;
    }
}

/// How many tables have the same path in ZooKeeper on both servers, and so are replicas of each other.
async fn shared_tables([first, second]: &[Database; 2]) -> usize {
    let sql = "SELECT zookeeper_path FROM system.replicas WHERE database = '$db'";
    let (ours, theirs) = (first.query(sql).await, second.query(sql).await);
    ours.lines().filter(|path| theirs.lines().any(|other| other == *path)).count()
}

#[tokio::test]
async fn a_replica_can_be_added_to_a_stored_state_and_has_no_drift() {
    let (_running, databases) = replicas::<2>("{database}/{table}").await;
    for db in &databases {
        let options = options(Topology::replicated());
        Sink::<Order>::connect(db.client(), options.clone()).await.unwrap();
        let sink = Sink::<Order>::connect(db.client(), options.ddl(DdlMode::Validate)).await.unwrap();
        assert_eq!(sink.plan().await.unwrap().to_string(), "-- Nothing to do.\n");
    }
    assert_eq!(shared_tables(&databases).await, 3);

    let error = Sink::<Order>::connect(databases[0].client(), options(Topology::single())).await.unwrap_err();
    assert!(error.drift().unwrap().differences().iter().all(|found| found.kind() == DifferenceKind::Engine), "{error}");
}

#[tokio::test]
async fn a_new_replica_joins_the_tables_of_the_others_with_all_their_columns() {
    let (_running, [first, second]) = replicas("{uuid}/{shard}").await;
    run(&first, &Sink::<Order>::plan_for(first.client(), on_cluster()).await.unwrap()).await;
    run(&second, &Sink::<Later>::plan_for(second.client(), on_cluster()).await.unwrap()).await;
    assert_eq!(shared_tables(&[first, second]).await, 3);
}

#[tokio::test]
async fn replicas_with_tables_of_their_own_are_drift() {
    let (_running, databases) = replicas::<2>("{uuid}/{shard}").await;
    let plan = Sink::<Order>::plan_for(databases[0].client(), on_cluster()).await.unwrap();
    for db in &databases {
        run(db, &plan).await;
    }
    assert_eq!(shared_tables(&databases).await, 0);
    let error = Sink::<Order>::connect(databases[0].client(), on_cluster()).await.unwrap_err();
    assert_eq!(error.to_string().matches("does not replicate with them").count(), 3, "{error}");
}

#[tokio::test]
async fn no_plain_database_is_created_for_tables_that_need_a_replicated_one() {
    let (_running, [db, _]) = replicas("{uuid}/{shard}").await;
    let connect = async || Sink::<Order>::connect(db.client(), options(Topology::replicated())).await.unwrap_err();
    assert_eq!(connect().await.kind(), ErrorKind::Options);
    assert_eq!(db.query("EXISTS DATABASE $db").await, "0");

    db.query("CREATE DATABASE $db").await;
    let error = connect().await;
    assert!(error.to_string().contains("add `on_cluster`"), "{error}");
}
