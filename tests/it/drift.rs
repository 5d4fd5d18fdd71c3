//! Finding how a live schema differs, and fixing it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use clickhouse_sink::DifferenceKind::{self, *};
use clickhouse_sink::{Catalog, ClickHouseSink, DdlMode, Drift, Sink, SinkOptions, Step};
use serde::Serialize;
use test_server::{Database, Proxy, Server};

use crate::support::*;

/// What `Auto` does about a difference.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Auto {
    Fixes,
    Tolerates,
    Fails,
}

/// Fills the tables and damages the schema. `Validate` must name exactly these differences and change
/// nothing; `Auto` must do as given; and the plan must fix the rest and keep the rows.
async fn check(damage: &[&str], differences: &[(DifferenceKind, &str)], auto: Auto) {
    let db = Database::new();
    let options = options(&db).history_ttl(36_500 * DAY);
    let sink = connect_with(&db, options.clone()).await;
    sink.write(&commits(0..3)).await.unwrap();
    for statement in damage {
        db.query(&statement.replace('@', "$db.sales_order_")).await;
    }

    let damaged = objects(&db).await;
    let error = Sink::<Order>::connect(db.client(), options.clone().ddl(DdlMode::Validate)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), differences, "{error}");
    let plan = Sink::<Order>::plan_for(db.client(), options.clone()).await.unwrap();
    assert_eq!(plan.steps().iter().any(Step::is_destructive), auto != Auto::Fixes, "{plan}");
    assert_eq!(objects(&db).await, damaged);

    let connected = Sink::<Order>::connect(db.client(), options).await;
    assert_eq!(connected.is_err(), auto == Auto::Fails, "{connected:?}");
    if auto != Auto::Fixes {
        assert_eq!(objects(&db).await, damaged);
        run_script(&db, &plan).await;
    }
    assert_eq!(sink.drift().await.unwrap().differences(), []);
    sink.write(&commits(3..4)).await.unwrap();
    assert_eq!(final_counts(&db).await, [4, 4, 8]);
}

/// Puts a table with this engine and these keys in the place of one of ours.
fn recreate(table: &str, engine: &str) -> [String; 4] {
    [
        format!(
            r#"CREATE TABLE @other AS @{table} ENGINE = {engine} COMMENT 'clickhouse-sink storage/1 ["sales","order"]'"#
        ),
        format!("INSERT INTO @other SELECT * FROM @{table}"),
        format!("DROP TABLE @{table}"),
        format!("RENAME TABLE @other TO @{table}"),
    ]
}

#[tokio::test]
async fn missing_objects_are_listed_in_one_error_and_made_again() {
    let damage = ["DROP TABLE @events", "DROP VIEW @state_mv", "DROP VIEW @state_flat"];
    check(&damage, &["events", "state_mv", "state_flat"].map(|name| (MissingObject, name)), Auto::Fixes).await;
}

#[tokio::test]
async fn a_missing_column_is_added() {
    let damage = ["DROP VIEW @state_mv", "ALTER TABLE @state DROP COLUMN headers"];
    check(&damage, &[(MissingColumn, "state"), (MissingObject, "state_mv")], Auto::Fixes).await;
}

#[tokio::test]
async fn a_wrong_type_is_left_to_an_operator() {
    let damage = ["ALTER TABLE @events MODIFY COLUMN payload LowCardinality(String)"];
    check(&damage, &[(ColumnType, "events")], Auto::Fails).await;
    let damage = ["ALTER TABLE @events MODIFY COLUMN request_id String MATERIALIZED 'none'"];
    check(&damage, &[(ColumnType, "events")], Auto::Fails).await;
    let damage = ["ALTER TABLE @events MODIFY COLUMN request_id Nullable(String)"];
    check(&damage, &[(ColumnType, "events")], Auto::Fails).await;
}

#[tokio::test]
async fn a_wrong_type_in_a_key_takes_a_new_table_each_time() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&commits(0..3)).await.unwrap();
    for (right, wrong) in [("version UInt64", "version UInt32"), ("DateTime64(3, 'UTC')", "DateTime('UTC')")] {
        let create = sink.schema().ddl().into_iter().find(|sql| sql.contains("sequence UInt32")).unwrap();
        db.query("DROP TABLE $db.sales_order_events").await;
        db.query(&create.replace(right, wrong)).await;
        sink.catch_up().await.unwrap();
        assert_eq!(kinds(&sink.drift().await.unwrap()), [(ColumnType, "events")]);

        run_script(&db, &sink.plan().await.unwrap()).await;
        assert_eq!(sink.drift().await.unwrap().differences(), []);
        assert_eq!(counts(&db).await, [3, 3, 6]);
    }
}

