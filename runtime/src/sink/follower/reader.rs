//! Reads the source and encodes batches, while the last batch is being stored.

use std::collections::BTreeSet;
use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::Instrument;

use super::folded_rows::CachedStates;
use super::read::{no_answer, read_within, source_panicked};
use super::source::{Page, Source};
use super::wake_ups::WakeUps;
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind};
use crate::sink::block::insert::{self, Insert};
use crate::sink::block::native::Format;
use crate::sink::block::row_buffer::RowBuffer;
use crate::sink::fold::rules::Fault;
use crate::sink::server::retry::Backoff;

/// A batch takes no further page once it has this many commits for each of its months. Each month becomes a part.
const FULL_COMMITS: usize = 30_000;
/// Nor does a batch take a further page once it has this many bytes.
const FULL_BYTES: usize = 32 << 20;
/// About how much memory a page takes beside its rows.
const PAGE_BYTES: usize = 1024;
/// While the source has more, a batch waits this long for further pages. Small inserts cost the server far more.
const LINGER: Duration = Duration::from_millis(500);
/// A batch of many months waits as long for each month, up to this many.
const MONTHS_AWAITED: usize = 4;
/// A read that takes longer than this shows as the follower's last error.
const SLOW_READ: Duration = Duration::from_secs(10);

/// The commits of some whole pages, and what the read after those pages found.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) inserts: Vec<Insert>,
    /// The streams that a fold could not finish.
    pub(super) faults: Vec<Fault>,
    /// The position after the last page, if there is one.
    pub(super) position: Option<String>,
    /// The source had nothing more, in a read that began after the call of `caught_up` with this number.
    pub(super) caught_up_with: Option<u64>,
    /// The next read has failed, or is slow. Unless the error is transient, this is the last batch.
    pub(super) error: Option<Error>,
    /// What the last read says about a source that is empty.
    pub(super) notice: Option<String>,
    pages: Vec<RowBuffer>,
    commits: usize,
    bytes: usize,
    months: BTreeSet<i64>,
    /// When the first page came.
    started: Option<Instant>,
}

/// A source, and how to read it.
pub(super) struct Reader<S> {
    pub(super) source: Arc<Mutex<S>>,
    pub(super) format: Arc<Format>,
    pub(super) poll_interval: Duration,
    /// When a read is given up. Each read that is given up doubles this, until the follower is up to date.
    pub(super) timeout: Duration,
    pub(super) wake_ups: WakeUps,
    pub(super) states: CachedStates,
}

/// The batches of a running reader, which ends when this value is dropped.
pub(super) struct Batches {
    /// The channel holds one batch. While that batch is encoded and waits, the next batch grows.
    receiver: mpsc::Receiver<JoinHandle<Batch>>,
    _task: JoinSet<Option<()>>,
}

/// One pass through the source.
struct Pass<S> {
    reader: Reader<S>,
    position: Option<String>,
    batch: Batch,
    batches: mpsc::Sender<JoinHandle<Batch>>,
}

impl<S> Reader<S> {
    /// Starts to read after this position.
    pub(super) fn start<T: 'static>(&self, position: Option<String>) -> Batches
    where
        S: Source<T>,
    {
        let (batches, receiver) = mpsc::channel(1);
        let (source, format) = (Arc::clone(&self.source), Arc::clone(&self.format));
        let reader = Self { source, format, wake_ups: self.wake_ups.clone(), states: self.states.clone(), ..*self };
        let pass = Pass { reader, position, batch: Batch::default(), batches };
        Batches { receiver, _task: JoinSet::from_iter([pass.run().in_current_span()]) }
    }
}

impl Batches {
    /// The next batch, or `None` if no batch is ready within this time.
    pub(super) async fn next(&mut self, limit: Duration) -> Result<Option<Batch>, Error> {
        let Ok(encoded) = timeout(limit, self.receiver.recv()).await else { return Ok(None) };
        let batch = encoded.ok_or_else(source_panicked)?.await;
        batch.map(Some).map_err(|_| Error::new(ErrorKind::Stopped, "the runtime is shutting down"))
    }
}

