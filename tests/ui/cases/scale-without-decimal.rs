use clickhouse_sink::ClickHouseSink;
use serde::Serialize;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct Order {
    #[sink(scale = 2)]
    total: f64,
    #[sink(truncate)]
    rate: f64,
}

fn main() {}
