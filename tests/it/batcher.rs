//! The batcher on a sound server. With the server down, it is in `own_server`.

use std::time::Duration;

use clickhouse_sink::{BatchOptions, ErrorKind, Sink};
use test_server::Database;
use tokio::task::JoinSet;

use crate::support::*;

/// It flushes only by size, or on shutdown.
fn untimed() -> BatchOptions {
    BatchOptions::new().max_delay(Duration::MAX)
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_share_inserts() {
    let db = Database::new();
    let sink = connect(&db).await;
    let batcher = sink.batcher(untimed().max_commits(250)).unwrap();
    let writes = commits(0..1000).into_iter().map(|commit| {
        let batcher = batcher.clone();
        async move { batcher.write(commit).await.unwrap() }
    });
    JoinSet::from_iter(writes).join_all().await;

    assert_eq!(counts(&db).await, [1000, 1000, 2000]);
    let stats = sink.stats();
    assert_eq!((stats.inserts, stats.queued_commits, stats.queued_bytes), (4, 0, 0));
}

#[tokio::test]
async fn a_lone_commit_is_flushed_by_time() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(BatchOptions::new()).unwrap();
    batcher.write(commit("a", 1)).await.unwrap();
    assert_eq!(counts(&db).await, [1, 1, 2]);
}

#[tokio::test]
async fn shutdown_flushes_and_takes_no_more() {
    let db = Database::new();
    let sink = connect(&db).await;
    let batcher = sink.batcher(untimed()).unwrap();
    let receipt = batcher.lane().send(commit("a", 1)).await.unwrap();
    assert_eq!((counts(&db).await, sink.stats().queued_commits), ([0, 0, 0], 1));

    batcher.shutdown().await.unwrap();
    assert_eq!(counts(&db).await, [1, 1, 2]);
    receipt.await.unwrap();
    assert_eq!(batcher.write(commit("b", 1)).await.unwrap_err().kind(), ErrorKind::Stopped);
    batcher.shutdown().await.unwrap();
}

#[tokio::test]
async fn dropping_the_last_clone_flushes() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(untimed()).unwrap();
    let receipt = batcher.lane().send(commit("a", 1)).await.unwrap();
    drop(batcher);
    receipt.await.unwrap();
    assert_eq!(counts(&db).await, [1, 1, 2]);
}

#[tokio::test]
async fn shutdown_reports_a_failed_flush() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(untimed()).unwrap();
    drop(batcher.lane().send(commit("a", 1)).await.unwrap());
    db.query("DROP TABLE $db.sales_order_state_events").await;
    assert_eq!(batcher.shutdown().await.unwrap_err().code(), Some(60));
}

#[tokio::test]
async fn a_cancelled_or_oversized_caller_harms_no_other() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(untimed().max_commits(2)).unwrap();
    tokio::time::timeout(Duration::from_millis(1), batcher.write(commit("cancelled", 1))).await.unwrap_err();
    let oversized = commit("oversized", 1).header("big", "x".repeat(17 << 20));
    assert_eq!(batcher.write(oversized).await.unwrap_err().kind(), ErrorKind::Commit);
    batcher.write(commit("patient", 1)).await.unwrap();
    assert_eq!(db.query("SELECT aggregate_id FROM $db.sales_order_state ORDER BY 1").await, "cancelled\npatient");
}

#[tokio::test]
async fn a_commit_larger_than_the_queue_goes_through_alone() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(untimed().queue_bytes(20_000)).unwrap();
    let mut lane = batcher.lane();
    let small = lane.send(commit("small", 1)).await.unwrap();
    lane.send(commit("large", 1).header("big", "x".repeat(50_000))).await.unwrap().await.unwrap();
    small.await.unwrap();
    assert_eq!(counts(&db).await, [2, 2, 4]);
}

#[tokio::test]
async fn a_caller_that_waits_for_room_is_never_kept_for_the_delay() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(untimed().queue_bytes(100_000)).unwrap();
    let write = |bytes: usize| batcher.write(commit(&bytes.to_string(), 1).header("big", "x".repeat(bytes)));
    let all = async { tokio::try_join!(write(90_000), write(30_000), write(80_000)) };
    tokio::time::timeout(Duration::from_secs(120), all).await.unwrap().unwrap();
    assert_eq!(counts(&db).await, [3, 3, 6]);
}

#[tokio::test]
async fn a_lane_never_gets_past_a_failed_commit() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(untimed().max_commits(1)).unwrap();
    db.query("ALTER TABLE $db.sales_order_state_events ADD CONSTRAINT no_2 CHECK version != 2").await;

    let mut lane = batcher.lane();
    let mut receipts = Vec::new();
    for version in 1..=3 {
        receipts.push(lane.send(commit("a", version)).await.unwrap());
    }
    let mut outcomes = Vec::new();
    for receipt in receipts {
        outcomes.push(receipt.await.map_err(|error| error.kind()));
    }
    assert_eq!(outcomes, [Ok(()), Err(ErrorKind::Rejected), Err(ErrorKind::Stopped)]);
    assert_mentions(lane.send(commit("a", 4)).await.unwrap_err(), &["an earlier commit", "no_2"]);

    batcher.lane().send(commit("b", 1)).await.unwrap().await.unwrap();
    assert_eq!(db.query("SELECT commit_id FROM $db.sales_order_state_events ORDER BY 1").await, "/a@1\n/b@1");
}

#[tokio::test]
async fn a_batch_that_waited_behind_a_failure_keeps_only_the_whole_lanes() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(untimed().max_commits(2)).unwrap();
    db.query("ALTER TABLE $db.sales_order_state_events ADD CONSTRAINT no_2 CHECK version != 2").await;

    let mut lane = batcher.lane();
    for version in 1..=3 {
        drop(lane.send(commit("a", version)).await.unwrap());
    }
    batcher.write(commit("b", 1)).await.unwrap();
    assert_eq!(db.query("SELECT commit_id FROM $db.sales_order_state_events").await, "/b@1");
}

#[tokio::test]
async fn a_batch_that_was_prepared_ahead_has_the_tokens_of_a_direct_write() {
    let db = Database::new();
    let sink = Sink::connect(db.client(), options(&db).token_salt("reload")).await.unwrap();
    stop_merges(&db).await;
    let in_three_months = |number: u32| commit_at(&format!("order-{number}"), 1, time() + DAY * (number % 3 * 40));
    let commits: Vec<_> = (0..40).map(in_three_months).collect();
    let batcher = sink.batcher(untimed().max_commits(10)).unwrap();
    let mut lane = batcher.lane();
    for commit in &commits {
        drop(lane.send(commit.clone()).await.unwrap());
    }
    batcher.shutdown().await.unwrap();
    assert_eq!(counts(&db).await, [40, 40, 80]);

    for commits in commits.chunks(10) {
        sink.write(commits).await.unwrap();
    }
    assert_eq!(counts(&db).await, [40, 40, 80]);
}
