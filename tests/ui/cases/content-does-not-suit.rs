use clickhouse_sink::SinkField;
use serde::Serialize;

#[derive(Serialize, SinkField)]
#[sink(content)]
enum Id {
    Text(String),
    Number(u64),
    Unknown,
}

#[derive(Serialize, SinkField)]
#[sink(content)]
enum Ids {
    Many(Vec<String>),
}

fn main() {}
