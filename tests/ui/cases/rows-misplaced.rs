use clickhouse_sink::SinkField;
use serde::Serialize;

#[derive(Serialize, SinkField)]
struct Line {
    quantity: u32,
}

#[derive(Serialize, SinkField)]
struct Lines(#[sink(rows)] Vec<Line>);

#[derive(Serialize, SinkField)]
struct Cart {
    #[sink(rows, column)]
    lines: Vec<Line>,
}

fn main() {}
