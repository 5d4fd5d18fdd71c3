use clickhouse_sink::ClickHouseSink;
use serde::Serialize;

#[derive(Serialize)]
struct Paid;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", events = Paid)]
struct Order {}

fn main() {}
