//! The batcher's public handles.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::watch;

use super::batch::LaneFailure;
use super::options::BatchOptions;
use super::outcome::{Outcome, lane_failed, wait_for};
use super::queue::Queue;
use super::task::Task;
use crate::commit::builder::Commit;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::write::delivery::Delivery;

/// Takes single commits from many tasks and writes them in batches, one batch at a time. Clones share
/// the queue.
///
/// Call [`shutdown`](Self::shutdown) before the program ends. Dropping the last clone also flushes, but
/// nothing waits for that flush.
///
/// The batcher keeps nothing on disk, so save your position in the store only once the batcher has answered.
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
    inner: Arc<Inner>,
    state: PhantomData<fn() -> T>,
}

/// What the clones of a batcher and its lanes share.
struct Inner {
    queue: Arc<Queue>,
    /// The outcome of the last flushes, once the task has ended.
    ended: Outcome,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.queue.close();
    }
}

/// An ordered way into a [`Batcher`], for a producer that sends on without waiting for each commit and
/// acknowledges its source as the [`Receipt`]s come in.
///
/// A lane has no gaps: once a commit has failed, or a [`send`](Self::send) was cancelled, every later
/// commit fails too. So when a receipt is `Ok`, every earlier commit is stored too. To go on after a failure, take
/// a new lane and start from the last receipt that was `Ok`.
///
/// ```no_run
/// # use clickhouse_sink::{Batcher, Commit};
/// # async fn run<T>(batcher: Batcher<T>, first: Commit<T>, second: Commit<T>) -> clickhouse_sink::Result<()> {
/// let mut lane = batcher.lane();
/// drop(lane.send(first).await?);
/// lane.send(second).await?.await?; // both are stored
/// # Ok(()) }
/// ```
pub struct Lane<T> {
    batcher: Batcher<T>,
    /// The failure of a commit that was queued.
    failure: Arc<LaneFailure>,
    /// Whether a `send` failed or was cancelled before its commit reached the queue.
    is_broken: bool,
}

/// Resolves once a commit is stored or has failed. Dropping it does not withdraw the commit.
#[must_use = "only the receipt says whether the commit was stored"]
pub struct Receipt(Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>);

impl<T> Batcher<T> {
    pub(in crate::sink) fn start(delivery: Arc<Delivery>, options: BatchOptions) -> Result<Self> {
        if let Some(problem) = options.problem() {
            return Err(Error::new(ErrorKind::Options, problem));
        }
        let options = options.adapted_to(delivery.connection.format());
        let queue =
            Arc::new(Queue::new(options, Arc::clone(&delivery.connection.stats), Arc::clone(&delivery.erasures)));
        let (task, (end, ended)) = (Task { queue: Arc::clone(&queue), delivery }, watch::channel(None));
        tokio::spawn(async move { end.send_replace(Some(task.run().await)) });
        Ok(Self { inner: Arc::new(Inner { queue, ended }), state: PhantomData })
    }

    /// Waits for room in the queue, and then until the commit is stored.
    ///
    /// If the future is dropped, the commit is written whole or not at all, and no other commit is affected.
    ///
    /// # Errors
    ///
    /// If the commit is too large, the batcher has shut down, or the write of its batch fails.
    pub async fn write(&self, commit: Commit<T>) -> Result<()> {
        wait_for(self.inner.queue.push(commit.row, None).await?).await
    }

    /// A new lane.
    pub fn lane(&self) -> Lane<T> {
        Lane { batcher: self.clone(), failure: Arc::default(), is_broken: false }
    }

    /// Takes no more commits, from any clone or lane, and waits until the queued commits are written.
    ///
    /// # Errors
    ///
    /// If writing a queued commit fails.
    pub async fn shutdown(&self) -> Result<()> {
        self.inner.queue.close();
        wait_for(self.inner.ended.clone()).await
    }
}

impl<T> Lane<T> {
    /// Waits for room in the queue, and puts the commit there.
    ///
    /// # Errors
    ///
    /// If the commit is too large, the batcher has shut down, or an earlier commit of the lane has failed.
    pub async fn send(&mut self, commit: Commit<T>) -> Result<Receipt> {
        if let Some(cause) = self.failure.get() {
            return Err(lane_failed(cause));
        }
        if self.is_broken {
            return Err(Error::new(
                ErrorKind::Stopped,
                "an earlier `send` on this lane failed or was cancelled: take a new lane",
            ));
        }
        self.is_broken = true;
        let outcome = self.batcher.inner.queue.push(commit.row, Some(&self.failure)).await?;
        self.is_broken = false;
        Ok(Receipt(Box::pin(wait_for(outcome))))
    }
}

impl Future for Receipt {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> Clone for Batcher<T> {
    fn clone(&self) -> Self {
        Self { inner: Arc::clone(&self.inner), state: PhantomData }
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

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}
