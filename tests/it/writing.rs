//! How `write` splits and reports inserts. Faults on the way are in `own_server`.

use std::time::Duration;

use clickhouse_sink::{Commit, DdlMode, ErrorKind, Sink};
use test_server::Database;

use crate::support::*;

#[tokio::test]
async fn ten_years_of_history_go_in_one_call() {
    let db = Database::new();
    let sink = connect(&db).await;
    stop_merges(&db).await;
    let mut commits: Vec<_> = (0..366).map(|step| commit_at("a", 1 + step, time() - 10 * DAY * step as u32)).collect();
    fastrand::Rng::with_seed(4).shuffle(&mut commits);
    sink.write(&commits).await.unwrap();
    let [history, _, events] = counts(&db).await;
    assert_eq!([history, events], [366, 732]);
    assert_eq!(db.query("SELECT uniqExact(_partition_id) FROM $db.sales_order_events").await, "121");
    assert_eq!(db.query("SELECT version FROM $db.sales_order_state_flat").await, "366");
}

#[tokio::test]
async fn many_bytes_are_split() {
    let db = Database::new();
    let sink = connect(&db).await;
    let order = Order { customer: "x".repeat(15 << 20), total_cents: 1 };
    let commit = Commit::new("a", 1, time(), &order).unwrap();
    sink.write(&["1", "2", "3", "4", "5"].map(|tenant| commit.clone().tenant_id(tenant))).await.unwrap();
    assert_eq!(sink.stats().inserts, 2);
    let sizes = db.query("SELECT count(), min(length(customer)) FROM $db.sales_order_state_flat").await;
    assert_eq!(sizes, format!("5\t{}", 15 << 20));
}

#[tokio::test]
async fn a_commit_that_grew_too_large_stops_the_call_before_anything_is_sent() {
    let db = Database::new();
    let sink = connect(&db).await;
    let error = sink.write(&[commit("a", 1), commit("b", 1).header("big", "x".repeat(17 << 20))]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Commit);
    assert_mentions(error, &["\"b\"", "16 MiB"]);
    assert_eq!(counts(&db).await, [0, 0, 0]);
}

#[tokio::test]
async fn commits_that_differ_anywhere_are_not_taken_for_a_retry() {
    let db = Database::new();
    let sink = connect(&db).await;
    stop_merges(&db).await;
    let one = || commit("a", 1);
    let variants = [one(), one().deleted(true), one().header("", ""), one().command_id("x"), one().request_id("x")];
    for commit in variants {
        sink.write(&[commit]).await.unwrap();
    }
    assert_eq!(counts(&db).await, [5, 5, 10]);
}

#[tokio::test]
async fn rows_that_were_deleted_by_hand_are_stored_when_written_again() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&commits(0..3)).await.unwrap();
    for table in ["state_events", "state", "events"] {
        db.query(&format!("ALTER TABLE $db.sales_order_{table} DELETE WHERE version = 1 SETTINGS mutations_sync = 1"))
            .await;
    }
    assert_eq!(counts(&db).await, [0, 0, 0]);
    sink.write(&commits(0..3)).await.unwrap();
    assert_eq!(counts(&db).await, [3, 3, 6]);
}

#[tokio::test]
async fn a_form_that_was_written_before_wins_again_even_if_the_application_seeds_its_generator() {
    let db = Database::new();
    let sink = connect(&db).await;
    for total_cents in [1, 2, 1] {
        fastrand::seed(7);
        write(&sink, "a", &Order { customer: String::new(), total_cents }).await;
        assert_eq!(db.query("SELECT total_cents FROM $db.sales_order_state_flat").await, total_cents.to_string());
    }
}

#[tokio::test]
async fn write_missing_writes_only_the_commits_that_a_table_lacks() {
    let db = Database::new();
    let sink = connect(&db).await;
    stop_merges(&db).await;
    assert_eq!(sink.write_missing(&[]).await.unwrap(), 0);
    sink.write(&commits(0..2)).await.unwrap();
    let with_a_repeat = [commits(0..5), commits(4..5)].concat();
    for (emptied, missing) in [(None, 3), (None, 0), (Some("state_events"), 5), (Some("state"), 5), (Some("events"), 5)]
    {
        if let Some(table) = emptied {
            db.query(&format!("TRUNCATE TABLE $db.sales_order_{table}")).await;
        }
        assert_eq!(sink.write_missing(&with_a_repeat).await.unwrap(), missing, "without {emptied:?}");
        // A replay also reaches the tables that have the commit.
        let counts = if emptied.is_some() { final_counts(&db).await } else { counts(&db).await };
        assert_eq!(counts, [5, 5, 10], "without {emptied:?}");
    }
    let oversized = commit("big", 1).header("big", "x".repeat(17 << 20));
    assert_eq!(sink.write_missing(&[oversized]).await.unwrap_err().kind(), ErrorKind::Commit);
}

