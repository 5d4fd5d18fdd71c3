//! The batcher's bounded queue. Callers add commits to its last batch, and the task takes its first.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, TryAcquireError, watch};
use tokio::time::{Instant, timeout};

use super::batch::{Batch, LaneFailure};
use super::options::BatchOptions;
use super::outcome::{Outcome, shut_down};
use crate::commit::row::owned_row::OwnedRow;
use crate::error::Result;
use crate::sink::block::row_buffer::{ChunkPool, RowBuffer};
use crate::sink::stats::Counters;

/// About what a commit takes beside its row, mostly while its batch is sorted.
const BOOKKEEPING: usize = 250;

/// About what a batch takes beside its commits.
const BATCH_BYTES: usize = 2000;

/// How long a back-fill waits for its next commit. Its producer may be waking up from a full queue.
const BACK_FILL_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Queue {
    options: BatchOptions,
    stats: Arc<Counters>,
    pub(super) pool: ChunkPool,
    /// A permit for each byte.
    free_bytes: Semaphore,
    /// A commit wakes the task only if it starts or fills a batch. Waking it for each would cost more than
    /// encoding them.
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first. These take no more commits.
    full: VecDeque<Batch>,
    /// The batch after those.
    filling: Option<Batch>,
    /// How many callers wait for room.
    waiters: usize,
    is_closed: bool,
}

impl State {
    /// Whether there is a full batch, or no more commits can come.
    fn is_ready(&self) -> bool {
        !self.full.is_empty() || self.is_closed
    }
}

impl Queue {
    pub(super) fn new(options: BatchOptions, stats: Arc<Counters>) -> Self {
        let free_bytes = Semaphore::new(options.queue_bytes);
        Self { options, stats, pool: ChunkPool::default(), free_bytes, state: watch::Sender::default() }
    }

    /// Waits for room, and adds the commit.
    pub(super) async fn push(&self, row: OwnedRow, lane: Option<&Arc<LaneFailure>>) -> Result<Outcome> {
        row.as_row().check_size()?;
        let overhead = BOOKKEEPING + BATCH_BYTES / self.options.get_max_commits();
        let bytes = (RowBuffer::bytes_for(&row.as_row()) + overhead).min(self.options.queue_bytes);
        self.reserve(bytes as u32).await?;
        let mut outcome = None;
        self.state.send_if_modified(|state| {
            if state.is_closed {
                return false;
            }
            let batch = state.filling.get_or_insert_with(|| Batch::new(Arc::clone(&self.stats)));
            outcome = Some(batch.push(row, bytes, lane, &self.pool));
            let (is_new, is_full) = (batch.commits() == 1, batch.is_full(&self.options));
            if is_full {
                state.full.extend(state.filling.take());
            }
            is_new || is_full
        });
        outcome.ok_or_else(shut_down)
    }

    async fn reserve(&self, bytes: u32) -> Result<()> {
        let permits = match self.free_bytes.try_acquire_many(bytes) {
            Ok(permits) => permits,
            Err(TryAcquireError::Closed) => return Err(shut_down()),
            Err(TryAcquireError::NoPermits) => {
                let _waiter = Waiter::new(&self.state);
                self.free_bytes.acquire_many(bytes).await.map_err(|_| shut_down())?
            }
        };
        permits.forget();
        Ok(())
    }

    /// Gives back the room of a batch that was flushed.
    pub(super) fn release(&self, bytes: usize) {
        self.free_bytes.add_permits(bytes);
    }

    /// Takes no more commits. Those that it has are due at once.
    pub(super) fn close(&self) {
        self.free_bytes.close();
        self.state.send_modify(|state| state.is_closed = true);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.free_bytes.is_closed()
    }

    /// Waits until a batch is full. `None` means that the queue is closed and empty.
    pub(super) async fn next_full(&self) -> Option<Batch> {
        self.wait_for(State::is_ready).await;
        self.pop()
    }

    /// Waits until a batch is full, its first commit has waited for `max_delay`, or a caller waits for room.
    /// `None` means that the queue is closed and empty.
    pub(super) async fn next_due(&self) -> Option<Batch> {
        let (start, max_delay) = (Instant::now(), self.options.max_delay);
        self.wait_for(|state| state.filling.is_some() || state.is_ready()).await;
        let delay = max_delay.saturating_sub(self.state.borrow().filling.as_ref().map_or(max_delay, Batch::age));
        if !delay.is_zero() {
            let _ = timeout(delay, self.wait_for(|state| state.waiters > 0 || state.is_ready())).await;
        }
        // A back-fill's batch costs the server nearly the same whatever its size, so it grows while commits come.
        let mut commits = 0;
        while let Some(more) = self.back_fill_commits().filter(|&now| now > commits && start.elapsed() < max_delay) {
            commits = more;
            if timeout(BACK_FILL_PAUSE, self.wait_for(State::is_ready)).await.is_ok() {
                break;
            }
        }
        self.pop()
    }

    /// The oldest batch, full or not.
    pub(super) fn pop(&self) -> Option<Batch> {
        let mut batch = None;
        self.state.send_modify(|state| batch = state.full.pop_front().or_else(|| state.filling.take()));
        batch
    }

    fn back_fill_commits(&self) -> Option<usize> {
        self.state.borrow().filling.as_ref().filter(|batch| batch.is_back_fill(&self.options)).map(Batch::commits)
    }

    async fn wait_for(&self, condition: impl Fn(&State) -> bool) {
        // This cannot fail, as `self` has the sender.
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}

/// Counts as a waiter for as long as it lives.
struct Waiter<'a>(&'a watch::Sender<State>);

impl<'a> Waiter<'a> {
    fn new(state: &'a watch::Sender<State>) -> Self {
        state.send_modify(|state| state.waiters += 1);
        Self(state)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.waiters -= 1);
    }
}
