use clickhouse_sink::SinkEvent;
use serde::Serialize;

#[derive(Serialize, SinkEvent)]
#[sink(revision = 2)]
enum OrderEvent {
    Moved(i32, #[sink(rename = "y")] i32),
    Paid {
        sequence: u32,
        #[sink(omit)]
        card: String,
    },
    #[sink(name = "paid")]
    Settled,
}

#[derive(Serialize, SinkEvent)]
struct Changed<T> {
    value: T,
}

fn main() {}
