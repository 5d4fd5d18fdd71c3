//! The background mode: a command only marks its aggregate as pending, and a task writes the missing events.

use std::collections::HashMap;
use std::mem::take;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use clickhouse_sink::{ClickHouseSink, Error, ErrorKind, Result};
use cqrs_es::persist::{EventUpcaster, PersistedEventRepository};
use cqrs_es::{Aggregate, EventEnvelope, EventStore, Query};
use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use super::query::{SinkQuery, lock};

/// When this many aggregates are pending, the list is cleared, and a sweep of the event store finds them again.
const MAX_PENDING: usize = 100_000;
/// Commands that arrive within this time share an insert.
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// The shortest and the longest pause after a failure. The pause doubles with each failure in a row.
const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// A query that never makes a command wait: see [`SinkQuery::in_background`]. Clones share the background tasks, which
/// end when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct BackgroundQuery {
    work: Arc<Work>,
    _tasks: Arc<JoinSet<()>>,
}

#[derive(Debug, Default)]
struct Work {
    /// For each pending aggregate, the sequence number of its first event that may be missing from the tables.
    pending: Mutex<HashMap<String, usize>>,
    writes: Job,
    sweeps: Job,
}

/// Work that is requested repeatedly. One run serves all the requests that were made before the run started.
#[derive(Debug, Default)]
struct Job {
    requests: Mutex<u64>,
    requested: Notify,
    /// The number of the last request that a run has answered, and that run's error, if it failed.
    answer: watch::Sender<(u64, Option<Error>)>,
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
        let shared = Arc::clone(&work);
        tasks.spawn(async move {
            shared
                .sweeps
                .serve(|| async { catch_panic(self.catch_up_all(&repository, &upcasters)).await.map(drop) })
                .await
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
    /// If the event store fails or ClickHouse refuses the rows. The background task still keeps trying.
    pub async fn caught_up(&self) -> Result<()> {
        self.work.writes.wait_for(self.work.writes.request()).await?;
        let sweep = *lock(&self.work.sweeps.requests);
        self.work.sweeps.wait_for(sweep).await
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
        pending.entry(id).and_modify(|first| *first = sequence.min(*first)).or_insert(sequence);
    }
}

/// Writes the missing events of the pending aggregates. An aggregate whose events cannot be loaded stays pending, and
/// does not hold up the other aggregates.
async fn write_pending<A: Aggregate, E: EventStore<A>, S: ClickHouseSink>(
    query: &SinkQuery<A, E, S>,
    work: &Work,
) -> Result<()> {
    sleep(BATCH_DELAY).await;
    let pending = take(&mut *lock(&work.pending));
    let mut unloaded = Ok(());
    let on_load_error = |id: &str, error: Error| {
        query.report(id, error.clone());
        work.mark_pending(id.to_owned(), pending[id]);
        unloaded = Err(error);
        Ok(())
    };
    let span = tracing::info_span!("clickhouse_sink.cqrs.background", aggregates = pending.len());
    let streams = Vec::from_iter(pending.iter().map(|(id, first)| (id.as_str(), *first)));
    if let Err(error) = catch_panic(query.write_missing(streams, on_load_error, |_, _| {}).instrument(span)).await {
        pending.into_iter().for_each(|(id, first)| work.mark_pending(id, first));
        return Err(error);
    }
    unloaded
}

/// Turns a panic into an error. The application's own code runs in the background tasks, and if that code panics,
/// `caught_up` must return an error and not wait for ever.
async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let message = "folding an aggregate or making its commit panicked: see the panic's message";
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(Error::new(ErrorKind::EventStore, message)))
}

impl Job {
    /// Returns the request's number.
    fn request(&self) -> u64 {
        let mut requests = lock(&self.requests);
        *requests += 1;
        self.requested.notify_one();
        *requests
    }

    async fn serve<F: Future<Output = Result<()>>>(&self, run: impl Fn() -> F) {
        let mut pause = Duration::ZERO;
        loop {
            self.requested.notified().await;
            let request = *lock(&self.requests);
            let error = run().await.err();
            if let Some(error) = &error {
                tracing::warn!(%error, "the tables are behind the event store; trying again");
                self.requested.notify_one();
            }
            pause = if error.is_some() { (pause * 2).clamp(BACKOFF[0], BACKOFF[1]) } else { Duration::ZERO };
            if !error.as_ref().is_some_and(Error::is_transient) {
                self.answer.send_replace((request, error));
            }
            sleep(pause).await;
        }
    }

    async fn wait_for(&self, request: u64) -> Result<()> {
        let mut answers = self.answer.subscribe();
        let answer = answers.wait_for(|(answered, _)| *answered >= request).await;
        let error = answer.map_err(|_| Error::new(ErrorKind::Stopped, "the task has ended"))?.1.clone();
        error.map_or(Ok(()), Err)
    }
}
