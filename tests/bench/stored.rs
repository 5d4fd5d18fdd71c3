//! What `stored = all` costs a batcher.

use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{BatchOptions, ClickHouseSink, Commit, Sink, SinkOptions};
use test_server::Database;

use crate::baskets::{Order, Stored, VERSIONS, commits};
use crate::eventful::{Event, Eventful, StoredEventful};
use crate::measure::{Goal, medians, report, timed};
use crate::write::{COMMITS, on_empty_tables};

pub async fn run() {
    let db = Database::new();
    let orders = || 0..COMMITS as u64 / VERSIONS;
    let [plain, stored] = medians(9, async |side| match side {
        0 => load(&db, orders().flat_map(|number| commits::<Order>(number, 18))).await,
        _ => load(&db, orders().flat_map(|number| commits::<Stored>(number, 18))).await,
    })
    .await;
    println!("The time of a batcher with `stored = all` / without");
    report("five columns, a list and two kinds of event", stored, plain, Goal::AtMost(2.0));

    let [plain, stored] = medians(9, async |side| match side {
        0 => load(&db, with_events(Eventful::new).take(COMMITS)).await,
        _ => load(&db, with_events(StoredEventful::new).take(COMMITS)).await,
    })
    .await;
    report("three columns and 30 kinds of event", stored, plain, Goal::AtMost(2.0));

    let [plain, stored] = medians(9, async |side| match side {
        0 => write_singly(&db, with_events(Eventful::new)).await,
        _ => write_singly(&db, with_events(StoredEventful::new)).await,
    })
    .await;
    report("a `write` of one commit, with 30 kinds of event", stored, plain, Goal::None);
}

async fn write_singly<T: ClickHouseSink>(db: &Database, commits: impl Iterator<Item = Commit<T>>) -> Duration {
    const WRITES: u32 = 10;
    let (sink, commits) = (connect(db).await, Vec::from_iter(commits.take(WRITES as usize)));
    let write = timed(async move {
        for commit in commits {
            sink.write(&[commit]).await.unwrap();
        }
    });
    write.await / WRITES
}

fn with_events<T: ClickHouseSink>(state: fn(u64) -> T) -> impl Iterator<Item = Commit<T>> {
    (0..).map(move |number| {
        let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600 + number);
        let commit = Commit::new(format!("order-{number}"), 1, time, &state(number)).unwrap();
        [number, number / 30].iter().fold(commit, |commit, kind| commit.typed_event(&Event::new(*kind)).unwrap())
    })
}

async fn connect<T: ClickHouseSink>(db: &Database) -> Sink<T> {
    Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap()
}

async fn load<T: ClickHouseSink + 'static>(db: &Database, commits: impl Iterator<Item = Commit<T>>) -> Duration {
    let batcher = connect(db).await.batcher(BatchOptions::new()).unwrap();
    let send = async {
        let mut lane = batcher.lane();
        for commit in commits {
            drop(lane.send(commit).await.unwrap());
        }
        batcher.shutdown().await.unwrap();
    };
    on_empty_tables(db, T::AGGREGATE_TYPE.aggregate(), COMMITS, timed(send)).await
}
