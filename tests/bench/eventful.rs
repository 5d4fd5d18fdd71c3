//! The workload with 30 kinds of event.

use clickhouse_sink::{ClickHouseSink, SinkEvent, SinkField};
use serde::Serialize;

macro_rules! events {
    ($($name:ident)*) => {
        #[derive(Serialize, SinkEvent)]
        pub enum Event {
            $($name { cents: u64, quantity: u32, note: String }),*
        }

        impl Event {
            /// The kinds take turns.
            pub fn new(number: u64) -> Self {
                let kinds = [$(|cents, note| Self::$name { cents, quantity: 2, note }),*];
                kinds[number as usize % kinds.len()](number, format!("note-{number:x}"))
            }
        }
    };
}

events!(A0 A1 A2 A3 A4 A5 A6 A7 A8 A9 B0 B1 B2 B3 B4 B5 B6 B7 B8 B9 C0 C1 C2 C3 C4 C5 C6 C7 C8 C9);

#[derive(Serialize, SinkField, ClickHouseSink)]
#[sink(context = "shop", aggregate = "eventful", events = Event)]
pub struct Eventful {
    email: String,
    country: &'static str,
    cents: u64,
}

#[derive(Serialize, ClickHouseSink)]
#[serde(transparent)]
#[sink(context = "shop", aggregate = "stored_eventful", events = Event, stored = all)]
pub struct StoredEventful {
    state: Eventful,
}

impl Eventful {
    pub fn new(number: u64) -> Self {
        Self { email: format!("customer-{number}@mail.example.com"), country: "DK", cents: number * 7 }
    }
}

impl StoredEventful {
    pub fn new(number: u64) -> Self {
        Self { state: Eventful::new(number) }
    }
}
