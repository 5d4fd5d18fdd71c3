//! Stores some orders in the database `analytics`, and prints their sources for the dbt project in this folder.
//!
//! `cargo run --example dbt > examples/dbt/models/sources.yml`; with `-- --late`, the store has one more, old commit.

use std::env;
use std::error::Error;
use std::num::ParseIntError;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::clickhouse::Client;
use clickhouse_sink::{ClickHouseSink, Commit, FollowOptions, Page, Sink, SinkEvent, SinkField, SinkOptions, Source};
use serde::Serialize;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", timeline, history_views, events = Paid, comments)]
struct Order {
    /// With tax: "gross".
    /// A template shows it as {{ total }}, inside {% if paid %} or {# a comment #}.
    total_cents: u64,
    #[sink(rows)]
    payments: Vec<Paid>,
}

#[derive(Serialize, SinkField, SinkEvent)]
struct Paid {
    /// What the customer paid.
    cents: u64,
}

/// An event store, whose position is a count of commits.
struct Store(Vec<Commit<Order>>);

impl Source<Order> for Store {
    type Error = ParseIntError;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, ParseIntError> {
        let new = self.0.iter().skip(after.map_or(Ok(0), str::parse)?);
        Ok(Page::last(new.cloned().collect(), self.0.len().to_string()))
    }
}

fn paid_order(id: &str, day: u64, cents: u64) -> clickhouse_sink::Result<Commit<Order>> {
    let order = Order { total_cents: cents, payments: vec![Paid { cents }] };
    Commit::new(id, 1, UNIX_EPOCH + Duration::from_secs(1_767_225_600 + day * 86_400), &order)?
        .typed_event(&Paid { cents })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut commits = vec![paid_order("a", 1, 1000)?, paid_order("b", 2, 200)?];
    if env::args().any(|argument| argument == "--late") {
        commits.push(paid_order("c", 0, 30)?);
    }
    let client = Client::default().with_url(env::var("CLICKHOUSE_URL")?);
    let sink = Sink::connect(client, SinkOptions::new("analytics")).await?;
    let follower = sink.follow(Store(commits), FollowOptions::new("orders"))?;
    follower.caught_up().await?;
    follower.shutdown().await?;
    print!("{}", clickhouse_sink::dbt::sources(&[sink.schema()]));
    Ok(())
}