#[tokio::test]
async fn the_plan_that_takes_a_view_over_gives_it_its_stored_columns() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, stored)]
    struct Stored {
        total_cents: u64,
    }

    const TOTAL: &str = "SELECT sum(total_cents) FROM $db.sales_order_state_flat";
    let db = Database::new();
    let old = connect(&db).await;
    old.write(&commits(0..3)).await.unwrap();
    db.query("CREATE OR REPLACE VIEW $db.sales_order_state_flat AS SELECT 1").await;
    run_script(&db, &Sink::<Stored>::plan_for(db.client(), options(&db)).await.unwrap()).await;
    assert_eq!(db.query(TOTAL).await, "300");

    // The older writer makes the table again, without the column that the newer view reads.
    db.query("DROP TABLE $db.sales_order_state").await;
    old.check().await.unwrap();
    assert_eq!(kinds(&old.drift().await.unwrap()), [(MissingColumn, "state_flat")]);
    run_script(&db, &old.plan().await.unwrap()).await;
    assert_eq!(db.query(TOTAL).await, "300");
}

#[tokio::test]
async fn a_wrong_engine_or_key_takes_a_new_table() {
    let cases = [
        ("state", "MergeTree ORDER BY (tenant_id, aggregate_id)", Engine),
        ("state", "ReplacingMergeTree(commit_time) ORDER BY (tenant_id, aggregate_id)", Engine),
        ("state", "ReplacingMergeTree(version) ORDER BY aggregate_id", SortingKey),
        (
            "state_events",
            "ReplacingMergeTree PARTITION BY tenant_id ORDER BY (tenant_id, aggregate_id, version)",
            PartitionKey,
        ),
    ];
    for (table, engine, kind) in cases {
        check(&recreate(table, engine).each_ref().map(String::as_str), &[(kind, table)], Auto::Fails).await;
    }
}

#[tokio::test]
async fn auto_lengthens_a_sinks_ttl_and_leaves_any_other() {
    let by_a_sink = "toDateTime(commit_time) + toIntervalSecond(least(1728000000, 4294967295 - toUInt32(commit_time)))";
    check(&[&format!("ALTER TABLE @events MODIFY TTL {by_a_sink}")], &[(Ttl, "events")], Auto::Fixes).await;
    let by_an_operator = ["ALTER TABLE @events MODIFY TTL toDateTime(commit_time) + INTERVAL 20000 DAY"];
    check(&by_an_operator, &[(Ttl, "events")], Auto::Tolerates).await;
    check(&["ALTER TABLE @events REMOVE TTL"], &[(Ttl, "events")], Auto::Tolerates).await;
    let custom = ["ALTER TABLE @events MODIFY TTL toDateTime(commit_time) + INTERVAL 50 YEAR WHERE version > 9"];
    check(&custom, &[(Ttl, "events")], Auto::Tolerates).await;
}

#[tokio::test]
async fn a_ttl_on_the_state_is_left_to_the_operator() {
    let damage = ["ALTER TABLE @state MODIFY TTL toDateTime(commit_time) + INTERVAL 20000 DAY"];
    check(&damage, &[(Ttl, "state")], Auto::Fails).await;
}

#[tokio::test]
async fn auto_widens_a_window_and_never_narrows_one() {
    for (window, auto) in [(0, Auto::Fixes), (999, Auto::Fixes), (1001, Auto::Tolerates)] {
        let damage = format!("ALTER TABLE @state MODIFY SETTING non_replicated_deduplication_window = {window}");
        check(&[&damage], &[(DeduplicationWindow, "state")], auto).await;
    }
}

#[tokio::test]
async fn a_materialized_view_that_reads_or_fills_something_else_is_named() {
    let select = "SELECT commit_id, tenant_id, aggregate_id, version, commit_time, deleted, command_type, \
                  state_fingerprint, command_id, request_id, correlation_id, causation_id, headers, state \
                  FROM @state_events";
    for view in [format!("TO @state AS {select} WHERE NOT deleted"), format!("TO @other AS {select}")] {
        let create = format!("CREATE MATERIALIZED VIEW @state_mv {view}");
        let damage = ["CREATE TABLE @other AS @state", "DROP VIEW @state_mv", &create];
        check(&damage, &[(MaterializedView, "state_mv")], Auto::Fails).await;
    }
}

#[tokio::test]
async fn a_table_without_an_owner_is_not_adopted_unasked() {
    check(&["ALTER TABLE @state MODIFY COMMENT 'ours'"], &[(Owner, "state")], Auto::Fails).await;
}

