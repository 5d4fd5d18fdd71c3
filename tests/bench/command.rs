//! What a `cqrs-es` command pays for a sink in the background, while ClickHouse is down.

#[expect(dead_code, reason = "its `main`")]
#[path = "../../examples/cqrs.rs"]
mod bank;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use clickhouse_sink::cqrs::SinkQuery;
use clickhouse_sink::{Sink, SinkOptions};
use cqrs_es::persist::{PersistedEventRepository, PersistedEventStore, PersistenceError};
use cqrs_es::persist::{ReplayStream, SerializedEvent, SerializedSnapshot};
use cqrs_es::{Aggregate, CqrsFramework, Query};
use serde_json::Value;
use test_server::{Config, Server};

use crate::measure::{Goal, medians, report, timed};

const COMMANDS: u32 = 20_000;

pub async fn run() {
    let mut server = Server::start(&Config::default());
    let sink = Sink::connect(server.client(), SinkOptions::new("down")).await.unwrap();
    server.kill();

    let [with_sink, without] = medians(21, async |side| {
        let journal = Journal::default();
        let store = || PersistedEventStore::<_, bank::Account>::new_event_store(journal.clone());
        let mut queries: Vec<Box<dyn Query<bank::Account>>> = Vec::new();
        if side == 0 {
            let query = SinkQuery::new(sink.clone(), store(), bank::commit_time, |id, error| panic!("{id}: {error}"));
            queries.push(Box::new(query.in_background(journal.clone(), Vec::new())));
        }
        let application = CqrsFramework::new(store(), queries, ());
        timed(async {
            for number in 0..COMMANDS {
                let id = format!("account-{}", number % 1000);
                application.execute_with_metadata(&id, 1, bank::metadata().unwrap()).await.unwrap();
            }
        })
        .await
    })
    .await;
    println!("A cqrs-es command on a store in memory, with ClickHouse down");
    report("with a sink in the background / with none", with_sink / COMMANDS, without / COMMANDS, Goal::AtMost(1.1));
}

#[derive(Clone, Default)]
struct Journal(Arc<Mutex<HashMap<String, Vec<SerializedEvent>>>>);

type Stored<T> = Result<T, PersistenceError>;

impl PersistedEventRepository for Journal {
    async fn get_events<A: Aggregate>(&self, id: &str) -> Stored<Vec<SerializedEvent>> {
        Ok(self.0.lock().unwrap().get(id).cloned().unwrap_or_default())
    }

    async fn get_last_events<A: Aggregate>(&self, id: &str, after: usize) -> Stored<Vec<SerializedEvent>> {
        Ok(self.get_events::<A>(id).await?.split_off(after))
    }

    async fn get_snapshot<A: Aggregate>(&self, _: &str) -> Stored<Option<SerializedSnapshot>> {
        Ok(None)
    }

    async fn persist<A: Aggregate>(&self, events: &[SerializedEvent], _: Option<(String, Value, usize)>) -> Stored<()> {
        self.0.lock().unwrap().entry(events[0].aggregate_id.clone()).or_default().extend_from_slice(events);
        Ok(())
    }

    async fn stream_events<A: Aggregate>(&self, _: &str) -> Stored<ReplayStream> {
        self.stream_all_events::<A>().await
    }

    /// The sweep runs at the start, when the journal is empty.
    async fn stream_all_events<A: Aggregate>(&self) -> Stored<ReplayStream> {
        Ok(ReplayStream::new(1).1)
    }
}
