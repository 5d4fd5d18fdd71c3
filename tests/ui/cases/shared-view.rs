use clickhouse_sink::{ClickHouseSink, SinkEvent};
use serde::Serialize;

#[derive(Serialize, SinkEvent)]
struct State;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", events = State)]
struct Order {}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order_event")]
struct OrderEvent {}

clickhouse_sink::assert_distinct_tables!(Order, OrderEvent);

fn main() {}
