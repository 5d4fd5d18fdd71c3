//! Catch-ups and look-ups: within the account's limits, beside live writes, and doubling no row.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clickhouse_sink::{DdlMode, Sink};
use test_server::{Fault, Request};

use super::{BUSY, Proxied, lose_rows, write_with_late_retry};
use crate::support::*;

fn is_copy(request: &Request) -> bool {
    request.body.starts_with(b"INSERT")
}

/// Fills the history on the server: three versions of each order, with one event each.
async fn fill_history(setup: &Proxied, commits: u64) {
    let sql = format!(
        "INSERT INTO $db.sales_order_state_events (tenant_id, aggregate_id, version, commit_time, state, events) \
         SELECT toString(intDiv(number, 3) % 2), concat('order-', toString(intDiv(number, 3))), number % 3 + 1, \
         '2023-11-14 00:00:00', '{{}}', [('Paid', '1', '7')] FROM numbers({commits})"
    );
    setup.db.query(&sql).await;
}

#[tokio::test]
async fn a_catch_up_goes_on_from_the_range_where_it_failed() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options.retry_for(Duration::ZERO)).await;
    fill_history(&setup, 120_000).await;
    setup.db.query("DROP TABLE $db.sales_order_events").await;

    let mut copies = 0;
    setup.proxy.decide(move |request| {
        copies += usize::from(is_copy(request));
        (is_copy(request) && copies == 2).then_some(BUSY)
    });
    sink.check().await.unwrap_err();
    assert_eq!(counts(&setup.db).await, [120_000, 40_000, 50_000]);
    assert_eq!(setup.db.query("EXISTS $db.sales_order_catch_up").await, "1");

    sink.check().await.unwrap();
    assert_eq!(counts(&setup.db).await, [120_000, 40_000, 120_000]);
    assert_eq!(setup.db.query("EXISTS $db.sales_order_catch_up").await, "0");
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_catch_up_and_a_look_up_shrink_to_the_accounts_limits() {
    let setup = Proxied::start().await;
    setup.sink(|options| options).await;
    fill_history(&setup, 150_000).await;
    let client = setup.proxy.client().with_setting("max_rows_to_read", "140000");
    let sink = Sink::connect(client, options(&setup.db)).await.unwrap();

    let spread = Vec::from_iter((0..500).map(|number| commit(&format!("order-{}x", number * 100), 1)));
    let spread = Vec::from_iter(spread.into_iter().zip(0..).map(|(commit, n)| commit.tenant_id((n % 2).to_string())));
    setup.proxy.break_inserts([Fault::LostReply]);
    sink.write(&spread).await.unwrap();

    setup.db.query("TRUNCATE TABLE $db.sales_order_state").await;
    sink.catch_up().await.unwrap();
    assert_eq!(final_counts(&setup.db).await, [150_500, 50_500, 151_000]);
    assert_eq!(setup.db.query("SELECT countIf(version = 3) FROM $db.sales_order_state_flat").await, "50000");
}

#[tokio::test]
async fn writes_go_on_while_a_catch_up_hangs() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options.check_interval(Duration::from_millis(50)).retry_for(Duration::ZERO)).await;
    sink.write(&commits(0..1)).await.unwrap();
    let hangs = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&hangs);
    setup
        .proxy
        .decide(move |request| is_copy(request).then(|| seen.store(true, Ordering::Relaxed)).map(|()| Fault::Stall));
    setup.db.query("DROP TABLE $db.sales_order_events").await;
    eventually("the catch-up hangs", async || hangs.load(Ordering::Relaxed)).await;

    for number in 1..4 {
        tokio::time::sleep(Duration::from_millis(150)).await;
        tokio::time::timeout(Duration::from_secs(30), sink.write(&commits(number..number + 1))).await.unwrap().unwrap();
    }
    assert_eq!(counts(&setup.db).await, [4, 4, 8]);
}

/// Writes two orders. The first attempt for the second order misses the events table, as when its materialized view
/// fails, and `meanwhile` runs before the retry.
async fn miss_the_events_table(setup: &Proxied, sink: &Sink<Order>, meanwhile: impl Future) {
    sink.write(&commits(0..1)).await.unwrap();
    setup.db.query("DETACH TABLE $db.sales_order_events_mv").await;
    let meanwhile = async {
        setup.db.query("ATTACH TABLE $db.sales_order_events_mv").await;
        assert_eq!(counts(&setup.db).await, [2, 2, 2]);
        meanwhile.await
    };
    write_with_late_retry(&setup.proxy, sink, &commits(1..2), meanwhile).await;
}

#[tokio::test]
async fn a_retry_after_a_catch_up_counts_each_event_once() {
    let setup = Proxied::start().await;
    let (sink, other) = (setup.sink(|options| options).await, connect::<Order>(&setup.db).await);
    miss_the_events_table(&setup, &sink, async { other.catch_up().await.unwrap() }).await;
    assert_eq!(final_counts(&setup.db).await, [2, 2, 4]);
}

