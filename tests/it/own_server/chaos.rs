//! Every fault at once, for many commits.

use std::time::Duration;

use clickhouse_sink::BatchOptions;
use tokio::task::JoinSet;

use super::{Proxied, fail_at_random};
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: `.ci/run` runs it"]
async fn nothing_is_lost_or_stored_twice() {
    const PRODUCERS: u64 = 4;
    let (total, crashes) = (rounds(10_000, 100_000), rounds(1, 40));
    let mut setup = Proxied::start_own_server().await;
    let sink = setup.sink(|options| options.request_timeout(Duration::from_secs(2))).await;

    fail_at_random(&setup.proxy, 4, 3);

    let mut producers = JoinSet::new();
    for producer in 0..PRODUCERS {
        let batcher = sink.batcher(BatchOptions::new().max_commits(250)).unwrap();
        producers.spawn(async move {
            let (mut lane, mut receipts) = (batcher.lane(), Vec::new());
            for number in (producer..total).step_by(PRODUCERS as usize) {
                let time = time() + DAY * (number * 60 / total) as u32;
                receipts.push(lane.send(commit_at(&format!("order-{number}"), 1, time)).await.unwrap());
            }
            for receipt in receipts {
                receipt.await.unwrap();
            }
        });
    }
    for crash in 1..=crashes {
        eventually("more is stored", async || sink.stats().commits >= total * crash / (crashes + 2)).await;
        setup.restart().await;
    }
    producers.join_all().await;

    let stats = sink.stats();
    println!("{stats:?}");
    assert!(stats.commits == total && stats.retries > 10 && stats.failures == 0, "{stats:?}");
    assert_eq!(final_counts(&setup.db).await, [total, total, 2 * total], "lost, with {stats:?}");
    assert_eq!(counts(&setup.db).await, [total, total, 2 * total], "stored twice, with {stats:?}");
}