impl<S> Pass<S> {
    /// Runs until a read fails permanently, or the receiver is gone.
    async fn run<T>(mut self) -> Option<()>
    where
        S: Source<T>,
    {
        let mut source = Arc::clone(&self.reader.source).lock_owned().await;
        source.forget();
        let (mut backoff, mut limit, mut found_commits) = (Backoff::new(), self.reader.timeout, false);
        loop {
            let (wait, after) = (self.reader.wake_ups.last_wait(), self.position.clone());
            let started = Instant::now();
            let page = self.await_read(read_within(limit, &mut *source, after.as_deref())).await?;
            if started.elapsed() >= limit {
                limit = limit.saturating_mul(2);
            }
            match page {
                Ok(Page { commits, mut rows, faults, position, is_last, notice, .. }) => {
                    let has_moved = position.is_some() && position != after;
                    if has_moved {
                        found_commits = true;
                        self.batch.started.get_or_insert_with(Instant::now);
                        self.batch.faults.extend(faults);
                        commits.into_iter().for_each(|commit| rows.push(commit.row));
                        self.batch.add(rows);
                        (self.batch.position, self.position) = (position.clone(), position);
                    }
                    (self.batch.error, self.batch.notice, backoff) = (None, notice, Backoff::new());
                    if is_last || !has_moved {
                        (self.batch.caught_up_with, limit) = (Some(wait), self.reader.timeout);
                        self.send_batch().await?;
                        self.reader.wake_ups.next_read(wait, take(&mut found_commits), self.reader.poll_interval).await;
                        // The callers who come while the last batch waits share the next one.
                        self.batches.reserve().await.ok()?;
                    } else if self.batch.is_full() {
                        self.send_batch().await?;
                        // Waits until that batch is taken, so that no more than two full batches are in memory.
                        self.batches.reserve().await.ok()?;
                    }
                    // A source in memory never waits, and must not keep the thread.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    let is_transient = error.is_transient();
                    self.batch.error = Some(error);
                    self.send_batch().await?;
                    is_transient.then_some(())?;
                    sleep(backoff.next_pause()).await;
                }
            }
        }
    }

    /// Waits for a read. Meanwhile it passes on the pages so far, and says so if the read is slow.
    async fn await_read<R>(&mut self, read: impl Future<Output = R>) -> Option<R> {
        let (mut read, mut slow, mut is_reported) = (pin!(read), pin!(sleep(SLOW_READ)), false);
        loop {
            let due = self.batch.due().or(self.batch.error.as_ref().map(|_| Instant::now()));
            let slot = async {
                sleep_until(due?).await;
                self.batches.reserve().await.ok()
            };
            tokio::select! {
                biased;
                page = &mut read => return Some(page),
                slot = slot, if due.is_some() => {
                    slot?.send(take(&mut self.batch).encode(Arc::clone(&self.reader.format)));
                }
                () = &mut slow, if !is_reported => {
                    (self.batch.error, is_reported) = (Some(no_answer(SLOW_READ, self.position.as_deref())), true);
                }
            }
        }
    }

    async fn send_batch(&mut self) -> Option<()> {
        self.batches.reserve().await.ok()?.send(take(&mut self.batch).encode(Arc::clone(&self.reader.format)));
        Some(())
    }
}

impl Batch {
    fn add(&mut self, page: RowBuffer) {
        for row in page.iter() {
            self.bytes += RowBuffer::bytes_for(&row);
            self.months.insert(insert::month(&row));
        }
        if page.len() > 0 {
            (self.commits, self.bytes) = (self.commits + page.len(), self.bytes + PAGE_BYTES);
            self.pages.push(page);
        }
    }

