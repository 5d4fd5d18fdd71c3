//! A first load, a verification and a recheck of a table of events in PostgreSQL, which `.ci/services` installs.

use std::convert::Infallible;
use std::env;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use clickhouse_sink::postgres::{EventTable, sqlx::PgPool, sqlx::raw_sql};
use clickhouse_sink::{ClickHouseSink, Commit, EventLog, EventPage, Fold, FollowOptions};
use clickhouse_sink::{Page, Sink, SinkEvent, SinkOptions, Source};
use serde::{Deserialize, Serialize};
use test_server::{Config, Database, Postgres, Server};
use tokio::task::JoinSet;

use crate::measure::{Goal, medians, report, timed};

pub const EVENTS: u64 = 1_000_000;

/// How many events were applied.
static FOLDED: AtomicU64 = AtomicU64::new(0);

/// What a changed release adds to each total.
static FEE: AtomicU64 = AtomicU64::new(0);

/// Its JSON has about 360 bytes.
#[derive(Clone, Default, Serialize, ClickHouseSink)]
#[sink(context = "shop", aggregate = "order", events = OrderEvent)]
pub struct Order {
    customer_id: String,
    email: String,
    country: String,
    total_cents: u64,
    coupon: Option<String>,
    lines: Vec<Line>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    sku: String,
    quantity: u64,
    unit_cents: u64,
}

#[derive(Serialize, Deserialize, SinkEvent)]
pub enum OrderEvent {
    Placed { customer_id: String, email: String, country: String, lines: Vec<Line> },
    LineSet { sku: String, quantity: u64, unit_cents: u64 },
}

impl Fold for Order {
    type Event = OrderEvent;

    fn apply(&mut self, event: &OrderEvent) {
        FOLDED.fetch_add(1, Ordering::Relaxed);
        match event {
            OrderEvent::Placed { customer_id, email, country, lines } => {
                (self.customer_id, self.email) = (customer_id.clone(), email.clone());
                (self.country, self.lines) = (country.clone(), lines.clone());
            }
            &OrderEvent::LineSet { ref sku, quantity, unit_cents } => {
                self.lines[quantity as usize % 4] = Line { sku: sku.clone(), quantity, unit_cents };
            }
        }
        self.total_cents = self.lines.iter().map(|line| line.quantity * line.unit_cents).sum();
        self.total_cents += FEE.load(Ordering::Relaxed);
    }
}

pub fn table(url: &str, name: &str) -> EventTable {
    EventTable::new(PgPool::connect_lazy(url).unwrap(), name).time("created_at").only("aggregate_type", "order")
}

/// The SQL for an event of an [`Order`]. `is_first` and `number` are SQL too.
pub fn order_event(is_first: &str, number: &str) -> String {
    let line = "jsonb_build_object('sku', 'sku-' || 100000 + (random() * 50000)::int, \
                'quantity', 1 + (random() * 8)::int, 'unit_cents', (random() * 20000)::int)";
    let placed = format!(
        "jsonb_build_object('customer_id', gen_random_uuid(), 'email', 'customer-' || {number} || '@mail.example.com', \
         'country', 'DE', 'lines', jsonb_build_array({line}, {line}, {line}, {line}))"
    );
    format!(
        "CASE WHEN {is_first} THEN jsonb_build_object('Placed', {placed}) ELSE jsonb_build_object('LineSet', {line}) END"
    )
}

/// The aggregates take turns, in transactions of a hundred events. The migration comes before the events or after them.
pub fn fill(postgres: &Postgres, name: &str, aggregates: u64, events: u64, is_migrated_first: bool) {
    let event = order_event(&format!("n < {aggregates}"), "n");
    let inserts = format!(
        "DO $$ BEGIN FOR low IN 0..{events} - 1 BY 100 LOOP
             INSERT INTO {name} SELECT 'order', 'order-' || left(md5((n % {aggregates})::text), 12), n / {aggregates} + 1,
                 {event}, to_timestamp(1767225600 + n * 0.997), n % {aggregates}
             FROM generate_series(low, low + 99) n;
             COMMIT;
         END LOOP; END $$;"
    );
    let migration = table(&postgres.url(), name).migration();
    let (first, second) = if is_migrated_first { (migration, inserts) } else { (inserts, migration) };
    postgres.psql(&format!(
        "CREATE TABLE {name} (aggregate_type text, aggregate_id text, sequence int8, payload jsonb, \
         created_at timestamptz, stream_id int, id bigserial UNIQUE, \
         PRIMARY KEY (aggregate_type, aggregate_id, sequence)); \
         {first} {second} VACUUM ANALYZE {name}; CHECKPOINT"
    ));
}

