//! The aggregate of these tests, and its table.

use clickhouse_sink::postgres::EventTable;
use clickhouse_sink::postgres::sqlx::PgPool;
use clickhouse_sink::{ClickHouseSink, Fold, SinkEvent};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "account", history_views, events = Booked)]
pub struct Account {
    cents: i64,
    /// Depends on the order of the events.
    weighted: i64,
    bookings: i64,
}

#[derive(Serialize, Deserialize, SinkEvent)]
pub struct Booked {
    cents: i64,
}

impl Fold for Account {
    type Event = Booked;

    fn apply(&mut self, Booked { cents }: &Booked) {
        self.bookings += 1;
        self.cents += cents;
        self.weighted += cents * self.bookings;
    }
}

pub fn accounts(pool: PgPool) -> EventTable {
    let table = EventTable::new(pool, "events").tenant("org").aggregate_id("stream").version("seq");
    table.time("created_at").payload("data").only("kind", "account")
}
