//! The query that writes each event as a commit.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use clickhouse_sink::{BatchOptions, Batcher, ClickHouseSink, Commit, Error, ErrorKind, Result, Sink};
use cqrs_es::{Aggregate, AggregateError, EventEnvelope, EventStore, Query};
use hashlink::LruCache;
use tracing::Instrument;

use super::fold::{Folded, check_event_type, with_event};

/// Writes each event of the aggregate `A` as a commit of the state `S`, which is usually `A` itself.
///
/// When a dispatch returns, its events are stored or the `on_error` callback has been called. Concurrent commands share
/// inserts. While ClickHouse is down, a command waits for the sink's
/// [`retry_for`](clickhouse_sink::SinkOptions::retry_for), so keep that time short, and write the missing events later
/// with [`catch_up`](Self::catch_up). With [`in_background`](Self::in_background), no command waits.
pub struct SinkQuery<A: Aggregate, E, S = A> {
    sink: Sink<S>,
    batcher: Batcher<S>,
    store: Arc<E>,
    commit: Arc<MakeCommit<A, S>>,
    decorate: Arc<Decorate<A, S>>,
    on_error: Arc<OnError>,
    cache: Arc<Mutex<LruCache<String, Folded<A>>>>,
}

type MakeCommit<A, S> = dyn Fn(&A, &EventEnvelope<A>) -> Result<Commit<S>> + Send + Sync;
type Decorate<A, S> = dyn Fn(Commit<S>, &EventEnvelope<A>) -> Commit<S> + Send + Sync;
type OnError = dyn Fn(&str, Error) + Send + Sync;

impl<A: Aggregate + ClickHouseSink, E: EventStore<A>> SinkQuery<A, E> {
    /// A query for an aggregate that is its own state.
    ///
    /// - `store` reads the events that the framework writes. Each dispatch loads its aggregate's earlier events,
    ///   unless you set a [`cache_size`](Self::cache_size).
    /// - `commit_time` must always give the same time for the same event: read the time from the payload or the
    ///   metadata, never from the clock. If it gives `None`, the event is not stored and `on_error` is called.
    /// - `on_error` gets the id of each aggregate whose events were not stored. If the state has event views,
    ///   `on_error` is also called for each event that was stored under an `event_type()` that no view reads.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn new(
        sink: Sink<A>,
        store: E,
        commit_time: impl Fn(&EventEnvelope<A>) -> Option<SystemTime> + Send + Sync + 'static,
        on_error: impl Fn(&str, Error) + Send + Sync + 'static,
    ) -> Self {
        let commit = move |state: &A, event: &EventEnvelope<A>| new_commit(event, commit_time(event), state);
        Self::assemble(sink, store, Arc::new(commit), Arc::new(on_error))
    }
}

impl<A: Aggregate, E: EventStore<A>, S: ClickHouseSink> SinkQuery<A, E, S> {
    /// Like [`new`](SinkQuery::new), for an aggregate that wraps its state or is stored as another type. Where `state`
    /// gives `None`, as for a wrapper that is still empty, the event is not stored and `on_error` is called.
    pub fn mapped(
        sink: Sink<S>,
        store: E,
        state: impl Fn(&A) -> Option<S> + Send + Sync + 'static,
        commit_time: impl Fn(&EventEnvelope<A>) -> Option<SystemTime> + Send + Sync + 'static,
        on_error: impl Fn(&str, Error) + Send + Sync + 'static,
    ) -> Self {
        let commit = move |aggregate: &A, event: &EventEnvelope<A>| {
            let state = state(aggregate).ok_or_else(|| no_commit(event, "state"))?;
            new_commit(event, commit_time(event), &state)
        };
        Self::assemble(sink, store, Arc::new(commit), Arc::new(on_error))
    }

    fn assemble(sink: Sink<S>, store: E, commit: Arc<MakeCommit<A, S>>, on_error: Arc<OnError>) -> Self {
        let batcher = sink.batcher(BatchOptions::new().max_delay(Duration::ZERO)).expect("these options are valid");
        let (decorate, cache) = (Arc::new(|commit, _: &_| commit), Arc::new(Mutex::new(LruCache::new(0))));
        Self { sink, batcher, store: Arc::new(store), commit, decorate, on_error, cache }
    }

    /// Sets a function that fills in more of each commit, such as its tenant or `deleted`. The event's metadata is
    /// already in the commit's headers.
    #[must_use]
    pub fn decorate(
        mut self,
        decorate: impl Fn(Commit<S>, &EventEnvelope<A>) -> Commit<S> + Send + Sync + 'static,
    ) -> Self {
        self.decorate = Arc::new(decorate);
        self
    }

    /// Keeps the folded states of this many recent aggregates, so that a dispatch need not load their events. The
    /// default is none, as nothing tells the cache that a stored event was corrected or a stream was deleted. With a
    /// cache, restart the application after either.
    #[must_use]
    pub fn cache_size(mut self, aggregates: usize) -> Self {
        self.cache = Arc::new(Mutex::new(LruCache::new(aggregates)));
        self
    }

