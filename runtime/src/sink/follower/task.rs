//! The follower's task: stores each batch, saves the position, and takes a rebuild through its phases.

use std::mem::replace;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::checkpoint::{Checkpoint, Checkpoints, Freshness, Phase};
use super::options::FollowOptions;
use super::reader::{Batch, Reader};
use super::rebuild;
use super::source::Source;
use super::status::Progress;
use crate::commit::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::sink::copy::wait_for_running_inserts;
use crate::sink::delivery::Delivery;
use crate::sink::failure::{INCOMPATIBLE_COLUMNS, MISSING_OBJECT, has_code};
use crate::sink::insert::Insert;
use crate::sink::refused::find_refused_commit;
use crate::sink::retry::Backoff;
use crate::sink::staging;

/// No insert starts later than this after the checkpoint was last seen to be ours.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);
/// How often a follower with nothing to save shows that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// How long a shutdown waits for the position to be saved.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn run<T: 'static, S: Source<T>>(
    live: Arc<Delivery>,
    source: S,
    options: FollowOptions,
    wake_ups: watch::Receiver<u64>,
    mut stop: watch::Receiver<bool>,
    progress: watch::Sender<Progress>,
) {
    let span = tracing::info_span!("clickhouse_sink.follow", name = options.name, generation = options.generation);
    let mut task = Task {
        checkpoints: Checkpoints { connection: &live.connection, name: &options.name },
        live: &live,
        options: &options,
        stop: stop.clone(),
        progress: &progress,
        saved: Checkpoint::start(0, Phase::Following),
        position: None,
        freshness: Freshness::default(),
        synced_at: Instant::now(),
        saved_at: None,
        has_unsynced_insert: false,
    };
    let give_up = async {
        let _ = stop.wait_for(|stop| *stop).await;
        sleep(SHUTDOWN_LIMIT).await;
    };
    let source = Arc::new(Mutex::new(source));
    let outcome = tokio::select! {
        outcome = task.run(&source, &wake_ups).instrument(span.clone()) => outcome,
        () = give_up => Ok(()),
    };
    if let Err(error) = &outcome {
        tracing::error!(parent: &span, %error, "the follower has stopped");
        live.connection.stats.update(|stats| stats.failures += 1);
        task.report(Some(error));
        let _ = timeout(SHUTDOWN_LIMIT, task.sync()).await;
    }
    task.report(outcome.as_ref().err());
}

