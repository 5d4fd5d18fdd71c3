//! Reads the source and encodes batches, while the last batch is being stored.

use std::iter::successors;
use std::mem::take;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::source::{Page, Source};
use crate::commit::row::borrowed_row::Refusal;
use crate::error::{Error, ErrorKind};
use crate::sink::block::insert::{self, Insert};
use crate::sink::block::row_buffer::{ChunkPool, RowBuffer};
use crate::sink::server::retry::Backoff;

/// A batch takes no further page once it has this many commits.
const FULL_COMMITS: usize = 10_000;
/// Nor does a batch take a further page once it has this many bytes of text.
const FULL_BYTES: usize = 8 << 20;

/// The commits of some whole pages, and what the read after those pages found.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) rows: RowBuffer,
    pub(super) inserts: Vec<Insert>,
    /// The position after the last page, if there is one.
    pub(super) position: Option<String>,
    /// The source had nothing more, in a read that began after the wake-up with this number.
    pub(super) caught_up_with: Option<u64>,
    /// The next read failed. Unless the error is transient, this is the last batch.
    pub(super) error: Option<Error>,
    bytes: usize,
}

pub(super) struct Reader<S> {
    pub(super) source: Arc<Mutex<S>>,
    pub(super) position: Option<String>,
    pub(super) with_history: bool,
    pub(super) pool: Arc<ChunkPool>,
    pub(super) poll_interval: Duration,
    pub(super) wake_ups: watch::Receiver<u64>,
    /// The channel holds one batch. While that batch is encoded and waits, the next batch grows.
    pub(super) batches: mpsc::Sender<JoinHandle<Batch>>,
}

impl<S> Reader<S> {
    /// Runs until a read fails permanently, or the receiver is gone.
    pub(super) async fn run<T>(mut self) -> Option<()>
    where
        S: Source<T>,
    {
        let mut source = Arc::clone(&self.source).lock_owned().await;
        let (mut batch, mut backoff) = (Batch::default(), Backoff::new());
        loop {
            let wake_up = *self.wake_ups.borrow_and_update();
            let page = {
                let mut read = pin!(read(&mut *source, self.position.as_deref()));
                // The pages so far need not wait for a slow read.
                tokio::select! {
                    biased;
                    page = &mut read => page,
                    slot = self.batches.reserve(), if batch.position.is_some() => {
                        slot.ok()?.send(take(&mut batch).encode(self.with_history));
                        read.await
                    }
                }
            };
            match page {
                Ok(Page { commits, position, is_last }) => {
                    let has_moved = position.is_some() && position != self.position;
                    if has_moved {
                        for commit in commits {
                            batch.bytes += commit.row.as_row().size();
                            batch.rows.push(commit.row, &self.pool);
                        }
                        (batch.position, self.position) = (position.clone(), position);
                    }
                    backoff = Backoff::new();
                    if is_last || !has_moved {
                        self.send(Batch { caught_up_with: Some(wake_up), ..take(&mut batch) }).await?;
                        timeout(self.poll_interval, self.wake_ups.changed()).await.unwrap_or(Ok(())).ok()?;
                    } else if batch.rows.len() >= FULL_COMMITS || batch.bytes >= FULL_BYTES {
                        self.send(take(&mut batch)).await?;
                        // Waits until that batch is taken, so that no more than two full batches are in memory.
                        self.batches.reserve().await.ok()?;
                    }
                    // A source in memory never waits, and must not keep the thread.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    let is_transient = error.is_transient();
                    self.send(Batch { error: Some(error), ..take(&mut batch) }).await?;
                    is_transient.then_some(())?;
                    sleep(backoff.next_pause()).await;
                }
            }
        }
    }

    async fn send(&self, batch: Batch) -> Option<()> {
        self.batches.reserve().await.ok()?.send(batch.encode(self.with_history));
        Some(())
    }
}

impl Batch {
    fn encode(self, with_history: bool) -> JoinHandle<Self> {
        spawn_blocking(move || {
            let inserts = insert::split(&self.rows.rows(), with_history).collect();
            Self { inserts, ..self }
        })
    }
}

