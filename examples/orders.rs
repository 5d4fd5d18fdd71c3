//! From a struct to answers: creates the schema, writes commits, sends one batch twice, and queries.
//!
//! `cargo run --example orders`; add `-- --sql` to print the statements, with no server.

use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, FlatLineage, Sink, SinkField, SinkOptions, SinkSchema};
use serde::Serialize;
use test_server::Database;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct Order {
    customer: String,
    status: Status,
    total_cents: u64,
    coupon: Option<String>,
    /// Not a scalar: it stays in the JSON and gets no column.
    lines: Vec<Line>,
}

#[derive(Serialize, SinkField)]
enum Status {
    Placed,
    Paid,
    Shipped,
}

#[derive(Serialize)]
struct Line {
    sku: String,
    quantity: u64,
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
         WHERE status != 'Placed' GROUP BY customer ORDER BY cents DESC LIMIT 3",
    ),
    (
        "Events by month",
        "SELECT toYYYYMM(commit_time) AS month, event_name, count() AS events FROM $db.sales_order_events FINAL \
         GROUP BY ALL ORDER BY ALL",
    ),
    ("Commits, each counted once", "SELECT count() AS commits FROM $db.sales_order_state_events FINAL"),
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().any(|argument| argument == "--sql") {
        let schema = SinkSchema::of::<Order>(&SinkOptions::new("analytics"))?;
        println!("CREATE DATABASE IF NOT EXISTS analytics;\n");
        for statement in schema.ddl().into_iter().chain([schema.flat_view(&FlatLineage::default())]) {
            println!("{statement};\n");
        }
        return Ok(());
    }

    // An embedded ClickHouse, or the one at `CLICKHOUSE_URL`.
    let database = Database::new();
    let sink = Sink::<Order>::connect(database.client(), SinkOptions::new(database.name())).await?;
    println!("{}\n", sink.schema());

    let mut commits = Vec::new();
    for number in 0..2000 {
        commits.extend(life_of_an_order(number)?);
    }
    for batch in commits.chunks(1000) {
        sink.write(batch).await?;
    }
    sink.write(&commits[..1000]).await?;
    println!("Wrote {} commits, and then the first 1000 again.", commits.len());

    for (title, sql) in QUERIES {
        println!("\n{title}\n{}", database.try_query(sql, "PrettyCompactNoEscapes").await?);
    }
    Ok(())
}

/// Each order is placed; most are then paid, and some shipped.
fn life_of_an_order(number: u64) -> clickhouse_sink::Result<Vec<Commit<Order>>> {
    let quantity = 1 + number % 4;
    let mut order = Order {
        customer: format!("customer-{}", number % 37),
        status: Status::Placed,
        total_cents: quantity * (500 + number % 7 * 250),
        coupon: number.is_multiple_of(5).then(|| "WELCOME".to_owned()),
        lines: vec![Line { sku: format!("sku-{}", number % 7), quantity }],
    };
    let steps = [(Status::Placed, "Placed"), (Status::Paid, "Paid"), (Status::Shipped, "Shipped")];
    let commit = |(version, (status, event))| {
        order.status = status;
        let time = UNIX_EPOCH + Duration::from_secs(1_767_225_600 + number * 2000 + version * 3600);
        Commit::new(format!("order-{number}"), version, time, &order)?.tenant_id("acme").event(event, 1, &order.lines)
    };
    (1..=1 + number % 3).zip(steps).map(commit).collect()
}
