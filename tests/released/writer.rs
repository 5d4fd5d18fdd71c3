//! A writer that `.ci/released` builds twice: against the last release, and against this checkout.
//!
//! `writer <database> <auto | validate> <version>` writes that version of three aggregates of each kind,
//! and prints the fingerprints, the drift, the plan and every row.

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clickhouse_sink::clickhouse::Client;
use clickhouse_sink::{ClickHouseSink, Commit, DdlMode, Sink, SinkField, SinkOptions};
use serde::Serialize;

#[derive(Serialize, SinkField, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
#[cfg_attr(feature = "unreleased", sink(history_views, events = Priced))]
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
#[cfg_attr(feature = "unreleased", derive(clickhouse_sink::SinkEvent))]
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
    let [_, database, mode, version] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a database, a mode and a version".into());
    };
    let options = SinkOptions::new(database).ddl(if mode == "auto" { DdlMode::Auto } else { DdlMode::Validate });
    let version = version.parse()?;
    write_and_print(options.clone(), version, &order(version)).await?;
    if cfg!(feature = "unreleased") {
        // The views that only this side has must read what both have written.
        let sql = format!(
            "SELECT (SELECT sum(cents) FROM {database}.sales_order_event_priced), \
             (SELECT count() FROM {database}.sales_order_history_flat WHERE total_cents > 0)"
        );
        let client = Client::default().with_url(std::env::var("CLICKHOUSE_URL")?);
        let answer = client.query_raw(&sql).fetch_bytes("TSV")?.collect().await?;
        assert_eq!(answer, format!("{}\t{}\n", 3 * (1..=version).sum::<u64>(), 3 * version));
    }
    write_and_print(options, version, &Stored { order: order(version), password: "hunter2" }).await
}

async fn write_and_print<T: ClickHouseSink>(
    options: SinkOptions,
    version: u64,
    state: &T,
) -> Result<(), Box<dyn Error>> {
    let client = Client::default().with_url(std::env::var("CLICKHOUSE_URL")?);
    let sink = Sink::<T>::connect(client.clone(), options).await?;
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

    let schema = sink.schema();
    println!("{}\n{}\n{}", T::FLAT_FINGERPRINT, sink.drift().await?, sink.plan().await?);
    let tables = [schema.state_events_table(), schema.state_table(), schema.events_table()];
    let sources = tables.map(|table| schema.qualified(table) + " FINAL");
    let definitions = format!(
        "SELECT name, replaceAll(create_table_query, database, '') FROM system.tables \
         WHERE database = '{}' AND NOT match(name, 'history_flat|state_at|event_priced') ORDER BY 1",
        schema.database()
    );
    let rows = sources.into_iter().chain([schema.qualified(schema.state_flat_view())]);
    for sql in rows.map(|source| format!("SELECT * FROM {source} ORDER BY 1, 5")).chain([definitions]) {
        println!("{}", String::from_utf8_lossy(&client.query_raw(&sql).fetch_bytes("TSV")?.collect().await?));
    }
    Ok(())
}
