//! `SinkQuery` under the real framework.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use clickhouse_sink::cqrs::SinkQuery;
use clickhouse_sink::{ClickHouseSink, DdlMode, Error, ErrorKind, RecordedEvent, SinkEvent, Source};
use cqrs_es::event_sink::EventSink;
use cqrs_es::persist::{PersistedEventRepository, PersistedEventStore, PersistenceError};
use cqrs_es::persist::{QueryReplay, ReplayStream, SerializedEvent, SerializedSnapshot};
use cqrs_es::{Aggregate, CqrsFramework, DomainEvent, EventEnvelope, Query};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use test_server::Database;

use crate::following::tables;
use crate::support::*;

#[derive(Clone, Default, Serialize, Deserialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct Cart {
    total_cents: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SinkEvent)]
struct Added {
    cents: u64,
}

impl DomainEvent for Added {
    fn event_type(&self) -> String {
        "Added".to_owned()
    }

    fn event_version(&self) -> String {
        "1.0".to_owned()
    }
}

impl Aggregate for Cart {
    const TYPE: &'static str = "cart";
    type Command = Vec<u64>;
    type Event = Added;
    type Error = Infallible;
    type Services = ();

    async fn handle(&mut self, prices: Vec<u64>, _: &(), events: &EventSink<Self>) -> Result<(), Infallible> {
        for cents in prices {
            events.write(Added { cents }, self).await;
        }
        Ok(())
    }

    fn apply(&mut self, event: Added) {
        self.total_cents += event.cents;
    }
}

/// The application's event store, in memory.
#[derive(Clone, Default)]
struct Journal {
    events: Arc<Mutex<Vec<SerializedEvent>>>,
    loads: Arc<AtomicUsize>,
    scans: Arc<AtomicUsize>,
    /// Each load takes a read lock.
    gate: Arc<tokio::sync::RwLock<()>>,
    /// How many events the stream of all events leaves out at its end.
    unstreamed: usize,
}

type Stored<T> = Result<T, PersistenceError>;

impl PersistedEventRepository for Journal {
    async fn get_events<A: Aggregate>(&self, id: &str) -> Stored<Vec<SerializedEvent>> {
        drop(self.gate.read().await);
        self.loads.fetch_add(1, Ordering::Relaxed);
        let events = self.events.lock().unwrap().iter().filter(|event| event.aggregate_id == id).cloned().collect();
        tokio::task::yield_now().await;
        Ok(events)
    }

    async fn get_last_events<A: Aggregate>(&self, id: &str, after: usize) -> Stored<Vec<SerializedEvent>> {
        Ok(self.get_events::<A>(id).await?.split_off(after))
    }

    async fn get_snapshot<A: Aggregate>(&self, _: &str) -> Stored<Option<SerializedSnapshot>> {
        Ok(None)
    }

    async fn persist<A: Aggregate>(&self, events: &[SerializedEvent], _: Option<(String, Value, usize)>) -> Stored<()> {
        self.events.lock().unwrap().extend_from_slice(events);
        Ok(())
    }

    async fn stream_events<A: Aggregate>(&self, id: &str) -> Stored<ReplayStream> {
        stream(self.get_events::<A>(id).await?).await
    }

    async fn stream_all_events<A: Aggregate>(&self) -> Stored<ReplayStream> {
        self.scans.fetch_add(1, Ordering::Relaxed);
        let mut events = self.events.lock().unwrap().clone();
        events.truncate(events.len() - self.unstreamed);
        stream(events).await
    }
}

async fn stream(events: Vec<SerializedEvent>) -> Stored<ReplayStream> {
    let (mut feed, stream) = ReplayStream::new(events.len() + 1);
    for event in events {
        feed.push(Ok(event)).await?;
    }
    Ok(stream)
}

type Store = PersistedEventStore<Journal, Cart>;

impl Journal {
    /// A store that counts its own loads.
    fn store(&self) -> (Store, Arc<AtomicUsize>) {
        let loads = Arc::<AtomicUsize>::default();
        (Store::new_event_store(Self { loads: Arc::clone(&loads), ..self.clone() }), loads)
    }

