//! A writer that `.ci/released` builds against each release, and against this checkout.
//!
//! `writer <database> <auto | validate> <turn> <features>` writes the next version of some aggregates, and prints the
//! fingerprints, the drift, the plan and every row. It prints only what a writer with those features has too.
//!
//! `writer <database> has-checks` fails unless every view has the statement of a release that checks old rows.

#[cfg(feature = "event-table")]
mod event_table;
#[cfg(feature = "follower")]
mod follower;

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clickhouse_sink::clickhouse::Client;
use clickhouse_sink::{ClickHouseSink, Commit, DdlMode, Sink, SinkField, SinkOptions};
use serde::Serialize;

#[derive(Serialize, SinkField, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
#[cfg_attr(feature = "typed-views", sink(history_views, events = Priced))]
struct Order {
    #[serde(alias = "buyer")]
    customer: String,
    #[sink(expand)]
    status: Status,
    total_cents: u128,
    weight: Option<f64>,
    placed_at: SystemTime,
    lines: Vec<(String, u32)>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "typed-views", derive(clickhouse_sink::SinkEvent))]
struct Priced {
    cents: u64,
}

#[derive(Serialize, SinkField)]
enum Status {
    Placed,
    Paid { cents: u64 },
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "stored", revision = 3, stored)]
struct Stored {
    #[serde(flatten)]
    order: Order,
    #[sink(omit)]
    password: &'static str,
}

/// The features of the release, which are what both writers can do.
#[derive(Clone, Copy)]
struct Abilities<'a>(&'a str);

impl Abilities<'_> {
    fn has(self, feature: &str) -> bool {
        self.0.contains(feature)
    }
}

fn order(version: u64) -> Order {
    Order {
        customer: format!("it's é {version}"),
        status: if version == 1 { Status::Placed } else { Status::Paid { cents: version } },
        total_cents: u128::MAX - u128::from(version),
        weight: (version > 1).then_some(f64::NAN),
        placed_at: time(version),
        lines: vec![("tea".to_owned(), 2)],
    }
}

fn time(version: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(1_767_225_600_123 + version * 2_000_000_000)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args());
    if let [_, database, _] = &arguments[..] {
        let views = format!("system.tables WHERE database = '{database}' AND engine = 'View'");
        assert_eq!(fetch(&format!("SELECT min(position(as_select, ' statement/') > 0) FROM {views}")).await?, "1\n");
        return Ok(());
    }
    let [_, database, mode, turn, features] = &arguments[..] else {
        return Err("give a database, a mode, a turn and the other writer's features".into());
    };
    let options = SinkOptions::new(database).ddl(if mode == "auto" { DdlMode::Auto } else { DdlMode::Validate });
    let (version, shared) = (turn.parse()?, Abilities(features));
    print_schema_and_rows(&write(options.clone(), version, &order(version)).await?, shared).await?;
    if cfg!(feature = "typed-views") {
        // The typed views must read what both writers have written, also if the other writer has no typed views.
        let sql = format!(
            "SELECT (SELECT sum(cents) FROM {database}.sales_order_event_priced), \
             (SELECT count() FROM {database}.sales_order_history_flat WHERE total_cents > 0)"
        );
        assert_eq!(fetch(&sql).await?, format!("{}\t{}\n", 3 * (1..=version).sum::<u64>(), 3 * version));
    }
    #[cfg(feature = "follower")]
    if shared.has("follower") {
        follower::take_turn(options.clone(), version, shared).await?;
    }
    #[cfg(feature = "event-table")]
    if shared.has("event-table") {
        event_table::take_turn(options.clone(), version, shared).await?;
    }
    let stored = Stored { order: order(version), password: "hunter2" };
    print_schema_and_rows(&write(options, version, &stored).await?, shared).await
}

fn client() -> Result<Client, Box<dyn Error>> {
    Ok(Client::default().with_url(std::env::var("CLICKHOUSE_URL")?))
}

