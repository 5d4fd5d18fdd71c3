//! The query that writes each event as a commit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fmt, mem};

use async_trait::async_trait;
use clickhouse_sink::{BatchOptions, Batcher, ClickHouseSink, Commit, Error, ErrorKind, Result, Sink};
use cqrs_es::persist::{EventUpcaster, PersistedEventRepository};
use cqrs_es::{Aggregate, DomainEvent, EventEnvelope, EventStore, Query};
use tracing::Instrument;

use super::fold::{Cache, Folded};

/// How many commits `write_missing` gathers before it passes them to the sink.
const COMMITS_PER_WRITE: usize = 10_000;

/// The most times that `catch_up_all` reads the stream of all events. A stream ends in the same way whether it is
/// complete or its task has died. So the sweep reads the stream again, until the stream shows every event that was
/// loaded and no new aggregate.
const MAX_SCANS: usize = 3;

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
    cache: Arc<Mutex<Cache<A>>>,
}

type MakeCommit<A, S> = dyn Fn(&A, &EventEnvelope<A>) -> Result<Commit<S>> + Send + Sync;
type Decorate<A, S> = dyn Fn(Commit<S>, &EventEnvelope<A>) -> Commit<S> + Send + Sync;
type OnError = dyn Fn(&str, Error) + Send + Sync;

impl<A: Aggregate + ClickHouseSink, E: EventStore<A>> SinkQuery<A, E> {
    /// A query for an aggregate that is its own state.
    ///
    /// - `store` reads the events that the framework writes. An aggregate's events are loaded only when its state is
    ///   not in the cache.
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
        let (decorate, cache) = (Arc::new(|commit, _: &_| commit), Arc::new(Mutex::new(Cache::new(10_000))));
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

    /// Keeps the folded states of at least this many recent aggregates, and at most twice as many. The
    /// default is 10,000.
    #[must_use]
    pub fn cache_size(mut self, aggregates: usize) -> Self {
        self.cache = Arc::new(Mutex::new(Cache::new(aggregates)));
        self
    }

    /// Writes the events of these aggregates that the tables lack, as after a crash or a failure, and returns how many
    /// it wrote. An event that cannot be made into a commit is reported to `on_error`, as it is in a dispatch.
    ///
    /// # Errors
    ///
    /// If the event store fails, or the sink does.
    pub async fn catch_up(&self, aggregate_ids: impl IntoIterator<Item = impl AsRef<str>>) -> Result<usize> {
        let ids = Vec::from_iter(aggregate_ids.into_iter().map(|id| id.as_ref().to_owned()));
        let span = tracing::info_span!("clickhouse_sink.cqrs.catch_up", aggregates = ids.len());
        self.write_missing(from_the_start(&ids), |_, error| Err(error), |_, _| {}).instrument(span).await
    }

    /// Sweeps the repository: runs [`catch_up`](Self::catch_up) for every aggregate in it. `upcasters` must be the
    /// event store's upcasters.
    ///
    /// # Errors
    ///
    /// As for [`catch_up`](Self::catch_up), and if the repository's stream is found to end early.
    pub async fn catch_up_all(
        &self,
        repository: &impl PersistedEventRepository,
        upcasters: &[Box<dyn EventUpcaster>],
    ) -> Result<usize> {
        let span = tracing::info_span!("clickhouse_sink.cqrs.catch_up");
        let (mut written, mut loaded) = (0, BTreeMap::<String, usize>::new());
        // An event that cannot be read fails the call, but only after the other aggregates are written.
        let mut unreadable = None;
        for scan in 0..MAX_SCANS {
            let streamed = self.last_sequences(repository, upcasters, &mut unreadable).await?;
            if let Some((id, _)) = loaded.iter().find(|(id, last)| streamed.get(*id).unwrap_or(&0) < last) {
                let message = format!(
                    "the store's stream of all events ended before the last event of {id:?}, so aggregates may \
                     be missing: try again, or list the ids yourself and give them to `catch_up`"
                );
                return Err(unreadable.unwrap_or_else(|| Error::new(ErrorKind::EventStore, message)));
            }
            let ids = Vec::from_iter(streamed.into_keys().filter(|id| !loaded.contains_key(id)));
            if ids.is_empty() && scan > 0 {
                break;
            }
            let on_loaded = |id: &str, last| _ = loaded.insert(id.to_owned(), last);
            let on_load_error = |_: &str, error| {
                unreadable = Some(error);
                Ok(())
            };
            let write = self.write_missing(from_the_start(&ids), on_load_error, on_loaded);
            written += write.instrument(span.clone()).await?;
        }
        unreadable.map_or(Ok(written), Err)
    }

