//! The timeline and the manual's questions of the past, against a fold in Rust.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use clickhouse_sink::{SinkEvent, SinkField};
use fastrand::Rng;
use serde::Serialize;

use super::*;
use crate::manual::statements;

#[derive(Clone, Serialize, SinkField, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", timeline, history_views, events = Paid)]
struct Order {
    #[sink(low_cardinality)]
    customer: Option<&'static str>,
    status: &'static str,
    total_cents: u64,
    #[sink(rows)]
    lines: Vec<Paid>,
}

#[derive(Serialize, ClickHouseSink)]
#[serde(transparent)]
#[sink(context = "sales", aggregate = "order", revision = 1, timeline, history_views, events = Paid, stored = all)]
pub struct Stored {
    order: Order,
}

#[derive(Clone, Serialize, SinkField, SinkEvent)]
struct Paid {
    cents: u64,
}

type Time = DateTime<Utc>;

#[derive(Clone)]
struct Version {
    id: u8,
    number: u64,
    time: Time,
    is_deleted: bool,
    order: Order,
}

fn utc(text: &str) -> Time {
    format!("{text}Z").parse().unwrap()
}

impl Version {
    /// Versions often share a time, times often run backwards, and many are near the end of a month in Berlin.
    fn random(rng: &mut Rng, id: u8, number: u64) -> Self {
        let day = rng.choice(["01-01", "01-31", "02-28", "03-31"]).unwrap();
        let time = utc(&format!("2026-{day}T21:00:00")) + TimeDelta::hours(rng.i64(0..4));
        let order = Order {
            customer: rng.choice([Some("ann"), Some("bo"), Some(""), None]).unwrap(),
            status: rng.choice(["Open", "Paid"]).unwrap(),
            total_cents: rng.u64(..1000),
            lines: (0..rng.u8(..3)).map(|_| Paid { cents: rng.u64(..1000) }).collect(),
        };
        Self { id, number, time, is_deleted: rng.u8(..5) == 0, order }
    }

    fn commit<T: ClickHouseSink>(&self, state: &T) -> Commit<T> {
        let commit = Commit::new(self.id.to_string(), self.number, self.time, state).unwrap().deleted(self.is_deleted);
        let commit = commit.command_type("Pay").header("user", format!("user {}", self.number));
        commit.typed_event(&Paid { cents: self.order.total_cents }).unwrap()
    }
}

/// Each aggregate's state at this time. The versions are in order.
fn states_at(all: &[Version], time: Time) -> impl Iterator<Item = &Version> {
    BTreeMap::from_iter(all.iter().filter(|it| it.time <= time).map(|it| (it.id, it))).into_values()
}

/// Each version that is the state at its own time, with the first time at which it no longer is.
fn spans(all: &[Version]) -> Vec<(&Version, Time)> {
    let is_state = |version: &Version, time| states_at(all, time).any(|it| std::ptr::eq(it, version));
    let end = |version: &Version| {
        let later = all.iter().map(|it| it.time).filter(|&time| time > version.time && !is_state(version, time));
        later.min().unwrap_or(utc("2106-01-01T00:00:00"))
    };
    all.iter().filter(|it| is_state(it, it.time)).map(|it| (it, end(it))).collect()
}

fn sums<K: Ord + ToString>(values: impl Iterator<Item = (K, u64)>) -> Vec<String> {
    let mut sums = BTreeMap::<K, u64>::new();
    values.for_each(|(key, value)| *sums.entry(key).or_default() += value);
    sums.iter().map(|(key, sum)| format!("{} | {sum}", key.to_string())).collect()
}

/// The answers to the queries in the manual's section on the past.
fn answers(all: &[Version]) -> [Vec<String>; 6] {
    let living_at = |time| states_at(all, time).filter(|it| !it.is_deleted);
    let one_time = sums(living_at(utc("2026-01-01T23:59:59")).map(|it| (it.id, it.order.total_cents)));
    let months = [("2026-01-01", "01-31T22"), ("2026-02-01", "02-28T22"), ("2026-03-01", "03-31T21")];
    let months = months.iter().flat_map(|(month, last_hour)| {
        living_at(utc(&format!("2026-{last_hour}:59:59.999"))).map(move |it| (month, it.order.total_cents))
    });
    let (spans, until) = (spans(all), utc("2026-03-01T00:00:00"));
    let minutes = spans.iter().filter(|(it, _)| !it.is_deleted && it.time < until);
    let minutes = minutes.map(|(it, end)| (it.order.status, (until.min(*end) - it.time).num_minutes() as u64));
    let changes = spans.windows(2).map(|pair| (pair[0].0, pair[1].0));
    let changes =
        changes.filter(|(old, new)| old.id == new.id && old.order.status != new.order.status).map(|(old, new)| {
            let (time, statuses) = (new.time.format("%F %T.000"), [old.order.status, new.order.status].join(" | "));
            format!("{} | {time} | {statuses} | user {}", new.id, new.number)
        });
    let customer_then = |paid: &Version| states_at(all, paid.time).find(|it| it.id == paid.id).unwrap().order.customer;
    // NULL sorts last.
    let payments = sums(all.iter().map(|paid| (customer_then(paid).unwrap_or("~"), paid.order.total_cents)));
    let payments = payments.iter().map(|row| row.replace('~', "NULL")).collect();
    [one_time.clone(), sums(months), sums(minutes), changes.collect(), payments, one_time]
}

