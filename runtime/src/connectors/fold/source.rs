//! The source that folds a log's events.

use std::fmt;

use clickhouse_sink::{Commit, Error, Page, Result, Source};

use super::ahead::ReadAhead;
use super::cache::Cache;
use super::log::{EventLog, EventPage, RecordedEvent};
use super::page::{PageFold, Step, Stop};
use super::state::{Fold, apply, commit};

const CACHE_BYTES: usize = 80 << 20;

/// How many events the first page has, and the largest page.
const PAGE_EVENTS: [usize; 2] = [64, 2048];
/// Pages grow while their commits stay under this size. A page of four times the size is read again in smaller pages.
const PAGE_BYTES: usize = 4 << 20;

/// A [`Source`] that folds the events of an [`EventLog`] into states, and makes a commit for each event.
///
/// It keeps the states of recent streams. For the other streams of a page, it loads the earlier events in one request.
/// A version that is missing, or an event that does not decode, is an error that stops the follower. It reads one page
/// ahead, so it needs a Tokio runtime.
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
    log: ReadAhead<L>,
    step: Box<Step<T>>,
    first_version: Option<u64>,
    cache: Cache<T>,
    /// The position up to which the cache has seen every event.
    position: Option<String>,
    page_events: usize,
}

impl<T: Fold, L: EventLog> FoldSource<T, L> {
    /// Folds the log's events with `T`'s [`Fold`].
    pub fn new(log: L) -> Self {
        Self::from_fns(log, apply, commit)
    }
}

impl<T: Default + Send + 'static, L: EventLog> FoldSource<T, L> {
    /// Folds the log's events with two functions, for a framework whose aggregates do not implement [`Fold`].
    ///
    /// `apply` decodes a recorded event, applies it to the state, and returns what it has decoded. `commit` makes the
    /// commit from the new state. It is not called for an earlier event that was only loaded to reach a later state.
    pub fn from_fns<E>(
        log: L,
        apply: impl Fn(&mut T, &RecordedEvent) -> Result<E> + Send + Sync + 'static,
        commit: impl Fn(&T, &RecordedEvent, E) -> Result<Commit<T>> + Send + Sync + 'static,
    ) -> Self {
        let step = Box::new(move |state: &mut T, recorded: &RecordedEvent, commits: bool| {
            let decoded = apply(state, recorded)?;
            commits.then(|| commit(state, recorded, decoded)).transpose()
        });
        let (cache, page_events) = (Cache::new(CACHE_BYTES), PAGE_EVENTS[0]);
        Self { log: ReadAhead::new(log), step, first_version: None, cache, position: None, page_events }
    }

    /// Puts each event's metadata into its commit. The keys `command_type`, `command_id`, `request_id`,
    /// `correlation_id` and `causation_id` fill the columns of those names, and the other keys become headers.
    ///
    /// By default no metadata is stored, as metadata often has personal data. To choose, use
    /// [`decorate`](Self::decorate).
    #[must_use]
    pub fn with_metadata(self) -> Self {
        self.decorate(|commit, event| {
            event.metadata.iter().fold(commit, |commit, (key, value)| match key.as_str() {
                "command_type" => commit.command_type(value),
                "command_id" => commit.command_id(value),
                "request_id" => commit.request_id(value),
                "correlation_id" => commit.correlation_id(value),
                "causation_id" => commit.causation_id(value),
                _ => commit.header(key, value),
            })
        })
    }

    /// Adds a function that fills in more of each commit, such as its ids or headers.
    #[must_use]
    pub fn decorate(self, decorate: impl Fn(Commit<T>, &RecordedEvent) -> Commit<T> + Send + Sync + 'static) -> Self {
        let step = self.step;
        let decorated = move |state: &mut T, event: &RecordedEvent, commits| {
            Ok(step(state, event, commits)?.map(|commit| decorate(commit, event)))
        };
        Self { step: Box::new(decorated), ..self }
    }

    /// The version that every stream starts at. By default a stream may start at 0 or at 1, so the loss of a version 0
    /// does not show. Setting it also saves the search for a version 0.
    #[must_use]
    pub fn first_version(self, version: u64) -> Self {
        Self { first_version: Some(version), ..self }
    }

    /// About how much memory the states of recent streams may take, as judged by their JSON. The default is 80 MiB.
    #[must_use]
    pub fn cache_bytes(self, bytes: usize) -> Self {
        Self { cache: Cache::new(bytes), ..self }
    }

    /// Folds a page that was read with this limit. `next` is the position after the page, unless the page is the last.
    async fn fold(
        &mut self,
        events: &[RecordedEvent],
        limit: usize,
        next: Option<&str>,
    ) -> Result<Vec<Commit<T>>, Stop> {
        let can_shrink = (2..=limit).contains(&events.len());
        let max_bytes = if can_shrink { 4 * PAGE_BYTES } else { usize::MAX };
        let mut page = PageFold::new(events, &*self.step, &mut self.cache, self.first_version, max_bytes)?;
        let (ranges, mut outcome) = (page.ranges_to_load(), Ok(()));
        if !ranges.is_empty() {
            let apply = |event| {
                if outcome.is_ok() {
                    outcome = page.apply_loaded(&event);
                }
            };
            self.log.lock().await.load(&ranges, apply).await.map_err(Stop::Failed)?;
        }
        outcome?;
        if let Some(next) = next {
            self.log.start(next, self.page_events).await;
        }
        let (commits, bytes) = page.finish(&mut self.cache)?;
        self.page_events =
            (events.len() * PAGE_BYTES / bytes.max(1)).clamp(1, (4 * self.page_events).min(PAGE_EVENTS[1]));
        Ok(commits)
    }
}

impl<T: Default + Send + 'static, L: EventLog> Source<T> for FoldSource<T, L> {
    type Error = Error;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<T>> {
        if self.position.as_deref() != after {
            // Among the events that this source has not seen, a stream may have been erased and begun again.
            self.forget();
            self.position = after.map(str::to_owned);
        }
        let mut last_gap = None;
        loop {
            let (page, limit) = self.log.read(after, self.page_events).await?;
            let (events, position, is_last) = match page {
                EventPage::More(events, position) => (events, position, false),
                EventPage::Last(events, position) => (events, position, true),
                EventPage::CaughtUp => return Ok(Page::caught_up()),
                EventPage::UnknownPosition => return Ok(Page::unknown_position()),
            };
            let next = (!is_last).then_some(&*position);
            match if events.is_empty() { Ok(Vec::new()) } else { self.fold(&events, limit, next).await } {
                Ok(commits) => {
                    self.position = Some(position.clone());
                    return Ok(if is_last { Page::last(commits, position) } else { Page::new(commits, position) });
                }
                Err(Stop::TooLarge) => self.page_events = events.len().div_ceil(4),
                // A gap counts only if a second read finds the same gap.
                Err(Stop::Gap(gap)) if last_gap != Some(gap.to_string()) => {
                    self.log.lock().await.wait_for_writers().await?;
                    last_gap = Some(gap.to_string());
                }
                Err(Stop::Gap(error) | Stop::Failed(error)) => return Err(error),
            }
        }
    }

    fn is_permanent(&self, error: &Error) -> bool {
        !error.is_transient()
    }

    fn forget(&mut self) {
        self.cache.clear();
        self.log.cancel();
    }
}

impl<T, L> fmt::Debug for FoldSource<T, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FoldSource").field("position", &self.position).finish_non_exhaustive()
    }
}
