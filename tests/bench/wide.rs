//! States with many fields.

use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, Sink, SinkField, SinkOptions};
use serde::Serialize;
use test_server::{Database, Server};

use crate::measure::{Goal, cpu_time, medians, report, timed};

const STATES: u64 = 20_000;

#[derive(Serialize, SinkField)]
enum Status {
    Open,
    Closed,
}

/// Defines a struct with eight fields of common types for each list of eight names.
macro_rules! wide {
    ($name:ident: $([$a:ident $b:ident $c:ident $d:ident $e:ident $f:ident $g:ident $h:ident])*) => {
        #[derive(Serialize, SinkField)]
        struct $name {
            $($a: u64, $b: String, $c: i32, $d: bool, $e: Option<u64>, $f: f64, $g: Status, $h: String,)*
        }

        impl $name {
            fn new(seed: u64) -> Self {
                let mut rng = fastrand::Rng::with_seed(seed);
                Self {$(
                    $a: rng.u64(..1_000_000),
                    $b: format!("text-{}", rng.u32(..10_000)),
                    $c: rng.i32(-500..500),
                    $d: rng.bool(),
                    $e: rng.bool().then_some(seed),
                    $f: f64::from(rng.u32(..100_000)) / 100.0,
                    $g: if rng.bool() { Status::Open } else { Status::Closed },
                    $h: "EUR".to_owned(),
                )*}
            }
        }
    };
}

wide!(Fields120:
    [f000 f001 f002 f003 f004 f005 f006 f007] [f008 f009 f010 f011 f012 f013 f014 f015]
    [f016 f017 f018 f019 f020 f021 f022 f023] [f024 f025 f026 f027 f028 f029 f030 f031]
    [f032 f033 f034 f035 f036 f037 f038 f039] [f040 f041 f042 f043 f044 f045 f046 f047]
    [f048 f049 f050 f051 f052 f053 f054 f055] [f056 f057 f058 f059 f060 f061 f062 f063]
    [f064 f065 f066 f067 f068 f069 f070 f071] [f072 f073 f074 f075 f076 f077 f078 f079]
    [f080 f081 f082 f083 f084 f085 f086 f087] [f088 f089 f090 f091 f092 f093 f094 f095]
    [f096 f097 f098 f099 f100 f101 f102 f103] [f104 f105 f106 f107 f108 f109 f110 f111]
    [f112 f113 f114 f115 f116 f117 f118 f119]
);

wide!(Fields32:
    [f000 f001 f002 f003 f004 f005 f006 f007] [f008 f009 f010 f011 f012 f013 f014 f015]
    [f016 f017 f018 f019 f020 f021 f022 f023] [f024 f025 f026 f027 f028 f029 f030 f031]
);

#[derive(Serialize, ClickHouseSink)]
#[serde(transparent)]
#[sink(context = "wide", aggregate = "plain")]
struct Plain(Fields120);

#[derive(Serialize, ClickHouseSink)]
#[serde(transparent)]
#[sink(context = "wide", aggregate = "stored", stored)]
struct Stored(Fields120);

#[derive(Serialize, ClickHouseSink)]
#[serde(transparent)]
#[sink(context = "wide", aggregate = "past", stored = all, history_views, timeline)]
struct Past(Fields32);

/// This many commits, with this many versions of each aggregate.
fn commits<T: ClickHouseSink>(count: u64, versions: u64, state: impl Fn(u64) -> T) -> Vec<Commit<T>> {
    let commit = |number: u64| {
        let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600 + number);
        Commit::new(format!("id-{}", number / versions), number % versions + 1, time, &state(number)).unwrap()
    };
    (0..count).map(commit).collect()
}

async fn connect<T: ClickHouseSink>(db: &Database) -> Sink<T> {
    Sink::connect(db.client(), SinkOptions::new(db.name()).fixed_commit_times(true)).await.unwrap()
}

async fn server_time(work: impl Future) -> Duration {
    let before = cpu_time(Server::shared().id());
    work.await;
    cpu_time(Server::shared().id()) - before
}

pub async fn run() {
    let db = Database::embedded();
    let (plain, stored, past) = (connect(&db).await, connect(&db).await, connect(&db).await);
    db.query("SYSTEM STOP MERGES").await;
    let of_plain = commits(STATES, 1, |number| Plain(Fields120::new(number)));
    let of_stored = commits(STATES, 1, |number| Stored(Fields120::new(number)));
    println!("States with 120 fields");
    for count in [STATES as usize, 1] {
        let [without, with] = medians(5, async |side| {
            let write = async {
                if side == 0 { plain.write(&of_plain[..count]).await } else { stored.write(&of_stored[..count]).await }
                    .unwrap();
            };
            if count == 1 { timed(write).await } else { server_time(write).await }
        })
        .await;
        match count {
            1 => report("a `write` of one state with `stored` / without", with, without, Goal::None),
            _ => report("the server's CPU time for 20,000 with `stored` / without", with, without, Goal::AtMost(3.0)),
        }
    }
    db.query("SYSTEM START MERGES").await;
    past.write(&commits(10 * STATES, 10, |number| Past(Fields32::new(number)))).await.unwrap();
    db.query("OPTIMIZE TABLE $db.wide_stored_state FINAL").await;
    db.query("OPTIMIZE TABLE $db.wide_past_state_events FINAL").await;
    let copy = "ORDER BY (tenant_id, aggregate_id) AS SELECT * FROM $db.wide_stored_state_flat";
    db.query(&format!("CREATE TABLE $db.wide_copy ENGINE = ReplacingMergeTree(version) {copy}")).await;
    let views = ["stored_state_flat", "copy FINAL", "past_timeline", "past_history_flat"];
    let [flat, plain_columns, timeline, history] = medians(21, async |side| {
        let sql = format!("SELECT * FROM $db.wide_{} WHERE tenant_id = '' AND aggregate_id = 'id-777'", views[side]);
        timed(db.query(&sql)).await
    })
    .await;
    report("`SELECT *` of one such row / of a table of plain columns", flat, plain_columns, Goal::AtMost(3.0));
    report("`SELECT *` of one aggregate with 32 fields: timeline / history", timeline, history, Goal::AtMost(1.5));
}
