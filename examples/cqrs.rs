//! Connects an application built on `cqrs-es` with one query.
//!
//! `cargo run --example cqrs`

use std::collections::HashMap;
use std::convert::Infallible;
use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clickhouse_sink::cqrs::SinkQuery;
use clickhouse_sink::{ClickHouseSink, Sink, SinkOptions};
use cqrs_es::event_sink::EventSink;
use cqrs_es::mem_store::MemStore;
use cqrs_es::{Aggregate, CqrsFramework, DomainEvent, EventEnvelope};
use serde::{Deserialize, Serialize};
use test_server::Database;

#[derive(Clone, Default, Serialize, Deserialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "account")]
pub(crate) struct Account {
    balance_cents: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Booked {
    cents: i64,
}

impl DomainEvent for Booked {
    fn event_type(&self) -> String {
        "Booked".to_owned()
    }

    fn event_version(&self) -> String {
        "1.0".to_owned()
    }
}

impl Aggregate for Account {
    const TYPE: &'static str = "account";
    type Command = i64;
    type Event = Booked;
    type Error = Infallible;
    type Services = ();

    async fn handle(&mut self, cents: i64, _: &(), events: &EventSink<Self>) -> Result<(), Infallible> {
        events.write(Booked { cents }, self).await;
        Ok(())
    }

    fn apply(&mut self, event: Booked) {
        self.balance_cents += event.cents;
    }
}

/// The clock is read once, into the event's metadata, so that a replay sees the same time.
pub(crate) fn metadata() -> Result<HashMap<String, String>, Box<dyn Error>> {
    Ok(HashMap::from([("millis".to_owned(), UNIX_EPOCH.elapsed()?.as_millis().to_string())]))
}

pub(crate) fn commit_time(event: &EventEnvelope<Account>) -> Option<SystemTime> {
    Some(UNIX_EPOCH + Duration::from_millis(event.metadata.get("millis")?.parse().ok()?))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let database = Database::new();
    let sink = Sink::<Account>::connect(database.client(), SinkOptions::new(database.name())).await?;
    let store = MemStore::<Account>::default();
    let query = SinkQuery::new(sink, store.clone(), commit_time, |id, error| eprintln!("{id}: {error}"));

    let application = CqrsFramework::new(store.clone(), vec![Box::new(query.clone())], ());
    for (account, cents) in [("savings", 10_000), ("checking", 2500), ("savings", -1500)] {
        application.execute_with_metadata(account, cents, metadata()?).await?;
    }

    // As after a crash: an event is in the store, and no query has seen it.
    CqrsFramework::new(store, vec![], ()).execute_with_metadata("checking", 500, metadata()?).await?;
    println!("Wrote {} missing event.", query.catch_up(["savings", "checking"]).await?);

    let balances = "SELECT aggregate_id, version, balance_cents FROM $db.bank_account_state_flat ORDER BY 1";
    println!("{}", database.try_query(balances, "PrettyCompactNoEscapes").await?);
    Ok(())
}
