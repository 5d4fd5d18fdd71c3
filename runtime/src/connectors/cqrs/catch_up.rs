//! Writes the events that the tables lack: of some aggregates, or of the whole store.

use std::collections::BTreeMap;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};

use clickhouse_sink::{ClickHouseSink, Commit, ErasureGuard, Error, ErrorKind, Result};
use cqrs_es::persist::{EventUpcaster, PersistedEventRepository, PersistenceError};
use cqrs_es::{Aggregate, EventStore};
use futures_util::FutureExt;
use tracing::Instrument;

use super::fold::Folded;
use super::query::{SinkQuery, store_failed, unreadable};

/// How many commits are gathered before they are passed to the sink.
const COMMITS_PER_WRITE: usize = 10_000;

/// The most times that a sweep reads the stream of all events. A stream ends in the same way whether it is complete or
/// its task has died. So the sweep reads the stream again, until the stream shows every event that was loaded and no
/// new aggregate.
const MAX_SCANS: usize = 3;

/// If the server refuses more aggregates of one write than this, the cause is not in their commits.
const MAX_REFUSED: usize = 32;

/// What became of some aggregates.
#[derive(Default)]
pub(super) struct Outcome {
    /// How many events were missing and are now written.
    pub(super) written: usize,
    /// The sequence number of each aggregate's last event, or 0 if its events could not be loaded.
    loaded: BTreeMap<String, usize>,
    /// The aggregates that could not be loaded, folded or stored. The other aggregates are written.
    pub(super) failed: BTreeMap<String, Error>,
    /// An event of a sweep's stream that does not deserialize. The stream does not say whose event it is.
    pub(super) unreadable: Option<Error>,
}

impl Outcome {
    pub(super) fn into_result(self) -> Result<usize> {
        self.failed.into_values().next().or(self.unreadable).map_or(Ok(self.written), Err)
    }
}

impl<A: Aggregate, E: EventStore<A>, S: ClickHouseSink> SinkQuery<A, E, S> {
    /// Writes the events of these aggregates that the tables lack, as after a crash or a failure, and returns how many
    /// it wrote. An event that cannot be made into a commit is reported to `on_error`, as it is in a dispatch.
    ///
    /// # Errors
    ///
    /// If the event store fails, or the sink does. If that is for one aggregate alone, the others are written first.
    pub async fn catch_up(&self, aggregate_ids: impl IntoIterator<Item = impl AsRef<str>>) -> Result<usize> {
        let aggregates = Vec::from_iter(aggregate_ids.into_iter().map(|id| (id.as_ref().to_owned(), 1)));
        let span = tracing::info_span!("clickhouse_sink.cqrs.catch_up", aggregates = aggregates.len());
        let mut outcome = Outcome::default();
        self.write_missing(aggregates, &mut outcome, |_, _| {}).instrument(span).await?;
        outcome.into_result()
    }

    /// Sweeps the repository: runs [`catch_up`](Self::catch_up) for every aggregate in it. `upcasters` must be the
    /// event store's upcasters.
    ///
    /// A repository's stream of all events ends without an error when its task dies, or when it stops after one page.
    /// So `catch_up_all` reads the stream again, and fails if the stream lacks an event that was loaded from the store.
    /// It cannot notice a stream that always stops exactly between two aggregates. With such a store, list the ids
    /// yourself and pass them to `catch_up`.
    ///
    /// # Errors
    ///
    /// As for [`catch_up`](Self::catch_up), and if the repository's stream is found to end early.
    pub async fn catch_up_all(
        &self,
        repository: &impl PersistedEventRepository,
        upcasters: &[Box<dyn EventUpcaster>],
    ) -> Result<usize> {
        self.sweep(repository, upcasters).await?.into_result()
    }

    /// It fails only if another sweep might get further.
    pub(super) async fn sweep(
        &self,
        repository: &impl PersistedEventRepository,
        upcasters: &[Box<dyn EventUpcaster>],
    ) -> Result<Outcome> {
        let span = tracing::info_span!("clickhouse_sink.cqrs.catch_up");
        let (mut outcome, mut broke_off) = (Outcome::default(), None);
        for scan in 0..MAX_SCANS {
            let mut on_error = |error| match error {
                PersistenceError::DeserializationError(_) => outcome.unreadable = Some(unreadable()),
                error => broke_off = Some(store_failed(error)),
            };
            let streamed = last_sequences::<A>(repository, upcasters, &mut on_error).await?;
            if let Some((id, _)) = outcome.loaded.iter().find(|(id, last)| streamed.get(*id).unwrap_or(&0) < last) {
                let message = format!(
                    "the store's stream of all events ended before the last event of {id:?}, so aggregates may \
                     be missing: try again, or list the ids yourself and give them to `catch_up`"
                );
                let ended_early = || Error::new(ErrorKind::EventStore, message);
                broke_off = broke_off.or_else(|| outcome.unreadable.is_none().then(ended_early));
                break;
            }
            let new =
                Vec::from_iter(streamed.into_keys().filter(|id| !outcome.loaded.contains_key(id)).map(|id| (id, 1)));
            if new.is_empty() && scan > 0 {
                break;
            }
            self.write_missing(new, &mut outcome, |_, _| {}).instrument(span.clone()).await?;
        }
        broke_off.map_or(Ok(outcome), Err)
    }

