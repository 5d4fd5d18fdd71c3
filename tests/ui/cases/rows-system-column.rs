use clickhouse_sink::{ClickHouseSink, SinkField};
use serde::Serialize;

#[derive(Serialize, SinkField)]
struct Line {
    item_index: u32,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct Order {
    #[sink(rows)]
    lines: Vec<Line>,
}

fn main() {}
