//! A pipeline as a whole program, for the tests to operate.
//!
//! It reads `POSTGRES_URL`, `CLICKHOUSE_URL` and `DATABASE`. With `NEXT_RELEASE`, a field and an aggregate have new
//! names.

mod account;

use std::env::var;
use std::process::ExitCode;

use clickhouse_sink::clickhouse::Client;
use clickhouse_sink::postgres::EventTable;
use clickhouse_sink::{ClickHouseSink, Fold, Pipeline, SinkEvent, SinkOptions};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, SinkEvent)]
struct Named {
    name: String,
}

macro_rules! person {
    ($state:ident, $aggregate:literal) => {
        #[derive(Default, Serialize, ClickHouseSink)]
        #[sink(context = "bank", aggregate = $aggregate, events = Named)]
        struct $state {
            name: String,
        }

        impl Fold for $state {
            type Event = Named;

            fn apply(&mut self, event: &Named) {
                self.name.clone_from(&event.name);
            }
        }
    };
}

person!(Customer, "customer");
person!(Buyer, "buyer");

#[derive(Serialize, Deserialize, SinkEvent)]
struct Booked {
    cents: i64,
}

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "account", history_views, timeline, events = Booked)]
struct NextAccount {
    balance: i64,
    weighted: i64,
    bookings: u32,
}

impl Fold for NextAccount {
    type Event = Booked;

    fn apply(&mut self, Booked { cents }: &Booked) {
        self.bookings += 1;
        self.balance += cents;
        self.weighted += cents * i64::from(self.bookings);
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let pool = clickhouse_sink::postgres::sqlx::PgPool::connect_lazy(&var("POSTGRES_URL")?)?;
    let accounts = account::accounts(pool.clone()).position("id");
    let people = EventTable::new(pool, "events").position("id").only("kind", "person").tenant("org");
    let people = people.aggregate_id("stream").version("seq").time("created_at").payload("data");

    let pipeline =
        Pipeline::new(Client::default().with_url(var("CLICKHOUSE_URL")?), SinkOptions::new(var("DATABASE")?));
    let pipeline = match var("NEXT_RELEASE") {
        Ok(_) => pipeline.follow(accounts.source::<NextAccount>()).follow(people.source::<Buyer>()),
        Err(_) => pipeline.follow(accounts.source::<account::Account>()).follow(people.source::<Customer>()),
    };
    Ok(pipeline.cli().await)
}
