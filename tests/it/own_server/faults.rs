//! One fault at a time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use clickhouse_sink::clickhouse::Compression;
use clickhouse_sink::{BatchOptions, ClickHouseSink, Commit, DdlMode, ErrorKind, Sink};
use serde::Serialize;
use test_server::{Database, Fault};
use tokio::time::timeout;

use super::{BUSY, Proxied, REFUSED, lose_rows, write_with_late_retry};
use crate::support::*;

#[tokio::test]
async fn each_temporary_fault_is_retried_with_the_same_bytes_and_token() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options.request_timeout(Duration::from_secs(3))).await;
    let too_many_parts = Fault::Answer(500, "Code: 252. DB::Exception: Too many parts. (TOO_MANY_PARTS)");
    let faults = [
        Fault::LostReply,
        Fault::CutBody(0.0),
        Fault::CutBody(0.5),
        Fault::CutBody(0.999),
        Fault::Stall,
        BUSY,
        Fault::Answer(503, "<html>Error Code: 503</html>"),
        too_many_parts,
    ];
    for (done, fault) in (0..).step_by(100).zip(faults) {
        let inserts = setup.proxy.break_inserts([fault]);
        sink.write(&commits(done..done + 100)).await.unwrap();
        assert_eq!(counts(&setup.db).await, [1, 1, 2].map(|rows| rows * (done + 100)), "after {fault:?}");

        let inserts = inserts.lock().unwrap();
        let [first, .., last] = &inserts[..] else { panic!("{fault:?} was not retried") };
        assert!(first.body == last.body);
        assert_eq!(first.parameter("insert_deduplication_token").map(str::len), Some(32));
        assert_eq!(first.parameter("insert_deduplication_token"), last.parameter("insert_deduplication_token"));
    }
    let stats = sink.stats();
    assert!(stats.retries >= 8 && stats.failures == 0 && stats.repairs == 0, "{stats:?}");
}

#[tokio::test]
async fn an_insert_that_was_encoded_ahead_is_retried_with_the_same_bytes() {
    let setup = Proxied::start().await;
    setup.sink(|options| options).await;
    for (done, compression) in [(0, Compression::Lz4), (200, Compression::None)] {
        let sink = Sink::connect(setup.proxy.client().with_compression(compression), options(&setup.db)).await.unwrap();
        let bodies = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&bodies);
        setup.proxy.decide(move |request| {
            let mut seen = seen.lock().unwrap();
            request.is_insert().then(|| seen.push(request.body.clone()))?;
            (seen.len() == 2).then_some(Fault::CutBody(0.9))
        });
        let batcher = sink.batcher(BatchOptions::new().max_commits(100).max_delay(Duration::MAX)).unwrap();
        let mut lane = batcher.lane();
        for commit in commits(done..done + 200) {
            drop(lane.send(commit.header("long", "x".repeat(8000))).await.unwrap());
        }
        batcher.shutdown().await.unwrap();

        assert_eq!(counts(&setup.db).await, [1, 1, 2].map(|rows| rows * (done + 200)));
        let [_, ahead, retry] = &bodies.lock().unwrap()[..] else { panic!("not three inserts") };
        assert!(ahead == retry);
        assert_eq!(ahead.len() < 800_000, compression == Compression::Lz4);
    }
}

