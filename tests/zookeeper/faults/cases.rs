//! One fault at a time, with what the follower must do meanwhile.

use std::pin::pin;
use std::time::Duration;

use clickhouse_sink::{Follower, Sink, Source};
use test_server::{Fault, assert_mentions, eventually};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::pair::{Ddl, Pair, await_lag, follow};
use super::store::{Account, FOLD, PAGE, Store};

async fn loaded(ddl: Ddl) -> (Pair, Sink<Account>, Store, Follower) {
    let (pair, store) = (Pair::start(ddl).await, Store::default());
    let sink = pair.connect().await;
    store.append(2000);
    let follower = follow(&sink, &store);
    pair.assert_catches_up(&follower, &store, "at first").await;
    (pair, sink, store, follower)
}

async fn await_position(follower: &Follower, position: u64) {
    eventually("the position is saved", async || follower.status().position == Some(position.to_string())).await;
}

async fn assert_waits_for_a_replica(follower: &Follower) {
    tokio::select! {
        outcome = follower.caught_up() => panic!("`caught_up` returned {outcome:?}"),
        () = await_lag(follower) => {}
    }
}

/// Starts a rebuild whose rows are sure to be missing on the second replica, as that replica gets no insert and has
/// stopped the fetches of the new tables before their first row.
async fn start_lagging_rebuild(pair: &Pair, sink: &Sink<Account>, store: &mut Store) -> Follower {
    pair.balancer.move_to(&pair.running.servers[0]);
    store.generation += 1;
    let pause = store.pause().await;
    let follower = follow(sink, store);
    let tables = "SELECT count() FROM system.replicas WHERE table LIKE 'rebuild%'";
    eventually("the rebuild has its tables", async || pair.databases[1].query(tables).await == "3").await;
    pair.databases[1].query("SYSTEM STOP FETCHES").await;
    drop(pause);
    assert_waits_for_a_replica(&follower).await;
    follower
}

