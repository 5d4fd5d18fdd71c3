//! The source that folds a log's events.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::fold::folder::Folder;
use super::fold::log::{EventLog, RecordedEvent};
use super::fold::page::Place;
use super::fold::rules::{Rules, Step};
use super::fold::state::{Fold, commit, decode};
use super::follower::source::{Page, Source};
use crate::commit::builder::Commit;
use crate::error::{Error, Result};

/// A [`Source`] that folds the events of an [`EventLog`] into states, and makes a commit for each event.
///
/// It keeps the states of recent streams. For the other streams of a page, it loads the earlier events in one request.
/// If the states do not fit in the cache, a follower folds such a stream to its end at once, so that each event is still
/// folded about once. It reads one page ahead, so it needs a Tokio runtime.
///
/// A follower of this source keeps the tables equal to the fold of the running release. If a stream cannot be folded,
/// as when a version is missing or an event does not decode, the follower parks that stream and goes on. For any other
/// caller, such as a source of your own around this one, [`read`](Source::read) fails.
///
/// ```
/// # use clickhouse_sink::{ClickHouseSink, Fold, SinkEvent};
/// # #[derive(Default, serde::Serialize, ClickHouseSink)]
/// # #[sink(context = "bank", aggregate = "account")]
/// # struct Account { balance_cents: i64 }
/// # #[derive(serde::Serialize, serde::Deserialize, SinkEvent)]
/// # struct Booked { cents: i64 }
/// # impl Fold for Account {
/// #     type Event = Booked;
/// #     fn apply(&mut self, event: &Booked) { self.balance_cents += event.cents; }
/// # }
/// use clickhouse_sink::{FoldSource, RecordedEvent, Source};
///
/// # #[tokio::main]
/// # async fn main() -> clickhouse_sink::Result<()> {
/// let booked = |version| RecordedEvent::new("savings", version, std::time::UNIX_EPOCH, r#"{"cents": 250}"#);
/// let mut source = FoldSource::<Account, _>::new(vec![booked(2), booked(1)]);
/// assert_eq!(source.read(None).await?.commits()[0].state_json(), r#"{"balance_cents":500}"#);
/// # Ok(()) }
/// ```
pub struct FoldSource<T, L> {
    pub(super) folder: Folder,
    step: Arc<Step<T>>,
    log: PhantomData<fn() -> L>,
}

impl<T: Fold, L: EventLog> FoldSource<T, L> {
    /// Folds the log's events with `T`'s [`Fold`].
    pub fn new(log: L) -> Self {
        Self::from_step(log, |state, recorded, commits| {
            let events = decode::<T>(recorded)?;
            events.iter().for_each(|event| state.get_or_insert_default().apply(event));
            match state {
                Some(state) => commits.then(|| commit(state, recorded, &events)).transpose(),
                None => commit(&T::default(), recorded, &events).map(Some),
            }
        })
    }
}

impl<T: Default + Send + 'static, L: EventLog> FoldSource<T, L> {
    /// Folds the log's events with two functions, for a framework whose aggregates do not implement [`Fold`].
    ///
    /// `apply` decodes a recorded event, applies it to the state, and returns what it has decoded. `commit` makes the
    /// commit from the new state. That commit must have the event's id and version. `commit` is skipped for most events
    /// that are only loaded to reach a later state.
    pub fn from_fns<E>(
        log: L,
        apply: impl Fn(&mut T, &RecordedEvent) -> Result<E> + Send + Sync + 'static,
        commit: impl Fn(&T, &RecordedEvent, E) -> Result<Commit<T>> + Send + Sync + 'static,
    ) -> Self {
        Self::from_step(log, move |state, recorded, commits| {
            let state = state.get_or_insert_default();
            let decoded = apply(state, recorded)?;
            commits.then(|| commit(state, recorded, decoded)).transpose()
        })
    }

    fn from_step(
        log: L,
        step: impl Fn(&mut Option<T>, &RecordedEvent, bool) -> Result<Option<Commit<T>>> + Send + Sync + 'static,
    ) -> Self {
        let step: Arc<Step<T>> = Arc::new(step);
        Self { folder: Folder::new(log, Rules::new(Arc::clone(&step), None)), step, log: PhantomData }
    }

    /// Puts each event's metadata into its commit. The keys `command_type`, `command_id`, `request_id`,
    /// `correlation_id` and `causation_id` fill the columns of those names, and the other keys become headers. An event
    /// whose metadata is not a JSON object parks its stream.
    ///
    /// By default no metadata is stored, as metadata often has personal data. To choose, use
    /// [`decorate`](Self::decorate).
    #[must_use]
    pub fn with_metadata(self) -> Self {
        self.try_decorate(|commit, event| {
            Ok(event.checked_metadata()?.iter().fold(commit, |commit, (key, value)| match key.as_str() {
                "command_type" => commit.command_type(value),
                "command_id" => commit.command_id(value),
                "request_id" => commit.request_id(value),
                "correlation_id" => commit.correlation_id(value),
                "causation_id" => commit.causation_id(value),
                _ => commit.header(key, value),
            }))
        })
    }

    /// Adds a function that fills in more of each commit, such as its ids or headers.
    #[must_use]
    pub fn decorate(self, decorate: impl Fn(Commit<T>, &RecordedEvent) -> Commit<T> + Send + Sync + 'static) -> Self {
        self.try_decorate(move |commit, event| Ok(decorate(commit, event)))
    }

    fn try_decorate(
        mut self,
        decorate: impl Fn(Commit<T>, &RecordedEvent) -> Result<Commit<T>> + Send + Sync + 'static,
    ) -> Self {
        let step = self.step;
        self.step = Arc::new(move |state, event, commits| {
            step(state, event, commits)?.map(|commit| decorate(commit, event)).transpose()
        });
        self.folder.rules = Rules::new(Arc::clone(&self.step), self.folder.rules.first_version);
        self
    }

    /// The version that every stream starts at. By default a stream may start at 0 or at 1, so the loss of a version 0
    /// does not show. Setting it also saves the search for a version 0.
    #[must_use]
    pub fn first_version(mut self, version: u64) -> Self {
        self.folder.rules.first_version = Some(version);
        self
    }

    /// About how much memory the states of recent streams may take, as judged by their JSON. The default is 32 MiB.
    #[must_use]
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.folder.set_cache_bytes(bytes);
        self
    }
}

impl<T: Default + Send + 'static, L: EventLog> Source<T> for FoldSource<T, L> {
    type Error = Error;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<T>> {
        if !self.folder.is_at(after) {
            self.forget();
        }
        let page = Page::of_fold(self.folder.read(after).await?, |mut commits: Vec<(Place, Commit<()>)>| {
            commits.sort_by_cached_key(|(place, _)| *place);
            Page::new(commits.into_iter().map(|(_, commit)| commit.cast()).collect(), "")
        });
        match page.faults.first() {
            Some(fault) => {
                self.forget();
                Err(fault.error.clone())
            }
            None => Ok(page),
        }
    }

    fn is_permanent(&self, error: &Error) -> bool {
        !error.is_transient()
    }

    fn forget(&mut self) {
        self.folder.forget();
    }

    fn __folder(&self) -> Option<Folder> {
        Some(self.folder.fork())
    }
}

impl<T, L> fmt::Debug for FoldSource<T, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FoldSource").finish_non_exhaustive()
    }
}