#[tokio::test]
async fn after_a_lost_reply_commits_of_any_shape_are_found_stored() {
    let setup = Proxied::start().await;
    let eventless = Commit::new("b", u64::MAX, time(), &Order { customer: "é".repeat(9000), total_cents: 1 }).unwrap();
    let full = commit("\u{feff}%41, +a'\n\0\\\"\u{2028}😀", 1)
        .tenant_id("t".repeat(128))
        .header("a", "1")
        .header("b", "")
        .causation_id("c");
    for history in [true, false] {
        let db = Database::embedded();
        let sink = Sink::connect(setup.proxy.client(), options(&db).history(history)).await.unwrap();
        setup.proxy.break_inserts([Fault::LostReply]);
        sink.write(&[full.clone(), eventless.clone(), commit("c", 1).deleted(true)]).await.unwrap();
        let stats = sink.stats();
        assert_eq!((stats.commits, stats.retries, stats.repairs), (3, 1, 0));
    }
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn after_a_lost_reply_the_largest_insert_is_found_stored() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options).await;
    let mut lost_reply = Some(Fault::LostReply);
    setup.proxy.decide(move |request| match request.is_insert() {
        true => lost_reply.take(),
        // Many proxies have this limit, and the compressed insert can be below it.
        false => (request.body.len() > 1 << 20).then_some(REFUSED),
    });
    sink.write(&commits(0..65_536)).await.unwrap();
    assert_eq!((sink.stats().inserts, sink.stats().retries), (1, 1));
    assert_eq!(counts(&setup.db).await, [65_536, 65_536, 131_072]);
}

#[tokio::test]
async fn after_a_lost_reply_rows_that_an_operators_ttl_took_are_not_written_again() {
    let setup = Proxied::start().await;
    connect_with::<Order>(&setup.db, options(&setup.db).history_ttl(DAY)).await;
    let sink = Sink::connect(setup.proxy.client(), options(&setup.db).ddl(DdlMode::None)).await.unwrap();
    let expire = async {
        setup.db.query("OPTIMIZE TABLE $db.sales_order_events FINAL").await;
        assert_eq!(counts(&setup.db).await[2], 0);
    };
    write_with_late_retry(&setup.proxy, &sink, &commits(0..1), expire).await;
    assert_eq!(sink.stats().repairs, 0);
}

#[tokio::test]
async fn a_ttl_of_an_unknown_form_excuses_no_lost_row_and_fails_no_write() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options).await;
    let ttl = "addYears(toDateTime(commit_time), 50) SETTINGS materialize_ttl_after_modify = 0";
    setup.db.query(&format!("ALTER TABLE $db.sales_order_events MODIFY TTL {ttl}")).await;
    write_with_late_retry(&setup.proxy, &sink, &commits(0..1), lose_rows(&setup.db, "events", "version = 1")).await;
    assert_eq!((final_counts(&setup.db).await, sink.stats().repairs), ([1, 1, 2], 1));

    setup.db.query(&format!("ALTER TABLE $db.sales_order_events MODIFY TTL {}", ttl.replace("50", "1"))).await;
    assert_eq!(sink.write_missing(&commits(0..2)).await.unwrap(), 1);
}

#[tokio::test]
async fn a_proxy_that_drops_the_settings_is_refused_before_anything_is_written() {
    let setup = Proxied::start().await;
    connect::<Order>(&setup.db).await;
    setup.proxy.decide(|_| Some(Fault::DropSettings));
    let unchecked = Sink::connect(setup.proxy.client(), options(&setup.db).ddl(DdlMode::None)).await.unwrap();
    let at_connect = Sink::<Order>::connect(setup.proxy.client(), options(&setup.db)).await.unwrap_err();
    for error in [at_connect, unchecked.write(&commits(0..1)).await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Options);
        assert_mentions(error, &["drops the settings", "chproxy"]);
    }
    assert_eq!(counts(&setup.db).await, [0, 0, 0]);
}

#[tokio::test]
async fn no_url_grows_with_the_schema() {
    macro_rules! state {
        ($name:ident: $($field:ident)*) => {
            #[derive(Default, Serialize, ClickHouseSink)]
            #[sink(context = "sales", aggregate = "order", stored = all, history_views)]
            struct $name { $($field: u8),* }
        };
    }
    state!(Narrow: a);
    state!(Wide: a b c d e f g h i j k l m n o p q r s t u v w x y z);

    async fn longest_url<T: ClickHouseSink + Default>() -> usize {
        let (setup, longest) = (Proxied::start().await, Arc::new(Mutex::new(0)));
        let seen = Arc::clone(&longest);
        setup.proxy.decide(move |request| {
            let mut longest = seen.lock().unwrap();
            *longest = request.target.len().max(*longest);
            None
        });
        write(&Sink::connect(setup.proxy.client(), options(&setup.db)).await.unwrap(), "a", &T::default()).await;
        assert_eq!(setup.db.query("SELECT count(), sum(a) FROM $db.sales_order_history_flat").await, "1\t0");
        *longest.lock().unwrap()
    }
    let (narrow, wide) = tokio::join!(longest_url::<Narrow>(), longest_url::<Wide>());
    assert!(narrow == wide && wide < 2500, "{narrow} and {wide}");
}

