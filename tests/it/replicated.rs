//! The statements for replicated tables and `ON CLUSTER`, as the server's own parser reads them. What runs
//! against a ZooKeeper is in `tests/zookeeper`.

use clickhouse_sink::{Catalog, ClickHouseSink, DifferenceKind, Drift, FlatLineage, Plan, SinkSchema, Topology};
use serde::Serialize;
use test_server::Database;

use crate::support::*;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 1, stored)]
struct Stored {
    total_cents: u64,
}

async fn parsed(db: &Database, sql: &str) -> String {
    db.query(&format!("SELECT formatQuerySingleLine(unhex('{}'))", hex::encode(sql))).await
}

#[tokio::test]
async fn the_ddl_parses_in_every_topology() {
    let db = Database::new();
    let cluster = "it's {main}";
    let topologies = [
        (Topology::replicated(), false, 0),
        (Topology::replicated().on_cluster(cluster), true, 0),
        (Topology::sharded_replicated(cluster).on_cluster(cluster).insert_quorum(2), true, 3),
    ];
    for (topology, is_on_cluster, distributed) in topologies {
        let schema = SinkSchema::of::<Stored>(&options(&db).history_ttl(DAY).topology(topology)).unwrap();
        let mut script = String::new();
        for statement in schema.ddl().into_iter().chain([schema.flat_view(&FlatLineage::default())]) {
            let statement = parsed(&db, &statement).await;
            assert_eq!(statement.contains(" ON CLUSTER `it's {main}` "), is_on_cluster, "{statement}");
            script += &statement;
        }
        let count = |text| script.matches(text).count();
        assert_eq!([count("= ReplicatedReplacingMergeTree"), count(" replicated_deduplication_window = 1000")], [3, 3]);
        assert_eq!([count("= Distributed("), count("non_replicated")], [distributed, 0]);
        assert_mentions(parsed(&db, &Catalog::query_with_parts(&schema)).await, &["system.tables"]);
    }
}

#[tokio::test]
async fn plain_tables_are_drift_for_a_replicated_writer_and_the_plan_parses() {
    let db = Database::new();
    let plain = connect(&db).await;
    plain.write(&commits(0..1)).await.unwrap();
    let catalog = db.query(&Catalog::query(plain.schema())).await.parse().unwrap();

    let schema = SinkSchema::of::<Order>(&options(&db).topology(Topology::replicated().on_cluster("main"))).unwrap();
    let engines = ["state_events", "state", "events"].map(|table| (DifferenceKind::Engine, table));
    assert_eq!(kinds(&Drift::between(&schema, &catalog)), engines);
    let plan = Plan::new(&schema, &catalog);
    assert!(!plan.is_empty());
    for step in plan.steps() {
        let statement = parsed(&db, step.sql()).await;
        assert!(statement.starts_with("INSERT") || statement.contains(" ON CLUSTER main"), "{statement}");
    }
}

/// The server's real answer, with the engines and the setting as ClickHouse's manual shows them.
#[tokio::test]
async fn replicated_engines_are_no_drift_for_a_replicated_writer() {
    let db = Database::new();
    let answer = db.query(&Catalog::query(connect::<Order>(&db).await.schema())).await;
    let replica = "ReplacingMergeTree('/clickhouse/tables/{uuid}/{shard}', '{replica}'";
    let answer = answer
        .replace("ReplacingMergeTree(version", &format!("{replica}, version"))
        .replace("ReplacingMergeTree PARTITION", &format!("{replica}) PARTITION"))
        .replace("non_replicated", "replicated");
    assert_eq!(answer.matches("{replica}").count(), 3);

    let schema = SinkSchema::of::<Order>(&options(&db).topology(Topology::replicated())).unwrap();
    for engine in ["ReplicatedReplacingMergeTree", "SharedReplacingMergeTree"] {
        let forgetful = answer.replace("ReplacingMergeTree", engine);
        let drift = Drift::between(&schema, &forgetful.parse().unwrap());
        assert_eq!(
            kinds(&drift),
            ["state_events", "state", "events"].map(|name| (DifferenceKind::DeduplicationWindow, name))
        );

        let whole =
            forgetful.replace("window = 1000", "window = 1000, replicated_deduplication_window_seconds = 604800");
        assert_eq!(Drift::between(&schema, &whole.parse().unwrap()).differences(), []);
    }
}

#[tokio::test]
async fn the_typed_views_and_the_followers_table_parse_on_a_cluster() {
    let db = Database::new();
    let topology = Topology::sharded_replicated("main").on_cluster("main");
    let options = options(&db).topology(topology).followed(true).definer_views(true);
    let schema = SinkSchema::of::<crate::view_upgrades::Typed>(&options).unwrap();
    let views = schema.views().map(|view| schema.view_sql(view, &FlatLineage::default()));
    let statements = Vec::from_iter(schema.ddl().into_iter().chain(views));
    assert_eq!(statements.len(), 17);
    for statement in statements {
        assert_mentions(parsed(&db, &statement).await, &[" ON CLUSTER main "]);
    }
}
