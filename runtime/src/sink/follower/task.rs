//! The follower's task: takes the follower through its phases, and decides which errors stop it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::copy::Copying;
use super::options::FollowOptions;
use super::reader::Reader;
use super::rebuild::Rebuild;
use super::reporter::Reporter;
use super::source::Source;
use super::status::Progress;
use super::store::Storer;
use super::tracker::{Interruption, Tracker};
use super::wake_ups::WakeUps;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::sink::checkpoint::row::Phase;
use crate::sink::server::failure::{MISSING_OBJECT, SCHEMA_NOT_THERE, has_code};
use crate::sink::server::retry::Backoff;
use crate::sink::write::delivery::Delivery;

/// How long a shutdown waits for the work that is under way, and then for the position to be saved.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);

/// After a phase that has run for this long, the pauses start short again.
const STEADY_RUN: Duration = Duration::from_secs(10);

pub(super) async fn run<T: 'static, S: Source<T>>(
    live: Arc<Delivery>,
    source: S,
    options: FollowOptions,
    wake_ups: WakeUps,
    mut stop: watch::Receiver<bool>,
    progress: watch::Sender<Progress>,
) {
    let span = tracing::info_span!("clickhouse_sink.follow", name = options.name, generation = options.generation);
    let reader = Reader {
        source: Arc::new(Mutex::new(source)),
        format: Arc::clone(&live.connection.format),
        poll_interval: options.poll_interval,
        timeout: live.connection.timeout(),
        wake_ups,
    };
    let mut task = Task {
        live: &live,
        generation: options.generation,
        tracker: Tracker::new(&live.connection, &options, Reporter(progress)),
        reader,
        storer: Storer::default(),
        stop: stop.clone(),
        rebuild: Rebuild::new(&live.connection, &options),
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
    live: &'a Delivery,
    generation: u32,
    tracker: Tracker<'a>,
    reader: Reader<S>,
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
            match self.run_phase().await {
                Ok(()) => continue,
                Err(Interruption::PossibleErasure | Interruption::RowChanged) => {}
                Err(Interruption::Failed(error)) if self.may_pass(&error) => {
                    // If a table is gone, the next schema check creates it again or fails.
                    self.checks_schema |= has_code(&error, MISSING_OBJECT);
                    self.tracker.audits.make_due();
                    self.tracker.note_retry(&error);
                    // The row may be within reach although the failed step's tables are not.
                    if self.tracker.pace.is_save_due() {
                        let _ = self.tracker.sync().await;
                    }
                }
                Err(Interruption::Failed(error)) => return Err(error),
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
        if !tracker.load().await? {
            return Ok(tracker.checkpoints.create().await?);
        }
        match tracker.checkpoint().phase {
            _ if tracker.checkpoint().generation < self.generation => rebuild.start(tracker).await,
            Phase::RebuildDue => rebuild.start(tracker).await,
            Phase::Following => {
                rebuild.drop_leftovers(tracker).await;
                self.copy_into(live).await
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
        Copying::new(tracker, storer, tables).run(|position| reader.start(position), stop).await
    }

    /// Saves the position and the stop. A shutdown that leaves a batch unstored or the position unsaved is an error.
    async fn end(&mut self, mut outcome: Result<()>) -> Result<()> {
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