#[tokio::test]
async fn anothers_tables_and_a_later_format_are_never_touched() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "Sales", aggregate = "order", revision = 9)]
    struct Namesake {}

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order_state")]
    struct Overlapping {}

    let db = Database::new();
    let running = connect::<Order>(&db).await;
    let before = objects(&db).await;
    let error = Sink::<Namesake>::connect(db.client(), options(&db)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), ["state_events", "state", "events"].map(|name| (Owner, name)));
    assert_mentions(error, &["belongs to sales/order"]);
    let error = Sink::<Overlapping>::connect(db.client(), options(&db)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), [(Owner, "state_events")]);
    assert_eq!(objects(&db).await, before);

    db.query("ALTER TABLE $db.sales_order_state MODIFY COMMENT 'clickhouse-sink storage/2 new'").await;
    assert_eq!(kinds(running.check().await.unwrap_err().drift().unwrap()), [(StorageFormat, "state")]);
    assert_mentions(running.write(&commits(0..1)).await.unwrap_err(), &["upgrade clickhouse-sink"]);
    assert_mentions(running.plan().await.unwrap(), &["-- No SQL mends this"]);
    assert_eq!(counts(&db).await, [0, 0, 0]);
}

#[tokio::test]
async fn what_an_operator_adds_is_no_drift() {
    let db = Database::new();
    let options = options(&db).history_ttl(36_500 * DAY);
    let sink = connect_with(&db, options.clone()).await;
    for change in [
        "state_events ADD COLUMN loaded_at DateTime DEFAULT now() FIRST",
        "state ADD COLUMN note String",
        "state MODIFY COLUMN state String CODEC(ZSTD(3))",
        "events ADD INDEX by_name event_name TYPE set(100) GRANULARITY 4",
        "events MODIFY SETTING merge_with_ttl_timeout = 600",
    ] {
        db.query(&format!("ALTER TABLE $db.sales_order_{change}")).await;
    }
    connect_with::<Order>(&db, options.ddl(DdlMode::Validate)).await;
    sink.write(&commits(0..1)).await.unwrap();
    assert_eq!(counts(&db).await, [1, 1, 2]);
}

#[tokio::test]
async fn validate_creates_nothing_in_an_empty_server() {
    let db = Database::new();
    let error = Sink::<Order>::connect(db.client(), options(&db).ddl(DdlMode::Validate)).await.unwrap_err();
    assert_eq!(error.drift().unwrap().differences().len(), 7, "{error}");
    assert_eq!(db.query("SELECT count() FROM system.databases WHERE name = '$db'").await, "0");

    run_script(&db, &Sink::<Order>::plan_for(db.client(), options(&db)).await.unwrap()).await;
    connect_with::<Order>(&db, options(&db).ddl(DdlMode::Validate)).await;
}

#[tokio::test]
async fn clouds_engine_is_no_drift() {
    let db = Database::new();
    let sink = connect::<Order>(&db).await;
    let answer = db.query(&Catalog::query(sink.schema())).await;
    let cloud = answer
        .replace(
            "ReplacingMergeTree(version)",
            "ReplacingMergeTree('/clickhouse/tables/{uuid}/{shard}', '{replica}', version)",
        )
        .replace("ReplacingMergeTree PART", "ReplacingMergeTree('/clickhouse/tables/{uuid}/{shard}', '{replica}') PART")
        .replace("ReplacingMergeTree", "SharedReplacingMergeTree");
    assert_eq!(cloud.matches("{replica}").count(), 3);
    assert_eq!(Drift::between(sink.schema(), &cloud.parse().unwrap()).differences(), []);

    let wrong = cloud.replace("'{replica}', version", "'{replica}', commit_time").parse().unwrap();
    assert_eq!(kinds(&Drift::between(sink.schema(), &wrong)), [(Engine, "state")]);
}

/// Writes two versions of three orders, the second while both materialized views are gone.
async fn leave_a_gap(db: &Database, options: SinkOptions) -> Sink<Order> {
    connect::<Order>(db).await;
    let sink = connect_with(db, options).await;
    let unchecked = connect_with(db, sink.schema().options().clone().ddl(DdlMode::None)).await;
    stop_merges(db).await;
    unchecked.write(&["a", "b", "c"].map(|id| commit(id, 1))).await.unwrap();
    db.query("DROP VIEW $db.sales_order_state_mv").await;
    db.query("DROP VIEW $db.sales_order_events_mv").await;
    unchecked.write(&["a", "b", "c"].map(|id| commit_at(id, 2, time() + 40 * DAY))).await.unwrap();
    sink
}

async fn is_complete(db: &Database) -> bool {
    counts(db).await == [6, 6, 12] && db.query("SELECT sum(total_cents) FROM $db.sales_order_state_flat").await == "600"
}

#[tokio::test]
async fn auto_catches_up_on_its_own_at_the_interval() {
    let db = Database::new();
    let sink = leave_a_gap(&db, options(&db).check_interval(Duration::from_secs(1))).await;
    eventually("the gap is filled", async || is_complete(&db).await).await;
    sink.check().await.unwrap();
    assert!(!sink.needs_catch_up().await.unwrap());
    assert!(is_complete(&db).await);
}