    pub(super) fn sink(&self) -> &Sink<S> {
        &self.sink
    }

    pub(super) fn report(&self, id: &str, error: Error) {
        (self.on_error)(id, error);
    }

    pub(super) async fn load(&self, id: &str) -> Result<Vec<EventEnvelope<A>>> {
        self.store.load_events(id).await.map_err(|error| match error {
            AggregateError::DeserializationError(_) => unreadable(),
            error => store_failed(error),
        })
    }

    /// Makes the event's commit, or reports why it cannot. An event never changes, so an event that cannot be made into
    /// a commit must not hold up the later events.
    pub(super) fn commit_or_report(&self, aggregate: &A, event: &EventEnvelope<A>) -> Option<Commit<S>> {
        if let Err(cause) = check_event_type::<A, S>(event) {
            let message = format!("event {} of {:?} is stored, but {cause}", event.sequence, event.aggregate_id);
            self.report(&event.aggregate_id, Error::new(ErrorKind::Commit, message));
        }
        self.commit(aggregate, event).map_err(|error| self.report(&event.aggregate_id, error)).ok()
    }

    fn commit(&self, aggregate: &A, event: &EventEnvelope<A>) -> Result<Commit<S>> {
        let commit = (self.decorate)(with_event((self.commit)(aggregate, event)?, event)?, event);
        commit.check_size().map(|()| commit)
    }

    async fn project(&self, id: &str, events: &[EventEnvelope<A>]) -> Result<()> {
        let Some(first) = events.first().map(|event| event.sequence) else { return Ok(()) };
        let mut folded = lock(&self.cache).remove(id).filter(|folded| folded.last < first).unwrap_or_default();
        let earlier = folded.last + 1..first;
        if !earlier.is_empty() {
            let is_earlier = |event: &&EventEnvelope<A>| earlier.contains(&event.sequence);
            self.load(id).await?.iter().filter(is_earlier).try_for_each(|event| folded.apply(event))?;
        }
        let mut commits = Vec::new();
        for event in events {
            folded.apply(event)?;
            commits.extend(self.commit_or_report(&folded.state, event));
        }
        lock(&self.cache).insert(id.to_owned(), folded);

        let mut lane = self.batcher.lane();
        let mut receipts = Vec::new();
        for commit in commits {
            receipts.push(lane.send(commit).await?);
        }
        for receipt in receipts {
            receipt.await?;
        }
        Ok(())
    }
}

#[async_trait]
impl<A: Aggregate, E: EventStore<A>, S: ClickHouseSink> Query<A> for SinkQuery<A, E, S> {
    async fn dispatch(&self, aggregate_id: &str, events: &[EventEnvelope<A>]) {
        let span = tracing::info_span!("clickhouse_sink.cqrs.dispatch", events = events.len());
        if let Err(error) = self.project(aggregate_id, events).instrument(span).await {
            self.report(aggregate_id, error);
        }
    }
}

fn new_commit<A: Aggregate, S: ClickHouseSink>(
    event: &EventEnvelope<A>,
    time: Option<SystemTime>,
    state: &S,
) -> Result<Commit<S>> {
    let time = time.ok_or_else(|| no_commit(event, "`commit_time`"))?;
    Commit::new(&event.aggregate_id, event.sequence as u64, time, state)
}

fn no_commit<A: Aggregate>(event: &EventEnvelope<A>, what: &str) -> Error {
    Error::new(ErrorKind::Commit, format!("event {} of {:?} gives no {what}", event.sequence, event.aggregate_id))
}

pub(super) fn store_failed(cause: impl std::error::Error) -> Error {
    Error::new(ErrorKind::EventStore, format!("the event store failed: {cause}"))
}

/// The store's own message is left out, as it may quote the event.
pub(super) fn unreadable() -> Error {
    let message = "the event store has an event that does not deserialize: give the store an upcaster. Loading the \
                   aggregate from the store shows the cause";
    Error::new(ErrorKind::EventStore, message)
}

/// Clones share the cache, so you can give one clone to the framework and write the missing events with another.
impl<A: Aggregate, E, S> Clone for SinkQuery<A, E, S> {
    fn clone(&self) -> Self {
        Self {
            sink: self.sink.clone(),
            batcher: self.batcher.clone(),
            store: Arc::clone(&self.store),
            commit: Arc::clone(&self.commit),
            decorate: Arc::clone(&self.decorate),
            on_error: Arc::clone(&self.on_error),
            cache: Arc::clone(&self.cache),
        }
    }
}

impl<A: Aggregate, E, S> fmt::Debug for SinkQuery<A, E, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SinkQuery").field("sink", &self.sink).finish_non_exhaustive()
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
