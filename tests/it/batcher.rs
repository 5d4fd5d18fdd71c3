//! The batcher on a sound server. With the server down, it is in `own_server`.

use std::time::Duration;

use clickhouse_sink::{BatchOptions, Commit, ErrorKind};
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
async fn lanes_that_share_a_batch_each_get_their_own_outcome() {
    let db = Database::new();
    let batcher = connect(&db).await.batcher(untimed().max_commits(4)).unwrap();
    db.query("ALTER TABLE $db.sales_order_state_events ADD CONSTRAINT no_2 CHECK version != 2").await;

    let (mut lanes, mut receipts) = ([batcher.lane(), batcher.lane()], Vec::new());
    for version in 1..=4 {
        drop(lanes[0].send(commit("failed", version)).await.unwrap());
    }
    for version in 5..=6 {
        receipts.push(lanes[0].send(commit("failed", version)).await.unwrap());
        receipts.push(lanes[1].send(commit("sound", version)).await.unwrap());
    }
    let mut outcomes = Vec::new();
    for receipt in receipts {
        outcomes.push(receipt.await.map_err(|error| error.kind()));
    }
    assert_eq!(outcomes, [Err(ErrorKind::Stopped), Ok(()), Err(ErrorKind::Stopped), Ok(())]);
    assert_eq!(db.query("SELECT commit_id FROM $db.sales_order_state_events ORDER BY 1").await, "/sound@5\n/sound@6");
}

#[tokio::test]
async fn every_column_of_a_queued_commit_is_as_in_its_json_row() {
    let mut rng = fastrand::Rng::with_seed(3);
    let commits = Vec::from_iter((0..300).map(|version| {
        let mut text = || rng.choice(["", "a", "é\"\\", "\0", "longer than fifteen bytes"]).unwrap();
        let order = Order { customer: text().repeat(9), total_cents: version };
        let mut commit = Commit::new(text(), version, time() + DAY * version as u32, &order).unwrap();
        for revision in 0..version % 4 {
            commit = commit.event(text(), revision, text()).unwrap();
        }
        if version % 3 == 0 {
            commit = commit.command_type(text()).command_id(text()).request_id(text()).header(text(), text());
            commit = commit.correlation_id(text()).causation_id(text());
        }
        commit.tenant_id(text()).deleted(version % 5 == 0)
    }));
    let (queued, loaded) = (Database::new(), Database::new());
    let batcher = connect(&queued).await.batcher(untimed().max_commits(70)).unwrap();
    let mut lane = batcher.lane();
    for commit in &commits {
        drop(lane.send(commit.clone()).await.unwrap());
    }
    batcher.shutdown().await.unwrap();

    connect::<Order>(&loaded).await;
    let rows = commits.iter().map(|commit| commit.to_json_row() + "\n").collect();
    load_json_rows(&loaded, &format!("{}.sales_order_state_events", loaded.name()), rows).await;
    let all = "SELECT toJSONString(tuple(*)) FROM $db.sales_order_state_events ORDER BY version";
    assert_eq!(queued.query(all).await.lines().count(), 300);
    assert_eq!(queued.query(all).await, loaded.query(all).await);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_batch_of_many_months_takes_the_whole_queue_unless_the_size_of_a_batch_is_set() {
    let in_six_months = |number: u32| commit_at(&format!("order-{number}"), 1, time() + DAY * (number % 6 * 40));
    for (options, inserts) in [(untimed(), 1), (untimed().max_commits(10_000), 2)] {
        let db = Database::new();
        let sink = connect(&db).await;
        let batcher = sink.batcher(options.queue_bytes(100_000)).unwrap();
        let mut lane = batcher.lane();
        for number in 0.. {
            drop(lane.send(in_six_months(number)).await.unwrap());
            if sink.stats().queued_bytes > 80_000 {
                break;
            }
        }
        batcher.shutdown().await.unwrap();
        assert_eq!(sink.stats().inserts, inserts);
    }
}

#[tokio::test]
async fn a_batch_that_was_encoded_ahead_has_the_rows_of_a_direct_write() {
    let db = Database::new();
    let sink = connect(&db).await;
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

    sink.write(&commits).await.unwrap();
    assert_eq!(db.query("SELECT count(), uniqExact(*) FROM $db.sales_order_state_events").await, "80\t40");
}

#[test]
fn when_the_runtime_ends_no_caller_waits_for_ever() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let db = Database::new();
    let (sink, batcher, receipt) = runtime().block_on(async {
        let sink = connect(&db).await;
        let batcher = sink.batcher(untimed()).unwrap();
        let receipt = batcher.lane().send(commit("a", 1)).await.unwrap();
        (sink, batcher, receipt)
    });
    let outcomes = async { [receipt.await, batcher.write(commit("b", 1)).await, batcher.shutdown().await] };
    let outcomes = runtime().block_on(async { tokio::time::timeout(Duration::from_secs(30), outcomes).await });
    assert_eq!(outcomes.unwrap().map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::Stopped; 3]);
    assert_eq!((sink.stats().queued_commits, sink.stats().queued_bytes), (0, 0));
}