    /// Runs each command in an application with this query, or with none.
    async fn run(&self, query: Option<Box<dyn Query<Cart>>>, commands: &[(&str, &[u64])]) {
        let application = CqrsFramework::new(self.store().0, Vec::from_iter(query), ());
        for (id, prices) in commands {
            let metadata = HashMap::from([("day".to_owned(), (prices.len() * 20).to_string())]);
            application.execute_with_metadata(id, prices.to_vec(), metadata).await.unwrap();
        }
    }
}

fn commit_time(event: &EventEnvelope<Cart>) -> Option<SystemTime> {
    Some(time() + DAY * event.metadata.get("day")?.parse().ok()?)
}

async fn query(db: &Database, store: Store) -> SinkQuery<Cart, Store> {
    SinkQuery::new(connect(db).await, store, commit_time, |id, error| panic!("{id}: {error}"))
}

async fn totals(db: &Database) -> String {
    let sql =
        "SELECT commit_id, JSONExtractUInt(state, 'total_cents') FROM $db.sales_order_state_events FINAL ORDER BY 1";
    db.query(sql).await.replace('\t', "=").replace('\n', " ")
}

const COMMANDS: [(&str, &[u64]); 4] = [("a", &[1, 2, 4]), ("b", &[10]), ("a", &[8]), ("b", &[20, 40])];
const TOTALS: &str = "/a@1=1 /a@2=3 /a@3=7 /a@4=15 /b@1=10 /b@2=30 /b@3=70";

#[tokio::test]
async fn live_dispatch_a_replay_and_a_catch_up_give_the_same_tables() {
    let journal = Journal::default();
    let (live, replayed, caught_up) = (Database::new(), Database::new(), Database::new());
    let (store, loads) = journal.store();
    journal.run(Some(Box::new(query(&live, store).await.cache_size(100))), &COMMANDS).await;
    assert_eq!(totals(&live).await, TOTALS);
    assert_eq!(loads.load(Ordering::Relaxed), 0);
    let event = "SELECT event_name, event_revision, payload, toDate(commit_time) FROM $db.sales_order_events";
    assert_eq!(live.query(&format!("{event} WHERE version = 4")).await, "Added\t1.0\t{\"cents\":8}\t2023-12-04");

    QueryReplay::new(journal.clone(), query(&replayed, journal.store().0).await).replay_all().await.unwrap();
    assert_eq!(tables(&replayed).await, tables(&live).await);
    assert_eq!(query(&caught_up, journal.store().0).await.catch_up_all(&journal, &[]).await.unwrap(), 7);
    assert_eq!(tables(&caught_up).await, tables(&live).await);
}

