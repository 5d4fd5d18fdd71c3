use clickhouse_sink::ClickHouseSink;
use serde::Serialize;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, fingerprint = "6dab7a29b5297c6e")]
struct Order {
    customer: String,
    total_cents: u64,
}

fn main() {}
