//! From Rust values to the server's acknowledgement.

use std::convert::Infallible;
use std::env;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use clickhouse::{Client, Compression};
use clickhouse_sink::{BatchOptions, Commit, FollowOptions, Page, Sink, SinkOptions, Source};
use test_server::{Database, Server};

use crate::baseline::{self, BATCH, ReadyRow};
use crate::measure::{Goal, medians, report, timed};
use crate::orders::{Change, Order};

pub const COMMITS: usize = 200_000;

const COMPRESSIONS: [&str; 2] = ["none", "lz4"];

/// The headline: a batcher and a loop over `write`, beside the official client.
pub async fn against_the_bare_client() {
    for compression in COMPRESSIONS {
        for input in ["usual", "uuids"] {
            let sides = [("batcher", input), ("loop", input), ("bare", input)];
            let [batched, called, bare] = in_new_processes(compression, sides).await;
            report(&format!("the batcher / the bare client, {input}"), bare, batched, Goal::AtLeast(1.6));
            report(&format!("a loop over `write` / the bare client, {input}"), bare, called, Goal::AtLeast(1.0));
        }
    }
}

pub async fn other_loads() {
    for compression in COMPRESSIONS {
        let sides =
            [("batcher", "usual"), ("tuned", "usual"), ("follower", "usual"), ("batcher", "few"), ("bare", "few")];
        let [batched, tuned, followed, few_batched, few_bare] = in_new_processes(compression, sides).await;
        report("the batcher / the tuned client", tuned, batched, Goal::AtLeast(0.9));
        report("the batcher / the bare client, on 1,000 aggregates", few_bare, few_batched, Goal::AtLeast(1.0));
        report("a follower / the batcher", batched, followed, Goal::AtLeast(0.9));
    }
}

/// The time of each side, which is a way to write and the name of an input. Each load runs in a new process, as an
/// application's first load does, and so gains nothing from memory that an earlier load has left in the allocator.
async fn in_new_processes<const SIDES: usize>(compression: &str, sides: [(&str, &str); SIDES]) -> [Duration; SIDES] {
    println!("Commits a second: {COMMITS} in inserts of {BATCH}, with compression {compression} on both sides");
    let (db, url) = (Database::embedded(), format!("http://{}", Server::shared().address()));
    Sink::<Order>::connect(db.client(), SinkOptions::new(db.name()).followed(true)).await.unwrap();
    medians(5, async |side| {
        let (way, input) = sides[side];
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["load", &url, db.name(), compression, way, input]);
        let load = async {
            let output = child.output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Duration::from_nanos(String::from_utf8(output.stdout).unwrap().parse().unwrap())
        };
        on_empty_tables(&db, "plain", COMMITS, load).await
    })
    .await
}

/// If [`in_new_processes`] started this process, makes one load, prints its nanoseconds, and returns true.
pub async fn run_as_child() -> bool {
    let arguments = Vec::from_iter(env::args());
    let [_, "load", url, database, compression, way, input] = Vec::from_iter(arguments.iter().map(String::as_str))[..]
    else {
        return false;
    };
    let compression = if compression == "lz4" { Compression::Lz4 } else { Compression::None };
    let client = Client::default().with_url(url).with_compression(compression);
    let changes = match input {
        "usual" => Change::many(COMMITS as u64),
        "uuids" => (0..COMMITS as u64).map(Change::with_uuid).collect(),
        _ => Change::on_aggregates(COMMITS as u64, 1000),
    };
    let time = if let "bare" | "tuned" = way {
        let (bare, rows) = (baseline::bare(&client, database), Vec::from_iter(changes.iter().map(ReadyRow::of)));
        timed(baseline::insert(&if way == "tuned" { baseline::tuned(&bare) } else { bare }, &rows)).await
    } else {
        let sink = Sink::connect(client, SinkOptions::new(database)).await.unwrap();
        let changes = Arc::<[Change]>::from(changes);
        match way {
            "batcher" => timed(through_batcher(&sink, &changes)).await,
            "loop" => timed(in_calls(&sink, &changes, Change::commit)).await,
            _ => timed(through_follower(&sink, InMemory(Arc::clone(&changes)))).await,
        }
    };
    print!("{}", time.as_nanos());
    true
}

/// How the time of a write grows with its size, with `stored`, and with its months.
pub async fn scaling() {
    let db = Database::new();
    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let stored = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let (many, months) = (Change::many(COMMITS as u64), Change::over_months(COMMITS as u64, 120));
    let tenth = &many[..COMMITS / 10];
    let [all, tenth, with_stored] = medians(5, async |side| match side {
        0 => on_empty_tables(&db, "plain", COMMITS, timed(in_calls(&sink, &many, Change::commit))).await,
        1 => on_empty_tables(&db, "plain", tenth.len(), timed(in_calls(&sink, tenth, Change::commit))).await,
        _ => on_empty_tables(&db, "stored", COMMITS, timed(in_calls(&stored, &many, Change::stored_commit))).await,
    })
    .await;
    let batched = async |changes| on_empty_tables(&db, "plain", COMMITS, timed(through_batcher(&sink, changes))).await;
    let [one_month, months] = medians(5, async |side| batched([&many[..], &months][side]).await).await;
    println!("The time of a write");
    report("`write` of ten times the commits", all, tenth, Goal::None);
    report("`write` with `stored` / without", with_stored, all, Goal::None);
    report("a batcher fed 120 months at once / one month", months, one_month, Goal::None);
}

/// Runs a load, which gives its own time. Merges are off, as they would take the cores from whichever side came next.
pub async fn on_empty_tables(
    db: &Database,
    aggregate: &str,
    commits: usize,
    load: impl Future<Output = Duration>,
) -> Duration {
    let tables = ["state_events", "state", "events"].map(|table| format!("$db.shop_{aggregate}_{table}"));
    for table in &tables {
        db.query(&format!("SYSTEM STOP MERGES {table}")).await;
    }
    let time = load.await;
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
