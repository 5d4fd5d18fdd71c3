//! A follower while its process, ClickHouse and the network fail.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io};

use clickhouse_sink::{ClickHouseSink, Commit, FollowOptions, Page, Sink, SinkEvent, SinkOptions, Source};
use serde::Serialize;
use test_server::Fault;

use super::{BUSY, Proxied, REFUSED, fail_at_random};
use crate::following::{Journal, first_load, load, orders, tables};
use crate::support::*;

const ACCOUNTS: u64 = 1000;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "account", history_views, events = Booked)]
struct Account {
    balance: u64,
}

#[derive(Serialize, SinkEvent)]
struct Booked {
    cents: u64,
}

/// A store of this many commits. The accounts take turns, and each version books its number in cents.
struct Bookings(u64);

impl Source<Account> for Bookings {
    type Error = Box<dyn std::error::Error + Send + Sync>;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Account>, Self::Error> {
        let start = after.map_or(Ok(0), str::parse)?;
        let end = self.0.min(start + 500);
        let commit = |number: u64| {
            let version = number / ACCOUNTS + 1;
            let time = time() + DAY * (number * 60 / self.0) as u32;
            let account = Account { balance: (1..=version).sum() };
            Commit::new((number % ACCOUNTS).to_string(), version, time, &account)?
                .typed_event(&Booked { cents: version })
        };
        Ok(Page::new((start..end).map(commit).collect::<Result<_, _>>()?, end.to_string()))
    }
}

/// This test's binary again, as a follower that can be killed. It ends with its standard input.
fn spawn_follower(setup: &Proxied) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["the_typed_views_equal_a_fold", "--ignored"])
        .env("FOLLOW_URL", setup.proxy.url())
        .env("FOLLOW_INTO", setup.db.name());
    command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: `.ci/run` runs it"]