/// Loads a rebuild's tables, and returns the name of its state table.
async fn leave_rebuild_unfinished(pair: &mut Pair, sink: &Sink<Account>, store: &mut Store) -> String {
    start_lagging_rebuild(pair, sink, store).await.shutdown().await.unwrap();
    pair.balancer.balance(&pair.running.servers);
    pair.resume_fetches(1).await;
    pair.databases[0].query("SHOW TABLES FROM $db LIKE 'rebuild%state'").await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lagging_replica_is_named_causes_no_replay_and_holds_back_a_swap() {
    let (mut pair, sink, mut store, follower) = loaded(Ddl::ReplicatedDatabase).await;
    pair.stall_fetches(1).await;
    for _ in 0..10 {
        store.append(300);
        follower.wake();
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    // With the balancer on the sound replica alone, the other replica is sure to miss an insert.
    pair.balancer.move_to(&pair.running.servers[0]);
    store.append(300);
    await_position(&follower, 5300).await;
    assert_waits_for_a_replica(&follower).await;
    assert_eq!(store.delivered(), 5300);
    follower.shutdown().await.unwrap();

    let before = store.fold();
    let follower = start_lagging_rebuild(&pair, &sink, &mut store).await;
    assert_eq!(pair.databases[0].query(FOLD).await, before);
    pair.balancer.balance(&pair.running.servers);
    pair.resume_fetches(1).await;
    pair.assert_catches_up(&follower, &store, "after the lag").await;

    // `reached` waits for each table, and not for the state table alone.
    pair.databases[1].query("SYSTEM STOP FETCHES $db.bank_account_events").await;
    pair.balancer.move_to(&pair.running.servers[0]);
    store.append(1);
    let mut reached = pin!(follower.reached("", "100", 27));
    assert!(timeout(Duration::from_secs(3), &mut reached).await.is_err(), "a replica lacks the event");
    pair.resume_fetches(1).await;
    reached.await.unwrap();
    pair.assert_views(&store, "after `reached`").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn commits_that_only_a_lost_disk_had_are_read_again_and_the_empty_replica_stops_nothing() {
    let (mut pair, sink, store, follower) = loaded(Ddl::OnCluster).await;
    for table in ["state_events", "state", "events"] {
        pair.databases[1].query(&format!("SYSTEM STOP FETCHES $db.bank_account_{table}")).await;
    }
    pair.balancer.move_to(&pair.running.servers[0]);
    store.append(4000);
    await_position(&follower, 6000).await;

    pair.wipe(0);
    pair.resume_fetches(1).await;
    pair.assert_catches_up(&follower, &store, "beside an empty replica").await;
    assert!(store.delivered() <= 10_000, "{}", store.delivered());
    let restarted = Sink::<Account>::connect(pair.databases[1].client(), pair.options()).await.unwrap();
    assert!(restarted.drift().await.unwrap().to_string().contains("SYSTEM DROP REPLICA"));

    pair.rejoin(0, &sink).await;
    pair.assert_catches_up(&follower, &store, "once the replica is back").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_what_one_replica_lacks_whichever_replicas_the_balancer_picks() {
    let (mut pair, sink, store, follower) = loaded(Ddl::ReplicatedDatabase).await;
    follower.shutdown().await.unwrap();
    assert!(sink.verify(store.clone()).await.unwrap().is_intact());
    pair.stall_fetches(1).await;
    pair.balancer.move_to(&pair.running.servers[0]);
    store.append(PAGE as u64);
    sink.write(store.clone().read(Some("2000")).await.unwrap().commits()).await.unwrap();
    let assert_lacks_a_page = async |sink: &Sink<Account>| {
        let found = sink.verify(store.clone()).await.unwrap();
        assert_eq!([found.missing(), found.extra(), found.different()], [PAGE as u64, 0, 0], "{found}");
        assert_mentions(found, &["`bank_account_events` on a replica"]);
    };
    assert_lacks_a_page(&sink).await;

    // An account that may not query other servers hears from the replicas that the balancer picks.
    pair.balancer.balance(&pair.running.servers);
    let denied = Fault::Answer(500, "Code: 497. DB::Exception: Not enough privileges. (version 1.2.3.4)");
    pair.balancer
        .decide(move |request| String::from_utf8_lossy(&request.body).contains("clusterAll").then_some(denied));
    assert_lacks_a_page(&sink).await;
    pair.resume_fetches(1).await;
    eventually("the replica has caught up", async || sink.verify(store.clone()).await.unwrap().is_intact()).await;
}

/// A replica that dies in the middle of a `CREATE .. ON CLUSTER` can end up with a table of its own.
#[tokio::test(flavor = "multi_thread")]
async fn a_rebuild_whose_table_does_not_replicate_starts_again() {
    let (mut pair, sink, mut store, follower) = loaded(Ddl::OnCluster).await;
    follower.shutdown().await.unwrap();
    let state = leave_rebuild_unfinished(&mut pair, &sink, &mut store).await;
    let db = &pair.databases[1];
    let create = db.query(&format!("SHOW CREATE TABLE $db.{state}")).await;
    db.query(&format!("DROP TABLE $db.{state} SYNC")).await;
    db.query(&create.replace("{uuid}", "own")).await;
    pair.assert_catches_up(&follow(&sink, &store), &store, "after the rebuild").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebuild_starts_again_if_a_stopped_replica_has_taken_a_part_that_no_sample_shows() {
    let (mut pair, sink, mut store, follower) = loaded(Ddl::OnCluster).await;
    follower.shutdown().await.unwrap();
    let state = leave_rebuild_unfinished(&mut pair, &sink, &mut store).await;
    let [stopping, running] = &pair.databases;
    for table in [state.clone(), format!("{state}_events"), state.replace("_state", "_events")] {
        running.query(&format!("SYSTEM SYNC REPLICA $db.{table}")).await;
    }
    running.query(&format!("SYSTEM STOP FETCHES $db.{state}")).await;
    stopping.query(&format!("INSERT INTO $db.{state} SELECT * FROM $db.{state} LIMIT 1")).await;
    pair.stop(0);
    pair.databases[1].query(&format!("SYSTEM START FETCHES $db.{state}")).await;
    let (follower, old_table) = (follow(&sink, &store), format!("SHOW TABLES FROM $db LIKE '{state}'"));
    eventually("the rebuild starts again", async || pair.databases[1].query(&old_table).await.is_empty()).await;
    pair.assert_catches_up(&follower, &store, "without that part").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_balancer_that_favours_an_empty_replica_fails_no_write_and_fakes_no_erasure() {
    let mut pair = Pair::start(Ddl::ReplicatedDatabase).await;
    let sink = pair.connect().await;
    pair.wipe(1);
    let [sound, empty] = &pair.running.servers;
    pair.balancer.balance([empty; 20].into_iter().chain([sound]));
    let store = Store::default();
    store.append(10);
    sink.write(store.clone().read(None).await.unwrap().commits()).await.unwrap();
    pair.assert_views(&store, "beside an empty replica").await;

    pair.balancer.move_to(empty);
    let error = sink.erase("", "7").await.unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("lacks the tables"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_reaches_what_is_left_of_a_rebuilds_tables() {
    let (mut pair, sink, mut store, follower) = loaded(Ddl::ReplicatedDatabase).await;
    follower.shutdown().await.unwrap();
    let state = leave_rebuild_unfinished(&mut pair, &sink, &mut store).await;
    let db = &pair.databases[0];
    db.query(&format!("SYSTEM SYNC REPLICA $db.{state}")).await;
    db.query(&format!("DROP TABLE $db.{state}_events")).await;
    let rows = format!("SELECT count() FROM $db.{state} FINAL WHERE aggregate_id = '7'");
    assert_eq!(db.query(&rows).await, "1");

    db.query(&format!("SYSTEM STOP MERGES $db.{state}")).await;
    let mut erasure = pin!(sink.erase("", "7"));
    assert!(timeout(Duration::from_secs(8), &mut erasure).await.is_err(), "the erasure has left a row");
    db.query(&format!("SYSTEM START MERGES $db.{state}")).await;
    erasure.await.unwrap();
    assert_eq!(db.query(&rows).await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_replica_holds_up_neither_a_rebuild_nor_an_erasure() {
    let (mut pair, _, mut store, follower) = loaded(Ddl::OnCluster).await;
    follower.shutdown().await.unwrap();
    // The replica stops while the rebuild's first statement is on its way, and no time-out ends that statement.
    let options = pair.options().request_timeout(Duration::from_secs(3600));
    let sink = Sink::<Account>::connect(pair.balancer.client(), options).await.unwrap();
    let (signal, is_on_its_way) = oneshot::channel();
    let mut signal = Some(signal);
    pair.balancer.move_to(&pair.running.servers[0]);
    pair.balancer.decide(move |request| {
        signal.take_if(|_| request.body.starts_with(b"CREATE TABLE"))?.send(()).unwrap();
        Some(Fault::Delay(Duration::from_secs(1)))
    });
    store.generation += 1;
    let follower = follow(&sink, &store);
    is_on_its_way.await.unwrap();
    pair.stop(1);
    pair.balancer.balance(&pair.running.servers);
    pair.assert_catches_up(&follower, &store, "after a rebuild on one replica").await;

    store.erase(7);
    // The erasure takes longer than its first attempts wait.
    let db = &pair.databases[0];
    db.query("SYSTEM STOP MERGES $db.bank_account_state").await;
    let resume = async {
        tokio::time::sleep(Duration::from_secs(9)).await;
        db.query("SYSTEM START MERGES $db.bank_account_state").await;
    };
    let error = tokio::join!(timeout(Duration::from_secs(90), sink.erase("", "7")), resume).0.unwrap().unwrap_err();
    let deletes =
        "SELECT count() <= 3 FROM system.mutations WHERE table = 'bank_account_state' AND command LIKE '%IN%'";
    assert_eq!(db.query(deletes).await, "1");
    assert!(error.is_transient() && error.to_string().contains("a replica is stopped"), "{error}");
    pair.assert_views(&store, "after an erasure on one replica").await;

    pair.restart(1);
    eventually("the erasure reaches both", async || sink.erase("", "7").await.is_ok()).await;
    pair.assert_catches_up(&follower, &store, "once the replica is back").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebuild_keeps_to_an_operators_ttl_settings_and_projection() {
    let (pair, sink, mut store, follower) = loaded(Ddl::ReplicatedDatabase).await;
    follower.shutdown().await.unwrap();
    for change in [
        "MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild'",
        "ADD PROJECTION by_time (SELECT * ORDER BY commit_time)",
        "ADD INDEX by_name event_name TYPE set(9) GRANULARITY 1",
        "MODIFY TTL toDateTime(commit_time) + INTERVAL 1 YEAR",
    ] {
        // A `Replicated` database does not pass settings on.
        for db in &pair.databases[..if change.contains("SETTING") { 2 } else { 1 }] {
            db.query(&format!("ALTER TABLE $db.bank_account_events {change} SETTINGS alter_sync = 2")).await;
        }
    }
    store.generation += 1;
    pair.assert_catches_up(&follow(&sink, &store), &store, "after the rebuild").await;
    for db in &pair.databases {
        assert_eq!(db.query("SELECT count() FROM $db.bank_account_events").await, "0");
    }
}
