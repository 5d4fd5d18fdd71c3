//! The follower's task: takes the follower through its phases, and decides which errors stop it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::copy::Copying;
use super::folded_rows::CachedStates;
use super::interruption::Interruption;
use super::options::FollowOptions;
use super::reached::Waiters;
use super::reader::Reader;
use super::rebuild::Rebuild;
use super::recheck;
use super::recheck::board::Board;
use super::recheck::duty::{Duty, Role};
use super::recheck::reconcile::Reconciler;
use super::reporter::Reporter;
use super::source::Source;
use super::standby::{REBUILD_POLL, Standby, TICK, is_abandoned};
use super::status::Progress;
use super::store::Storer;
use super::tracker::Tracker;
use super::wake_ups::WakeUps;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::sink::checkpoint::row::{Checkpoint, Phase};
use crate::sink::checkpoint::version::{Change, Since};
use crate::sink::fold::folder::Folder;
use crate::sink::monitor::live_views::{LiveViews, restore_views};
use crate::sink::server::failure::{MISSING_OBJECT, SCHEMA_NOT_THERE, has_code};
use crate::sink::server::retry::Backoff;
use crate::sink::write::delivery::Delivery;

/// How long a shutdown waits for the work that is under way, and then for the position to be saved.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);

/// After a phase that has run for this long, the pauses start short again.
const STEADY_RUN: Duration = Duration::from_secs(10);

/// What the task shares with the follower's handle.
#[derive(Clone, Default)]
pub(super) struct Shared {
    pub(super) wake_ups: WakeUps,
    pub(super) waiters: Waiters,
    pub(super) board: Board,
    pub(super) states: CachedStates,
}

/// `fold` has a further reader of the source and the name of its state's type, if the source is a fold.
pub(super) async fn run<T: 'static, S: Source<T>>(
    live: Arc<Delivery>,
    (source, fold): (S, Option<(Folder, &'static str)>),
    options: FollowOptions,
    Shared { wake_ups, waiters, board, states }: Shared,
    mut stop: watch::Receiver<bool>,
    progress: watch::Sender<Progress>,
) {
    let span = tracing::info_span!("clickhouse_sink.follow", name = options.name, generation = options.generation);
    let reader = Reader {
        source: Arc::new(Mutex::new(source)),
        format: Arc::clone(live.connection.format()),
        poll_interval: options.poll_interval,
        timeout: live.connection.timeout(),
        wake_ups,
        states,
    };
    let mut tracker = Tracker::new(&live.connection, &options, Reporter(progress), board.clone());
    if let Some((_, state)) = &fold {
        let program = recheck::program::id().await;
        tracker.duty = Some(Duty::new(&live.connection.schema, [state, &program], &options, board));
    }
    let mut task = Task {
        live: &live,
        options: &options,
        tracker,
        reader,
        folder: fold.map(|(folder, _)| folder),
        recheck: JoinSet::new(),
        storer: Storer::new(waiters),
        stop: stop.clone(),
        rebuild: Rebuild::new(&live, &options),
        checks_schema: true,
    };
    let give_up = async {
        let _ = stop.wait_for(|stop| *stop).await;
        sleep(SHUTDOWN_LIMIT).await;
    };
    let outcome = tokio::select! {
        outcome = task.run().instrument(span.clone()) => outcome,
        () = give_up => Ok(()),
    };
    let outcome = task.end(outcome).instrument(span.clone()).await;
    if let Err(error) = &outcome {
        tracing::error!(parent: &span, %error, "the follower has stopped");
        live.connection.stats.update(|stats| stats.failures += 1);
        task.tracker.reporter.count_failure();
    }
    task.tracker.set_last_error(outcome.as_ref().err());
}

struct Task<'a, S> {
    live: &'a Arc<Delivery>,
    options: &'a FollowOptions,
    tracker: Tracker<'a>,
    reader: Reader<S>,
    /// It is there if the source is a fold.
    folder: Option<Folder>,
    /// The recheck's task, while this instance has the lease.
    recheck: JoinSet<()>,
    storer: Storer,
    stop: watch::Receiver<bool>,
    rebuild: Rebuild<'a>,
    /// Whether the next phase starts with a check of the schema.
    checks_schema: bool,
}

