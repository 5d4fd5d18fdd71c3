use clickhouse_sink::{ClickHouseSink, SinkField};
use serde::Serialize;

#[derive(Serialize, SinkField)]
struct Line {
    quantity: u32,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct Order {
    #[sink(column)]
    lines: Vec<Line>,
    #[sink(rows)]
    tags: Vec<String>,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "cart")]
struct Cart {
    #[sink(column)]
    note: String,
}

fn main() {}