#[tokio::test]
async fn a_retry_that_closes_the_gap_clears_the_flag() {
    let setup = Proxied::start().await;
    connect::<Order>(&setup.db).await;
    let sink = setup.sink(|options| options.ddl(DdlMode::Validate)).await;
    let find_the_gap = async { assert!(sink.needs_catch_up().await.unwrap() && sink.stats().needs_catch_up) };
    miss_the_events_table(&setup, &sink, find_the_gap).await;
    eventually("the flag is cleared", async || !sink.stats().needs_catch_up).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_catch_up_beside_live_writes_doubles_no_row() {
    let setup = Proxied::start().await;
    let (writer, other) = (setup.sink(|options| options).await, connect::<Order>(&setup.db).await);
    let is_done = AtomicBool::new(false);
    let write = async {
        for start in (0..20_000).step_by(500) {
            writer.write(&commits(start..start + 500)).await.unwrap();
        }
        is_done.store(true, Ordering::Relaxed);
    };
    let catch_up = async {
        while !is_done.load(Ordering::Relaxed) {
            other.catch_up().await.unwrap();
        }
    };
    tokio::join!(write, catch_up);
    assert_eq!(counts(&setup.db).await, [20_000, 20_000, 40_000]);
}

#[tokio::test]
async fn a_repair_of_the_history_is_one_replay_also_for_a_users_materialized_view() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options).await;
    let table = "(version UInt64) ENGINE = MergeTree ORDER BY version SETTINGS non_replicated_deduplication_window = 9";
    setup.db.query(&format!("CREATE TABLE $db.audit {table}")).await;
    let view = "DEFINER = default SQL SECURITY DEFINER AS SELECT version FROM $db.sales_order_state_events";
    setup.db.query(&format!("CREATE MATERIALIZED VIEW $db.audit_mv TO $db.audit {view}")).await;

    write_with_late_retry(&setup.proxy, &sink, &commits(0..2), lose_rows(&setup.db, "state_events", "version = 1"))
        .await;
    assert_eq!((final_counts(&setup.db).await, sink.stats().repairs), ([2, 2, 4], 1));
    assert_eq!(counts(&setup.db).await, [2, 4, 8]);
    assert_eq!(setup.db.query("SELECT count() FROM $db.audit").await, "4");
}

#[tokio::test]
async fn after_a_restart_no_insert_is_sent_before_the_materialized_views_are_loaded() {
    let mut setup = Proxied::start_own_server().await;
    let sink = setup.sink(|options| options).await;
    sink.write(&commits(0..1)).await.unwrap();
    tokio::join!(setup.restart(), tokio::time::sleep(Duration::from_secs(1)));

    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&requests);
    setup.proxy.decide(move |request| {
        seen.lock().unwrap().push(String::from_utf8_lossy(&request.body).into_owned());
        None
    });
    sink.write(&commits(1..2)).await.unwrap();
    assert_mentions(&requests.lock().unwrap()[0], &["system.columns", "sales_order_state_mv", "sales_order_events_mv"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_retry_of_a_batcher_leaves_out_what_the_sink_has_erased_meanwhile() {
    let setup = Proxied::start().await;
    let sink = Sink::connect(setup.proxy.client(), options(&setup.db)).await.unwrap();
    let batcher = sink.batcher(clickhouse_sink::BatchOptions::new()).unwrap();
    for (first_attempt, kept) in [(Fault::LostReply, "a"), (BUSY, "b")] {
        let inserts = setup.proxy.break_inserts([first_attempt].into_iter().chain([BUSY; 100]));
        let erase = async {
            eventually("the insert is retried", async || inserts.lock().unwrap().len() > 1).await;
            sink.erase("", "erased").await.unwrap();
            setup.proxy.decide(|_| None);
        };
        let (erased, kept, ()) =
            tokio::join!(batcher.write(commit("erased", 1)), batcher.write(commit(kept, 1)), erase);
        erased.and(kept).unwrap();
    }
    assert_eq!(counts(&setup.db).await, [2, 2, 4]);
    batcher.write(commit("erased", 1)).await.unwrap();
    assert_eq!(counts(&setup.db).await, [3, 3, 6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_leaves_a_long_catch_up_to_the_background() {
    let setup = Proxied::start().await;
    connect(&setup.db).await.write(&commits(0..3)).await.unwrap();
    setup.db.query("DROP TABLE $db.sales_order_state SYNC").await;
    let mut delay = Some(Fault::Delay(Duration::from_secs(8)));
    setup.proxy.decide(move |request| delay.take_if(|_| String::from_utf8_lossy(&request.body).contains("row_hash")));
    let _sink = Sink::<Order>::connect(setup.proxy.client(), options(&setup.db)).await.unwrap();
    assert_eq!(counts(&setup.db).await, [3, 0, 6]);
    eventually("the catch-up ends", async || counts(&setup.db).await == [3, 3, 6]).await;
}
