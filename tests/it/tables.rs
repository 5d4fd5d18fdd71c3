//! What a write leaves in the tables.

use std::time::SystemTime;

use clickhouse_sink::{Commit, DdlMode, ErrorKind, ObjectKind, Sink};
use test_server::Database;

use crate::support::*;

#[tokio::test]
async fn a_commit_fills_three_tables_and_a_repeat_counts_once() {
    let db = Database::new();
    let sink = connect(&db).await;
    stop_merges(&db).await;
    sink.write(&[commit("a", 1)]).await.unwrap();
    assert_eq!(counts(&db).await, [1, 1, 2]);
    for sink in [sink, connect(&db).await] {
        sink.write(&[commit("a", 1)]).await.unwrap();
        assert_eq!(final_counts(&db).await, [1, 1, 2]);
    }
}

#[tokio::test]
async fn every_column_of_a_commit_arrives() {
    let db = Database::new();
    let sink = connect(&db).await;
    let commit = commit("a", 7).tenant_id("acme").deleted(true).command_type("Pay").command_id("c").request_id("r");
    let commit = commit.correlation_id("co").causation_id("ca").header("z", "old").header("k", "v").header("z", "new");
    sink.write(&[commit]).await.unwrap();

    let state = format!(
        "acme/a@7\tacme\ta\t7\t2023-11-14 22:13:20.123\ttrue\tPay\t{}\tc\tr\tco\tca\t{{'k':'v','z':'new'}}\t{}",
        sink.schema().flat_fingerprint(),
        r#"{"customer":"buyer of a","total_cents":700}"#,
    );
    assert_eq!(db.query("SELECT * FROM $db.sales_order_state").await, state);
    assert_eq!(
        db.query("SELECT * FROM $db.sales_order_state_events").await,
        state + "\t[('Priced','1','7'),('Paid','2','null')]"
    );
    assert_eq!(
        db.query("SELECT * FROM $db.sales_order_events ORDER BY sequence").await,
        "acme/a@7\tacme\ta\t7\t1\tPriced\t1\t7\t2023-11-14 22:13:20.123\tPay\tc\tr\tco\tca\n\
         acme/a@7\tacme\ta\t7\t2\tPaid\t2\tnull\t2023-11-14 22:13:20.123\tPay\tc\tr\tco\tca"
    );
    assert_eq!(
        db.query("SELECT * FROM $db.sales_order_state_flat").await,
        "acme/a@7\tacme\ta\t7\t2023-11-14 22:13:20.123\ttrue\tbuyer of a\t700"
    );
}

#[tokio::test]
async fn a_commit_without_events_and_an_empty_write_are_fine() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&[]).await.unwrap();
    write(&sink, "a", &Order { customer: String::new(), total_cents: 1 }).await;
    assert_eq!(counts(&db).await, [1, 1, 0]);
    assert!(!sink.needs_catch_up().await.unwrap());
}

#[tokio::test]
async fn a_replay_in_another_batch_counts_once_with_final() {
    let db = Database::new();
    let sink = connect(&db).await;
    stop_merges(&db).await;
    sink.write(&commits(0..2)).await.unwrap();
    sink.write(&commits(1..3)).await.unwrap();
    assert_eq!(counts(&db).await, [4, 4, 8]);
    assert_eq!(final_counts(&db).await, [3, 3, 6]);
    assert_eq!(db.query("SELECT count() FROM $db.sales_order_state_flat").await, "3");
}

#[tokio::test]
async fn a_replay_past_the_window_counts_once_with_final() {
    let db = Database::new();
    let sink = connect_with(&db, options(&db).deduplication_window(1)).await;
    stop_merges(&db).await;
    for id in ["a", "b", "a"] {
        sink.write(&[commit(id, 1)]).await.unwrap();
    }
    assert_eq!(counts(&db).await, [3, 3, 6]);
    assert_eq!(final_counts(&db).await, [2, 2, 4]);
}

#[tokio::test]
async fn the_highest_version_is_the_state_whatever_the_order() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&[commit("a", 2)]).await.unwrap();
    sink.write(&[commit("a", 5), commit("a", 3)]).await.unwrap();
    sink.write(&[commit_at("a", 4, time() + 400 * DAY)]).await.unwrap();
    assert_eq!(db.query("SELECT version, total_cents FROM $db.sales_order_state_flat").await, "5\t500");
    assert_eq!(final_counts(&db).await, [4, 1, 8]);
}

#[tokio::test]
async fn tenants_stay_apart() {
    let db = Database::new();
    let sink = connect(&db).await;
    let commits = [("x", "a", 1), ("y", "a", 2), ("x/", "a", 3), ("x", "/a", 3)];
    sink.write(&commits.map(|(tenant, id, version)| commit(id, version).tenant_id(tenant))).await.unwrap();
    assert_eq!(
        db.query("SELECT tenant_id, aggregate_id, total_cents FROM $db.sales_order_state_flat ORDER BY 1, 2").await,
        "x\t/a\t300\nx\ta\t100\nx/\ta\t300\ny\ta\t200"
    );
}