/// Why a step did not go on.
enum Interruption {
    /// The checkpoint is no longer the one that this instance saw, so it starts over from the new one.
    CheckpointChanged,
    Failed(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Task<'a> {
    live: &'a Delivery,
    checkpoints: Checkpoints<'a>,
    options: &'a FollowOptions,
    stop: watch::Receiver<bool>,
    progress: &'a watch::Sender<Progress>,
    /// The checkpoint as it was last seen.
    saved: Checkpoint,
    /// The position up to which this instance has stored commits.
    position: Option<String>,
    freshness: Freshness,
    synced_at: Instant,
    /// When the row was last written. `None` if there is something new to write.
    saved_at: Option<Instant>,
    has_unsynced_insert: bool,
}

impl Task<'_> {
    /// Returns on shutdown, or with the error that stops the follower.
    async fn run<T: 'static, S: Source<T>>(
        &mut self,
        source: &Arc<Mutex<S>>,
        wake_ups: &watch::Receiver<u64>,
    ) -> Result<()> {
        let (mut backoff, mut checks_schema) = (Backoff::new(), true);
        while !self.is_stopping() {
            let started = Instant::now();
            let error = match self.run_phase(source, wake_ups, &mut checks_schema).await {
                Ok(()) => continue,
                Err(Interruption::CheckpointChanged) => None,
                Err(Interruption::Failed(error)) => Some(error),
            };
            if let Some(error) = error {
                // A table is gone. The check creates it again, or fails.
                let is_checked = self.live.connection.schema.options().ddl != DdlMode::None;
                checks_schema |= has_code(&error, MISSING_OBJECT);
                let may_recover =
                    has_code(&error, MISSING_OBJECT) && (is_checked || self.saved.phase != Phase::Following);
                if !error.is_transient() && !may_recover {
                    return Err(error);
                }
                self.note_retry(&error);
            }
            if started.elapsed() > HEARTBEAT {
                backoff = Backoff::new();
            }
            sleep(backoff.next_pause()).await;
        }
        Ok(())
    }

    /// Loads the checkpoint, and does the work of its phase.
    async fn run_phase<T: 'static, S: Source<T>>(
        &mut self,
        source: &Arc<Mutex<S>>,
        wake_ups: &watch::Receiver<u64>,
        checks_schema: &mut bool,
    ) -> Result<(), Interruption> {
        let live = &*self.live.connection;
        if *checks_schema && live.schema.options().ddl != DdlMode::None {
            self.live.monitor.check_without_waiting().await?;
        }
        *checks_schema = false;
        let Some((checkpoint, freshness)) = self.checkpoints.load().await? else {
            return Ok(self.checkpoints.create().await?);
        };
        self.refuse_newer_generation(&checkpoint).await?;
        self.freshness = Freshness { last_error: self.freshness.last_error.clone(), ..freshness };
        self.adopt(checkpoint);

        if self.saved.generation < self.options.generation || self.saved.phase == Phase::RebuildDue {
            return self.start_rebuild().await;
        }
        if self.saved.phase == Phase::Following {
            return self.copy(self.live, source, wake_ups).await;
        }
        let staging = staging::of_run(live, &self.options.name, &self.saved.run)?;
        match (self.saved.phase, rebuild::has_tables(&staging).await?) {
            (Phase::Rebuilding, true) => self.copy(&rebuild::delivery_to(staging), source, wake_ups).await,
            (Phase::Rebuilding, false) => self.start_rebuild().await,
            (_, has_tables) => {
                if has_tables {
                    match rebuild::swap(live, &staging).await {
                        // The live tables were altered while the rebuild ran.
                        Err(error) if error.code() == Some(INCOMPATIBLE_COLUMNS) => return self.start_rebuild().await,
                        outcome => outcome?,
                    }
                    self.checkpoints.restart_others().await?;
                }
                rebuild::drop_tables(&staging).await?;
                self.save(Checkpoint { phase: Phase::Following, ..self.saved.clone() }).await
            }
        }
    }

    async fn start_rebuild(&mut self) -> Result<(), Interruption> {
        let (live, name) = (&*self.live.connection, &self.options.name);
        let phase = if rebuild::is_needed(live).await? { Phase::Rebuilding } else { Phase::Following };
        let start = Checkpoint::start(self.options.generation, phase);
        // Listed before the checkpoint is ours, so that none can be a later rebuild's.
        let mut abandoned = staging::existing(live, Some(name)).await?;
        if phase == Phase::Rebuilding {
            rebuild::create_tables(live, &staging::of_run(live, name, &start.run)?).await?;
        }
        self.freshness.newest_commit_time = None;
        let saved = self.save(start.clone()).await;
        if saved.is_err() {
            // The save may have applied all the same, and another instance may have gone on with the run.
            let is_in_use = self.checkpoints.load().await?.is_some_and(|(found, _)| found.run == start.run);
            abandoned = if is_in_use { Vec::new() } else { vec![staging::of_run(live, name, &start.run)?] };
        }
        for staging in abandoned {
            rebuild::drop_tables(&staging).await?;
        }
        saved
    }

    /// Copies the source until a shutdown or, in a rebuild, until it has caught up.
    async fn copy<T: 'static, S: Source<T>>(
        &mut self,
        delivery: &Delivery,
        source: &Arc<Mutex<S>>,
        wake_ups: &watch::Receiver<u64>,
    ) -> Result<(), Interruption> {
        let (sender, mut batches) = mpsc::channel(1);
        let reader = Reader {
            source: Arc::clone(source),
            position: self.position.clone(),
            options: delivery.connection.schema.options().clone(),
            poll_interval: self.options.poll_interval,
            wake_ups: wake_ups.clone(),
            batches: sender,
        };
        // Dropping the set aborts the reader.
        let _reader = JoinSet::from_iter([reader.run().in_current_span()]);
        let mut was_caught_up = false;
        loop {
            let mut stop = self.stop.clone();
            let batch = tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop) => break,
                batch = batches.recv() => Some(batch.ok_or_else(|| Error::new(ErrorKind::EventStore, "the source panicked"))?),
                () = sleep(SYNC_INTERVAL) => None,
            };
            let Some(batch) = batch else {
                if self.is_save_due() {
                    self.sync().await?;
                }
                continue;
            };
            self.store(delivery, &batch).await?;
            if replace(&mut was_caught_up, batch.caught_up_with.is_some()) != was_caught_up {
                self.saved_at = None;
            }
            match (batch.error, batch.caught_up_with) {
                (Some(error), _) if error.is_transient() => self.note_retry(&error),
                (Some(error), _) => return Err(error.into()),
                (None, Some(_)) if self.saved.phase == Phase::Rebuilding => return self.finish_loading().await,
                (None, Some(wake_up)) => {
                    self.report(None);
                    self.freshness.caught_up_at = Some(SystemTime::now());
                    self.sync().await?;
                    self.progress.send_modify(|progress| progress.caught_up_with = wake_up);
                }
                (None, None) => self.report(None),
            }
            if self.synced_at.elapsed() > SYNC_INTERVAL {
                self.sync().await?;
            }
        }
        self.sync().await
    }

    /// Retries each insert with its token for as long as it takes, and then moves the position.
    async fn store(&mut self, delivery: &Delivery, batch: &Batch) -> Result<(), Interruption> {
        let rows = Vec::from_iter(&batch.rows);
        for insert in &batch.inserts {
            let mut backoff = Backoff::new();
            loop {
                match self.try_store(delivery, &rows, insert).await {
                    Err(Interruption::Failed(error)) if error.is_transient() => self.note_retry(&error),
                    outcome => break outcome?,
                }
                sleep(backoff.next_pause()).await;
            }
        }
        if batch.position.is_some() {
            let newest = rows.iter().map(|row| UNIX_EPOCH + Duration::from_millis(row.millis.unsigned_abs())).max();
            self.freshness.newest_commit_time = self.freshness.newest_commit_time.max(newest);
            (self.position, self.saved_at) = (batch.position.clone(), None);
        }
        Ok(())
    }

    async fn try_store(&mut self, delivery: &Delivery, rows: &[&Row], insert: &Insert) -> Result<(), Interruption> {
        if self.synced_at.elapsed() > SYNC_INTERVAL {
            self.sync().await?;
        }
        self.has_unsynced_insert = true;
        match delivery.store(rows, insert).instrument(delivery.span(insert.positions.len())).await {
            Err(error) if !error.is_transient() && error.code().is_some() && !has_code(&error, MISSING_OBJECT) => {
                Err(find_refused_commit(delivery, &insert.rows(rows), error).await.into())
            }
            outcome => Ok(outcome?),
        }
    }

    async fn finish_loading(&mut self) -> Result<(), Interruption> {
        self.sync().await?;
        // By then, an instance of the old generation has seen the new one, and its last insert has ended.
        sleep(2 * SYNC_INTERVAL).await;
        wait_for_running_inserts(&self.live.connection).await?;
        self.save(Checkpoint { phase: Phase::Swapping, ..self.saved.clone() }).await
    }

    /// Saves the position if there is anything to save, and makes sure that the checkpoint is still ours.
    async fn sync(&mut self) -> Result<(), Interruption> {
        if self.is_save_due() {
            return self.save(Checkpoint { position: self.position.clone(), ..self.saved.clone() }).await;
        }
        self.expect(self.saved.clone()).await
    }

    fn is_save_due(&self) -> bool {
        self.saved_at.is_none_or(|saved_at| saved_at.elapsed() > HEARTBEAT)
    }

    async fn save(&mut self, checkpoint: Checkpoint) -> Result<(), Interruption> {
        self.checkpoints.save(&self.saved, &checkpoint, &self.freshness).await?;
        self.expect(checkpoint).await?;
        self.saved_at = Some(Instant::now());
        Ok(())
    }

    async fn expect(&mut self, expected: Checkpoint) -> Result<(), Interruption> {
        let asked_at = Instant::now();
        let Some((found, _)) = self.checkpoints.load().await? else { return Err(Interruption::CheckpointChanged) };
        self.refuse_newer_generation(&found).await?;
        if found != expected {
            return Err(Interruption::CheckpointChanged);
        }
        self.adopt(found);
        self.synced_at = asked_at;
        Ok(())
    }

    fn adopt(&mut self, checkpoint: Checkpoint) {
        (self.position, self.has_unsynced_insert) = (checkpoint.position.clone(), false);
        self.progress.send_modify(|Progress { status, .. }| {
            status.position.clone_from(&checkpoint.position);
            status.is_rebuilding = checkpoint.phase != Phase::Following;
            status.newest_commit_time = self.freshness.newest_commit_time;
            status.caught_up_at = self.freshness.caught_up_at;
        });
        self.saved = checkpoint;
    }

    async fn refuse_newer_generation(&mut self, found: &Checkpoint) -> Result<()> {
        let (ours, theirs) = (self.options.generation, found.generation);
        if theirs <= ours {
            return Ok(());
        }
        if self.has_unsynced_insert && matches!(found.phase, Phase::Swapping | Phase::Following) {
            // Our last insert may have arrived after the rebuild's rows, so the rebuild must run again.
            self.checkpoints.save(found, &Checkpoint::start(theirs, Phase::RebuildDue), &Freshness::default()).await?;
        }
        self.has_unsynced_insert = false;
        let message = format!(
            "the tables are at generation {theirs}, and this follower is of generation {ours}: \
             run the newer release, or give this one a `generation` above {theirs} to rebuild with it"
        );
        Err(Error::new(ErrorKind::Stopped, message))
    }

    fn note_retry(&mut self, error: &Error) {
        tracing::warn!(%error, "trying again");
        self.live.connection.stats.update(|stats| stats.retries += 1);
        self.report(Some(error));
    }

    fn report(&mut self, error: Option<&Error>) {
        let text = error.map(Error::to_string).unwrap_or_default();
        if text != self.freshness.last_error {
            (self.freshness.last_error, self.saved_at) = (text, None);
        }
        self.progress.send_modify(|progress| progress.status.last_error = error.cloned());
    }

    fn is_stopping(&self) -> bool {
        *self.stop.borrow() || self.stop.has_changed().is_err()
    }
}