async fn assert_agrees_with_fold(db: &Database, all: &[Version]) {
    let manual = include_str!("../../../docs/tables.md").split("\n## ").find(|part| part.starts_with("The past"));
    let questions = statements(manual.unwrap(), "SELECT");
    assert_eq!(questions.len(), 6);
    for (sql, answer) in questions.iter().zip(answers(all)) {
        assert_eq!(rows(db, sql).await, answer, "{sql}");
    }

    let expected = Vec::from_iter(spans(all).into_iter().map(|(it, end)| {
        let [from, to] = [it.time, end].map(|time| time.format("%F %T.000"));
        format!("/{}@{} | {from} | {to} | Pay | {}", it.id, it.number, it.order.customer.unwrap_or("NULL"))
    }));
    let definition = Order::VIEWS.iter().find(|view| view.name().ends_with("timeline")).unwrap().select();
    for from in ["$db.sales_order_timeline".to_owned(), format!("({})", definition.replace("FROM `", "FROM $db.`"))] {
        let columns = "commit_id, valid_from, valid_to, command_type, customer";
        assert_eq!(rows(db, &format!("SELECT {columns} FROM {from} ORDER BY aggregate_id, version")).await, expected);
    }

    let lines = states_at(all, utc("2026-01-31T22:00:00"));
    let lines = sums(lines.flat_map(|it| it.order.lines.iter().map(|line| (it.id, line.cents))));
    let at = "'2026-01-31 22:00:00'";
    for from in
        [format!("state_at__lines(at = {at})"), format!("timeline__lines WHERE valid_from <= {at} AND {at} < valid_to")]
    {
        let sql = format!("SELECT aggregate_id, sum(cents) FROM $db.sales_order_{from} GROUP BY ALL ORDER BY ALL");
        assert_eq!(rows(db, &sql).await, lines, "{sql}");
    }
}

#[tokio::test]
async fn the_past_agrees_with_a_fold_with_and_without_the_switches() {
    for seed in 0..rounds(1, 30) {
        let (db, mut rng) = (Database::new(), Rng::with_seed(seed));
        let plain = connect_with_views::<Order>(&db).await;
        stop_merges(&db).await;
        let keys = (0..10).flat_map(|id| [0, 1, 2, 5, 9, u64::MAX].map(|number| (id, number)));
        let mut all = Vec::from_iter(keys.map(|(id, number)| Version::random(&mut rng, id, number)));
        all.retain(|it| it.id > 4 || rng.bool());
        plain.write(&Vec::from_iter(all.iter().map(|it| it.commit(&it.order)))).await.unwrap();
        assert_agrees_with_fold(&db, &all).await;

        // Each writer corrects some commits, and the other commits have no stored columns yet.
        let stored = connect_with::<Stored>(&db, options(&db).fixed_commit_times(true)).await;
        let (mut by_plain, mut by_stored) = (Vec::new(), Vec::new());
        for (it, turn) in all.iter_mut().zip([0, 1, 2].into_iter().cycle()).filter(|(_, turn)| *turn > 0) {
            *it = Version { time: it.time, ..Version::random(&mut rng, it.id, it.number) };
            match turn {
                1 => by_plain.push(it.commit(&it.order)),
                _ => by_stored.push(it.commit(&Stored { order: it.order.clone() })),
            }
        }
        plain.write(&by_plain).await.unwrap();
        stored.write(&by_stored).await.unwrap();
        assert_agrees_with_fold(&db, &all).await;
    }
}

#[tokio::test]
async fn only_a_version_that_a_query_shows_can_fail_it() {
    let db = Database::new();
    let earlier = crate::old_rows::Earlier { keys: serde_json::json!({ "total_cents": 0.5 }) };
    connect(&db).await.write(&[Commit::new("a", 1, time(), &earlier).unwrap()]).await.unwrap();
    let order = Order { customer: None, status: "Open", total_cents: 7, lines: Vec::new() };
    connect(&db).await.write(&[Commit::new("a", 2, time() + DAY, &order).unwrap()]).await.unwrap();
    connect(&db).await.write(&[Commit::new("b", 1, time() + DAY, &earlier).unwrap()]).await.unwrap();
    let replaced_at_once = Order { total_cents: 0, ..order };
    connect(&db).await.write(&[Commit::new("b", 2, time() + DAY, &replaced_at_once).unwrap()]).await.unwrap();
    for is_stored in [false, true] {
        if is_stored {
            connect::<Stored>(&db).await;
        }
        let only_b = "SELECT total_cents FROM $db.sales_order_timeline WHERE aggregate_id = 'b'";
        assert_eq!(db.query(only_b).await, "0");
        for (at, expected) in [("'2023-11-15 00:00:00'", "FAILS"), ("'2024-01-01 00:00:00'", "7")] {
            for from in
                [format!("state_at(at = {at})"), format!("timeline WHERE valid_from <= {at} AND {at} < valid_to")]
            {
                let sql = format!("SELECT sum(total_cents) FROM $db.sales_order_{from}");
                assert_eq!(crate::old_rows::read(&db, &sql).await, expected, "{sql}");
            }
        }
    }
}
