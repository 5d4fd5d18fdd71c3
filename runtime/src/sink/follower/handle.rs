//! The follower's public handle.

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;

use super::options::FollowOptions;
use super::source::Source;
use super::status::{FollowerStatus, Progress};
use super::task;
use super::wake_ups::WakeUps;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::write::delivery::Delivery;

/// A background task that copies a [`Source`] into the tables. Clones share it, and it shuts down when the
/// last clone is dropped.
///
/// It waits out an outage of the store or of ClickHouse, however long. Its position is saved in ClickHouse,
/// and only once the commits before it are stored. If the tables lose commits, it reads the store again.
///
/// ```no_run
/// # use clickhouse_sink::{FollowOptions, Sink, Source};
/// # async fn run<T: 'static>(sink: Sink<T>, store: impl Source<T>) -> clickhouse_sink::Result<()> {
/// let follower = sink.follow(store, FollowOptions::new("orders"))?;
/// follower.caught_up().await?;
/// println!("at {:?}", follower.status().position);
/// follower.shutdown().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "the follower shuts down when it is dropped"]
pub struct Follower {
    wake_ups: WakeUps,
    stop: watch::Sender<bool>,
    progress: watch::Receiver<Progress>,
}

impl Follower {
    pub(in crate::sink) fn start<T: 'static>(
        delivery: Arc<Delivery>,
        source: impl Source<T>,
        options: FollowOptions,
    ) -> Result<Self> {
        if let Some(problem) = options.problem() {
            return Err(Error::new(ErrorKind::Options, problem));
        }
        let (wake_ups, stop) = (WakeUps::default(), watch::Sender::new(false));
        let (reporter, progress) = watch::channel(Progress::default());
        #[cfg(feature = "metrics")]
        super::meters::report(&delivery.connection.schema, &options.name, progress.clone());
        let is_running = Arc::clone(&delivery.connection.followers);
        let task = task::run(delivery, source, options, wake_ups.clone(), stop.subscribe(), reporter);
        tokio::spawn(async move {
            let _is_running = is_running;
            task.await;
        });
        Ok(Self { wake_ups, stop, progress })
    }

    /// Makes the follower read before its next poll: now, or 600 ms after it last found commits. This does not wait,
    /// so every command can call it.
    pub fn wake(&self) {
        self.wake_ups.wake();
    }

    /// Waits until all that the source has at this call is stored on every running replica, and any rebuild is
    /// complete. During an outage, or while a replica lags, the call keeps waiting. So wrap it in a time-out if you
    /// need a limit.
    ///
    /// # Errors
    ///
    /// The error that stopped the follower, or [`ErrorKind::Stopped`] if it was shut down.
    pub async fn caught_up(&self) -> Result<()> {
        let wait = self.wake_ups.start_wait();
        if self.progress.clone().wait_for(|progress| progress.caught_up_with >= wait).await.is_ok() {
            return Ok(());
        }
        Err(self.status().last_error.unwrap_or_else(|| Error::new(ErrorKind::Stopped, "the follower has shut down")))
    }

    /// The follower's position, freshness and last error.
    pub fn status(&self) -> FollowerStatus {
        let has_stopped = self.progress.has_changed().is_err();
        FollowerStatus { has_stopped, ..self.progress.borrow().status.clone() }
    }

    /// Stops reading, stores the batch that is under way, saves the position, and waits until the task has ended. The
    /// batch and the position get five seconds each. To store all that the source has, call
    /// [`caught_up`](Self::caught_up) first.
    ///
    /// # Errors
    ///
    /// If the batch was not stored or the position not saved in time. The next start then reads those commits again.
    /// Also the error that had already stopped the follower, if any.
    pub async fn shutdown(&self) -> Result<()> {
        self.stop.send_replace(true);
        // This returns when the task drops its end of the channel.
        let _ = self.progress.clone().wait_for(|_| false).await;
        self.status().last_error.map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Follower").field(&self.status()).finish()
    }
}
