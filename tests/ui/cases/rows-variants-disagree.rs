use clickhouse_sink::{ClickHouseSink, SinkField};
use serde::Serialize;

#[derive(Serialize, SinkField)]
struct Line {
    quantity: u32,
}

#[derive(Serialize, SinkField)]
struct Item {
    count: u32,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
enum Order {
    Open {
        #[sink(rows)]
        lines: Vec<Line>,
    },
    Paid {
        #[sink(rows)]
        lines: Vec<Item>,
    },
}

fn main() {}
