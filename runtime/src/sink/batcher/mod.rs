//! Gathers single commits from many tasks into inserts.

mod options;
mod queue;
mod task;

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

pub use self::options::BatchOptions;
use self::queue::{Fault, Queue, shut_down};
use super::Writer;
use crate::commit::builder::Commit;
use crate::error::{Error, ErrorKind, Result};

/// Takes single commits from many tasks and writes them in batches, one batch at a time. Clones share
/// the queue.
///
/// Call [`shutdown`](Self::shutdown) before the program ends. Dropping the last clone also flushes, but
/// nothing waits for that.
///
/// ```no_run
/// # use clickhouse_sink::{BatchOptions, Commit, Sink};
/// # async fn run<T>(sink: Sink<T>, commit: Commit<T>) -> clickhouse_sink::Result<()> {
/// let batcher = sink.batcher(BatchOptions::new())?;
/// batcher.write(commit).await?; // stored
/// batcher.shutdown().await?;
/// # Ok(()) }
/// ```
pub struct Batcher<T> {
    queue: Arc<Queue>,
    state: PhantomData<fn() -> T>,
}

/// An ordered way into a [`Batcher`], for a producer that sends on without waiting for each commit and
/// acknowledges its source as the [`Receipt`]s come in.
///
/// A lane has no gaps: once a commit has failed, or a [`send`](Self::send) was cancelled, every later one
/// fails too. So a good receipt vouches for all before it. To go on after a failure, take a new lane and
/// start from the last good receipt.
pub struct Lane<T> {
    batcher: Batcher<T>,
    /// The failure of a commit that was queued.
    fault: Arc<Fault>,
    /// A commit never reached the queue.
    is_broken: bool,
}

/// Resolves once a commit is stored or has failed. Dropping it does not withdraw the commit.
#[derive(Debug)]
#[must_use = "only the receipt says whether the commit was stored"]
pub struct Receipt(oneshot::Receiver<Result<()>>);

impl<T> Batcher<T> {
    pub(super) fn start(writer: Arc<Writer>, options: BatchOptions) -> Result<Self> {
        if let Some(mistake) = options.mistake() {
            return Err(Error::new(ErrorKind::Options, mistake));
        }
        Ok(Self { queue: Arc::new(Queue::start(writer, options)), state: PhantomData })
    }

    /// Waits for room in the queue, and then until the commit is stored.
    ///
    /// If the future is dropped, the commit is written whole or not at all, and no other is affected.
    pub async fn write(&self, commit: Commit<T>) -> Result<()> {
        Receipt(self.queue.push(commit.row, None).await?).await
    }

    /// A new lane.
    pub fn lane(&self) -> Lane<T> {
        Lane { batcher: self.clone(), fault: Arc::default(), is_broken: false }
    }

    /// Takes no more commits, from any clone or lane, and waits until the queued ones are written.
    /// It fails if any of those does.
    pub async fn shutdown(&self) -> Result<()> {
        self.queue.shutdown().await
    }
}

impl<T> Lane<T> {
    /// Waits for room in the queue, and puts the commit there.
    pub async fn send(&mut self, commit: Commit<T>) -> Result<Receipt> {
        if let Some(cause) = self.fault.get() {
            return Err(queue::after(cause));
        }
        if self.is_broken {
            return Err(Error::new(
                ErrorKind::Stopped,
                "an earlier `send` on this lane failed or was cancelled: take a new lane",
            ));
        }
        self.is_broken = true;
        let receipt = self.batcher.queue.push(commit.row, Some(Arc::clone(&self.fault))).await?;
        self.is_broken = false;
        Ok(Receipt(receipt))
    }
}

impl Future for Receipt {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|outcome| outcome.unwrap_or_else(|_| Err(shut_down())))
    }
}

impl<T> Clone for Batcher<T> {
    fn clone(&self) -> Self {
        Self { queue: Arc::clone(&self.queue), state: PhantomData }
    }
}

impl<T> fmt::Debug for Batcher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Lane<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lane").finish_non_exhaustive()
    }
}
