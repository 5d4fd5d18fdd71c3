//! Every fault at once, for many commits.

use std::time::Duration;

use clickhouse_sink::BatchOptions;
use tokio::task::JoinSet;

use super::{Proxied, fail_at_random};
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: `.ci/run` runs it"]
async fn nothing_is_lost_and_only_a_repair_stores_anything_twice() {
    const PRODUCERS: u64 = 4;
    const BATCH: usize = 250;
    let (total, crashes) = (rounds(10_000, 100_000), rounds(1, 40));
    let mut setup = Proxied::start_own_server().await;
    let sink = setup.sink(|options| options.request_timeout(Duration::from_secs(2))).await;

    fail_at_random(&setup.proxy, 4, 3);

    let mut producers = JoinSet::new();
    for producer in 0..PRODUCERS {
        let batcher = sink.batcher(BatchOptions::new().max_commits(BATCH)).unwrap();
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
    let (rows, most) = (counts(&setup.db).await, total + stats.repairs * BATCH as u64);
    assert!(rows[0] <= most && rows[1] <= most && rows[2] <= 2 * most, "{rows:?} are stored, with {stats:?}");
    assert!(stats.repairs <= crashes * PRODUCERS * 2, "only a crash needs a repair: {stats:?}");
}
