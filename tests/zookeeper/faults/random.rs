//! Seeded faults during following, rebuilds and erasures. `FAULT_SEED` chooses another run.

use std::env;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::pair::{Ddl, Pair, eventually, follow};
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
        if let Ok(outcome) = timeout(Duration::from_millis(rng.u64(2000..10_000)), follower.caught_up()).await {
            outcome.unwrap();
            if erasure.is_none() {
                pair.assert_views(&store, &format!("during the fault {when}")).await;
            }
        }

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
}

#[tokio::test(flavor = "multi_thread")]
async fn with_on_cluster_the_views_equal_the_store_whenever_it_has_caught_up() {
    run(Ddl::OnCluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_replicated_database_the_views_equal_the_store_whenever_it_has_caught_up() {
    run(Ddl::ReplicatedDatabase).await;
}
