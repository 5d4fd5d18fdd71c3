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
use crate::sink::write::erasures::Erasures;

/// About how many bytes a commit takes beside its row, mostly while its batch is sorted.
const BOOKKEEPING: usize = 250;

/// About how many bytes a batch takes beside its commits.
const BATCH_BYTES: usize = 2000;

/// How long a batch of many months waits for its next commit. The producer may be waking up from a full queue.
const BULK_LOAD_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Queue {
    options: BatchOptions,
    stats: Arc<Counters>,
    erasures: Arc<Erasures>,
    /// Keeps the chunks between batches.
    _pool: Arc<ChunkPool>,
    /// A permit for each free byte. Closing the semaphore closes the queue.
    free_bytes: Semaphore,
    /// A commit wakes the task only if it starts or fills a batch. Waking the task for each commit would cost
    /// more than encoding the commit.
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// The batches that take no more commits, oldest first.
    full: VecDeque<Batch>,
    /// The newest batch, which takes the next commit.
    filling: Option<Batch>,
    /// How many callers wait for room.
    waiters: usize,
}

impl Queue {
    pub(super) fn new(options: BatchOptions, stats: Arc<Counters>, erasures: Arc<Erasures>) -> Self {
        let free_bytes = Semaphore::new(options.queue_bytes);
        Self { options, stats, erasures, _pool: ChunkPool::shared(), free_bytes, state: watch::Sender::default() }
    }

    /// Waits for room, and adds the commit.
    pub(super) async fn push(&self, row: OwnedRow, lane: Option<&Arc<LaneFailure>>) -> Result<Outcome> {
        row.as_row().check_size()?;
        let overhead = BOOKKEEPING + BATCH_BYTES / self.options.get_max_commits();
        let bytes = (RowBuffer::bytes_for(&row.as_row()) + overhead).min(self.options.queue_bytes);
        let erased = self.erasures.since_now();
        self.reserve(bytes as u32).await?;
        let mut outcome = None;
        self.state.send_if_modified(|state| {
            if self.is_closed() {
                return false;
            }
            state.full.extend(state.filling.take_if(|batch| !Arc::ptr_eq(&batch.erased, &erased)));
            let batch = state.filling.get_or_insert_with(|| Batch::new(Arc::clone(&self.stats), erased));
            outcome = Some(batch.push(row, bytes, lane));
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

    /// Refuses further commits, and makes the queued commits due at once.
    pub(super) fn close(&self) {
        self.free_bytes.close();
        self.state.send_modify(|_| {});
    }

    pub(super) fn is_closed(&self) -> bool {
        self.free_bytes.is_closed()
    }

    /// Waits until a batch is full. `None` means that the queue is closed and empty.
    pub(super) async fn next_full(&self) -> Option<Batch> {
        self.wait_until_ready_or(|_| false).await;
        self.pop()
    }

    /// Waits until a batch is full, its first commit has waited for `max_delay`, or a caller waits for room.
    /// `None` means that the queue is closed and empty.
    pub(super) async fn next_due(&self) -> Option<Batch> {
        let (start, max_delay) = (Instant::now(), self.options.max_delay);
        self.wait_until_ready_or(|state| state.filling.is_some()).await;
        let delay = max_delay.saturating_sub(self.state.borrow().filling.as_ref().map_or(max_delay, Batch::age));
        if !delay.is_zero() {
            let _ = timeout(delay, self.wait_until_ready_or(|state| state.waiters > 0)).await;
        }
        // A batch of many months costs the server nearly the same whatever its size, so it grows while commits come.
        let mut commits = 0;
        while let Some(more) = self.bulk_load_commits().filter(|&now| now > commits && start.elapsed() < max_delay) {
            commits = more;
            if timeout(BULK_LOAD_PAUSE, self.wait_until_ready_or(|_| false)).await.is_ok() {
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

    fn bulk_load_commits(&self) -> Option<usize> {
        self.state.borrow().filling.as_ref().filter(|batch| batch.is_bulk_load(&self.options)).map(Batch::commits)
    }

    /// Waits until a batch is full, the queue is closed, or the condition holds.
    async fn wait_until_ready_or(&self, condition: impl Fn(&State) -> bool) {
        let is_over = |state: &State| !state.full.is_empty() || self.is_closed() || condition(state);
        // This cannot fail, as `self` has the sender.
        let _ = self.state.subscribe().wait_for(is_over).await;
    }
}

/// Counts as a caller that waits for room, until it is dropped.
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

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::sql::fingerprint::Fingerprint;

    const MAX_DELAY: Duration = Duration::from_millis(200);

    fn queue(options: BatchOptions) -> Queue {
        Queue::new(options, Arc::default(), Arc::default())
    }

    async fn push(queue: &Queue, month: i64) {
        let mut row = OwnedRow::new("a".to_owned(), 1, Fingerprint(0));
        row.millis = month * 31 * 86_400_000;
        queue.push(row, None).await.unwrap();
    }

    /// When the next batch is due, and how many commits it has.
    async fn next_due(queue: &Queue) -> (Duration, usize) {
        let start = Instant::now();
        let batch = queue.next_due().await.unwrap();
        queue.release(batch.bytes());
        (start.elapsed(), batch.commits())
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_is_due_when_its_first_commit_has_waited_for_the_delay() {
        let (queue, idle) = (queue(BatchOptions::new()), Duration::from_secs(9));
        let produce = async {
            sleep(idle).await;
            push(&queue, 0).await;
            sleep(MAX_DELAY / 2).await;
            push(&queue, 0).await;
        };
        assert_eq!(tokio::join!(next_due(&queue), produce).0, (idle + MAX_DELAY, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_is_due_at_once_when_it_is_full_or_the_queue_closes() {
        let queue = queue(BatchOptions::new().max_commits(2));
        for _ in 0..3 {
            push(&queue, 0).await;
        }
        assert_eq!(next_due(&queue).await, (Duration::ZERO, 2));
        assert_eq!(tokio::join!(next_due(&queue), async { queue.close() }).0, (Duration::ZERO, 1));
        assert!(queue.next_due().await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_waits_for_room_is_never_kept_for_the_delay() {
        let queue = queue(BatchOptions::new().queue_bytes(10_000));
        push(&queue, 0).await;
        let large = OwnedRow::new("x".repeat(9900), 1, Fingerprint(0));
        assert_eq!(tokio::join!(next_due(&queue), queue.push(large, None)).0, (Duration::ZERO, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn an_overdue_batch_of_many_months_grows_while_commits_come() {
        let queue = queue(BatchOptions::new());
        for month in 0..5 {
            push(&queue, month).await;
        }
        sleep(MAX_DELAY).await;
        let produce = async {
            for _ in 0..3 {
                sleep(BULK_LOAD_PAUSE * 3 / 4).await;
                push(&queue, 0).await;
            }
        };
        assert_eq!(tokio::join!(next_due(&queue), produce).0, (BULK_LOAD_PAUSE * 4, 8));
    }
}