#[tokio::test]
async fn a_lost_reply_behind_a_dropped_view_stores_nothing_twice() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options).await;
    setup.db.query("DROP VIEW $db.sales_order_events_mv").await;
    setup.proxy.break_inserts([Fault::LostReply]);
    sink.write(&commits(0..1)).await.unwrap();
    assert_eq!(counts(&setup.db).await, [1, 1, 2]);
}

#[tokio::test]
async fn a_catch_up_that_was_cut_short_is_finished_by_the_next_writer() {
    let setup = Proxied::start().await;
    connect(&setup.db).await.write(&commits(0..2)).await.unwrap();
    setup.db.query("DROP TABLE $db.sales_order_state").await;
    setup.proxy.decide(|request| request.body.starts_with(b"INSERT").then_some(BUSY));
    Sink::<Order>::connect(setup.proxy.client(), options(&setup.db).retry_for(Duration::ZERO)).await.unwrap_err();
    assert_eq!(counts(&setup.db).await, [2, 0, 4]);
    connect::<Order>(&setup.db).await;
    assert_eq!(counts(&setup.db).await, [2, 2, 4]);
}

#[tokio::test]
async fn writes_do_not_queue_without_end_for_their_turn_to_check() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options.retry_for(Duration::ZERO).request_timeout(Duration::from_secs(2))).await;
    setup.proxy.break_inserts([REFUSED]);
    sink.write(&commits(0..1)).await.unwrap_err();

    setup.proxy.decide(|_| Some(Fault::Stall));
    let write = |sink: Sink<Order>| async move { sink.write(&commits(0..1)).await.unwrap_err() };
    let errors = tokio::task::JoinSet::from_iter(vec![sink; 10].into_iter().map(write)).join_all().await;
    assert!(errors.iter().all(clickhouse_sink::Error::is_transient));
    assert!(errors.iter().filter(|error| error.to_string().contains("still under way")).count() >= 5);
}

#[tokio::test]
async fn retries_end_at_the_limit() {
    let setup = Proxied::start().await;
    for (limit, attempts) in [(Duration::ZERO, 1..=1), (Duration::from_millis(500), 2..=7)] {
        let sink = setup.sink(|options| options.retry_for(limit)).await;
        let inserts = setup.proxy.break_inserts([BUSY; 100]);
        let error = sink.write(&commits(0..1)).await.unwrap_err();
        assert!(error.is_transient());
        assert_mentions(error, &["not ClickHouse's", "again is safe"]);
        assert!(attempts.contains(&inserts.lock().unwrap().len()));
    }
}

#[tokio::test]
async fn an_error_after_200_is_an_error() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options.retry_for(Duration::ZERO)).await;
    setup.db.query("CREATE TABLE $db.audit (failed UInt8) ENGINE = Null").await;
    let late_failure = "SELECT throwIf(sleepEachRow(0.3) = 0, 'late') AS failed FROM $db.sales_order_state_events";
    setup.db.query(&format!("CREATE MATERIALIZED VIEW $db.slow TO $db.audit AS {late_failure}")).await;
    setup.proxy.break_inserts([Fault::EarlyStatus]);
    assert_eq!(sink.write(&commits(0..1)).await.unwrap_err().code(), Some(395));

    let as_before_25_11 = "Code: 241. DB::Exception: Memory limit exceeded. (version 24.8.4.13 (official build))\n";
    setup.proxy.break_inserts([Fault::Answer(200, as_before_25_11)]);
    assert_eq!(sink.write(&commits(0..1)).await.unwrap_err().code(), Some(241));
}