/// A commit's id, version, time, state and event.
type Change = (String, u64, SystemTime, Order, OrderEvent);

#[derive(Clone)]
struct InMemory(Arc<[Change]>);

impl InMemory {
    async fn of(mut table: EventTable) -> Self {
        let Ok(EventPage::Last(events, _)) = table.read(None, usize::MAX).await else { panic!("no events") };
        let mut states = std::collections::HashMap::<_, Order>::new();
        let commits = events.into_iter().map(|recorded| {
            let event = serde_json::from_str(&recorded.payload).unwrap();
            let state = states.entry(recorded.aggregate_id.clone()).or_default();
            state.apply(&event);
            (recorded.aggregate_id, recorded.version, recorded.time, state.clone(), event)
        });
        Self(commits.collect())
    }
}

impl Source<Order> for InMemory {
    type Error = Infallible;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, Infallible> {
        let start = after.map_or(0, |position| position.parse().unwrap());
        let end = self.0.len().min(start + 1000);
        let commits = self.0[start..end].iter().map(|(id, version, time, state, event)| {
            Commit::new(id, *version, *time, state).unwrap().typed_event(event).unwrap()
        });
        Ok(Page::new(commits.collect(), end.to_string()))
    }
}

pub async fn load<T: 'static>(sink: &Sink<T>, source: impl Source<T>) {
    let follower = sink.follow(source, FollowOptions::new("orders")).unwrap();
    follower.caught_up().await.unwrap();
    follower.shutdown().await.unwrap();
}

async fn verify(sink: &Sink<Order>, source: impl Source<Order>) {
    let found = sink.verify(source).await.unwrap();
    assert!(found.is_intact(), "{found}");
}

pub async fn rates() {
    for (name, is_migrated_first) in [("before", false), ("after", true)] {
        let postgres = Postgres::start();
        fill(&postgres, name, EVENTS / 10, EVENTS, is_migrated_first);
        let table = table(&postgres.url(), name);
        let in_memory = InMemory::of(table.clone()).await;
        let (mut folded, mut verification) = (0, Duration::ZERO);
        let [from_memory, from_postgres] = medians(1, async |side| {
            let db = Database::new();
            let sink = Sink::<Order>::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
            if side == 0 {
                return timed(load(&sink, in_memory.clone())).await;
            }
            FOLDED.store(0, Ordering::Relaxed);
            let time = timed(load(&sink, table.source())).await;
            folded = FOLDED.load(Ordering::Relaxed);
            verification = timed(verify(&sink, table.source())).await;
            time
        })
        .await;
        println!("1,000,000 events of 100,000 aggregates, inserted {name} the migration");
        println!("  events folded for each commit (goal <= 1.2): {:.2}", folded as f64 / EVENTS as f64);
        report("rate of a first load / that from a source in memory", from_memory, from_postgres, Goal::AtLeast(0.5));
        report("`verify` / a first load", verification, from_postgres, Goal::AtMost(1.0));
    }
}

/// Starts a follower, and returns how long it takes until `caught_up`, and until a commit that is made at its start is
/// stored. With `is_forced`, the row says that the views have changed, so the round runs at full speed.
async fn restart(db: &Database, postgres: &Postgres, is_forced: bool) -> [Duration; 2] {
    if is_forced {
        let changed = r#"version + 1 AS version, replaceOne(recheck, '"views":"', '"views":"other') AS recheck"#;
        let row = "$db.shop_order_followers";
        db.query(&format!("INSERT INTO {row} SELECT * REPLACE ({changed}) FROM {row} FINAL")).await;
    }
    let id = place_order(&PgPool::connect(&postgres.url()).await.unwrap()).await;
    let sink = Sink::<Order>::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let follower = sink.follow(table(&postgres.url(), "events").source(), FollowOptions::new("orders")).unwrap();
    let (all, first) =
        (async { follower.caught_up().await.unwrap() }, async { follower.reached("", &id, 1).await.unwrap() });
    let times = tokio::join!(timed(all), timed(first));
    assert!(follower.status().rechecked_commits >= EVENTS, "{follower:?}");
    follower.shutdown().await.unwrap();
    times.into()
}