#[tokio::test]
async fn after_a_crash_a_stream_is_loaded_once_and_a_catch_up_fills_the_gap() {
    let (db, journal) = (Database::new(), Journal::default());
    journal.run(None, &COMMANDS[..2]).await;
    let (store, loads) = journal.store();
    let query = query(&db, store).await.cache_size(100);
    journal.run(Some(Box::new(query.clone())), &[("a", &[8]), ("b", &[20]), ("b", &[40])]).await;
    assert_eq!(totals(&db).await, "/a@4=15 /b@2=30 /b@3=70");
    assert_eq!(loads.load(Ordering::Relaxed), 2);

    assert_eq!(query.catch_up(["a", "b", "unknown"]).await.unwrap(), 4);
    assert_eq!(totals(&db).await, TOTALS);
    assert_eq!(query.catch_up(["a", "b"]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_dispatch_goes_on_from_a_corrected_event() {
    let (db, journal) = (Database::new(), Journal::default());
    let query = query(&db, journal.store().0).await;
    journal.run(Some(Box::new(query.clone())), &[("a", &[1000])]).await;
    journal.events.lock().unwrap()[0].payload["cents"] = 10.into();
    journal.run(Some(Box::new(query)), &[("a", &[5])]).await;
    assert_eq!(totals(&db).await, "/a@1=1000 /a@2=15");
}

#[tokio::test]
async fn a_late_dispatch_gets_the_state_of_its_own_time() {
    use cqrs_es::EventStore;

    let (db, journal) = (Database::new(), Journal::default());
    journal.run(None, &COMMANDS).await;
    let events = journal.store().0.load_events("a").await.unwrap();
    for cache_size in [0, 100] {
        let query = query(&db, journal.store().0).await.cache_size(cache_size);
        for index in [3, 1, 2, 0] {
            query.dispatch("a", &events[index..=index]).await;
        }
        assert_eq!(totals(&db).await, "/a@1=1 /a@2=3 /a@3=7 /a@4=15");
    }
}

#[tokio::test]
async fn an_aggregate_can_be_mapped_and_failures_reach_the_callback() {
    let (db, journal) = (Database::new(), Journal::default());
    let failures = Arc::new(Mutex::new(Vec::new()));
    let report = {
        let failures = Arc::clone(&failures);
        move |id: &str, error: Error| failures.lock().unwrap().push((id.to_owned(), error.kind()))
    };
    let state =
        |cart: &Cart| (cart.total_cents > 0).then(|| Order { customer: "c".into(), total_cents: cart.total_cents });
    let query = SinkQuery::mapped(connect(&db).await, Journal::default().store().0, state, commit_time, report)
        .decorate(|commit, event| commit.tenant_id(&event.metadata["day"]));

    journal.run(Some(Box::new(query.clone())), &[("fine", &[5]), ("empty", &[0])]).await;
    assert_eq!(db.query("SELECT tenant_id, customer, total_cents FROM $db.sales_order_state_flat").await, "20\tc\t5");

    let timeless = EventEnvelope {
        aggregate_id: "timeless".into(),
        sequence: 1,
        payload: Added { cents: 1 },
        metadata: [].into(),
    };
    query.dispatch("timeless", &[timeless]).await;
    journal.run(None, &[("elsewhere", &[1])]).await;
    db.query("DROP TABLE $db.sales_order_state_events").await;
    journal.run(Some(Box::new(query)), &[("elsewhere", &[1]), ("refused", &[1])]).await;

    let expected = [
        ("empty", ErrorKind::Commit),
        ("timeless", ErrorKind::Commit),
        ("elsewhere", ErrorKind::EventStore),
        ("refused", ErrorKind::Rejected),
    ];
    assert_eq!(*failures.lock().unwrap(), expected.map(|(id, kind)| (id.to_owned(), kind)));
}

#[tokio::test]
async fn an_event_that_gives_no_commit_holds_up_no_other() {
    let (live, caught_up, journal) = (Database::new(), Database::new(), Journal::default());
    let failures = Arc::new(AtomicUsize::new(0));
    let query = async |db| {
        let failures = Arc::clone(&failures);
        let state =
            |cart: &Cart| (cart.total_cents > 0).then(|| Order { customer: "c".into(), total_cents: cart.total_cents });
        let report = move |_: &str, _| _ = failures.fetch_add(1, Ordering::Relaxed);
        SinkQuery::mapped(connect(db).await, journal.store().0, state, commit_time, report)
    };
    journal.run(Some(Box::new(query(&live).await)), &[("a", &[1]), ("b", &[0, 2]), ("c", &[3])]).await;
    assert_eq!(totals(&live).await, "/a@1=1 /b@2=2 /c@1=3");
    assert_eq!(query(&caught_up).await.catch_up_all(&journal, &[]).await.unwrap(), 3);
    assert_eq!(tables(&caught_up).await, tables(&live).await);
    assert_eq!(failures.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn a_catch_up_writes_the_events_that_any_table_lacks() {
    let (db, journal) = (Database::new(), Journal::default());
    let query = query(&db, journal.store().0).await;
    journal.run(Some(Box::new(query.clone())), &[("a", &[1]), ("b", &[2])]).await;
    for table in ["state_events", "state", "events"] {
        db.query(&format!("TRUNCATE TABLE $db.sales_order_{table}")).await;
        assert_eq!(query.catch_up(["a", "b"]).await.unwrap(), 2);
        assert_eq!(final_counts(&db).await, [2, 2, 2], "without {table}");
    }
}

#[tokio::test]
async fn a_stream_of_all_events_that_ends_early_is_an_error() {
    let (db, journal) = (Database::new(), Journal::default());
    journal.run(None, &COMMANDS).await;
    let query = query(&db, journal.store().0).await;
    let error = query.catch_up_all(&Journal { unstreamed: 5, ..journal }, &[]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::EventStore);
    assert_mentions(error, &["ended before the last event of \"a\""]);
}

#[tokio::test]
async fn in_the_background_a_sweep_and_the_notes_give_the_tables_of_live_dispatch() {
    let (live, db, journal) = (Database::new(), Database::new(), Journal::default());
    journal.run(None, &COMMANDS[..2]).await;
    let sink = connect(&db).await;
    let background = SinkQuery::new(sink.clone(), journal.store().0, commit_time, |id, error| panic!("{id}: {error}"))
        .in_background(journal.clone(), Vec::new());
    background.caught_up().await.unwrap();
    journal.run(Some(Box::new(background.clone())), &COMMANDS[2..]).await;
    background.caught_up().await.unwrap();

    Journal::default().run(Some(Box::new(query(&live, journal.store().0).await)), &COMMANDS).await;
    assert_eq!(tables(&db).await, tables(&live).await);
    assert_eq!((totals(&db).await.as_str(), sink.stats().commits), (TOTALS, 7));
}

#[tokio::test]
async fn in_the_background_commands_go_on_while_writes_fail() {
    let (db, journal) = (Database::new(), Journal::default());
    let sink = connect_with(&db, options(&db).ddl(DdlMode::None).retry_for(Duration::ZERO)).await;
    let background = SinkQuery::new(sink.clone(), journal.store().0, commit_time, |id, error| panic!("{id}: {error}"))
        .in_background(Journal::default(), Vec::new());
    journal.run(Some(Box::new(background.clone())), &COMMANDS).await;
    assert_eq!(background.caught_up().await.unwrap_err().code(), Some(81));

    connect::<Cart>(&db).await;
    eventually("the task has tried again", async || totals(&db).await == TOTALS).await;
    assert!(sink.stats().failures > 0);
}

#[tokio::test]
async fn events_reach_their_view_and_one_that_no_view_reads_is_reported() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", events = Added)]
    struct Viewed {}

    #[derive(Serialize, SinkEvent)]
    struct ItemAdded {}

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", events = ItemAdded)]
    struct Misnamed {}

    async fn run<S: ClickHouseSink + 'static>(db: &Database, state: fn(&Cart) -> Option<S>) -> Vec<Error> {
        let (journal, (sender, reports)) = (Journal::default(), std::sync::mpsc::channel());
        let report = move |_: &str, error| sender.send(error).unwrap();
        let query = SinkQuery::mapped(connect(db).await, journal.store().0, state, commit_time, report);
        journal.run(Some(Box::new(query)), &[("a", &[1, 2])]).await;
        reports.try_iter().collect()
    }

    let db = Database::new();
    assert!(run(&db, |_| Some(Viewed {})).await.is_empty());
    assert_eq!(db.query("SELECT sum(cents), any(event_revision) FROM $db.sales_order_event_added").await, "3\t1.0");

    let db = Database::new();
    assert_mentions(&run(&db, |_| Some(Misnamed {})).await[1], &["no view reads", "#[sink(name = \"Added\")]"]);
    assert_eq!(final_counts(&db).await, [2, 1, 2]);

    #[derive(Serialize, SinkEvent)]
    #[sink(name = "Added")]
    struct Renamed {
        amount: u64,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", events = Renamed)]
    struct Unreadable {}

    let db = Database::new();
    assert_mentions(&run(&db, |_| Some(Unreadable {})).await[1], &["would be misread", "`amount`"]);
    assert_eq!(final_counts(&db).await, [0, 0, 0]);
}

#[tokio::test]
async fn an_event_that_cannot_be_read_fails_a_sweep_after_the_other_aggregates_are_written() {
    let (db, journal) = (Database::new(), Journal::default());
    journal.run(None, &COMMANDS).await;
    journal.events.lock().unwrap()[1].payload = Value::Null;
    let error = query(&db, journal.store().0).await.catch_up_all(&journal, &[]).await.unwrap_err();
    assert_eq!((error.kind(), totals(&db).await.as_str()), (ErrorKind::EventStore, "/b@1=10 /b@2=30 /b@3=70"));
}

#[tokio::test]
async fn in_the_background_a_panic_is_an_error() {
    let (db, journal) = (Database::new(), Journal::default());
    let query = query(&db, journal.store().0).await.decorate(|_, _| panic!("on purpose"));
    let background = query.in_background(Journal::default(), Vec::new());
    journal.run(Some(Box::new(background.clone())), &COMMANDS).await;
    assert_mentions(background.caught_up().await.unwrap_err(), &["panicked"]);
}

#[tokio::test]
async fn in_the_background_bad_aggregates_hold_up_no_other_and_cause_no_rescan() {
    let (db, journal) = (Database::new(), Journal::default());
    journal.run(None, &[("unreadable", &[1, 2])]).await;
    journal.events.lock().unwrap()[1].payload = Value::Null;
    let sink = connect::<Cart>(&db).await;
    db.query("ALTER TABLE $db.sales_order_state_events ADD CONSTRAINT c CHECK aggregate_id != 'refused'").await;
    let query = SinkQuery::new(sink, journal.store().0, commit_time, |_, _| {}).decorate(|commit, event| {
        assert_ne!(event.aggregate_id, "panics", "on purpose");
        commit
    });
    let background = query.in_background(journal.clone(), Vec::new());
    assert_eq!(background.caught_up().await.unwrap_err().kind(), ErrorKind::EventStore);
    let scans = journal.scans.load(Ordering::Relaxed);

    journal
        .run(Some(Box::new(background.clone())), &[("a", &[1]), ("refused", &[2]), ("panics", &[3]), ("z", &[4])])
        .await;
    eventually("the others are stored", async || totals(&db).await == "/a@1=1 /z@1=4").await;
    db.query("ALTER TABLE $db.sales_order_state_events DROP CONSTRAINT c").await;
    eventually("the refused one is tried again", async || totals(&db).await == "/a@1=1 /refused@1=2 /z@1=4").await;
    assert_eq!(journal.scans.load(Ordering::Relaxed), scans);
}

#[tokio::test]
async fn a_catch_up_does_not_restore_an_aggregate_that_is_erased_after_its_load() {
    let (db, journal) = (Database::new(), Journal::default());
    journal.run(None, &COMMANDS).await;
    let (sink, (store, loads)) = (connect(&db).await, journal.store());
    let query = SinkQuery::new(sink.clone(), store, commit_time, |id, error| panic!("{id}: {error}"));
    let erase = async {
        let _holds_back_the_next_load = journal.gate.write().await;
        assert_eq!(loads.load(Ordering::Relaxed), 1);
        journal.events.lock().unwrap().retain(|event| event.aggregate_id != "a");
        sink.erase("", "a").await
    };
    assert_eq!(futures_util::future::try_join(query.catch_up(["a", "b"]), erase).await.unwrap().0, 3);
    assert_eq!(totals(&db).await, "/b@1=10 /b@2=30 /b@3=70");
}

#[tokio::test]
async fn a_nested_event_reaches_its_own_view_and_a_catch_all_does_not_take_it() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SinkEvent)]
    enum Outer {
        #[sink(nested)]
        Cart(Added),
        #[serde(untagged)]
        Unknown {},
    }

    impl DomainEvent for Outer {
        fn event_type(&self) -> String {
            self.event_name().to_owned()
        }

        fn event_version(&self) -> String {
            self.event_revision().to_string()
        }
    }

    #[derive(Clone, Default, Serialize, Deserialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", events = Outer)]
    struct Shop {}

    impl Aggregate for Shop {
        const TYPE: &'static str = "shop";
        type Command = u64;
        type Event = Outer;
        type Error = Infallible;
        type Services = ();

        async fn handle(&mut self, cents: u64, _: &(), events: &EventSink<Self>) -> Result<(), Infallible> {
            events.write(Outer::Cart(Added { cents }), self).await;
            Ok(())
        }

        fn apply(&mut self, _: Outer) {}
    }

    let (db, store) = (Database::new(), cqrs_es::mem_store::MemStore::<Shop>::default());
    let query =
        SinkQuery::new(connect::<Shop>(&db).await, store.clone(), |_| Some(time()), |_, error| panic!("{error}"));
    CqrsFramework::new(store, vec![Box::new(query)], ()).execute("a", 7).await.unwrap();
    assert_eq!(db.query("SELECT cents FROM $db.sales_order_event_added").await, "7");

    let mut bad = RecordedEvent::new("a", 1, time(), r#"{"Cart": {"cents": "7"}}"#);
    bad.name = "Added".into();
    let error = clickhouse_sink::cqrs::source::<Shop, _>(vec![bad], Vec::new()).read(None).await.unwrap_err();
    assert_mentions(error, &[r#"does not decode as "Added""#, "catch-all"]);
}