#[tokio::test]
async fn the_server_has_exactly_what_is_expected() {
    let db = Database::new();
    let sink = connect::<Order>(&db).await;
    let expected = sink.schema().expected();
    assert_eq!(db.query("SELECT count() FROM system.tables WHERE database = '$db'").await, "6");
    assert_eq!(expected.len(), 6);
    for object in expected {
        let name = &object.name;
        let sql = format!("SELECT engine FROM system.tables WHERE database = '$db' AND name = '{name}'");
        let kind = match db.query(&sql).await.as_str() {
            "ReplacingMergeTree" => ObjectKind::Table,
            "MaterializedView" => ObjectKind::MaterializedView,
            "View" => ObjectKind::View,
            other => panic!("{name} is a {other:?}"),
        };
        assert_eq!(object.kind, kind);
        if kind != ObjectKind::MaterializedView {
            let sql = format!("SELECT name, type FROM system.columns WHERE database = '$db' AND table = '{name}'");
            let columns: Vec<_> = object.columns.iter().map(|(name, ty)| format!("{name}\t{ty}")).collect();
            assert_eq!(db.query(&(sql + " ORDER BY position")).await, columns.join("\n"));
        }
    }
}

#[tokio::test]
async fn the_ttl_empties_the_history_and_leaves_the_state() {
    let db = Database::new();
    let sink = connect_with(&db, options(&db).history_ttl(30 * DAY)).await;
    let expire = async || {
        for table in ["state_events", "state", "events"] {
            db.query(&format!("OPTIMIZE TABLE $db.sales_order_{table} FINAL")).await;
        }
    };
    sink.write(&[commit("old", 1)]).await.unwrap();
    expire().await;
    assert_eq!(counts(&db).await, [0, 1, 0]);

    sink.write(&[commit_at("young", 1, SystemTime::now() - 29 * DAY)]).await.unwrap();
    expire().await;
    assert_eq!(counts(&db).await, [1, 2, 2]);
}

#[tokio::test]
async fn a_ttl_that_ends_after_2106_deletes_nothing() {
    let db = Database::new();
    let sink = connect_with(&db, options(&db).history_ttl(100 * 365 * DAY)).await;
    sink.write(&[commit("a", 1)]).await.unwrap();
    db.query("OPTIMIZE TABLE $db.sales_order_state_events FINAL").await;
    db.query("OPTIMIZE TABLE $db.sales_order_events FINAL").await;
    assert_eq!(counts(&db).await, [1, 1, 2]);
}

#[tokio::test]
async fn without_the_history_there_are_two_objects() {
    let db = Database::new();
    let sink = connect_with(&db, options(&db).history(false)).await;
    assert_eq!(sink.schema().target(), "sales_order_state");
    assert_eq!(db.query("SHOW TABLES FROM $db").await, "sales_order_state\nsales_order_state_flat");

    db.query("SYSTEM STOP MERGES $db.sales_order_state").await;
    sink.write(&[commit("a", 1), commit("a", 2)]).await.unwrap();
    assert_eq!(db.query("SELECT count() FROM $db.sales_order_state").await, "1");
    assert_eq!(db.query("SELECT total_cents FROM $db.sales_order_state_flat").await, "200");
}

#[tokio::test]
async fn the_ddl_can_run_any_number_of_times() {
    let db = Database::new();
    let sink = connect_with(&db, options(&db).history_ttl(36_500 * DAY)).await;
    sink.write(&[commit("a", 1)]).await.unwrap();
    let before = objects(&db).await;
    for statement in sink.schema().ddl() {
        db.query(&statement).await;
    }
    assert_eq!(objects(&db).await, before);
    assert_eq!(counts(&db).await, [1, 1, 2]);
}

#[tokio::test]
async fn the_mode_none_creates_nothing() {
    let db = Database::new();
    let sink = connect_with(&db, options(&db).ddl(DdlMode::None)).await;
    assert_eq!(db.query("SELECT count() FROM system.databases WHERE name = '$db'").await, "0");
    let error = sink.write(&[commit("a", 1)]).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Rejected, Some(81)), "{error}");
}

#[tokio::test]
async fn a_client_may_name_the_database_that_is_yet_to_be_created() {
    let db = Database::new();
    let sink = Sink::connect(db.client().with_database(db.name()), options(&db)).await.unwrap();
    let commits: [Commit<Order>; 1] = [commit("a", 1)];
    sink.write(&commits).await.unwrap();
    assert_eq!(counts(&db).await, [1, 1, 2]);
}
