//! Questions about the past: typed views of the history, the events and a list.
//!
//! `cargo run --example history`

use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, Sink, SinkEvent, SinkField, SinkOptions};
use serde::Serialize;
use test_server::Database;

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, events = OrderEvent, comments)]
struct Order {
    /// What the customer still owes.
    owed_cents: u64,
    #[sink(rows)]
    lines: Vec<Line>,
}

#[derive(Clone, Serialize, SinkField)]
struct Line {
    sku: String,
    cents: u64,
}

#[derive(Serialize, SinkEvent)]
enum OrderEvent {
    LineAdded(Line),
    Paid {
        cents: u64,
        /// Never sent to ClickHouse.
        #[serde(serialize_with = "clickhouse_sink::secret")]
        card: String,
    },
}

impl Order {
    fn apply(&mut self, event: &OrderEvent) {
        match event {
            OrderEvent::LineAdded(line) => {
                self.owed_cents += line.cents;
                self.lines.push(line.clone());
            }
            OrderEvent::Paid { cents, .. } => self.owed_cents -= cents,
        }
    }
}

const QUERIES: [(&str, &str); 4] = [
    (
        "Revenue by day",
        "SELECT toDate(commit_time) AS day, sum(cents) AS revenue FROM $db.sales_order_event_paid \
         GROUP BY day ORDER BY day",
    ),
    (
        "Owed at the end of 2 January",
        "SELECT sum(owed_cents) AS owed FROM $db.sales_order_state_at(at = '2026-01-02T23:59:59Z')",
    ),
    (
        "Best-selling lines",
        "SELECT sku, count() AS sold FROM $db.sales_order_state_flat__lines GROUP BY sku ORDER BY sold DESC, sku",
    ),
    (
        "The life of one order",
        "SELECT version, commit_time, owed_cents FROM $db.sales_order_history_flat \
         WHERE tenant_id = '' AND aggregate_id = 'order-7' ORDER BY version",
    ),
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // An embedded ClickHouse, or the one at `CLICKHOUSE_URL`.
    let database = Database::new();
    let sink = Sink::<Order>::connect(database.client(), SinkOptions::new(database.name())).await?;

    let mut commits = Vec::new();
    for number in 0..100 {
        let line = |sku| OrderEvent::LineAdded(Line { sku: format!("sku-{sku}"), cents: 500 });
        let events = [line(number % 2), line(number % 5), OrderEvent::Paid { cents: 1000, card: "4111".into() }];
        let mut order = Order::default();
        for (version, event) in (1..).zip(&events) {
            order.apply(event);
            let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600 + number * 2000 + version * 20_000);
            commits.push(Commit::new(format!("order-{number}"), version, time, &order)?.typed_event(event)?);
        }
    }
    sink.write(&commits).await?;
    // A replay changes no answer.
    sink.write(&commits[..150]).await?;

    for (title, sql) in QUERIES {
        println!("{title}\n{}\n", database.try_query(sql, "PrettyCompactNoEscapes").await?);
    }
    Ok(())
}
