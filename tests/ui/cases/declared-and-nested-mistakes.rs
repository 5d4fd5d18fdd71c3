use clickhouse_sink::{ClickHouseSink, SinkEvent};
use serde::Serialize;

#[derive(Serialize, SinkEvent)]
struct Paid;

#[derive(Serialize, SinkEvent)]
#[sink(types(uuid::Uuid = String))]
enum Event {
    #[sink(nested)]
    Pay { inner: Paid },
    #[sink(nested, name = "Other")]
    Ship(Paid),
    Открыт,
    Закрыт,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", stored = some, types(u8))]
struct Order {}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "price", timeline)]
struct Price {
    valid_from: u64,
}

fn main() {}
