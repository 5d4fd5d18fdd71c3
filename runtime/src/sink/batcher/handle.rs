//! The batcher's public handles.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::message::{LaneFailure, interrupted, lane_failed};
use super::options::BatchOptions;
use super::queue::Queue;
use crate::commit::builder::Commit;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::delivery::Delivery;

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
/// fails too. So when a receipt is `Ok`, every earlier commit is stored too.
/// To go on after a failure, take a new lane and
/// start from the last receipt that was `Ok`.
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
    /// A commit never reached the queue.
    is_broken: bool,
}

/// Resolves once a commit is stored or has failed. Dropping it does not withdraw the commit.
#[derive(Debug)]
#[must_use = "only the receipt says whether the commit was stored"]
pub struct Receipt(oneshot::Receiver<Result<()>>);

impl<T> Batcher<T> {
    pub(in crate::sink) fn start(delivery: Arc<Delivery>, options: BatchOptions) -> Result<Self> {
        if let Some(problem) = options.problem() {
            return Err(Error::new(ErrorKind::Options, problem));
        }
        Ok(Self { queue: Arc::new(Queue::start(delivery, options)), state: PhantomData })
    }

    /// Waits for room in the queue, and then until the commit is stored.
    ///
    /// If the future is dropped, the commit is written whole or not at all, and no other is affected.
    ///
    /// # Errors
    ///
    /// If the commit is too large, the batcher has shut down, or the write of its batch fails.
    pub async fn write(&self, commit: Commit<T>) -> Result<()> {
        Receipt(self.queue.push(commit.row, None).await?).await
    }

    /// A new lane.
    pub fn lane(&self) -> Lane<T> {
        Lane { batcher: self.clone(), failure: Arc::default(), is_broken: false }
    }

    /// Takes no more commits, from any clone or lane, and waits until the queued ones are written.
    ///
    /// # Errors
    ///
    /// If any of those fails.
    pub async fn shutdown(&self) -> Result<()> {
        self.queue.shutdown().await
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
        let receipt = self.batcher.queue.push(commit.row, Some(Arc::clone(&self.failure))).await?;
        self.is_broken = false;
        Ok(Receipt(receipt))
    }
}

impl Future for Receipt {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|outcome| outcome.unwrap_or_else(|_| Err(interrupted())))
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