#[tokio::test]
async fn a_url_that_is_not_clickhouses_is_named_as_the_cause() {
    let setup = Proxied::start().await;
    setup.proxy.decide(|_| Some(Fault::Answer(200, "<html>Please sign in</html>")));
    let options = options(&setup.db).retry_for(Duration::ZERO);
    let error = Sink::<Order>::connect(setup.proxy.client(), options.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_mentions(error, &["not ClickHouse's", "the client's URL"]);
    let unchecked = Sink::connect(setup.proxy.client(), options.ddl(DdlMode::None)).await.unwrap();
    assert_mentions(unchecked.write(&commits(0..1)).await.unwrap_err(), &["not ClickHouse's"]);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn tables_that_know_a_token_without_its_rows_get_them_by_a_replay_of_those_commits_alone() {
    let setup = Proxied { db: Database::embedded().with_suffix(" o'd.d\\é"), ..Proxied::start().await };
    let sink = setup.sink(|options| options).await;
    for subset in 1..8 {
        let commits = ["a", "b", "c"].map(|id| commit(&format!("{id}'{subset}"), 1));
        let lose = async {
            let tables = ["state_events", "state", "events"].into_iter().enumerate();
            for (_, table) in tables.filter(|(bit, _)| subset >> bit & 1 == 1) {
                lose_rows(&setup.db, table, &format!("aggregate_id IN ('a''{subset}', 'b''{subset}')")).await;
            }
        };
        write_with_late_retry(&setup.proxy, &sink, &commits, lose).await;
        assert_eq!(final_counts(&setup.db).await, [3, 3, 6].map(|rows| rows * subset), "for {subset:03b}");
        let copies = format!("SELECT count() FROM $db.sales_order_state_events WHERE aggregate_id = 'c''{subset}'");
        assert_eq!(setup.db.query(&copies).await, "1");
        assert_eq!(sink.stats().repairs, subset);
    }
}

#[tokio::test]
async fn a_failed_write_that_is_made_again_fills_a_table_that_lost_its_rows() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options.retry_for(Duration::ZERO)).await;
    setup.proxy.break_inserts([Fault::LostReply]);
    sink.write(&commits(0..1)).await.unwrap_err();
    lose_rows(&setup.db, "state", "version = 1").await;
    // As after a crash of both sides, this sink knows nothing of the first attempt.
    connect(&setup.db).await.write(&commits(0..1)).await.unwrap();
    assert_eq!(final_counts(&setup.db).await, [1, 1, 2]);
}

#[tokio::test]
async fn a_view_that_failed_catches_up_on_the_retry() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options).await;
    setup.db.query("ALTER TABLE $db.sales_order_events MODIFY SETTING parts_to_throw_insert = 1").await;
    sink.write(&commits(0..1)).await.unwrap();
    let relieve = async {
        eventually("the insert is retried", async || sink.stats().retries > 1).await;
        setup.db.query("ALTER TABLE $db.sales_order_events RESET SETTING parts_to_throw_insert").await;
    };
    let commits = commits(1..2);
    tokio::join!(sink.write(&commits), relieve).0.unwrap();
    assert_eq!(counts(&setup.db).await, [2, 2, 4]);
}

#[tokio::test]
async fn with_the_server_down_the_queue_stays_at_its_bound_and_then_drains() {
    const BOUND: u64 = 200_000;
    let mut setup = Proxied::start_own_server().await;
    let sink = setup.sink(|options| options).await;
    let batcher = sink.batcher(BatchOptions::new().queue_bytes(BOUND as usize)).unwrap();
    setup.kill();

    let producers: tokio::task::JoinSet<_> = (0..4)
        .map(|producer| {
            let mut lane = batcher.lane();
            async move {
                for commit in commits(producer * 500..producer * 500 + 500) {
                    drop(lane.send(commit).await.unwrap());
                }
            }
        })
        .collect();
    eventually("inserts fail", async || sink.stats().retries > 2).await;
    let stats = sink.stats();
    assert!((BOUND * 9 / 10..=BOUND).contains(&stats.queued_bytes) && stats.commits == 0, "{stats:?}");

    let mut impatient = batcher.lane();
    timeout(Duration::from_millis(10), impatient.send(commit("gave up", 1))).await.unwrap_err();
    assert_mentions(impatient.send(commit("gave up", 2)).await.unwrap_err(), &["cancelled"]);

    setup.restart().await;
    producers.join_all().await;
    batcher.shutdown().await.unwrap();
    assert_eq!(counts(&setup.db).await, [2000, 2000, 4000]);
}