    /// Loads each aggregate's events, and writes the events that the tables lack, starting at the sequence number that
    /// is given with the aggregate's id. It fails only for a cause that is not one aggregate's.
    pub(super) async fn write_missing(
        &self,
        aggregates: Vec<(String, usize)>,
        outcome: &mut Outcome,
        on_load_error: impl Fn(&str, &Error),
    ) -> Result<()> {
        let (guard, mut commits) = (self.sink().erasure_guard(), Vec::new());
        for (id, first) in aggregates {
            let load = async { self.load(&id).await.inspect_err(|error| on_load_error(&id, error)) };
            let events =
                catch_panic(load).await.map_err(|error| outcome.failed.insert(id.clone(), error)).unwrap_or_default();
            outcome.loaded.insert(id.clone(), events.last().map_or(0, |event| event.sequence));
            let mut folded = Folded::default();
            for event in events {
                let fold = || {
                    folded.apply(&event).inspect_err(|gap| self.report(&id, gap.clone()))?;
                    Ok((event.sequence >= first).then(|| self.commit_or_report(&folded.state, &event)).flatten())
                };
                let commit = catch_unwind(AssertUnwindSafe(fold)).unwrap_or_else(|_| Err(panicked()));
                let Ok(commit) = commit.map_err(|error| outcome.failed.insert(id.clone(), error)) else { break };
                commits.extend(commit);
                if commits.len() == COMMITS_PER_WRITE {
                    store(&guard, &take(&mut commits), outcome).await?;
                }
            }
        }
        store(&guard, &commits, outcome).await
    }
}

/// If the server refuses the commits, this stores ever smaller groups of aggregates.
async fn store<S>(guard: &ErasureGuard<S>, commits: &[Commit<S>], outcome: &mut Outcome) -> Result<()> {
    let (mut groups, mut refused) = (vec![commits], 0);
    while let Some(group) = groups.pop() {
        match guard.write_missing(group).await {
            Ok(written) => outcome.written += written,
            Err(error) if error.kind() != ErrorKind::Rejected || refused == MAX_REFUSED => return Err(error),
            Err(error) => match halves(group) {
                Some([first, second]) => groups.extend([second, first]),
                None => {
                    outcome.failed.insert(group[0].aggregate_id().to_owned(), error);
                    refused += 1;
                }
            },
        }
    }
    Ok(())
}

/// The commits of the first and of the second half of the aggregates, if there are several aggregates.
fn halves<S>(commits: &[Commit<S>]) -> Option<[&[Commit<S>]; 2]> {
    let starts_aggregate = |&at: &usize| commits[at - 1].aggregate_id() != commits[at].aggregate_id();
    let borders = Vec::from_iter((1..commits.len()).filter(starts_aggregate));
    Some(commits.split_at(*borders.get(borders.len() / 2)?).into())
}

/// The sequence number of each aggregate's last event in the stream of all events.
async fn last_sequences<A: Aggregate>(
    repository: &impl PersistedEventRepository,
    upcasters: &[Box<dyn EventUpcaster>],
    mut on_error: impl FnMut(PersistenceError),
) -> Result<BTreeMap<String, usize>> {
    let mut events = repository.stream_all_events::<A>().await.map_err(store_failed)?;
    let mut sequences = BTreeMap::new();
    while let Some(event) = events.next::<A>(upcasters).await {
        let Ok(event) = event.map_err(&mut on_error) else { continue };
        let last = sequences.entry(event.aggregate_id).or_default();
        *last = event.sequence.max(*last);
    }
    if sequences.is_empty() {
        // A store that is down can give an empty stream, but it gives an error when asked for one aggregate's events.
        repository.get_events::<A>("").await.map_err(store_failed)?;
    }
    Ok(sequences)
}

/// Turns a panic into an error. The application's own code runs in the background tasks, and if that code panics,
/// `caught_up` must return an error and not wait for ever.
pub(super) async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(panicked()))
}

fn panicked() -> Error {
    Error::new(
        ErrorKind::EventStore,
        "loading or folding an aggregate, or making its commit, panicked: see the panic's message",
    )
}