#[tokio::test]
async fn a_servers_message_is_whole_whatever_the_table_is_called() {
    let db = Database::new().with_suffix("_authorization");
    let sink = connect_with(&db, options(&db).ddl(DdlMode::None)).await;
    assert_mentions(sink.write(&commits(0..1)).await.unwrap_err(), &[db.name(), "(UNKNOWN_DATABASE)"]);
}

#[tokio::test]
async fn a_refusal_fails_at_once_with_the_servers_code_and_message() {
    let db = Database::new();
    let sink = connect(&db).await;
    db.query("ALTER TABLE $db.sales_order_state_events ADD CONSTRAINT no_b CHECK aggregate_id != 'b'").await;

    let error = sink.write(&[commit("b", 1)]).await.unwrap_err();
    assert_eq!((error.kind(), error.code(), error.is_transient()), (ErrorKind::Rejected, Some(469), false));
    assert_mentions(error, &["no_b", "again is safe"]);

    sink.write(&commits(0..3)).await.unwrap();
    let stats = sink.stats();
    assert_eq!((stats.commits, stats.inserts, stats.retries, stats.failures), (3, 1, 0, 1));
    assert!((300..600).contains(&stats.bytes), "{stats:?}");
}

#[tokio::test]
async fn a_table_dropped_in_mid_run_gives_errors_until_it_is_repaired() {
    for table in ["state_events", "state", "events"] {
        let db = Database::new();
        let repairer = connect::<Order>(&db).await;
        let sink = connect_with(&db, options(&db).ddl(DdlMode::Validate)).await;
        sink.write(&commits(0..2)).await.unwrap();

        db.query(&format!("DROP TABLE $db.sales_order_{table}")).await;
        assert_eq!(sink.write(&commits(2..4)).await.unwrap_err().kind(), ErrorKind::Rejected);
        assert_mentions(sink.write(&commits(2..4)).await.unwrap_err(), &[&format!("`sales_order_{table}` is missing")]);
        assert_eq!(sink.stats().commits, 2);

        run_script(&db, &repairer.plan().await.unwrap()).await;
        sink.write(&commits(2..4)).await.unwrap();
        let history = if table == "state_events" { 2 } else { 4 };
        assert_eq!(final_counts(&db).await, [history, 4, 8], "after dropping {table}");
    }
}

#[tokio::test]
async fn auto_repairs_a_dropped_table_before_the_next_write() {
    let db = Database::new();
    let sink = connect(&db).await;
    sink.write(&commits(0..2)).await.unwrap();
    db.query("DROP TABLE $db.sales_order_state").await;
    sink.write(&commits(2..4)).await.unwrap_err();
    sink.write(&commits(2..4)).await.unwrap();
    assert_eq!(final_counts(&db).await, [4, 4, 8]);
}

#[tokio::test]
async fn extreme_durations_do_not_overflow() {
    let db = Database::new();
    let options = options(&db).retry_for(Duration::MAX).request_timeout(Duration::MAX).check_interval(Duration::MAX);
    connect_with(&db, options).await.write(&[commit("a", 1)]).await.unwrap();
    assert_eq!(counts(&db).await, [1, 1, 2]);
}

#[tokio::test]
async fn an_insert_is_merged_if_it_repeats_aggregates_unless_the_client_says_otherwise() {
    for (others, setting, rows) in [(0, None, "1"), (0, Some("0"), "3"), (5, None, "8"), (5, Some("1"), "6")] {
        let db = Database::new();
        let client =
            setting.into_iter().fold(db.client(), |client, value| client.with_setting("optimize_on_insert", value));
        let sink = Sink::connect(client, options(&db)).await.unwrap();
        db.query("SYSTEM STOP MERGES $db.sales_order_state").await;
        let versions = [3, 1, 2].map(|version| commit("a", version));
        sink.write(&Vec::from_iter(versions.into_iter().chain(commits(0..others)))).await.unwrap();
        assert_eq!(db.query("SELECT count() FROM $db.sales_order_state").await, rows);
        assert_eq!(db.query("SELECT version FROM $db.sales_order_state_flat WHERE aggregate_id = 'a'").await, "3");
    }
}
