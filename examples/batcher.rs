//! Single commits from many tasks, and an ordered stream with a checkpoint, through one batcher.
//!
//! `cargo run --example batcher`

use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{BatchOptions, Batcher, ClickHouseSink, Commit, Sink, SinkOptions};
use serde::Serialize;
use test_server::Database;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "grid", aggregate = "meter")]
struct Meter {
    watt_hours: u64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let database = Database::new();
    let sink = Sink::<Meter>::connect(database.client(), SinkOptions::new(database.name())).await?;
    let batcher = sink.batcher(BatchOptions::new().max_delay(Duration::from_millis(50)))?;

    // Request handlers: each waits until its own commit is stored.
    let mut handlers = JoinSet::new();
    for meter in 0..500 {
        let batcher = batcher.clone();
        handlers.spawn(async move { batcher.write(reading(&format!("meter-{meter}"), 1)?).await });
    }
    handlers.join_all().await.into_iter().collect::<Result<(), _>>()?;

    println!("The checkpoint reached position {}.", follow_a_stream(&batcher).await?);

    batcher.shutdown().await?;
    let stats = sink.stats();
    println!("{} commits went in {} inserts.", stats.commits, stats.inserts);
    println!("The history has {}.", database.query("SELECT count() FROM $db.grid_meter_state_events").await);
    Ok(())
}

/// A subscription keeps sending without waiting for each commit, and moves its checkpoint as the receipts resolve. A
/// lane stores its commits without gaps, so the checkpoint never passes a commit that is not stored.
async fn follow_a_stream(batcher: &Batcher<Meter>) -> Result<u64, Box<dyn Error>> {
    let (receipts, mut unacknowledged) = mpsc::channel(10_000);
    let send = async move {
        let mut lane = batcher.lane();
        for position in 1..=20_000 {
            receipts.send((position, lane.send(reading("main", position)?).await?)).await?;
        }
        Ok::<_, Box<dyn Error>>(())
    };
    let acknowledge = async {
        let mut checkpoint = 0;
        while let Some((position, receipt)) = unacknowledged.recv().await {
            receipt.await?;
            checkpoint = position;
        }
        Ok(checkpoint)
    };
    Ok(tokio::try_join!(send, acknowledge)?.1)
}

fn reading(meter: &str, version: u64) -> clickhouse_sink::Result<Commit<Meter>> {
    let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600 + version);
    Commit::new(meter, version, time, &Meter { watt_hours: version * 7 })?.event("Read", 1, &7)
}
