//! The background mode: a command only marks its aggregate as pending, and a task writes the missing events.

use std::collections::HashMap;
use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use clickhouse_sink::{ClickHouseSink, Error, Result};
use cqrs_es::persist::{EventUpcaster, PersistedEventRepository};
use cqrs_es::{Aggregate, EventEnvelope, EventStore, Query};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use super::catch_up::{Outcome, catch_panic};
use super::job::{Failure, Job};
use super::query::{SinkQuery, lock};

/// When this many aggregates are pending, the list is cleared, and a sweep of the event store finds them again.
const MAX_PENDING: usize = 100_000;
/// Commands that arrive within this time share an insert.
const BATCH_DELAY: Duration = Duration::from_millis(100);

/// A query that never makes a command wait: see [`SinkQuery::in_background`]. Clones share the background tasks, which
/// end when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct BackgroundQuery {
    work: Arc<Work>,
    _tasks: Arc<JoinSet<()>>,
}

/// For each aggregate, the sequence number of its first event that may be missing from the tables.
type Aggregates = HashMap<String, usize>;

#[derive(Debug, Default)]
struct Work {
    pending: Mutex<Aggregates>,
    /// The aggregates that could not be loaded, folded or stored. They have a job of their own, so that they delay no
    /// other aggregate.
    failed: Mutex<Aggregates>,
    writes: Job,
    retries: Job,
    sweeps: Job,
}

impl<A: Aggregate + 'static, E: EventStore<A> + 'static, S: ClickHouseSink + 'static> SinkQuery<A, E, S> {
    /// Takes ClickHouse off the command path. A command only records its aggregate's id in memory. A task then loads
    /// that aggregate's events and writes the events that the tables lack, and keeps trying for as long as it takes.
    ///
    /// The recorded ids are lost in a crash, so a task also sweeps the whole event store once at start-up, with
    /// [`catch_up_all`](Self::catch_up_all). The sweep needs the store's `repository` and `upcasters`.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn in_background(
        self,
        repository: impl PersistedEventRepository + 'static,
        upcasters: Vec<Box<dyn EventUpcaster>>,
    ) -> BackgroundQuery {
        let (work, mut tasks) = (Arc::<Work>::default(), JoinSet::new());
        work.sweeps.request();
        let (query, shared) = (self.clone(), Arc::clone(&work));
        tasks.spawn(async move { shared.writes.serve(|| write_pending(&query, &shared)).await });
        let (query, shared) = (self.clone(), Arc::clone(&work));
        tasks.spawn(async move { shared.retries.serve(|| write_failed(&query, &shared)).await });
        let shared = Arc::clone(&work);
        tasks.spawn(async move {
            let sweep = || async {
                let outcome = catch_panic(self.sweep(&repository, &upcasters)).await?;
                shared.set_aside(&outcome, |_| 1);
                outcome.unreadable.map(Failure::Lasting).map_or(Ok(()), Err)
            };
            shared.sweeps.serve(sweep).await;
        });
        BackgroundQuery { work, _tasks: Arc::new(tasks) }
    }
}

impl BackgroundQuery {
    /// Waits until the events of every command so far are stored, and the sweep is done. Call this before the program
    /// ends. While ClickHouse is down, it keeps waiting.
    ///
    /// # Errors
    ///
    /// If the event store fails or ClickHouse refuses the rows. The background tasks still keep trying.
    pub async fn caught_up(&self) -> Result<()> {
        let Work { writes, retries, sweeps, .. } = &*self.work;
        writes.request();
        writes.finished().await?;
        let swept = sweeps.finished().await;
        retries.finished().await.and(swept)
    }
}

#[async_trait]
impl<A: Aggregate> Query<A> for BackgroundQuery {
    async fn dispatch(&self, aggregate_id: &str, events: &[EventEnvelope<A>]) {
        if let Some(first) = events.first() {
            self.work.mark_pending(aggregate_id.to_owned(), first.sequence);
            self.work.writes.request();
        }
    }
}

impl Work {
    fn mark_pending(&self, id: String, sequence: usize) {
        let mut pending = lock(&self.pending);
        if pending.len() == MAX_PENDING {
            pending.clear();
            self.sweeps.request();
        }
        add(&mut pending, id, sequence);
    }

    /// Leaves the aggregates that have failed to the job of retries.
    fn set_aside(&self, outcome: &Outcome, first_missing: impl Fn(&str) -> usize) {
        for (id, error) in &outcome.failed {
            tracing::warn!(id, %error, "an aggregate is behind the event store");
            add(&mut lock(&self.failed), id.clone(), first_missing(id));
            self.retries.request();
        }
    }
}

fn add(aggregates: &mut Aggregates, id: String, sequence: usize) {
    aggregates.entry(id).and_modify(|first| *first = sequence.min(*first)).or_insert(sequence);
}

async fn write_pending<A: Aggregate, E: EventStore<A>, S: ClickHouseSink>(
    query: &SinkQuery<A, E, S>,
    work: &Work,
) -> Result<(), Failure> {
    sleep(BATCH_DELAY).await;
    let pending = take(&mut *lock(&work.pending));
    match write(query, &pending).await {
        Ok(outcome) => work.set_aside(&outcome, |id| pending[id]),
        Err(error) => {
            pending.into_iter().for_each(|(id, first)| work.mark_pending(id, first));
            return Err(error.into());
        }
    }
    Ok(())
}

async fn write_failed<A: Aggregate, E: EventStore<A>, S: ClickHouseSink>(
    query: &SinkQuery<A, E, S>,
    work: &Work,
) -> Result<(), Failure> {
    let mut failed = take(&mut *lock(&work.failed));
    let outcome = write(query, &failed).await;
    if let Ok(outcome) = &outcome {
        failed.retain(|id, _| outcome.failed.contains_key(id));
    }
    failed.into_iter().for_each(|(id, first)| add(&mut lock(&work.failed), id, first));
    outcome?.failed.into_values().next().map_or(Ok(()), |error| Err(error.into()))
}

async fn write<A: Aggregate, E: EventStore<A>, S: ClickHouseSink>(
    query: &SinkQuery<A, E, S>,
    aggregates: &Aggregates,
) -> Result<Outcome> {
    let span = tracing::info_span!("clickhouse_sink.cqrs.background", aggregates = aggregates.len());
    let mut outcome = Outcome::default();
    let report = |id: &str, error: &Error| query.report(id, error.clone());
    catch_panic(query.write_missing(Vec::from_iter(aggregates.clone()), &mut outcome, report).instrument(span)).await?;
    Ok(outcome)
}