pub(super) fn source_panicked() -> Error {
    Error::new(ErrorKind::EventStore, "the source panicked: see the panic's message")
}

/// Reads one page. Its error is transient if the follower should read again.
async fn read<T, S: Source<T>>(source: &mut S, after: Option<&str>) -> Result<Page<T>, Error> {
    let Ok(outcome) = AssertUnwindSafe(async { source.read(after).await }).catch_unwind().await else {
        return Err(source_panicked());
    };
    let error = match outcome {
        Ok(page) if page.position.as_deref() == after && !page.commits.is_empty() => {
            let message =
                format!("the source returned commits and the same position, {after:?}: return the position after them");
            return Err(Error::new(ErrorKind::EventStore, message));
        }
        Ok(page) => return page.commits.iter().try_for_each(|commit| commit.check_size()).map(|()| page),
        Err(error) => error,
    };
    let (is_permanent, error) = (source.is_permanent(&error), error.into());
    let mut causes = successors(Some(&*error as &dyn std::error::Error), |error| error.source());
    let refusal = causes
        .clone()
        .filter_map(|cause| cause.downcast_ref::<Error>())
        .find(|cause| cause.kind() == ErrorKind::Commit);
    if let Some(refusal) = refusal {
        return Err(refusal.clone());
    }
    let kind = match is_permanent {
        // A `#[error(transparent)]` wrapper hides a commit's error, and shows only that error's source.
        _ if causes.any(|cause| cause.is::<Refusal>()) => ErrorKind::Commit,
        true => ErrorKind::EventStore,
        false => ErrorKind::Unavailable,
    };
    let place =
        after.map_or_else(|| "at its start".to_owned(), |position| format!("after the position {position:.200}"));
    Err(Error::new(kind, format!("the event store failed {place}: {error}")).with_source(error))
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use tokio::time::Instant;

    use super::*;

    const POLL_INTERVAL: Duration = Duration::from_secs(1);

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
        batches: mpsc::Receiver<JoinHandle<Batch>>,
        wake_ups: watch::Sender<u64>,
        start: Instant,
    }

    impl Running {
        fn start<const N: usize>(script: [(Duration, Result<Page<()>, &'static str>); N]) -> Self {
            let ((sender, batches), wake_ups) = (mpsc::channel(1), watch::Sender::new(0));
            let reader = Reader {
                source: Arc::new(Mutex::new(Script(script.into()))),
                position: None,
                with_history: true,
                pool: Arc::default(),
                poll_interval: POLL_INTERVAL,
                wake_ups: wake_ups.subscribe(),
                batches: sender,
            };
            tokio::spawn(reader.run());
            Self { batches, wake_ups, start: Instant::now() }
        }

        /// The next batch, and when it came.
        async fn next(&mut self) -> (Batch, Duration) {
            (self.batches.recv().await.unwrap().await.unwrap(), self.start.elapsed())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_source_is_read_at_the_interval_and_at_once_after_a_wake_up() {
        let mut running = Running::start([]);
        for poll in 0..3 {
            let (batch, time) = running.next().await;
            assert_eq!((batch.caught_up_with, time), (Some(0), POLL_INTERVAL * poll));
        }
        running.wake_ups.send_replace(7);
        let (batch, time) = running.next().await;
        assert_eq!((batch.caught_up_with, time), (Some(7), POLL_INTERVAL * 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_page_does_not_wait_for_a_slow_read_after_it() {
        let hour = Duration::from_secs(3600);
        let page = |position| Ok(Page::new(Vec::new(), position));
        let mut running = Running::start([(Duration::ZERO, page("1")), (hour, page("2"))]);
        for (position, expected) in [("1", Duration::ZERO), ("2", hour)] {
            let (batch, time) = running.next().await;
            assert_eq!((batch.position.as_deref(), time), (Some(position), expected));
        }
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
        assert!(running.batches.recv().await.is_none());
    }
}
