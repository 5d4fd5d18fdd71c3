//! From Rust values to the server's acknowledgement.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use clickhouse::Compression;
use clickhouse_sink::{BatchOptions, Commit, FollowOptions, Page, Sink, SinkOptions, Source};
use test_server::Database;

use crate::baseline::{self, BATCH, ReadyRow};
use crate::measure::{Goal, medians, report, timed};
use crate::orders::{Change, Order};

pub const COMMITS: usize = 200_000;

pub async fn run() {
    let many: Arc<[Change]> = Change::many(COMMITS as u64).into();
    let few = Change::on_aggregates(COMMITS as u64, 1000);
    for compression in [Compression::None, Compression::Lz4] {
        println!("Commits a second: {COMMITS} in inserts of {BATCH}, compression {compression:?} on both sides");
        against_the_client(&many, &few, compression).await;
    }

    let db = Database::new();
    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let stored = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let (tenth, months) = (&many[..COMMITS / 10], Change::over_months(COMMITS as u64, 120));
    let [all, tenth, with_stored] = medians(5, async |side| match side {
        0 => on_empty_tables(&db, "plain", COMMITS, in_calls(&sink, &many, Change::commit)).await,
        1 => on_empty_tables(&db, "plain", tenth.len(), in_calls(&sink, tenth, Change::commit)).await,
        _ => on_empty_tables(&db, "stored", COMMITS, in_calls(&stored, &many, Change::stored_commit)).await,
    })
    .await;
    let batched = async |changes| on_empty_tables(&db, "plain", COMMITS, through_batcher(&sink, changes)).await;
    let [one_month, months] = medians(5, async |side| batched([&many[..], &months][side]).await).await;
    println!("The time of a write");
    report("`write` of ten times the commits", all, tenth, Goal::None);
    report("`write` with `stored` / without", with_stored, all, Goal::None);
    report("a batcher fed 120 months at once / one month", months, one_month, Goal::None);
}

async fn against_the_client(many: &Arc<[Change]>, few: &[Change], compression: Compression) {
    let db = Database::new();
    let client = db.client().with_compression(compression);
    let sink = Sink::connect(client.clone(), SinkOptions::new(db.name())).await.unwrap();
    let client = baseline::bare(&client, &db);
    let [many_rows, few_rows] = [&many[..], few].map(|changes| Vec::from_iter(changes.iter().map(ReadyRow::of)));

    let [batched, called, followed, bare, tuned, few_batched, few_bare] = medians(15, async |side| {
        let work = async {
            match side {
                0 => through_batcher(&sink, many).await,
                1 => in_calls(&sink, many, Change::commit).await,
                2 => through_follower(&sink, InMemory(Arc::clone(many))).await,
                3 => baseline::insert(&client, &many_rows).await,
                4 => baseline::insert(&baseline::tuned(&client), &many_rows).await,
                5 => through_batcher(&sink, few).await,
                _ => baseline::insert(&client, &few_rows).await,
            }
        };
        on_empty_tables(&db, "plain", COMMITS, work).await
    })
    .await;
    report("the batcher / the bare client", bare, batched, Goal::AtLeast(1.6));
    report("the batcher / the tuned client", tuned, batched, Goal::AtLeast(0.9));
    report("a loop over `write` / the bare client", bare, called, Goal::AtLeast(1.0));
    report("the batcher / the bare client, on 1,000 aggregates", few_bare, few_batched, Goal::AtLeast(1.0));
    report("a follower / the batcher", batched, followed, Goal::AtLeast(0.9));
}

/// Merges are off, as they would take the cores from whichever side came next.
async fn on_empty_tables(db: &Database, aggregate: &str, commits: usize, work: impl Future) -> Duration {
    let tables = ["state_events", "state", "events"].map(|table| format!("$db.shop_{aggregate}_{table}"));
    for table in &tables {
        db.query(&format!("SYSTEM STOP MERGES {table}")).await;
    }
    let time = timed(work).await;
    for (table, rows) in [(&tables[0], commits), (&tables[2], 2 * commits)] {
        assert_eq!(db.query(&format!("SELECT count() FROM {table}")).await, rows.to_string());
    }
    for table in &tables {
        db.query(&format!("TRUNCATE TABLE {table} SYNC")).await;
    }
    time
}

pub async fn through_batcher(sink: &Sink<Order>, changes: &[Change]) {
    let batcher = sink.batcher(BatchOptions::new()).unwrap();
    let (mut lane, mut last) = (batcher.lane(), None);
    for change in changes {
        last = Some(lane.send(change.commit()).await.unwrap());
    }
    batcher.shutdown().await.unwrap();
    last.unwrap().await.unwrap();
}

async fn in_calls<'a, T>(sink: &Sink<T>, changes: &'a [Change], commit: fn(&'a Change) -> Commit<T>) {
    for changes in changes.chunks(BATCH) {
        sink.write(&Vec::from_iter(changes.iter().map(commit))).await.unwrap();
    }
}

/// Under a new name, so that it starts from the beginning.
pub async fn through_follower(sink: &Sink<Order>, source: impl Source<Order>) {
    let follower = sink.follow(source, FollowOptions::new(fastrand::u64(..).to_string())).unwrap();
    follower.caught_up().await.unwrap();
}

struct InMemory(Arc<[Change]>);

impl Source<Order> for InMemory {
    type Error = Infallible;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, Infallible> {
        let start = after.map_or(0, |position| position.parse().unwrap());
        let end = self.0.len().min(start + 1000);
        Ok(Page::new(self.0[start..end].iter().map(Change::commit).collect(), end.to_string()))
    }
}
