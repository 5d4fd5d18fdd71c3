//! The batcher's bounded queue.

use std::sync::Arc;

use tokio::sync::{Semaphore, TryAcquireError, mpsc, oneshot, watch};
use tokio::time::Instant;

use super::message::{Entry, LaneFailure, Message, interrupted, shut_down};
use super::options::BatchOptions;
use super::task;
use crate::commit::row::Row;
use crate::error::Result;
use crate::sink::delivery::Delivery;

/// About what a commit takes in the queue beside its bytes.
const BOOKKEEPING: usize = 700;

pub(super) struct Queue {
    delivery: Arc<Delivery>,
    /// A permit for each byte. These bound the queue, so the channel can be unbounded.
    free_bytes: Arc<Semaphore>,
    capacity: usize,
    /// How many callers wait for room. While any does, the task flushes without waiting for more commits.
    waiters: watch::Sender<usize>,
    messages: mpsc::UnboundedSender<Message>,
    /// The outcome of the last flush, once the task has ended.
    ended: watch::Receiver<Option<Result<()>>>,
}

impl Queue {
    pub(super) fn start(delivery: Arc<Delivery>, options: BatchOptions) -> Self {
        let (messages, received) = mpsc::unbounded_channel();
        let (end, ended) = watch::channel(None);
        let capacity = options.queue_bytes;
        let free_bytes = Arc::new(Semaphore::new(capacity));
        let waiters = watch::Sender::new(0);
        let inbox = task::Inbox { messages: received, waiters: waiters.subscribe() };
        let task = task::run(Arc::clone(&delivery), inbox, Arc::clone(&free_bytes), options);
        tokio::spawn(async move { end.send_replace(Some(task.await)) });
        Self { delivery, free_bytes, capacity, waiters, messages, ended }
    }

    pub(super) async fn push(&self, row: Row, lane: Option<Arc<LaneFailure>>) -> Result<oneshot::Receiver<Result<()>>> {
        row.check_size()?;
        let bytes = (row.size() + BOOKKEEPING).min(self.capacity) as u32;
        let permit = match Arc::clone(&self.free_bytes).try_acquire_many_owned(bytes) {
            Ok(permit) => permit,
            Err(TryAcquireError::Closed) => return Err(shut_down()),
            Err(TryAcquireError::NoPermits) => {
                let _waiter = Waiter::new(&self.waiters);
                Arc::clone(&self.free_bytes).acquire_many_owned(bytes).await.map_err(|_| shut_down())?
            }
        };
        let (receipt, outcome) = oneshot::channel();
        let entry = Entry { row, queued_at: Instant::now(), lane, receipt };
        self.delivery.connection.stats.enqueue(bytes as usize);
        if self.messages.send(Message::Commit(entry, permit)).is_err() {
            self.delivery.connection.stats.dequeue(1, bytes as usize);
            return Err(shut_down());
        }
        Ok(outcome)
    }

    pub(super) async fn shutdown(&self) -> Result<()> {
        self.free_bytes.close();
        // This fails only if the task has ended already.
        let _ = self.messages.send(Message::Stop);
        let mut ended = self.ended.clone();
        let outcome = ended.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(interrupted()))
    }
}

/// Counts as a waiter for as long as it lives.
struct Waiter<'a>(&'a watch::Sender<usize>);

impl<'a> Waiter<'a> {
    fn new(waiters: &'a watch::Sender<usize>) -> Self {
        waiters.send_modify(|count| *count += 1);
        Self(waiters)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