    pub(super) fn rows(&self) -> Vec<Row<'_>> {
        let mut rows = Vec::with_capacity(self.commits);
        self.pages.iter().for_each(|page| rows.extend(page.iter()));
        rows
    }

    /// When the batch stops waiting for further pages.
    fn due(&self) -> Option<Instant> {
        Some(self.started? + LINGER * self.months.len().clamp(1, MONTHS_AWAITED) as u32)
    }

    fn is_full(&self) -> bool {
        self.commits + self.faults.len() >= FULL_COMMITS * self.months.len().max(1) || self.bytes >= FULL_BYTES
    }

    fn encode(self, format: Arc<Format>) -> JoinHandle<Self> {
        spawn_blocking(move || {
            let inserts = insert::split(&self.rows(), &format).collect();
            Self { inserts, ..self }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const POLL_INTERVAL: Duration = Duration::from_secs(1);
    const MINUTE: Duration = Duration::from_secs(60);

    /// Gives each answer after its delay, and then has nothing more.
    struct Script(VecDeque<(Duration, Result<Page<()>, &'static str>)>);

    impl Source<()> for Script {
        type Error = &'static str;

        async fn read(&mut self, _: Option<&str>) -> Result<Page<()>, Self::Error> {
            let (delay, answer) = self.0.pop_front().unwrap_or((Duration::ZERO, Ok(Page::caught_up())));
            sleep(delay).await;
            answer
        }

        fn is_permanent(&self, error: &Self::Error) -> bool {
            *error == "broken"
        }
    }

    struct Running {
        batches: Batches,
        wake_ups: WakeUps,
        start: Instant,
    }

    impl Running {
        fn start<const N: usize>(script: [(Duration, Result<Page<()>, &'static str>); N]) -> Self {
            let reader = Reader {
                source: Arc::new(Mutex::new(Script(script.into()))),
                format: Arc::default(),
                poll_interval: POLL_INTERVAL,
                timeout: MINUTE,
                wake_ups: WakeUps::default(),
                states: CachedStates::default(),
            };
            Self { batches: reader.start(None), wake_ups: reader.wake_ups, start: Instant::now() }
        }

        /// The next batch, and when it came.
        async fn next(&mut self) -> (Batch, Duration) {
            (self.batches.next(Duration::MAX).await.unwrap().unwrap(), self.start.elapsed())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_source_is_read_at_the_interval_and_at_once_for_a_caller() {
        let mut running = Running::start([]);
        for poll in 0..3 {
            let (batch, time) = running.next().await;
            assert_eq!((batch.caught_up_with, time), (Some(0), POLL_INTERVAL * poll));
        }
        running.wake_ups.start_wait();
        let (batch, time) = running.next().await;
        assert_eq!((batch.caught_up_with, time), (Some(1), POLL_INTERVAL * 2));
    }

    #[tokio::test(start_paused = true)]
    async fn pages_share_a_batch_unless_the_next_read_is_slow() {
        let page = |position| Ok(Page::new(Vec::new(), position));
        let mut running =
            Running::start([(Duration::ZERO, page("1")), (LINGER / 2, page("2")), (SLOW_READ / 2, page("3"))]);
        for (position, expected) in [("2", LINGER), ("3", LINGER / 2 + SLOW_READ / 2)] {
            let (batch, time) = running.next().await;
            assert_eq!((batch.position.as_deref(), time), (Some(position), expected));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_that_hangs_is_reported_and_then_made_again_with_more_time() {
        let slow = || (MINUTE * 3 / 2, Ok(Page::last(Vec::new(), "1")));
        let mut running = Running::start([slow(), slow()]);
        for seconds in [10, 60, 70] {
            let (batch, time) = running.next().await;
            assert!(batch.error.unwrap().is_transient() && time.as_secs() == seconds, "{time:?}");
        }
        let (batch, time) = running.next().await;
        assert_eq!((batch.position.as_deref(), batch.error.is_none(), time.as_secs()), (Some("1"), true, 150));
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_read_is_retried_after_a_growing_pause_unless_the_error_is_permanent() {
        let mut running = Running::start(["down", "down", "down", "broken"].map(|error| (Duration::ZERO, Err(error))));
        for (kind, millis) in [
            (ErrorKind::Unavailable, 0..=0),
            (ErrorKind::Unavailable, 25..=50),
            (ErrorKind::Unavailable, 75..=150),
            (ErrorKind::EventStore, 175..=350),
        ] {
            let (batch, time) = running.next().await;
            assert!(batch.error.unwrap().kind() == kind && millis.contains(&time.as_millis()), "{kind:?} at {time:?}");
        }
        assert!(running.batches.receiver.recv().await.is_none());
    }
}
