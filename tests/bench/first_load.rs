//! A first load, beside the script that a user would write.

use std::env;
use std::process::Command;
use std::time::Duration;

use clickhouse::{Client, Row};
use clickhouse_sink::postgres::sqlx::{self, PgPool};
use clickhouse_sink::{Fold, Pipeline, Sink, SinkEvent, SinkOptions};
use futures_util::TryStreamExt;
use serde::Serialize;
use test_server::{Config, Database, Postgres, Server};

use crate::fold::{Order, load, order_event, table};
use crate::measure::{Goal, cpu_time, medians, report, timed};
use crate::shop::{ACCOUNT_EVENT, Account, fill_months};

/// The events, and their months.
const SIZE: [u64; 2] = [600_000, 36];

#[derive(Row, Serialize)]
struct ScriptRow<'a> {
    commit_id: String,
    aggregate_id: &'a str,
    version: u64,
    commit_time: i64,
    state_fingerprint: &'a str,
    state: String,
    events: Vec<(&'a str, &'a str, &'a str)>,
}

/// One scan by key, a fold and the official client, with no check, no position and no retry.
async fn script<T: Fold>(pool: &PgPool, name: &str, client: Client) {
    let sql = format!(
        "SELECT aggregate_id, sequence, (extract(epoch FROM created_at) * 1000)::int8, payload::text FROM {name} \
         WHERE aggregate_type = 'order' ORDER BY 1, 2"
    );
    let mut rows = sqlx::query_as::<_, (String, i64, i64, String)>(&sql).fetch(pool);
    let new_insert = async || client.insert::<ScriptRow<'_>>("shop_order_state_events").await.unwrap();
    let (mut insert, mut state, mut count) = (new_insert().await, T::default(), 0);
    let fingerprint = T::FLAT_FINGERPRINT.to_string();
    while let Some((id, version, commit_time, payload)) = rows.try_next().await.unwrap() {
        if version == 1 {
            state = T::default();
        }
        let event: T::Event = serde_json::from_str(&payload).unwrap();
        state.apply(&event);
        let row = ScriptRow {
            commit_id: format!("/{id}@{version}"),
            aggregate_id: &id,
            version: version as u64,
            commit_time,
            state_fingerprint: &fingerprint,
            state: serde_json::to_string(&state).unwrap(),
            events: vec![(event.event_name(), "1", &payload)],
        };
        insert.write(&row).await.unwrap();
        count += 1;
        if count % 100_000 == 0 {
            std::mem::replace(&mut insert, new_insert().await).end().await.unwrap();
        }
    }
    insert.end().await.unwrap();
}

async fn through_pipeline(pipeline: Pipeline) {
    let running = pipeline.start().await.unwrap();
    running.caught_up().await.unwrap();
    running.shutdown().await.unwrap();
}

async fn beside_the_script<T: Fold>(postgres: &Postgres, what: &str, event: &str) {
    for (when, is_migrated_first) in [("before", false), ("after", true)] {
        let name = format!("{what}_{when}");
        fill_months(postgres, &name, event, SIZE, is_migrated_first);
        let (pool, table) = (PgPool::connect(&postgres.url()).await.unwrap(), table(&postgres.url(), &name));
        let mut cpu = [[Duration::ZERO; 2]; 3];
        let [by_script, by_follower, by_pipeline] = medians(3, async |side| {
            let db = Database::embedded();
            let options = SinkOptions::new(db.name()).followed(true).fixed_commit_times(true);
            let sink = Sink::<T>::connect(db.client(), options.clone().store_columns(side == 2)).await.unwrap();
            let cpu_times = || [std::process::id(), Server::shared().id()].map(cpu_time);
            let before = cpu_times();
            let time = match side {
                0 => timed(script::<T>(&pool, &name, crate::baseline::bare(&db.client(), db.name()))).await,
                1 => timed(load(&sink, table.source())).await,
                _ => timed(through_pipeline(Pipeline::new(db.client(), options).follow(table.source::<T>()))).await,
            };
            cpu[side] = [0, 1].map(|process| cpu_times()[process] - before[process]);
            let counts = "SELECT count(), uniqExact(aggregate_id) FROM $db.shop_order_state_events";
            assert_eq!(db.query(counts).await, format!("{}\t{}", SIZE[0], SIZE[0] / 10));
            db.query("DROP DATABASE $db SYNC").await;
            time
        })
        .await;
        println!("600,000 events of {what} over three years, from {when} the migration");
        report("the rate of a follower / that of the script", by_script, by_follower, Goal::AtLeast(1.0));
        report(
            "the time of a pipeline, which stores columns / a follower's",
            by_pipeline,
            by_follower,
            Goal::AtMost(1.6),
        );
        println!("  CPU time of the client and ClickHouse, for the script, the follower and the pipeline: {cpu:.2?}");
    }
}

pub async fn run() {
    let postgres = Postgres::start();
    beside_the_script::<Account>(&postgres, "accounts", ACCOUNT_EVENT).await;
    beside_the_script::<Order>(&postgres, "orders", &order_event("version = 1", "stream")).await;
}

/// A pipeline's time and peak memory at ten times the events and aggregates, and at ten times the months.
pub fn growth() {
    let [events, months] = SIZE;
    for (when, is_migrated_first) in [("before", false), ("after", true)] {
        println!("A pipeline's first load of orders from {when} the migration (goal: under 300 MB)");
        for size in [SIZE, [10 * events, months], [events, 10 * months]] {
            let (postgres, server) = (Postgres::start(), Server::start(&Config::default()));
            fill_months(&postgres, "events", &order_event("version = 1", "stream"), size, is_migrated_first);
            let arguments = ["pipeline", &postgres.url(), &format!("http://{}", server.address())];
            let child = Command::new(env::current_exe().unwrap()).args(arguments).output().unwrap();
            assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
            println!("  {} events over {} months: {}", size[0], size[1], String::from_utf8_lossy(&child.stdout));
        }
    }
}

/// Whether this process was started by [`growth`].
pub async fn run_as_child() -> bool {
    let arguments = Vec::from_iter(env::args());
    let [_, "pipeline", postgres, url] = Vec::from_iter(arguments.iter().map(String::as_str))[..] else { return false };
    let pipeline = Pipeline::new(Client::default().with_url(url), SinkOptions::new("growth"));
    print!("{:.1?} and ", timed(through_pipeline(pipeline.follow(table(postgres, "events").source::<Order>()))).await);
    crate::memory::print_peak();
    true
}
