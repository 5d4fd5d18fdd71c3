//! The fold of recorded events, and the check of a source. Neither needs a server.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use clickhouse_sink::testing::assert_source;
use clickhouse_sink::{ClickHouseSink, Commit, EventLog, EventPage, EventRange, Fold, FoldSource};
use clickhouse_sink::{Page, RecordedEvent, Result, SinkEvent, Source};
use serde::{Deserialize, Serialize};

use crate::support::{assert_mentions, rounds, time};

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "notes", aggregate = "page", events = Typed)]
struct Text {
    text: String,
}

#[derive(Serialize, Deserialize, SinkEvent)]
struct Typed {
    letters: String,
}

impl Fold for Text {
    type Event = Typed;

    fn apply(&mut self, event: &Typed) {
        self.text += &event.letters;
    }

    fn is_deleted(&self) -> bool {
        self.text.ends_with('.')
    }

    fn decode(recorded: &RecordedEvent) -> Result<Vec<Typed>, Box<dyn Error + Send + Sync>> {
        Ok(match &*recorded.revision {
            "list" => serde_json::from_str(&recorded.payload)?,
            _ => vec![serde_json::from_str(&recorded.payload)?],
        })
    }
}

fn typed(id: &str, version: u64, letters: &str) -> RecordedEvent {
    RecordedEvent::new(id, version, time(), format!(r#"{{"letters":"{letters}"}}"#))
}

/// A log with full pages, which counts its loads.
#[derive(Clone, Default)]
struct Log {
    events: Arc<Mutex<Vec<RecordedEvent>>>,
    loads: Arc<AtomicUsize>,
    /// The next load finds this stream erased.
    erased: Option<&'static str>,
}

impl Log {
    fn of(events: impl IntoIterator<Item = RecordedEvent>) -> Self {
        Self { events: Arc::new(Mutex::new(events.into_iter().collect())), ..Self::default() }
    }

    fn source(&self) -> FoldSource<Text, Self> {
        FoldSource::new(self.clone())
    }
}

impl EventLog for Log {
    async fn read(&mut self, after: Option<&str>, limit: usize) -> Result<EventPage> {
        let start = after.map_or(0, |position| position.parse().unwrap());
        let events = Vec::from_iter(self.events.lock().unwrap().iter().skip(start).take(limit).cloned());
        let end = (start + events.len()).to_string();
        Ok(if events.is_empty() { EventPage::CaughtUp } else { EventPage::More(events, end) })
    }

    async fn load(&mut self, ranges: &[EventRange], each: impl FnMut(RecordedEvent) + Send) -> Result<()> {
        self.loads.fetch_add(1, Ordering::Relaxed);
        self.events.lock().unwrap().retain(|event| Some(&*event.aggregate_id) != self.erased);
        let mut events = self.events.lock().unwrap().clone();
        events.load(ranges, each).await
    }
}

#[tokio::test]
async fn each_commit_has_the_fold_of_its_stream_in_any_order_and_with_any_cache() {
    for seed in 0..rounds(12, 300) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let stream = |number: u64| {
            (number % 2..20).map(move |version| {
                let mut event = typed(&(number / 3).to_string(), version, &format!("{version},"));
                event.tenant_id = "t".repeat(number as usize % 3);
                event
            })
        };
        let mut events = Vec::from_iter((0..12).flat_map(stream));
        let disorder = [1, 3, 100][seed as usize % 3];
        events.sort_by_cached_key(|event| event.version + rng.u64(..disorder));
        let cache = rng.choice([0, 1000, 1 << 20]).unwrap();

        let one_by_one = assert_source(FoldSource::<Text, _>::new(events.clone()).cache_bytes(cache)).await;
        for commits in [one_by_one, assert_source(Log::of(events.clone()).source().cache_bytes(cache)).await] {
            assert_eq!(commits.len(), events.len());
            for (commit, event) in commits.iter().zip(&events) {
                let number = event.aggregate_id.parse::<u64>().unwrap() * 3 + event.tenant_id.len() as u64;
                let text = String::from_iter((number % 2..=event.version).map(|version| format!("{version},")));
                assert_eq!(commit.commit_id(), format!("{}/{}@{}", event.tenant_id, event.aggregate_id, event.version));
                assert_eq!(commit.state_json(), format!(r#"{{"text":"{text}"}}"#), "seed {seed}");
            }
        }
    }
}

#[tokio::test]
async fn a_page_takes_one_load_and_cached_streams_take_none() {
    let log = Log::of((1..=3).flat_map(|version| (0..32).map(move |id| typed(&id.to_string(), version, "a"))));
    let mut source = log.source().first_version(1);
    for (after, commits, loads) in [(None, 64, 0), (Some("64"), 32, 0), (Some("32"), 64, 1)] {
        assert_eq!(
            (source.read(after).await.unwrap().commits().len(), log.loads.load(Ordering::Relaxed)),
            (commits, loads)
        );
    }
}

#[tokio::test]
async fn a_page_that_was_read_ahead_neither_hides_new_events_nor_outlives_an_erasure() {
    let log = Log::of((0..65).map(|id| typed(&id.to_string(), 1, "")));
    let mut source = log.source();
    assert_eq!(source.read(None).await.unwrap().position(), Some("64"));
    log.events.lock().unwrap().pop();
    source.forget();
    assert_eq!(source.read(Some("64")).await.unwrap().position(), None);

    assert_eq!(source.read(None).await.unwrap().position(), Some("64"));
    log.events.lock().unwrap().push(typed("new", 1, ""));
    assert_eq!(source.read(Some("64")).await.unwrap().commits()[0].aggregate_id(), "new");
}

#[tokio::test]
async fn a_page_of_large_states_is_cut() {
    let log = Log::of((1..=64).map(|version| typed("a", version, &"x".repeat(if version == 1 { 1 << 20 } else { 1 }))));
    let page = log.source().read(None).await.unwrap();
    assert!((1..16).contains(&page.commits().len()), "{page:?}");
}

#[tokio::test]
async fn a_stream_with_a_fault_gives_no_state_and_is_named() {
    let broken = RecordedEvent::new("a", 1, time(), r#"{"letter":"x"}"#);
    for (events, after, first, parts) in [
        (vec![typed("a", 1, ""), typed("a", 3, "")], None, None, ["version 3 of \"a\"", "lacks version 2"]),
        (vec![typed("a", 2, ""), typed("a", 3, "")], Some("1"), None, ["version 2 of \"a\"", "lacks version 1"]),
        (vec![typed("a", 1, "")], None, Some(0), ["version 1 of \"a\"", "lacks version 0"]),
        (vec![typed("a", 1, "x"), typed("a", 1, "y")], None, None, ["version 1 of \"a\"", "twice"]),
        (vec![broken, typed("a", 2, "")], Some("1"), None, ["version 1 of \"a\"", "missing field `letters`"]),
    ] {
        let mut source = first.into_iter().fold(Log::of(events).source(), FoldSource::first_version);
        let error = source.read(after).await.unwrap_err();
        assert!(source.is_permanent(&error));
        assert_mentions(error, &parts);
    }
}

#[tokio::test]
async fn a_version_0_that_is_stored_after_version_1_was_read_is_an_error() {
    let log = Log::of([typed("a", 1, "b")]);
    let mut source = log.source();
    assert_eq!(source.read(None).await.unwrap().commits().len(), 1);
    log.events.lock().unwrap().push(typed("a", 0, "a"));
    assert_mentions(source.read(Some("1")).await.unwrap_err(), &["version 0 of \"a\"", "first_version(0)"]);
}

#[tokio::test]
async fn a_stream_that_is_erased_between_a_read_and_its_load_is_no_gap() {
    let log = Log::of([typed("kept", 1, "a"), typed("gone", 2, ""), typed("kept", 2, "b"), typed("gone", 1, "")]);
    log.events.lock().unwrap().push(typed("gone", 4, ""));
    let page = Log { erased: Some("gone"), ..log }.source().read(Some("1")).await.unwrap();
    assert_eq!(Vec::from_iter(page.commits().iter().map(Commit::state_json)), [r#"{"text":"ab"}"#]);
}

#[tokio::test]
async fn upcasting_gives_several_events_or_none_and_metadata_is_stored_on_request() {
    let list = |version, json| {
        let mut event = RecordedEvent::new("a", version, time(), json);
        event.revision = "list".to_owned();
        event.metadata = [("request_id", "r-1"), ("ip", "10.1")].map(|(key, value)| (key.into(), value.into())).into();
        event
    };
    let events = vec![list(1, "[]"), list(2, r#"[{"letters":"a"},{"letters":"."}]"#)];
    let plain = assert_source(FoldSource::<Text, _>::new(events.clone())).await;
    assert_eq!(Vec::from_iter(plain.iter().map(|it| (it.events().len(), it.is_deleted()))), [(0, false), (2, true)]);
    assert_eq!(plain[1].events().last(), Some(("Typed", "1", r#"{"letters":"."}"#)));
    assert_eq!((plain[0].get_request_id(), plain[0].headers().len()), ("", 0));

    let source =
        FoldSource::<Text, _>::new(events).with_metadata().decorate(|commit, it| commit.command_type(&it.revision));
    let commit = &assert_source(source).await[0];
    assert_eq!((commit.get_request_id(), &*commit.headers()["ip"], commit.get_command_type()), ("r-1", "10.1", "list"));
}

/// Gives three commits, one in each page. The function gets the position and the number of reads so far.
struct Faulty(fn(u64, u64) -> (u64, String), u64);

impl Source<Text> for Faulty {
    type Error = clickhouse_sink::Error;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Text>> {
        let start = after.map_or(0, |position| position.parse().unwrap());
        let (end, text) = self.0(start, self.1);
        self.1 += 1;
        let commit = Commit::new("a", start, time(), &Text { text })?;
        Ok(if start < 3 { Page::new(vec![commit], end.to_string()) } else { Page::caught_up() })
    }
}

#[tokio::test]
async fn the_check_of_a_source_finds_each_breach() {
    let panic_of = async |source| {
        let panic = tokio::spawn(assert_source(source)).await.unwrap_err().into_panic();
        *panic.downcast::<String>().unwrap()
    };
    assert_eq!(assert_source(Faulty(|at, _| (at + 1, at.to_string()), 0)).await.len(), 3);
    let keeps_state = Faulty(|at, reads| (at + 1, reads.to_string()), 0);
    assert_mentions(
        panic_of(keeps_state).await,
        &["after the position Some(\"2\")", "/a@2 with a change in its state"],
    );
    assert_mentions(panic_of(Faulty(|at, _| ((at + 1) % 2, String::new()), 0)).await, &["comes twice"]);
    assert_mentions(panic_of(Faulty(|_, _| (1, String::new()), 0)).await, &["the same position"]);
}