async fn the_typed_views_equal_a_fold_of_the_store_whatever_fails() {
    let (total, failures) = (rounds(60_000, 1_000_000), rounds(4, 30));
    if let (Ok(url), Ok(database)) = (env::var("FOLLOW_URL"), env::var("FOLLOW_INTO")) {
        let options = SinkOptions::new(database).request_timeout(Duration::from_secs(3));
        let sink = loop {
            match Sink::connect(clickhouse::Client::default().with_url(&url), options.clone()).await {
                Err(error) if error.is_transient() => {}
                sink => break sink.unwrap(),
            }
        };
        let _follower = sink.follow(Bookings(total), orders(0)).unwrap();
        return tokio::task::spawn_blocking(|| drop(io::read_to_string(io::stdin()))).await.unwrap();
    }

    let mut setup = Proxied::start_own_server().await;
    connect_with::<Account>(&setup.db, options(&setup.db).followed(true)).await;
    fail_at_random(&setup.proxy, 12, 2);

    let mut follower = spawn_follower(&setup);
    for failure in 1..=failures + 1 {
        let saved = "SELECT max(toUInt64(ifNull(position, '0'))) FROM $db.bank_account_followers";
        let goal = total * failure / (failures + 1);
        eventually("the follower gets further", async || setup.db.query(saved).await.parse::<u64>().unwrap() >= goal)
            .await;
        // The process, the server, or both at once.
        if failure % 3 != 2 {
            follower.kill().and_then(|()| follower.wait()).unwrap();
            follower = spawn_follower(&setup);
        }
        if failure % 3 != 1 {
            setup.restart_and(async |_| {}).await;
        }
    }
    follower.kill().and_then(|()| follower.wait()).unwrap();

    let versions = total / ACCOUNTS;
    let balance: u64 = (1..=versions).sum();
    let all_balances: u64 = (1..=versions).flat_map(|version| 1..=version).sum();
    for (sql, expected) in [
        ("count(), min(balance), sum(balance) FROM $db.bank_account_history_flat", [total, 1, ACCOUNTS * all_balances]),
        (
            "count(), min(balance), max(balance) FROM $db.bank_account_state_at(at = '2100-01-01')",
            [ACCOUNTS, balance, balance],
        ),
        ("count(), min(balance), max(balance) FROM $db.bank_account_state_flat", [ACCOUNTS, balance, balance]),
        ("count(), max(version), sum(cents) FROM $db.bank_account_event_booked", [total, versions, ACCOUNTS * balance]),
    ] {
        assert_eq!(
            setup.db.query(&format!("SELECT {sql}")).await,
            expected.map(|number| number.to_string()).join("\t")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_an_outage_longer_than_the_sinks_retries_and_doubles_nothing() {
    let mut setup = Proxied::start_own_server().await;
    let sink = setup.sink(|options| options.retry_for(Duration::ZERO)).await;
    let journal = Journal::of(commits(0..5));
    setup.proxy.break_inserts([Fault::LostReply]);
    let follower = sink.follow(journal.clone(), orders(0)).unwrap();
    follower.caught_up().await.unwrap();

    setup.kill();
    journal.append(commits(5..30));
    eventually("it retries", async || sink.stats().retries > 4).await;
    assert!(follower.status().last_error.unwrap().is_transient());
    setup.restart().await;
    follower.caught_up().await.unwrap();
    assert_eq!(counts(&setup.db).await, [30, 30, 60]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: `.ci/run` runs it"]
async fn a_rebuild_that_is_cut_off_at_any_step_is_finished_by_the_next_start() {
    let setup = Proxied::start().await;
    let direct = connect(&setup.db).await;
    let steps = ["CREATE MATERIALIZED", "REPLACE PARTITION ID 'all'", "phase IN ('following'", "DROP TABLE"];
    for (generation, step) in (1..).zip(steps) {
        direct.write(&[commit("stale", generation.into())]).await.unwrap();
        let journal = Journal::of(commits(0..u64::from(generation) * 7));
        let mut is_cut = false;
        setup.proxy.decide(move |request| match is_cut {
            true => Some(REFUSED),
            false => {
                is_cut = String::from_utf8_lossy(&request.body).contains(step);
                is_cut.then_some(Fault::LostReply)
            }
        });
        let sink = Sink::connect(setup.proxy.client(), options(&setup.db)).await.unwrap();
        sink.follow(journal.clone(), orders(generation)).unwrap().caught_up().await.unwrap_err();
        assert!(!counts(&setup.db).await.contains(&0));

        load(&direct, &journal, generation).await;
        assert_eq!(tables(&setup.db).await, first_load(&journal).await, "cut at {step}");
        assert_eq!(
            setup.db.query("SELECT count() FROM system.tables WHERE database = '$db' AND name LIKE 'rebuild%'").await,
            "0"
        );
    }
}

/// A change to a checkpoint reads the row and then writes a new one. Here another's whole rebuild comes in between.
#[tokio::test(flavor = "multi_thread")]
async fn a_follower_whose_rebuild_ends_during_anothers_reads_its_store_again() {
    let setup = Proxied::start().await;
    let (sink, direct) =
        (Sink::connect(setup.proxy.client(), options(&setup.db)).await.unwrap(), connect(&setup.db).await);
    direct.write(&[commit("stale", 1)]).await.unwrap();
    let follow = |sink: &Sink<Order>, name, numbers| {
        sink.follow(Journal::of(commits(numbers)), FollowOptions::new(name).generation(1)).unwrap()
    };

    let (sender, last_saves) = mpsc::channel();
    setup.proxy.decide(move |request| {
        let sql = String::from_utf8_lossy(&request.body).into_owned();
        let ends_the_swap = sql.contains(", 'following', ") && sql.contains("AND phase = 'swapping'");
        ends_the_swap.then(|| sender.send(sql)).map(|_| REFUSED)
    });
    follow(&sink, "first", 0..10).caught_up().await.unwrap_err();
    setup.db.query("CREATE TABLE $db.delayed AS $db.sales_order_followers").await;
    setup.db.query(&last_saves.try_recv().unwrap().replacen("sales_order_followers", "delayed", 1)).await;
    assert_eq!(setup.db.query("SELECT name, phase FROM $db.delayed").await, "first\tfollowing");

    follow(&direct, "second", 10..30).caught_up().await.unwrap();
    setup.db.query("INSERT INTO $db.sales_order_followers SELECT * FROM $db.delayed").await;
    follow(&direct, "first", 0..10).caught_up().await.unwrap();
    assert_eq!(final_counts(&setup.db).await, [30, 30, 60]);
}

#[tokio::test]
async fn it_outlasts_a_proxy_that_answers_in_the_servers_place() {
    let (setup, journal) = (Proxied::start().await, Journal::default());
    let sink = setup.sink(|options| options.retry_for(Duration::ZERO)).await;
    let follower = sink.follow(journal.clone(), orders(0)).unwrap();
    for (done, page) in (0..).zip([Fault::Answer(404, "404 page not found"), Fault::Answer(200, "Please sign in")]) {
        setup.proxy.decide(move |_| Some(page));
        journal.append(commits(done..done + 1));
        eventually("it retries", async || follower.status().last_error.is_some()).await;
        assert_mentions(follower.status().last_error.unwrap(), &["not ClickHouse's", "temporary"]);
        setup.proxy.decide(|_| None);
        follower.caught_up().await.unwrap();
        assert_eq!(final_counts(&setup.db).await[0], done + 1);
    }
}

/// The old follower cannot know whether its failed insert was stored. A direct write stands for that insert here.
#[tokio::test(flavor = "multi_thread")]
async fn an_insert_of_the_old_generation_that_may_follow_the_swap_makes_a_rebuild_due() {
    let (setup, old, right) = (Proxied::start().await, Journal::of(commits(0..5)), Journal::of(commits(10..12)));
    let sink = Sink::connect(setup.proxy.client(), options(&setup.db)).await.unwrap();
    let outdated = sink.follow(old.clone(), orders(0)).unwrap();
    outdated.caught_up().await.unwrap();

    let mut is_cut = false;
    setup.proxy.decide(move |request| {
        is_cut |= request.is_insert();
        is_cut.then_some(BUSY)
    });
    old.append(commits(5..6));
    eventually("the insert fails", async || outdated.status().last_error.is_some()).await;
    let direct = connect(&setup.db).await;
    load(&direct, &right, 1).await;
    direct.write(&commits(5..6)).await.unwrap();

    setup.proxy.decide(|_| None);
    assert_mentions(outdated.caught_up().await.unwrap_err(), &["generation 1"]);
    assert_eq!(setup.db.query("SELECT generation, phase FROM $db.sales_order_followers FINAL").await, "1\trebuild due");
    load(&direct, &right, 1).await;
    assert_eq!(tables(&setup.db).await, first_load(&right).await);
}

#[tokio::test]
async fn a_quota_and_a_refusal_that_passes_stop_nothing_and_a_lasting_refusal_blames_no_commit() {
    const QUOTA: Fault = Fault::Answer(500, "Code: 201. DB::Exception: Quota for user `app` has been exceeded");
    let (setup, journal) = (Proxied::start().await, Journal::default());
    let follower = setup.sink(|options| options).await.follow(journal.clone(), orders(0)).unwrap();
    for (start, fault, times) in [(0, QUOTA, 3), (4, REFUSED, 1), (8, REFUSED, 4)] {
        setup.proxy.break_inserts(vec![fault; times]);
        journal.append(commits(start..start + 4));
        follower.caught_up().await.unwrap();
    }
    assert_eq!(counts(&setup.db).await, [12, 12, 24]);

    setup.proxy.break_inserts([REFUSED; 100]);
    journal.append(commits(12..16));
    let error = follower.caught_up().await.unwrap_err();
    assert!(error.code() == Some(497) && !error.to_string().contains("order-"), "{error}");
}

#[tokio::test]
async fn a_shutdown_that_leaves_commits_unstored_is_an_error() {
    let (setup, journal) = (Proxied::start().await, Journal::of(commits(0..5)));
    let follower = setup.sink(|options| options).await.follow(journal.clone(), orders(0)).unwrap();
    follower.caught_up().await.unwrap();
    setup.proxy.break_inserts([BUSY; 100]);
    journal.append(commits(5..10));
    eventually("the insert fails", async || follower.status().last_error.is_some()).await;
    let error = follower.shutdown().await.unwrap_err();
    assert!(error.is_transient());
    assert_mentions(error, &["before it could store", "not ClickHouse's"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_insert_that_arrives_after_an_erasure_is_erased_by_its_follower() {
    let (setup, journal) = (Proxied::start().await, Journal::default());
    let sink = Sink::connect(setup.proxy.client(), options(&setup.db)).await.unwrap();
    let (follower, eraser) = (sink.follow(journal.clone(), orders(0)).unwrap(), connect::<Order>(&setup.db).await);
    follower.caught_up().await.unwrap();
    let inserts = setup.proxy.break_inserts([Fault::Delay(Duration::from_secs(6))]);
    journal.append(commits(0..5));
    eventually("the insert is on its way", async || !inserts.lock().unwrap().is_empty()).await;

    journal.erase("order-2");
    eraser.erase("", "order-2").await.unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!((final_counts(&setup.db).await, tables(&setup.db).await), ([4, 4, 8], first_load(&journal).await));
}

#[tokio::test]
async fn an_idle_follower_sends_nothing_between_heartbeats() {
    let (setup, journal) = (Proxied::start().await, Journal::of(commits(0..5)));
    let follower = setup.sink(|options| options).await.follow(journal, orders(0)).unwrap();
    follower.caught_up().await.unwrap();
    let (sender, requests) = mpsc::channel();
    setup.proxy.decide(move |request| sender.send(request.clone()).ok().and(None));
    let start = std::time::SystemTime::now();
    let has_polled = async || follower.status().caught_up_at > Some(start + Duration::from_secs(1));
    eventually("it has polled for a second", has_polled).await;
    assert_eq!(requests.try_iter().count(), 0);
}