#[tokio::test]
async fn no_byte_of_an_omitted_field_is_sent() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "crm", aggregate = "user")]
    struct User {
        login: &'static str,
        #[sink(omit)]
        password_hash: &'static str,
    }

    let setup = Proxied::start().await;
    let sent = Arc::new(Mutex::new(String::new()));
    let record = Arc::clone(&sent);
    setup.proxy.decide(move |request| {
        *record.lock().unwrap() += &(request.target.clone() + &String::from_utf8_lossy(&request.body));
        None
    });
    let sink = Sink::connect(setup.proxy.client(), options(&setup.db)).await.unwrap();
    // Neither repeats anything, so compression leaves them as they are.
    write(&sink, "a", &User { login: "QWZXKJVB", password_hash: "MNPLHGFD" }).await;
    let sent = sent.lock().unwrap();
    assert!(sent.contains("QWZXKJVB") && !sent.contains("MNPLHGFD") && !sent.contains("password_hash"));
}

#[tokio::test]
async fn traces_tell_of_faults_and_show_no_password_or_state() {
    let setup = Proxied::start().await;
    let run = async {
        let sink = setup.sink(|options| options).await;
        setup.proxy.break_inserts([BUSY]);
        sink.write(&commits(0..2)).await.unwrap();
        let stranger = setup.proxy.client().with_user("default").with_password("hunter2");
        let sink = Sink::connect(stranger, options(&setup.db).ddl(DdlMode::None)).await.unwrap();
        sink.write(&commits(0..2)).await.unwrap_err();
    };
    let ((), log) = logged(run).await;
    let spans = ["clickhouse_sink.check", "clickhouse_sink.write{table=\"sales_order_state_events\" commits=2}"];
    assert_mentions(&log, &spans);
    assert_mentions(
        &log,
        &[
            "mending the schema",
            "trying again",
            "treated as a temporary fault",
            "stored commits=2",
            "commits were not stored",
        ],
    );
    assert!(!log.contains("hunter2") && !log.contains("buyer of"), "{log}");
}

#[tokio::test]
async fn a_proxys_page_is_retried_whatever_it_says_and_never_shown() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options).await;
    let pages = [
        (401, "Please log in"),
        (403, "<html><body>Access denied by policy</body></html>"),
        (404, "no route matches"),
        (413, "<html><title>413 Request Entity Too Large</title></html>"),
        (302, r#"<a href="/login">Found</a>"#),
        (308, ""),
    ];
    for (done, (status, page)) in (0..).zip(pages) {
        let inserts = setup.proxy.break_inserts([Fault::Answer(status, page)]);
        sink.write(&commits(done..done + 1)).await.unwrap();
        assert_eq!(counts(&setup.db).await[0], done + 1, "{page}");
        assert_eq!(inserts.lock().unwrap().len(), 2, "{page}");
    }

    let sink = setup.sink(|options| options.retry_for(Duration::ZERO)).await;
    setup.proxy.decide(|_| Some(Fault::Answer(500, "Oops. You sent\nx-clickhouse-key: hunter2")));
    let error = sink.write(&commits(1..2)).await.unwrap_err();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    assert!(chain.into_iter().all(|error| !format!("{error} {error:?}").contains("hunter2")), "{error}");
}

#[tokio::test]
async fn ddl_that_times_out_after_more_than_five_seconds_is_retried() {
    let setup = Proxied::start().await;
    let mut stalls = 0..1;
    setup.proxy.decide(move |request| {
        (request.body.starts_with(b"CREATE TABLE") && stalls.next().is_some()).then_some(Fault::Stall)
    });
    let sink = setup.sink(|options| options.request_timeout(Duration::from_secs(6))).await;
    assert_eq!(sink.drift().await.unwrap().differences(), []);
}

