use clickhouse_sink::{ClickHouseSink, SinkEvent};
use serde::Serialize;

#[derive(Serialize, SinkEvent)]
enum OrderEvent {
    #[serde(alias = "Settled")]
    Paid,
}

#[derive(Serialize, SinkEvent)]
struct Paid;

#[derive(Serialize, SinkEvent)]
struct Settled;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", events = [OrderEvent, Paid])]
struct Order {}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "invoice", events = [OrderEvent, Settled])]
struct Invoice {}

fn main() {}
