//! From events to answers: a pipeline folds a log in memory into typed views, which are then queried.
//!
//! `cargo run --example orders`; add `-- --help` for the operator's commands, such as `-- plan --sql`.

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Fold, FoldSource, Pipeline, RecordedEvent, SinkEvent, SinkField, SinkOptions};
use serde::{Deserialize, Serialize};
use test_server::Database;

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", timeline, events = OrderEvent)]
struct Order {
    customer: String,
    status: Status,
    total_cents: u64,
    coupon: Option<String>,
}

#[derive(Default, Serialize, SinkField)]
enum Status {
    #[default]
    Placed,
    Paid,
    Shipped,
}

#[derive(Serialize, Deserialize, SinkEvent)]
enum OrderEvent {
    Placed { customer: String, coupon: Option<String> },
    Paid { cents: u64 },
    Shipped,
}

impl Fold for Order {
    type Event = OrderEvent;

    fn apply(&mut self, event: &OrderEvent) {
        match event {
            OrderEvent::Placed { customer, coupon } => {
                (self.customer, self.coupon) = (customer.clone(), coupon.clone())
            }
            OrderEvent::Paid { cents } => (self.status, self.total_cents) = (Status::Paid, self.total_cents + cents),
            OrderEvent::Shipped => self.status = Status::Shipped,
        }
    }
}

const QUERIES: [(&str, &str); 4] = [
    (
        "Orders by status",
        "SELECT status, count() AS orders, sum(total_cents) AS cents FROM $db.sales_order_state_flat \
         GROUP BY status ORDER BY status",
    ),
    (
        "Best customers",
        "SELECT customer, sum(total_cents) AS cents, count(coupon) AS coupons FROM $db.sales_order_state_flat \
         GROUP BY customer ORDER BY cents DESC LIMIT 3",
    ),
    (
        "Revenue by month",
        "SELECT toYYYYMM(commit_time) AS month, sum(cents) AS cents FROM $db.sales_order_event_paid \
         GROUP BY month ORDER BY month",
    ),
    (
        "Orders by status, as they were on 1 February",
        "SELECT status, count() AS orders FROM $db.sales_order_timeline \
         WHERE valid_from <= '2026-02-01' AND '2026-02-01' < valid_to GROUP BY status ORDER BY status",
    ),
];

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    // An embedded ClickHouse, or the one at `CLICKHOUSE_URL`.
    let database = Database::new();
    // An application has its events in a store, such as a `postgres::EventTable`.
    let log = (0..2000).flat_map(life_of_an_order).collect::<Result<Vec<_>, _>>()?;
    let pipeline =
        Pipeline::new(database.client(), SinkOptions::new(database.name())).follow(FoldSource::<Order, _>::new(log));
    if std::env::args().len() > 1 {
        return Ok(pipeline.cli().await);
    }

    let running = pipeline.start().await?;
    running.caught_up().await?;
    println!("Folded {} events.", running.status().aggregates[0].stats.commits);
    for (title, sql) in QUERIES {
        println!("\n{title}\n{}", database.try_query(sql, "PrettyCompactNoEscapes").await?);
    }
    running.shutdown().await?;
    Ok(ExitCode::SUCCESS)
}

/// Each order is placed; most are then paid, and some shipped.
fn life_of_an_order(number: u64) -> impl Iterator<Item = serde_json::Result<RecordedEvent>> {
    let (customer, coupon) =
        (format!("customer-{}", number % 37), number.is_multiple_of(5).then(|| "WELCOME".to_owned()));
    let events = [
        OrderEvent::Placed { customer, coupon },
        OrderEvent::Paid { cents: 500 + number % 7 * 250 },
        OrderEvent::Shipped,
    ];
    (1..=1 + number % 3).zip(events).map(move |(version, event)| {
        let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600 + number * 2000 + version * 3600);
        Ok(RecordedEvent::new(format!("order-{number}"), version, time, serde_json::to_string(&event)?))
    })
}