#[tokio::test]
async fn a_start_waits_for_a_database_that_another_writer_is_creating() {
    const LOCKED: &str =
        "Code: 81. DB::Exception: Database a is currently dropped or renamed. (UNKNOWN_DATABASE) (version 24.8.4.1)";
    let setup = Proxied::start().await;
    let mut refusals = 0..2;
    setup.proxy.decide(move |request| {
        (request.body.starts_with(b"CREATE TABLE") && refusals.next().is_some()).then_some(Fault::Answer(404, LOCKED))
    });
    let sink = setup.sink(|options| options).await;
    assert_eq!(sink.stats().retries, 2);
    assert_eq!(sink.drift().await.unwrap().differences(), []);
}

/// The first batch is being written, the second is encoded ahead, and the third is in the queue.
#[test]
fn commits_in_flight_when_the_runtime_ends_are_not_called_unsent() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (_setup, sink, receipts) = runtime().block_on(async {
        let setup = Proxied::start().await;
        let sink = setup.sink(|options| options).await;
        let mut lane = sink.batcher(BatchOptions::new().max_commits(1)).unwrap().lane();
        setup.proxy.break_inserts([Fault::Stall]);
        let mut receipts = Vec::new();
        for commit in commits(0..3) {
            receipts.push(lane.send(commit).await.unwrap());
        }
        eventually("the first commit is stored", async || counts(&setup.db).await == [1, 1, 2]).await;
        (setup, sink, receipts)
    });
    for receipt in receipts {
        let outcome = runtime().block_on(async { timeout(Duration::from_secs(30), receipt).await });
        assert_mentions(outcome.unwrap().unwrap_err(), &["may be stored"]);
    }
    assert_eq!((sink.stats().queued_commits, sink.stats().queued_bytes), (0, 0));
}

#[tokio::test]
async fn a_page_with_the_status_200_is_never_taken_for_a_querys_result() {
    let setup = Proxied::start().await;
    let sink = Sink::connect(setup.proxy.client(), options(&setup.db).retry_for(Duration::ZERO)).await.unwrap();
    sink.write(&commits(0..1)).await.unwrap();
    for page in ["", "0\n", "<html>Please sign in</html>"] {
        setup.proxy.decide(move |_| Some(Fault::Answer(200, page)));
        assert!(sink.erase("", "order-0").await.unwrap_err().is_transient(), "{page}");
        assert!(sink.needs_catch_up().await.unwrap_err().is_transient(), "{page}");
    }
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn many_rows_are_split_and_each_insert_is_deduplicated() {
    let setup = Proxied::start().await;
    let sink = setup.sink(|options| options.deduplication_window(2)).await;
    setup.proxy.break_inserts([Fault::LostReply; 2]);
    sink.write(&commits(0..70_000)).await.unwrap();
    assert_eq!(counts(&setup.db).await, [70_000, 70_000, 140_000]);
    assert_eq!((sink.stats().inserts, sink.stats().retries, sink.stats().repairs), (2, 2, 0));
}

#[tokio::test]
async fn an_insert_of_many_months_is_retried_and_stored_once_with_or_without_the_history() {
    let setup = Proxied::start().await;
    let commits = Vec::from_iter((0..6).map(|month| commit_at(&month.to_string(), 1, time() + 40 * DAY * month)));
    let sink = setup.sink(|options| options).await;
    setup.proxy.break_inserts([Fault::LostReply; 2]);
    sink.write(&commits).await.unwrap();
    assert_eq!((counts(&setup.db).await, sink.stats().inserts, sink.stats().retries), ([6, 6, 12], 1, 2));

    let sink = setup.sink(|options| options.history(false)).await;
    setup.proxy.break_inserts([Fault::LostReply]);
    sink.write(&[commit("a", 1), commit("a", 2)]).await.unwrap();
    assert_eq!((counts(&setup.db).await, sink.stats().retries), ([6, 7, 12], 1));
}
