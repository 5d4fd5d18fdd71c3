use clickhouse_sink::ClickHouseSink;
use serde::Serialize;

#[derive(Serialize)]
struct Money(u64);

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct Order {
    net: Money,
    tax: Money,
    gross: Money,
}

fn main() {}