async fn place_order(pool: &PgPool) -> String {
    let id = format!("new-{}", fastrand::u64(..));
    let placed = r#"{"Placed":{"customer_id":"","email":"","country":"DE","lines":[]}}"#;
    raw_sql(&format!("INSERT INTO events VALUES ('order', '{id}', 1, '{placed}', now())")).execute(pool).await.unwrap();
    id
}

pub async fn rechecks() {
    let (postgres, db) = (Postgres::start(), Database::new());
    fill(&postgres, "events", EVENTS / 10, EVENTS, true);
    let sink = Sink::<Order>::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let first_load = timed(load(&sink, table(&postgres.url(), "events").source())).await;
    println!("A recheck of 1,000,000 events of 100,000 aggregates");
    let [round, _] = restart(&db, &postgres, true).await;
    report("a round that finds nothing / a first load", round, first_load, Goal::AtMost(1.0));
    for table in ["state_events", "state", "events"] {
        db.query(&format!("OPTIMIZE TABLE $db.shop_order_{table} FINAL")).await;
    }
    let [round, _] = restart(&db, &postgres, true).await;
    report("the same on merged tables", round, first_load, Goal::AtMost(1.0));
    FEE.store(1, Ordering::Relaxed);
    let [round, first_commit] = restart(&db, &postgres, false).await;
    report("a round that rewrites everything / a first load", round, first_load, Goal::AtMost(2.0));
    report(
        "the first new commit after that start / two seconds",
        first_commit,
        Duration::from_secs(2),
        Goal::AtMost(1.0),
    );

    let follower = sink.follow(table(&postgres.url(), "events").source(), FollowOptions::new("orders")).unwrap();
    let pool = PgPool::connect(&postgres.url()).await.unwrap();
    follower.caught_up().await.unwrap();
    for callers in [1, 8] {
        let [by_caught_up, by_reached] = medians(3, async |side| {
            let mut tasks = JoinSet::new();
            for (pool, follower) in (0..callers).map(|_| (pool.clone(), follower.clone())) {
                tasks.spawn(async move {
                    for _ in 0..10 {
                        let id = place_order(&pool).await;
                        if side == 0 { follower.caught_up().await } else { follower.reached("", &id, 1).await }
                            .unwrap();
                    }
                });
            }
            timed(tasks.join_all()).await / 10
        })
        .await;
        report(
            &format!("`reached` / `caught_up`, with {callers} callers"),
            by_reached,
            by_caught_up,
            Goal::AtMost(0.5),
        );
    }
}

pub async fn memory() {
    let (postgres, server) = (Postgres::start(), Server::start(&Config::default()));
    println!("Peak memory of a process (goal: under 200 MB)");
    for (aggregates, events) in [(EVENTS / 10, EVENTS / 5), (EVENTS, 2 * EVENTS)] {
        let name = format!("of_{aggregates}");
        fill(&postgres, &name, aggregates, events, true);
        for work in ["load", "verify", "rewrite"] {
            let arguments = [work, &postgres.url(), &format!("http://{}", server.address()), &name];
            let child = Command::new(env::current_exe().unwrap()).args(arguments).output().unwrap();
            assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
            println!(
                "  {work}, {events} events of {aggregates} aggregates: {}",
                String::from_utf8_lossy(&child.stdout)
            );
        }
    }
}

/// Whether this process was started by [`memory`].
pub async fn run_as_child() -> bool {
    let arguments = Vec::from_iter(env::args());
    let [_, work @ ("load" | "verify" | "rewrite"), postgres, url, name] =
        Vec::from_iter(arguments.iter().map(String::as_str))[..]
    else {
        return false;
    };
    let sink = Sink::connect(clickhouse::Client::default().with_url(url), SinkOptions::new(name)).await.unwrap();
    let source = table(postgres, name).source();
    FEE.store(u64::from(work == "rewrite"), Ordering::Relaxed);
    if work != "verify" {
        load(&sink, source).await
    } else {
        verify(&sink, source).await
    }
    crate::memory::print_peak();
    true
}
