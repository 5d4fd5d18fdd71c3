//! The follower of a fold, across releases of that fold.

mod deployments;
mod leaks;
mod parked;
mod pipeline;
mod random;
mod recheck;
mod refold;
mod views;
mod work;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clickhouse_sink::{ClickHouseSink, EventLog, EventPage, EventRange, Fold, FoldSource, FollowOptions, Follower};
use clickhouse_sink::{Page, RecordedEvent, Result, Sink, SinkEvent, Source};
use serde::{Deserialize, Serialize};
use test_server::Database;

use crate::support::*;

#[derive(Serialize, Deserialize, SinkEvent)]
pub struct Paid {
    cents: u64,
}

#[derive(Serialize, Deserialize, SinkEvent)]
#[serde(rename = "Paid")]
struct Tipped {
    cents: u64,
    tip: Option<u64>,
}

/// The first release.
#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, events = Paid)]
pub struct First {
    cents: u64,
}

impl Fold for First {
    type Event = Paid;

    fn apply(&mut self, event: &Paid) {
        assert_ne!(event.cents, 13, "unlucky");
        self.cents += event.cents;
    }
}

/// The same views, and another `apply`.
#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, events = Paid)]
struct Doubled {
    cents: u64,
}

impl Fold for Doubled {
    type Event = Paid;

    fn apply(&mut self, event: &Paid) {
        self.cents += 2 * event.cents;
    }
}

/// A new field in the state and in the event.
#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, events = Tipped)]
struct WithTips {
    cents: u64,
    #[serde(default)]
    tips: u64,
}

impl Fold for WithTips {
    type Event = Tipped;

    fn apply(&mut self, event: &Tipped) {
        self.cents += event.cents;
        self.tips += event.tip.unwrap_or(0);
    }
}

/// A release that passes over the payloads which it does not know.
#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, events = Paid)]
struct Choosy {
    cents: u64,
}

impl Fold for Choosy {
    type Event = Paid;

    fn apply(&mut self, event: &Paid) {
        assert_ne!(event.cents, 13, "unlucky");
        self.cents += event.cents;
    }

    fn decode(recorded: &RecordedEvent) -> Result<Vec<Paid>, Box<dyn std::error::Error + Send + Sync>> {
        Ok(Vec::from_iter(serde_json::from_str(&recorded.payload)))
    }
}

/// A store in memory. An event that was deleted is `None`.
#[derive(Clone, Default)]
pub struct Store(Arc<Mutex<Vec<Option<RecordedEvent>>>>);

impl Store {
    /// The streams "0", "1" and so on, with this many events each.
    pub fn of(streams: u64, events: u64) -> Self {
        let store = Self::default();
        (0..streams * events).for_each(|n| _ = store.pay(&(n % streams).to_string(), 100 + n % 50));
        store
    }

