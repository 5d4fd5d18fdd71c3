//! The work of making a commit, on one thread and with no server.

use std::hint::black_box;

use chrono::{DateTime, Utc};
use clickhouse_sink::{ClickHouseSink, Commit, SinkField};
use serde::Serialize;
use serde_json::to_vec;

use crate::measure::{Goal, medians, report, timed};
use crate::orders::Change;

const COMMITS: u32 = 10_000;

#[derive(Default, Serialize, SinkField)]
struct Pair {
    at: DateTime<Utc>,
    cents: u64,
}

macro_rules! tenfold {
    ($name:ident: $ty:ty; $($field:ident)*) => {
        #[derive(Default, Serialize, SinkField, ClickHouseSink)]
        #[sink(context = "shop", aggregate = "wide")]
        struct $name {
            $(#[sink(expand)] $field: $ty,)*
        }
    };
}

tenfold!(Twenty: Pair; a b c d e f g h i j);
tenfold!(TwoHundred: Twenty; a b c d e f g h i j);

pub async fn run() {
    let changes = Change::many(COMMITS.into());
    let [ours, serde] = medians(101, async |side| match side {
        0 => timed(async { make(changes.iter().map(Change::commit)) }).await,
        _ => {
            let json = |change: &Change| (to_vec(&change.order), to_vec(&change.added), to_vec(&change.paid));
            timed(async { drop(black_box(Vec::from_iter(changes.iter().map(json)))) }).await
        }
    })
    .await;
    let [wide, narrow] = medians(5, async |side| match side {
        0 => timed(async { make_defaults::<TwoHundred>() }).await,
        _ => timed(async { make_defaults::<Twenty>() }).await,
    })
    .await;

    println!("The time to make one commit");
    report("making and checking it / `to_vec` of its parts", ours / COMMITS, serde / COMMITS, Goal::AtMost(2.5));
    report("200 fields / 20, half of them timestamps", wide / COMMITS, narrow / COMMITS, Goal::None);
}

fn make<T>(commits: impl Iterator<Item = Commit<T>>) {
    black_box(Vec::from_iter(commits));
}

fn make_defaults<T: ClickHouseSink + Default>() {
    let state = T::default();
    make((0..COMMITS).map(|version| Commit::new("a", version.into(), DateTime::UNIX_EPOCH, &state).unwrap()));
}