async fn fetch(sql: &str) -> Result<String, Box<dyn Error>> {
    Ok(String::from_utf8(client()?.query_raw(sql).fetch_bytes("TSV")?.collect().await?.into())?)
}

async fn write<T: ClickHouseSink>(options: SinkOptions, version: u64, state: &T) -> Result<Sink<T>, Box<dyn Error>> {
    let sink = Sink::connect(client()?, options).await?;
    let mut commits = Vec::new();
    for id in ["b", "a", "c"] {
        let commit = Commit::new(id, version, time(version), state)?.tenant_id("acme").deleted(id == "c");
        let commit = commit.command_type("Pay").command_id("1").request_id("2").correlation_id("3").causation_id("4");
        commits.push(commit.header("k", id).event("Priced", 1, &Priced { cents: version })?.event(
            "Paid",
            "2.0",
            &Status::Placed,
        )?);
    }
    sink.write(&commits).await?;
    Ok(sink)
}

#[cfg(feature = "follower")]
async fn print_views<T>(sink: &Sink<T>) -> Result<(), Box<dyn Error>> {
    for view in sink.schema().views() {
        let argument = if view.name().contains("state_at") { "(at = '2026-02-20')" } else { "" };
        let sql = format!("SELECT * FROM {}{argument} ORDER BY ALL", sink.schema().qualified(&view.name()));
        println!("{} {}\n{}", view.name(), view.fingerprint(), fetch(&sql).await?);
    }
    Ok(())
}

async fn print_schema_and_rows<T: ClickHouseSink>(sink: &Sink<T>, shared: Abilities<'_>) -> Result<(), Box<dyn Error>> {
    let schema = sink.schema();
    // The back-fill of the stored checks runs in the background, and the plan offers it until then. The plan also
    // offers to drop the checks that the views of a fold no longer read.
    let plan = sink.plan().await?;
    let drops_only_checks =
        |sql: &str| sql.contains("DROP COLUMN") && !sql.contains("`flat_") && !sql.contains("`list_");
    let is_about_checks = |sql: &str| sql.contains("MATERIALIZE COLUMN `check_") || drops_only_checks(sql);
    let steps = Vec::from_iter(plan.steps().iter().filter(|step| !is_about_checks(step.sql())));
    println!("{}\n{}\n{steps:?}", T::FLAT_FINGERPRINT, sink.drift().await?);
    let tables = [schema.state_events_table(), schema.state_table(), schema.events_table()];
    let sources = tables.map(|table| schema.qualified(table) + " FINAL");
    // A rebuild's tables have a random name.
    let left_out = if shared.has("typed-views") { "^rebuild" } else { "history_flat|state_at|event_priced" };
    let of_ours = |table: &str| format!("database = '{}' AND NOT match({table}, '{left_out}')", schema.database());
    // A view's statement may change, and its comment has its definition. Today's writer adds these columns to the
    // tables of a release that lacks them.
    let added = if shared.has("event-table") { "" } else { "|stopped_at|samples" };
    let added = format!("^(check_.*|parse_.*|before_rebuild|parked|recheck|release{added})$");
    let objects = format!(
        "SELECT name, engine_full, comment, if(engine = 'View', '', replaceAll(as_select, database, '')) \
         FROM system.tables WHERE {} ORDER BY 1",
        of_ours("name")
    );
    // The state table's stored columns may get faster expressions, and the views show their values.
    let columns = format!(
        "SELECT table, name, type, default_kind, if(endsWith(table, '_state'), '', default_expression) \
         FROM system.columns WHERE {} AND NOT match(name, '{added}') ORDER BY table, position",
        of_ours("table")
    );
    let rows = sources.into_iter().chain([schema.qualified(schema.state_flat_view())]);
    for sql in rows.map(|source| format!("SELECT * FROM {source} ORDER BY 1, 5")).chain([objects, columns]) {
        println!("{}", fetch(&sql).await?);
    }
    Ok(())
}
