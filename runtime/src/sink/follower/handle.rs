//! The follower's public handle.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::sleep;

use super::folded_rows::FoldedRows;
use super::options::FollowOptions;
use super::source::Source;
use super::status::{FollowerStatus, Progress};
use super::task::{self, Shared};
use crate::error::{Error, ErrorKind, Result};
use crate::sink::server::connection::Connection;
use crate::sink::write::delivery::Delivery;

/// How often `caught_up` asks again while it waits for another instance's recheck.
const ASK_AGAIN: Duration = Duration::from_millis(250);

/// A background task that copies a [`Source`] into the tables. Clones share it, and it shuts down when the
/// last clone is dropped.
///
/// It waits out an outage of the store or of ClickHouse, however long. Its position is saved in ClickHouse,
/// and only once the commits before it are stored. If the tables lose commits, it reads the store again. The follower
/// of a [`FoldSource`](crate::FoldSource) also rechecks the tables, and rewrites the commits that differ from its fold.
///
/// It gathers whole pages into a batch, until the batch has 32 MiB or 30,000 commits for each of its months, or has
/// waited half a second for more. A batch of several months waits for up to two seconds. The follower reads on while a
/// batch is being stored, and holds at most three batches.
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
    connection: Arc<Connection>,
    shared: Shared,
    stop: watch::Sender<bool>,
    progress: watch::Receiver<Progress>,
}

impl Follower {
    /// `state_name` tells two folds in one program apart.
    pub(in crate::sink) fn start<T: 'static>(
        delivery: Arc<Delivery>,
        source: impl Source<T>,
        options: FollowOptions,
        state_name: &'static str,
    ) -> Result<Self> {
        options.check()?;
        let (connection, shared, stop) =
            (Arc::clone(&delivery.connection), Shared::default(), watch::Sender::new(false));
        let (reporter, progress) = watch::channel(Progress::default());
        #[cfg(feature = "metrics")]
        super::meters::report(&delivery.connection.schema, &options.name, progress.clone(), shared.board.clone());
        let is_running = Arc::clone(&delivery.connection.followers);
        let task = match source.__folder() {
            Some(folder) => {
                connection.expect_fold();
                let rows = FoldedRows { folder: folder.fork(), states: shared.states.clone() };
                let sources = (rows, Some((folder, state_name)));
                task::run(delivery, sources, options, shared.clone(), stop.subscribe(), reporter).boxed()
            }
            None => task::run(delivery, (source, None), options, shared.clone(), stop.subscribe(), reporter).boxed(),
        };
        tokio::spawn(async move {
            let _is_running = is_running;
            task.await;
        });
        Ok(Self { connection, shared, stop, progress })
    }

    /// Makes the follower read before its next poll: now, or 600 ms after it last found commits. This does not wait,
    /// so every command can call it.
    pub fn wake(&self) {
        self.shared.wake_ups.wake();
    }

    /// Waits until all that the source has at this call is stored on every running replica, and any rebuild is
    /// complete. During an outage, or while a replica lags, the call keeps waiting. So wrap it in a time-out if you
    /// need a limit.
    ///
    /// For a fold, it also waits for the first second of the recheck after a start, and for the whole round if the
    /// views have changed or the recheck has found a difference.
    ///
    /// # Errors
    ///
    /// The error that stopped the follower, or [`ErrorKind::Stopped`] if it was shut down. For a fold, also while a
    /// stream is parked, the tables lack an aggregate, or the recheck cannot mend a commit. The follower then goes on.
    pub async fn caught_up(&self) -> Result<()> {
        let (board, mut first_look) = (&self.shared.board, None);
        let work = async {
            loop {
                self.all_stored().await;
                if let Some(outcome) = board.outcome(&mut first_look).await {
                    // The row must say the same.
                    if board.read(|state| state.is_save_due || state.is_saving) {
                        self.all_stored().await;
                    }
                    return outcome;
                }
                sleep(ASK_AGAIN).await;
            }
        };
        self.unless_ended(work).await
    }

    /// Waits until this version of an aggregate is stored on every running replica, so that a query sees it. Pass `""`
    /// for an aggregate without a tenant. It waits for nothing else, and so is the fast way to read your own write.
    ///
    /// It keeps waiting during an outage, and while the source does not have the version. So wrap it in a time-out if
    /// you need a limit.
    ///
    /// ```no_run
    /// # async fn run(follower: clickhouse_sink::Follower) -> clickhouse_sink::Result<()> {
    /// follower.reached("acme", "order-1", 7).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the follower has ended, or the aggregate's stream is parked before that version.
    pub async fn reached(&self, tenant_id: &str, aggregate_id: &str, version: u64) -> Result<()> {
        let Shared { wake_ups, waiters, board, .. } = &self.shared;
        self.unless_ended(waiters.wait(&self.connection, wake_ups, board, (tenant_id, aggregate_id, version))).await
    }

    /// Returns once all that the source has now is stored, and an audit has shown that.
    async fn all_stored(&self) {
        let wait = self.shared.wake_ups.start_audited_wait();
        if self.progress.clone().wait_for(|progress| progress.caught_up_with >= wait).await.is_err() {
            std::future::pending().await
        }
    }

    async fn unless_ended(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let shut_down = || Error::new(ErrorKind::Stopped, "the follower has shut down");
        tokio::select! {
            biased;
            outcome = work => outcome,
            error = self.ended() => Err(error.unwrap_or_else(shut_down)),
        }
    }

    /// Returns when the task drops its end of the channel, with the error that has stopped the task.
    pub(in crate::sink) async fn ended(&self) -> Option<Error> {
        let _ = self.progress.clone().wait_for(|_| false).await;
        self.status().last_error
    }

    /// The follower's position, freshness and last error, and how far a fold's recheck has come.
    pub fn status(&self) -> FollowerStatus {
        let has_stopped = self.progress.has_changed().is_err();
        let status = FollowerStatus { has_stopped, ..self.progress.borrow().status.clone() };
        self.shared.board.read(|state| state.add_to(status))
    }

    /// Whether a fold's recheck has had its first look at the tables, and knows of no difference.
    pub(in crate::sink) fn is_settled(&self) -> bool {
        self.shared.board.read(|state| state.is_settled())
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
        self.ended().await.map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Follower").field(&self.status()).finish()
    }
}
