//! Seeded faults during following, rebuilds and erasures. `FAULT_SEED` chooses another run.

use std::env;
use std::time::Duration;

use clickhouse_sink::Follower;
use fastrand::Rng;
use test_server::eventually;
use tokio::time::{sleep, timeout};

use super::pair::{Ddl, Pair, await_lag, follow};
use super::store::Store;

#[derive(Clone, Copy, Debug)]
enum Work {
    Follow,
    Rebuild,
    Erase,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    StopReplica,
    WipeReplica,
    StallFetches,
    KillZooKeeper,
}

/// Four rounds have each fault and each kind of work, and twelve rounds have each pair of the two.
async fn run(ddl: Ddl) {
    let seed = env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap()) * 2 + ddl as u64;
    let (mut rng, rounds) = (Rng::with_seed(seed), if env::var_os("FULL_LENGTH").is_some() { 24 } else { 4 });
    let mut works = [Work::Follow, Work::Rebuild, Work::Erase];
    let mut faults = [Fault::StopReplica, Fault::WipeReplica, Fault::StallFetches, Fault::KillZooKeeper];
    rng.shuffle(&mut works);
    rng.shuffle(&mut faults);

    let (mut pair, mut store) = (Pair::start(ddl).await, Store::default());
    let sink = pair.connect().await;
    store.append(1000);
    let mut follower = follow(&sink, &store);
    pair.assert_catches_up(&follower, &store, "at first").await;
    let mut views_checked_in_faults = 0;
    for round in 0..rounds {
        let (work, fault, replica) = (works[round % 3], faults[round % 4], rng.usize(..2));
        let when = format!("in round {round}: {work:?} with {fault:?} on replica {replica}");
        println!("{when}");
        store.append(1000);
        follower.wake();
        let mut erasure = None;
        match work {
            Work::Follow => {}
            Work::Rebuild => {
                store.generation += 1;
                follower = follow(&sink, &store);
            }
            Work::Erase => {
                store.erase(round as u64);
                let sink = sink.clone();
                erasure = Some(tokio::spawn(async move { sink.erase("", &round.to_string()).await }));
            }
        }

        sleep(Duration::from_millis(rng.u64(..if matches!(work, Work::Rebuild) { 6000 } else { 1000 }))).await;
        match fault {
            Fault::StopReplica => pair.stop(replica),
            Fault::WipeReplica => pair.wipe(replica),
            Fault::StallFetches => pair.stall_fetches(replica).await,
            Fault::KillZooKeeper => pair.running.zookeeper.kill(),
        }
        store.append(300);
        // The erasure may be under way, or may wait for the broken replica.
        pair.ignored_account = erasure.is_some().then_some(round);
        let (during, patience) = (format!("during the fault {when}"), Duration::from_millis(rng.u64(2000..6000)));
        views_checked_in_faults += usize::from(check_during(fault, &pair, &follower, &store, &during, patience).await);
        pair.ignored_account = None;

        match fault {
            Fault::StopReplica => pair.restart(replica),
            Fault::WipeReplica => pair.rejoin(replica, &sink).await,
            Fault::StallFetches => pair.resume_fetches(replica).await,
            Fault::KillZooKeeper => pair.running.zookeeper.restart(),
        }
        if let Some(erasure) = erasure
            && let Err(error) = timeout(Duration::from_secs(120), erasure).await.unwrap().unwrap()
        {
            assert!(error.is_transient(), "{error} {when}");
            eventually("the erasure succeeds", async || sink.erase("", &round.to_string()).await.is_ok()).await;
        }
        pair.assert_catches_up(&follower, &store, &when).await;
    }
    assert!(views_checked_in_faults >= rounds / 2, "only {views_checked_in_faults} of {rounds} rounds");
}

/// Asserts what `caught_up` must do while the fault lasts. Returns whether it has returned, with the right views.
async fn check_during(
    fault: Fault,
    pair: &Pair,
    follower: &Follower,
    store: &Store,
    when: &str,
    wait: Duration,
) -> bool {
    match fault {
        Fault::StopReplica | Fault::WipeReplica => pair.assert_catches_up(follower, store, when).await,
        Fault::KillZooKeeper => {
            let outcome = timeout(wait, follower.caught_up()).await;
            assert!(outcome.is_err(), "no commit can be stored, and `caught_up` returned {outcome:?} {when}");
            return false;
        }
        // The follower is caught up only if the stalled replica happened to get every insert itself.
        Fault::StallFetches => tokio::select! {
            () = pair.assert_catches_up(follower, store, when) => {}
            () = async { sleep(wait).await; await_lag(follower).await } => return false,
        },
    }
    true
}

#[tokio::test(flavor = "multi_thread")]
async fn with_on_cluster_the_views_equal_the_store_whenever_it_has_caught_up() {
    run(Ddl::OnCluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_replicated_database_the_views_equal_the_store_whenever_it_has_caught_up() {
    run(Ddl::ReplicatedDatabase).await;
}
