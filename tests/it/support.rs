//! The state, commits and queries that most tests share.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, DifferenceKind, Drift, Plan, Sink, SinkOptions};
use serde::Serialize;
use test_server::Database;
pub use test_server::{assert_mentions, eventually};
use tracing::instrument::WithSubscriber;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
pub struct Order {
    pub customer: String,
    pub total_cents: u64,
}

pub const DAY: Duration = Duration::from_secs(86_400);

/// 2023-11-14 22:13:20.123
pub fn time() -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(1_700_000_000_123)
}

/// A commit with two events, whose total is a hundred times its version.
pub fn commit_at(id: &str, version: u64, time: SystemTime) -> Commit<Order> {
    let order = Order { customer: format!("buyer of {id}"), total_cents: version * 100 };
    Commit::new(id, version, time, &order).unwrap().event("Priced", 1, &version).unwrap().event("Paid", 2, &()).unwrap()
}

pub fn commit(id: &str, version: u64) -> Commit<Order> {
    commit_at(id, version, time())
}

/// The first version of each of these orders.
pub fn commits(numbers: Range<u64>) -> Vec<Commit<Order>> {
    numbers.map(|number| commit(&format!("order-{number}"), 1)).collect()
}

pub fn options(db: &Database) -> SinkOptions {
    SinkOptions::new(db.name()).retry_for(Duration::from_secs(60))
}

pub async fn connect<T: ClickHouseSink>(db: &Database) -> Sink<T> {
    connect_with(db, options(db)).await
}

pub async fn connect_with<T: ClickHouseSink>(db: &Database, options: SinkOptions) -> Sink<T> {
    Sink::connect(db.client(), options).await.unwrap()
}

/// Writes this state as the first version of an aggregate.
pub async fn write<T: ClickHouseSink>(sink: &Sink<T>, id: &str, state: &T) {
    sink.write(&[Commit::new(id, 1, time(), state).unwrap()]).await.unwrap();
}

/// Keeps duplicates on disk, so that a count without `FINAL` sees them.
pub async fn stop_merges(db: &Database) {
    for table in ["state_events", "state", "events"] {
        db.query(&format!("SYSTEM STOP MERGES $db.sales_order_{table}")).await;
    }
}

/// The rows in the history, the state table and the events table, without `FINAL`.
pub async fn counts(db: &Database) -> [u64; 3] {
    count_each(db, "").await
}

pub async fn final_counts(db: &Database) -> [u64; 3] {
    count_each(db, "FINAL").await
}

async fn count_each(db: &Database, modifier: &str) -> [u64; 3] {
    let mut counts = [0; 3];
    for (count, table) in counts.iter_mut().zip(["state_events", "state", "events"]) {
        *count = db.query(&format!("SELECT count() FROM $db.sales_order_{table} {modifier}")).await.parse().unwrap();
    }
    counts
}

/// Each object's UUID and definition: any DDL changes this.
pub async fn objects(db: &Database) -> String {
    db.query("SELECT uuid, create_table_query FROM system.tables WHERE database = '$db' ORDER BY name").await
}

/// The comment of the flat view.
pub async fn view_comment(db: &Database) -> String {
    db.query("SELECT comment FROM system.tables WHERE database = '$db' AND name = 'sales_order_state_flat'").await
}

/// The names of the flat view's own columns.
pub async fn view_columns(db: &Database) -> String {
    db.query(
        "SELECT arrayStringConcat(groupArray(name), ', ') FROM (SELECT name FROM system.columns \
         WHERE database = '$db' AND table = 'sales_order_state_flat' AND position > 6 ORDER BY position)",
    )
    .await
}

/// Each difference's kind and object, without the prefix of the tables.
pub fn kinds(drift: &Drift) -> Vec<(DifferenceKind, &str)> {
    let differences = drift.differences().iter();
    differences.map(|found| (found.kind(), found.object().trim_start_matches("sales_order_"))).collect()
}

/// Runs a plan as an operator would: from its printed script.
pub async fn run_script(db: &Database, plan: &Plan) {
    let script = plan.to_string();
    for statement in script.split(';').filter(|statement| !statement.trim().is_empty()) {
        db.query(statement).await;
    }
}

/// The result of the work, and what the work has logged.
pub async fn logged<T>(work: impl Future<Output = T>) -> (T, String) {
    let path = format!("{}/{:016x}.log", env!("CARGO_TARGET_TMPDIR"), fastrand::u64(..));
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_ansi(false);
    let log = log.with_writer(fs::File::create(&path).unwrap());
    // While `tracing` knows only one subscriber, it lets any other test's thread turn an event off for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let result = work.with_subscriber(log.finish()).await;
    let log = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    (result, log)
}

/// The size of a long-running test: `full` if `FULL_LENGTH` is set, and otherwise `short`.
pub fn rounds(short: u64, full: u64) -> u64 {
    if std::env::var_os("FULL_LENGTH").is_some() { full } else { short }
}

/// Inserts `JSONEachRow` into a table, which is given as SQL.
pub async fn load_json_rows(db: &Database, table: &str, rows: String) {
    let mut insert = db.client().insert_formatted_with(format!("INSERT INTO {table} FORMAT JSONEachRow"));
    insert.send(rows.into()).await.unwrap();
    insert.end().await.unwrap();
}

/// The statements in a page of the manual.
pub fn sql_in(page: &str) -> impl Iterator<Item = &str> {
    let blocks = page.split("```sql").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.flat_map(|block| block.split(';')).map(str::trim)
}

/// A scratch copy of a frozen file. `assert_snapshot` is never given the original, which it would
/// overwrite under `CLICKHOUSE_SINK_ACCEPT=1`.
pub fn golden_copy(name: &str) -> PathBuf {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{:016x}-{name}", fastrand::u64(..)));
    fs::copy(Path::new("it/golden").join(name), &copy).unwrap();
    copy
}

/// Fails unless the state's schema is the frozen one, also under `CLICKHOUSE_SINK_ACCEPT=1`.
#[track_caller]
pub fn assert_golden<T: ClickHouseSink>(name: &str) {
    let copy = golden_copy(name);
    clickhouse_sink::testing::assert_snapshot::<T>(&copy);
    assert!(fs::read(&copy).unwrap() == fs::read(Path::new("it/golden").join(name)).unwrap(), "{name} is frozen");
    fs::remove_file(copy).unwrap();
}
