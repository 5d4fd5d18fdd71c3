//! The batcher's bounded queue.

use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError, mpsc, oneshot, watch};
use tokio::time::Instant;

use super::{BatchOptions, task};
use crate::commit::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::Writer;
use crate::sink::row_binary::Packed;

/// About what a commit takes in the queue beside its bytes.
const BOOKKEEPING: usize = 200;

/// The first failure in a lane.
pub(super) type Fault = OnceLock<Error>;

pub(super) struct Queue {
    writer: Arc<Writer>,
    /// A permit for each byte. They are the queue's bound, so the channel needs none.
    room: Arc<Semaphore>,
    capacity: usize,
    /// How many callers wait for room. While any does, waiting for more commits is of no use.
    waiters: watch::Sender<usize>,
    messages: mpsc::UnboundedSender<Message>,
    /// The outcome of the last flush, once the task has ended.
    ended: watch::Receiver<Option<Result<()>>>,
}

pub(super) enum Message {
    /// A commit, and its room in the queue.
    Commit(Entry, OwnedSemaphorePermit),
    Stop,
}

pub(super) struct Entry {
    pub(super) row: Packed,
    pub(super) queued_at: Instant,
    pub(super) lane: Option<Arc<Fault>>,
    pub(super) receipt: oneshot::Sender<Result<()>>,
}

impl Queue {
    pub(super) fn start(writer: Arc<Writer>, options: BatchOptions) -> Self {
        let (messages, received) = mpsc::unbounded_channel();
        let (end, ended) = watch::channel(None);
        let capacity = options.queue_bytes;
        let room = Arc::new(Semaphore::new(capacity));
        let waiters = watch::Sender::new(0);
        let inbox = task::Inbox { messages: received, waiters: waiters.subscribe() };
        let task = task::run(Arc::clone(&writer), inbox, Arc::clone(&room), options);
        tokio::spawn(async move { end.send_replace(Some(task.await)) });
        Self { writer, room, capacity, waiters, messages, ended }
    }

    pub(super) async fn push(&self, row: Row, lane: Option<Arc<Fault>>) -> Result<oneshot::Receiver<Result<()>>> {
        row.check_size()?;
        let packed = Packed::new(&row, self.writer.schema.options().history);
        drop(row);
        let bytes = (packed.memory() + BOOKKEEPING).min(self.capacity) as u32;
        let permit = match Arc::clone(&self.room).try_acquire_many_owned(bytes) {
            Ok(permit) => permit,
            Err(TryAcquireError::Closed) => return Err(shut_down()),
            Err(TryAcquireError::NoPermits) => {
                let _waiter = Waiter::new(&self.waiters);
                Arc::clone(&self.room).acquire_many_owned(bytes).await.map_err(|_| shut_down())?
            }
        };
        let (receipt, outcome) = oneshot::channel();
        let entry = Entry { row: packed, queued_at: Instant::now(), lane, receipt };
        self.writer.stats.enqueue(bytes as usize);
        if self.messages.send(Message::Commit(entry, permit)).is_err() {
            self.writer.stats.dequeue(1, bytes as usize);
            return Err(shut_down());
        }
        Ok(outcome)
    }

    pub(super) async fn shutdown(&self) -> Result<()> {
        self.room.close();
        // This fails only if the task has ended already.
        let _ = self.messages.send(Message::Stop);
        let mut ended = self.ended.clone();
        let outcome = ended.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(shut_down()))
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

pub(super) fn shut_down() -> Error {
    Error::new(ErrorKind::Stopped, "the batcher has shut down")
}

pub(super) fn after(cause: &Error) -> Error {
    Error::new(ErrorKind::Stopped, format!("an earlier commit of this lane failed, so this one was not sent: {cause}"))
}