    /// Appends a payment with a tip of 1, and returns its version.
    pub fn pay(&self, id: &str, cents: u64) -> u64 {
        self.append(id, &format!(r#"{{"cents":{cents},"tip":1}}"#))
    }

    fn append(&self, id: &str, payload: &str) -> u64 {
        let mut events = self.0.lock().unwrap();
        let last = events.iter().flatten().rev().find(|event| event.aggregate_id == id);
        let version = last.map_or(1, |last| last.version + 1);
        events.push(Some(RecordedEvent::new(id, version, time(), payload)));
        version
    }

    fn insert(&self, id: &str, version: u64, payload: &str) {
        self.0.lock().unwrap().push(Some(RecordedEvent::new(id, version, time(), payload)));
    }

    pub fn edit(&self, id: &str, version: u64, edit: impl Fn(&mut RecordedEvent)) {
        let mut events = self.0.lock().unwrap();
        events
            .iter_mut()
            .flatten()
            .filter(|event| (&*event.aggregate_id, event.version) == (id, version))
            .for_each(edit);
    }

    fn delete(&self, is_it: impl Fn(&RecordedEvent) -> bool) {
        self.0.lock().unwrap().iter_mut().for_each(|event| _ = event.take_if(|event| is_it(event)));
    }

    pub fn source<T: Fold>(&self) -> FoldSource<T, Self> {
        FoldSource::new(self.clone())
    }

    /// What the history's and the state's views must show, for a release that counts each payment `factor` times.
    fn expected(&self, factor: u64) -> [String; 2] {
        let mut events = Vec::from_iter(self.0.lock().unwrap().iter().flatten().cloned());
        events.sort_by_key(|event| (event.aggregate_id.clone(), event.version));
        let (mut history, mut states) = (Vec::new(), BTreeMap::<_, (u64, String)>::new());
        for RecordedEvent { aggregate_id, version, payload, .. } in events {
            let (total, row) = states.entry(aggregate_id.clone()).or_default();
            let cents = serde_json::from_str::<serde_json::Value>(&payload).unwrap()["cents"].as_u64().unwrap();
            *total += factor * cents;
            *row = format!("{aggregate_id}\t{version}\t{total}");
            history.push(format!("{row}\t{cents}"));
        }
        [history.join("\n"), Vec::from_iter(states.into_values().map(|(_, row)| row)).join("\n")]
    }
}

impl EventLog for Store {
    async fn read(&mut self, after: Option<&str>, limit: usize) -> Result<EventPage> {
        let (start, events) = (after.map_or(0, |position| position.parse().unwrap()), self.0.lock().unwrap());
        let end = events.len().min(start + limit);
        let page = Vec::from_iter(events[start..end].iter().flatten().cloned());
        Ok(match end {
            _ if end == start => EventPage::CaughtUp,
            _ if end == events.len() => EventPage::Last(page, end.to_string()),
            _ => EventPage::More(page, end.to_string()),
        })
    }

    async fn load(&mut self, ranges: &[EventRange], each: impl FnMut(RecordedEvent) + Send) -> Result<()> {
        let ranges = BTreeMap::from_iter(ranges.iter().map(|it| ((&it.tenant_id, &it.aggregate_id), &it.versions)));
        let is_wanted = |event: &&RecordedEvent| {
            ranges
                .get(&(&event.tenant_id, &event.aggregate_id))
                .is_some_and(|versions| versions.contains(&event.version))
        };
        let mut events = Vec::from_iter(self.0.lock().unwrap().iter().flatten().filter(is_wanted).cloned());
        events.sort_by_key(|event| event.version);
        events.into_iter().for_each(each);
        Ok(())
    }
}

/// A fold whose follower knows nothing of rechecks, and saves its row as the release at commit d253290 does.
struct Unaware<T>(FoldSource<T, Store>);

impl<T: Fold> Source<T> for Unaware<T> {
    type Error = clickhouse_sink::Error;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<T>> {
        self.0.read(after).await
    }
}

/// The function halts a fold until the other value is dropped.
fn gate() -> (std::sync::mpsc::Sender<()>, impl Fn() + Send + Sync) {
    let (release, released) = std::sync::mpsc::channel();
    let released = Mutex::new(released);
    (release, move || _ = tokio::task::block_in_place(|| released.lock().unwrap().recv()))
}

pub fn quick() -> FollowOptions {
    FollowOptions::new("orders").poll_interval(Duration::from_millis(50))
}

async fn start<T: Fold>(db: &Database, store: &Store) -> (Sink<T>, Follower) {
    let sink = connect::<T>(db).await;
    let follower = sink.follow(store.source(), quick()).unwrap();
    (sink, follower)
}

/// Waits until the round that began with the follower has ended, and then until the follower has caught up.
pub async fn go_round(follower: &Follower) -> Result<()> {
    follower.caught_up().await?;
    eventually("the round ends", async || !follower.status().is_rechecking).await;
    follower.caught_up().await
}

/// Runs one release until its round has ended, and returns how many commits it has written.
async fn run<T: Fold>(db: &Database, store: &Store) -> u64 {
    let (sink, follower) = start::<T>(db, store).await;
    go_round(&follower).await.unwrap();
    follower.shutdown().await.unwrap();
    sink.stats().commits
}

/// The counterpart of [`Store::expected`].
async fn shown(db: &Database) -> [String; 2] {
    let history = "SELECT aggregate_id, version, h.cents, e.cents FROM $db.sales_order_history_flat AS h \
                   LEFT JOIN $db.sales_order_event_paid AS e USING (aggregate_id, version) ORDER BY 1, 2";
    let states = "SELECT aggregate_id, version, cents FROM $db.sales_order_state_flat ORDER BY 1";
    [db.query(history).await, db.query(states).await]
}
