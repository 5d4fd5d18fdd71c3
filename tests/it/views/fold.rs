//! Every kind of view against a fold in Rust, through a rename, replays and corrections.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use clickhouse_sink::{SinkEvent, SinkField};
use fastrand::Rng;
use serde::Serialize;
use serde_json::json;

use super::*;

#[derive(Clone, Serialize, SinkField)]
struct Line {
    #[serde(alias = "count")]
    quantity: u32,
}

#[derive(Serialize, SinkEvent)]
enum Event {
    #[serde(alias = "Settled")]
    Paid {
        #[serde(alias = "amount")]
        cents: u32,
    },
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "t", aggregate = "a", revision = 1, history_views, timeline, events = Event)]
struct New {
    #[serde(alias = "total")]
    total_cents: u32,
    #[serde(alias = "items")]
    #[sink(rows)]
    lines: Vec<Line>,
}

/// The same aggregate, before its fields were renamed.
#[derive(Serialize, ClickHouseSink)]
#[sink(context = "t", aggregate = "a")]
struct Old {
    total: u32,
    items: Vec<serde_json::Value>,
}

#[derive(Clone)]
struct Version {
    day: u32,
    total: u32,
    quantities: Vec<u32>,
    payments: Vec<u32>,
}

impl Version {
    fn random(rng: &mut Rng, day: u32) -> Self {
        let mut numbers = || Vec::from_iter((0..rng.u8(..4)).map(|_| rng.u32(..)));
        Self { day, quantities: numbers(), payments: numbers(), total: rng.u32(..) }
    }

    fn commit<T: ClickHouseSink>(&self, (id, version): (u8, u64), state: &T) -> Commit<T> {
        Commit::new(id.to_string(), version, time() + DAY * self.day, state).unwrap()
    }

    fn as_old(&self, key: (u8, u64)) -> Commit<Old> {
        let items = self.quantities.iter().map(|count| json!({ "count": count })).collect();
        let add = |commit: Commit<Old>, amount| commit.event("Settled", 1, &json!({ "Settled": { "amount": amount } }));
        self.payments.iter().try_fold(self.commit(key, &Old { total: self.total, items }), add).unwrap()
    }

    fn as_new(&self, key: (u8, u64)) -> Commit<New> {
        let lines = self.quantities.iter().map(|&quantity| Line { quantity }).collect();
        let add = |commit: Commit<New>, &cents| commit.typed_event(&Event::Paid { cents });
        self.payments.iter().try_fold(self.commit(key, &New { total_cents: self.total, lines }), add).unwrap()
    }
}

type Versions = BTreeMap<(u8, u64), Version>;

/// Each aggregate's highest version up to this day.
fn latest(all: &Versions, day: u32) -> Versions {
    let by_id =
        BTreeMap::from_iter(all.iter().filter(|(_, version)| version.day <= day).map(|entry| (entry.0.0, entry)));
    by_id.into_values().map(|(key, version)| (*key, version.clone())).collect()
}

async fn assert_lists(db: &Database, from: &str, columns: &str, versions: &Versions, list: fn(&Version) -> Vec<u32>) {
    let expected = versions.iter().flat_map(|((id, number), version)| {
        (1..).zip(list(version)).map(move |(position, value)| format!("{id} | {number} | {position} | {value}"))
    });
    let sql = format!("SELECT aggregate_id, version, {columns} FROM $db.t_a_{from} ORDER BY 1, 2, 3");
    assert_eq!(rows(db, &sql).await, Vec::from_iter(expected), "{sql}");
}

#[tokio::test]
async fn every_view_agrees_with_a_fold() {
    for seed in 0..rounds(1, 30) {
        let (db, mut rng) = (Database::new(), Rng::with_seed(seed));
        let (old, new) = (connect::<Old>(&db).await, connect_with_views::<New>(&db).await);
        let mut all = Versions::new();
        for round in 0..4 {
            let (mut olds, mut news) = (Vec::new(), Vec::new());
            for key in (0..10).flat_map(|id| (1..=2 * round + 2).map(move |version| (id, version))) {
                let version = match (all.get(&key), rng.u8(..4)) {
                    (_, 0 | 1) => continue,
                    (Some(replayed), 2) => replayed.clone(),
                    (Some(corrected), _) => Version::random(&mut rng, corrected.day),
                    // Clocks differ, so a higher version can have an earlier time.
                    (None, _) => {
                        let day = key.1 as u32 * 10 + rng.u32(..15);
                        Version::random(&mut rng, day)
                    }
                };
                if rng.bool() {
                    olds.push(version.as_old(key))
                } else {
                    news.push(version.as_new(key))
                }
                all.insert(key, version);
            }
            old.write(&olds).await.unwrap();
            new.write(&news).await.unwrap();
        }

        let mut views =
            vec![("history_flat", String::new(), all.clone()), ("state_flat", String::new(), latest(&all, u32::MAX))];
        for day in [0, 25, 47] {
            let at = DateTime::<Utc>::from(time() + DAY * day).format("(at = '%F %T%.3f')");
            views.push(("state_at", at.to_string(), latest(&all, day)));
        }
        for (view, at, versions) in views {
            assert_lists(&db, &format!("{view}{at}"), "1, total_cents", &versions, |version| vec![version.total]).await;
            let lines = format!("{view}__lines{at}");
            assert_lists(&db, &lines, "item_index, quantity", &versions, |version| version.quantities.clone()).await;
        }
        assert_lists(&db, "event_paid", "sequence, cents", &all, |version| version.payments.clone()).await;
    }
}

#[tokio::test]
async fn a_replay_in_another_month_counts_once_whatever_the_readers_settings() {
    let db = Database::new();
    let sink = connect_with_views::<New>(&db).await;
    for day in [0, 40] {
        sink.write(&[Version { day, total: 1, quantities: vec![1], payments: vec![1] }.as_new((0, 1))]).await.unwrap();
    }
    assert_eq!(db.query("SELECT toDate(valid_from) FROM $db.t_a_timeline").await, "2023-12-24");
    for view in ["history_flat", "history_flat__lines", "timeline", "timeline__lines", "event_paid"] {
        let sql =
            format!("SELECT count() FROM $db.t_a_{view} SETTINGS do_not_merge_across_partitions_select_final = 1");
        assert_eq!(db.query(&sql).await, "1", "{view}");
    }
}

#[tokio::test]
async fn a_lookup_of_one_aggregate_uses_the_key() {
    let db = Database::new();
    let version = Version { day: 0, total: 1, quantities: vec![1], payments: vec![1] };
    connect_with_views::<New>(&db).await.write(&[version.as_new((0, 1))]).await.unwrap();
    for view in New::VIEWS {
        let at = if view.name().contains("state_at") { "(at = '2030-01-01 00:00:00')" } else { "" };
        let sql = format!("SELECT * FROM $db.{}{at} WHERE tenant_id = '' AND aggregate_id = '0'", view.name());
        assert_mentions(db.query(&format!("EXPLAIN indexes = 1 {sql}")).await, &["PrimaryKey", " in ['0', '0']"]);
    }
}