impl<S> Task<'_, S> {
    /// Returns on shutdown, or with the error that stops the follower.
    async fn run<T: 'static>(&mut self) -> Result<()>
    where
        S: Source<T>,
    {
        let mut backoff = Backoff::new();
        while !self.is_stopping() || self.storer.has_late_batch() {
            let started = Instant::now();
            let outcome = self.run_phase().await;
            if !matches!(outcome, Err(Interruption::PositionMoved)) {
                self.reader.states.mark_outdated();
            }
            match outcome {
                Ok(()) => continue,
                Err(Interruption::PossibleErasure | Interruption::PositionMoved | Interruption::RowChanged) => {}
                Err(Interruption::Failed(error)) if self.may_pass(&error) => {
                    // If a table is gone, the next schema check creates it again or fails.
                    self.checks_schema |= has_code(&error, MISSING_OBJECT);
                    self.tracker.audits.make_due();
                    self.tracker.note_retry(&error);
                    // The row may be within reach although the failed step's tables are not.
                    if self.tracker.is_save_due() {
                        let _ = self.tracker.sync().await;
                    }
                }
                Err(Interruption::Failed(error) | Interruption::Refused(error)) => return Err(error),
            }
            if started.elapsed() > STEADY_RUN {
                backoff = Backoff::new();
            }
            sleep(backoff.next_pause()).await;
        }
        Ok(())
    }

    fn is_stopping(&self) -> bool {
        *self.stop.borrow() || self.stop.has_changed().is_err()
    }

    fn may_pass(&self, error: &Error) -> bool {
        let live = &self.live.connection;
        let may_be_recreated =
            live.schema.options().ddl != DdlMode::None || self.tracker.checkpoint().phase != Phase::Following;
        // Once the schema was in order, these are signs that only a new or empty replica is within reach.
        let is_from_empty_replica = live.is_replicated()
            && self.tracker.has_loaded()
            && (matches!(error.kind(), ErrorKind::Drift | ErrorKind::Options) || has_code(error, SCHEMA_NOT_THERE));
        error.is_transient() || has_code(error, MISSING_OBJECT) && may_be_recreated || is_from_empty_replica
    }

    /// Loads the checkpoint, and does the work of its phase.
    async fn run_phase<T: 'static>(&mut self) -> Result<(), Interruption>
    where
        S: Source<T>,
    {
        let live = self.live;
        if self.checks_schema && live.connection.schema.options().ddl != DdlMode::None {
            live.monitor.check_without_waiting().await?;
        }
        self.checks_schema = false;
        self.storer.undo_late_batch(&self.reader, &mut self.tracker, live).await?;
        if self.is_stopping() {
            return Ok(());
        }
        let Self { tracker, rebuild, .. } = self;
        let seen = tracker.version();
        if !tracker.load().await? {
            return Ok(tracker.checkpoints.create().await?);
        }
        if tracker.version().zip(seen).is_none_or(|(version, seen)| version.since(seen) != Since::OnlyPositions) {
            self.reader.states.mark_outdated();
        }
        let Checkpoint { generation, phase, .. } = *tracker.checkpoint();
        tracker.reporter.set_standing_by(tracker.is_standing_by());
        if (generation, phase) != (self.options.generation, Phase::Following) {
            self.recheck.shutdown().await;
            tracker.duty.iter_mut().for_each(Duty::resign);
        }
        match phase {
            _ if generation < self.options.generation => rebuild.start(tracker).await,
            _ if generation > self.options.generation && is_abandoned(tracker, self.options.heartbeat) => {
                rebuild.abandon(tracker).await
            }
            _ if generation > self.options.generation => {
                self.pause(REBUILD_POLL).await;
                Ok(())
            }
            Phase::RebuildDue => rebuild.start(tracker).await,
            Phase::Following => {
                rebuild.drop_leftovers(tracker).await;
                self.take_role().await?;
                if self.tracker.is_standing_by() { self.stand_by().await } else { self.copy_into(live).await }
            }
            Phase::Rebuilding => {
                let Some(staging) = rebuild.staging(tracker).await? else { return rebuild.start(tracker).await };
                self.copy_into(&Delivery::new(staging, Arc::clone(&live.erasures))).await?;
                if self.is_stopping() { Ok(()) } else { self.rebuild.finish_loading(&mut self.tracker).await }
            }
            Phase::Swapping => rebuild.swap(tracker).await,
        }
    }

    async fn copy_into<T: 'static>(&mut self, tables: &Delivery) -> Result<(), Interruption>
    where
        S: Source<T>,
    {
        let Self { tracker, storer, reader, stop, .. } = self;
        Copying::new(tracker, storer, tables, &reader.wake_ups).run(|position| reader.start(position), stop).await
    }

    /// For a fold, takes the lease and starts the recheck, or leaves both to another instance.
    async fn take_role(&mut self) -> Result<(), Interruption> {
        let (live, tracker) = (self.live, &mut self.tracker);
        let (Some(duty), Some(folder)) = (&mut tracker.duty, &self.folder) else { return Ok(()) };
        if duty.views.is_none() {
            duty.views = Some(LiveViews::read(&live.connection).await?);
        }
        // The lease is one name's, and the views are shared by the followers of every name.
        if duty.other_views.are_overdue() && tracker.checkpoints.has_rival(&duty.own_views).await? {
            duty.other_views.postpone(self.options.heartbeat);
        }
        let role = duty.take_role();
        tracker.reporter.set_standing_by(role == Role::Standby);
        if role != Role::Holder {
            self.recheck.shutdown().await;
        }
        if role == Role::Claimant {
            tracker.audits.make_due();
            tracker.save(tracker.own.clone(), Change::Claim).await?;
        }
        let (Some(duty), Some(row)) = (&mut tracker.duty, &tracker.saved) else { return Ok(()) };
        if duty.take_role() == Role::Holder && self.recheck.is_empty() {
            let may_restore = live.connection.schema.options().ddl == DdlMode::Auto
                && !tracker.checkpoints.has_rival(&duty.own_views).await?;
            if may_restore && restore_views(&live.connection).await? {
                duty.hurry();
                // This creates the views that the newer release has dropped.
                live.monitor.check_without_waiting().await?;
            }
            let (board, wake_ups) = (tracker.board.clone(), self.reader.wake_ups.clone());
            let reconciler =
                Reconciler::new(Arc::clone(live), folder.fork(), board, wake_ups, &self.options.name, row.version);
            self.recheck
                .spawn(recheck::task::run(reconciler, duty.start, self.options.recheck_interval).in_current_span());
        }
        Ok(())
    }

    /// Returns on shutdown, and once the newer release is gone.
    async fn stand_by(&mut self) -> Result<(), Interruption> {
        let (Some(mut log), mut standby) = (self.folder.as_ref().map(Folder::fork), Standby::default()) else {
            return Ok(());
        };
        let checkpoint = self.tracker.checkpoint().clone();
        while !self.is_stopping() && !self.tracker.must_change_role() && self.tracker.checkpoint().run == checkpoint.run
        {
            standby.look(&mut self.tracker, &mut log, &self.reader.wake_ups).await?;
            self.tracker.clear_last_error();
            self.pause(TICK).await;
        }
        Ok(())
    }

    async fn pause(&mut self, time: Duration) {
        let _ = timeout(time, self.stop.wait_for(|stop| *stop)).await;
    }

    /// Saves the position and the stop. A shutdown that leaves a batch unstored or the position unsaved is an error.
    async fn end(&mut self, mut outcome: Result<()>) -> Result<()> {
        self.recheck.shutdown().await;
        let unfinished = |what: &str, cause: Option<Error>| {
            let cause = cause.map_or_else(|| "ClickHouse did not answer".to_owned(), |cause| cause.to_string());
            let message =
                format!("the follower shut down before it could {what}, so its next start does that: {cause}");
            Err(Error::new(ErrorKind::Unavailable, message))
        };
        let last_error = self.tracker.reporter.last_error();
        if outcome.is_ok() && (self.storer.has_unstored_batch || !self.tracker.has_loaded() && last_error.is_some()) {
            outcome = unfinished("store the source's commits", last_error);
        }
        if self.storer.has_late_batch() {
            let advice = "The follower's last insert may have arrived after an erasure: repeat the latest erasures.";
            let stopped = || Error::new(ErrorKind::Stopped, "the follower has shut down");
            outcome = Err(outcome.err().unwrap_or_else(stopped).with_advice(advice));
        }
        self.tracker.set_last_error(outcome.as_ref().err());
        match timeout(SHUTDOWN_LIMIT, self.tracker.save_stop()).await {
            Ok(Ok(())) => outcome,
            // A newer generation has taken the row over.
            Ok(Err(error)) if error.kind() == ErrorKind::Stopped => outcome,
            failure => outcome.and(unfinished("save its position", failure.ok().and_then(Result::err))),
        }
    }
}