#[tokio::test]
async fn validate_fails_without_a_materialized_view_and_then_says_that_it_needs_a_catch_up() {
    let db = Database::new();
    let sink = leave_a_gap(&db, options(&db).ddl(DdlMode::Validate)).await;
    sink.check().await.unwrap_err();
    assert_mentions(sink.write(&commits(0..1)).await.unwrap_err(), &["`sales_order_state_mv` is missing"]);

    for statement in sink.schema().ddl() {
        db.query(&statement).await;
    }
    sink.check().await.unwrap();
    assert!(sink.stats().needs_catch_up && sink.needs_catch_up().await.unwrap());
    for _ in 0..2 {
        sink.catch_up().await.unwrap();
        assert!(is_complete(&db).await);
    }
    assert!(!sink.stats().needs_catch_up && !sink.needs_catch_up().await.unwrap());
}

#[tokio::test]
async fn auto_notices_a_materialized_view_that_was_made_again_between_checks() {
    let db = Database::new();
    let sink = leave_a_gap(&db, options(&db)).await;
    for statement in sink.schema().ddl() {
        db.query(&statement).await;
    }
    sink.check().await.unwrap();
    assert!(is_complete(&db).await);
}

#[tokio::test]
async fn the_history_can_be_turned_on_later() {
    let db = Database::new();
    connect_with(&db, options(&db).history(false)).await.write(&commits(0..2)).await.unwrap();
    connect(&db).await.write(&commits(2..3)).await.unwrap();
    assert_eq!(counts(&db).await, [1, 3, 2]);
}

#[tokio::test]
async fn a_view_that_reads_the_database_of_its_old_name_is_replaced() {
    let (old, db) = (Database::new(), Database::new());
    connect_with(&old, options(&old).history(false)).await.write(&commits(0..2)).await.unwrap();
    old.query(&format!("RENAME DATABASE $db TO {}", db.name())).await;
    connect_with(&old, options(&old).history(false)).await.write(&commits(0..5)).await.unwrap();

    let options = options(&db).history(false);
    let error = Sink::<Order>::connect(db.client(), options.clone().ddl(DdlMode::Validate)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), [(ViewSource, "state_flat")]);
    connect_with::<Order>(&db, options).await;
    assert_eq!(db.query("SELECT count() FROM $db.sales_order_state_flat").await, "2");
}

#[tokio::test]
async fn an_operators_ttl_stays_under_manual_ttl_and_its_removal_is_explained() {
    let db = Database::new();
    let sink = connect::<Order>(&db).await;
    db.query("ALTER TABLE $db.sales_order_events MODIFY TTL toDateTime(commit_time) + INTERVAL 20000 DAY").await;
    assert_mentions(sink.plan().await.unwrap(), &["REMOVE TTL", "`manual_ttl(true)`"]);

    let before = objects(&db).await;
    for mode in [DdlMode::Auto, DdlMode::Validate] {
        connect_with::<Order>(&db, options(&db).manual_ttl(true).ddl(mode)).await;
    }
    assert_eq!(objects(&db).await, before);
}

#[tokio::test]
async fn asking_whether_a_catch_up_is_needed_starts_none() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&commits(0..1)).await.unwrap();
    db.query("TRUNCATE TABLE $db.sales_order_events").await;
    assert!(sink.needs_catch_up().await.unwrap());
    sink.check().await.unwrap();
    assert_eq!((counts(&db).await, sink.stats().needs_catch_up), ([1, 1, 0], true));
}

#[tokio::test]
async fn the_periodic_check_reads_the_catalog_only_after_a_change() {
    let (db, proxy) = (Database::embedded(), Proxy::start(Server::shared()).await);
    let options = options(&db).check_interval(Duration::from_millis(100));
    let _sink = Sink::<Order>::connect(proxy.client(), options).await.unwrap();
    let skipped = Arc::new(AtomicU8::new(0));
    let counter = Arc::clone(&skipped);
    proxy.decide(move |request| {
        match String::from_utf8_lossy(&request.body).contains("metadata_modification_time") {
            true => _ = counter.fetch_add(1, Ordering::Relaxed),
            false => counter.store(0, Ordering::Relaxed),
        }
        None
    });
    eventually("checks leave the catalog unread", async || skipped.load(Ordering::Relaxed) > 2).await;

    let times = "SELECT sum(toUInt32(metadata_modification_time)) FROM system.tables WHERE database = '$db'";
    let before = db.query(times).await;
    db.query("ALTER TABLE $db.sales_order_state MODIFY SETTING non_replicated_deduplication_window = 0").await;
    assert_ne!(db.query(times).await, before, "the server shows an `ALTER`");
    eventually("the window is back", async || !objects(&db).await.contains("window = 0")).await;
}