    /// The sequence number of each aggregate's last event in the stream of all events.
    async fn last_sequences(
        &self,
        repository: &impl PersistedEventRepository,
        upcasters: &[Box<dyn EventUpcaster>],
        unreadable: &mut Option<Error>,
    ) -> Result<BTreeMap<String, usize>> {
        let mut events = repository.stream_all_events::<A>().await.map_err(store_failed)?;
        let mut sequences = BTreeMap::new();
        while let Some(event) = events.next::<A>(upcasters).await {
            let Ok(event) = event.map_err(|error| *unreadable = Some(store_failed(error))) else { continue };
            let last = sequences.entry(event.aggregate_id).or_default();
            *last = event.sequence.max(*last);
        }
        if sequences.is_empty() {
            // A store that is down can give an empty stream, but it gives an error when asked for one aggregate's
            // events.
            repository.get_events::<A>("").await.map_err(store_failed)?;
        }
        Ok(sequences)
    }

    /// Loads each aggregate's events, and writes the events that the tables lack, starting at the sequence number that
    /// is given with the aggregate's id. `on_loaded` gets each aggregate's last sequence number.
    pub(super) async fn write_missing(
        &self,
        aggregates: Vec<(&str, usize)>,
        mut on_load_error: impl FnMut(&str, Error) -> Result<()>,
        mut on_loaded: impl FnMut(&str, usize),
    ) -> Result<usize> {
        let (mut written, mut commits) = (0, Vec::new());
        for (id, first) in aggregates {
            let events = self.load(id).await.or_else(|error| on_load_error(id, error).map(|()| Vec::new()))?;
            on_loaded(id, events.last().map_or(0, |event| event.sequence));
            let mut folded = Folded::default();
            for event in events {
                if let Err(gap) = folded.apply(&event) {
                    self.report(id, gap);
                    break;
                }
                if event.sequence >= first {
                    commits.extend(self.commit_or_report(&folded, &event));
                }
                if commits.len() == COMMITS_PER_WRITE {
                    written += self.sink.write_missing(&mem::take(&mut commits)).await?;
                }
            }
        }
        Ok(written + self.sink.write_missing(&commits).await?)
    }

    pub(super) fn report(&self, id: &str, error: Error) {
        (self.on_error)(id, error);
    }

    async fn load(&self, id: &str) -> Result<Vec<EventEnvelope<A>>> {
        self.store.load_events(id).await.map_err(store_failed)
    }

    /// Makes the event's commit, or reports why it cannot. An event never changes, so an event that cannot be made into
    /// a commit must not hold up the later events.
    fn commit_or_report(&self, folded: &Folded<A>, event: &EventEnvelope<A>) -> Option<Commit<S>> {
        let name = event.payload.event_type();
        let mut viewed = S::VIEWS.iter().flat_map(|view| view.event_names()).peekable();
        if viewed.peek().is_some() && !viewed.any(|viewed| *viewed == name) {
            let message = format!(
                "event {} of {:?} is stored, but no view reads its `event_type()`, {name:?}: \
                 return `event_name()` there, or give the event `#[sink(name = {name:?})]`",
                event.sequence, event.aggregate_id
            );
            self.report(&event.aggregate_id, Error::new(ErrorKind::Commit, message));
        }
        self.commit(folded, event).map_err(|error| self.report(&event.aggregate_id, error)).ok()
    }

    fn commit(&self, folded: &Folded<A>, event: &EventEnvelope<A>) -> Result<Commit<S>> {
        let EventEnvelope { payload, metadata, .. } = event;
        let commit =
            (self.commit)(&folded.aggregate, event)?.event(payload.event_type(), payload.event_version(), payload)?;
        let commit = metadata.iter().fold(commit, |commit, (name, value)| commit.header(name, value));
        let commit = (self.decorate)(commit, event);
        commit.check_size().map(|()| commit)
    }

    async fn project(&self, id: &str, events: &[EventEnvelope<A>]) -> Result<()> {
        let Some(first) = events.first() else { return Ok(()) };
        let cached = lock(&self.cache).take(id, first.sequence);
        let mut folded = cached.unwrap_or_default();
        if folded.sequence + 1 != first.sequence {
            let known = folded.sequence;
            let between = |event: &&EventEnvelope<A>| known < event.sequence && event.sequence < first.sequence;
            self.load(id).await?.iter().filter(between).try_for_each(|event| folded.apply(event))?;
        }
        let mut commits = Vec::new();
        for event in events {
            folded.apply(event)?;
            commits.extend(self.commit_or_report(&folded, event));
        }
        lock(&self.cache).put(id, folded);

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

fn from_the_start(ids: &[String]) -> Vec<(&str, usize)> {
    ids.iter().map(|id| (id.as_str(), 1)).collect()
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

fn store_failed(cause: impl std::error::Error) -> Error {
    Error::new(ErrorKind::EventStore, format!("the event store failed: {cause}"))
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
