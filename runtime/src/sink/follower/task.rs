//! The follower's task: stores each batch, and takes a rebuild through its phases.

use std::mem::replace;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::checkpoint::{Checkpoint, Phase};
use super::options::FollowOptions;
use super::pace::{HEARTBEAT, SYNC_INTERVAL};
use super::reader::{Batch, Reader, source_panicked};
use super::rebuild;
use super::source::Source;
use super::status::Progress;
use super::tracker::{Interruption, Tracker};
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::sink::amend::staging;
use crate::sink::block::insert::Insert;
use crate::sink::block::row_buffer::ChunkPool;
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::server::failure::{INCOMPATIBLE_COLUMNS, MISSING_OBJECT, has_code};
use crate::sink::server::retry::Backoff;
use crate::sink::write::delivery::Delivery;
use crate::sink::write::refused::find_refused_commit;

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
    let tracker = Tracker::new(&live.connection, &options, &progress);
    let mut task = Task { live: &live, options: &options, stop: stop.clone(), tracker };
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
        task.tracker.set_last_error(Some(error));
        let _ = timeout(SHUTDOWN_LIMIT, task.tracker.sync()).await;
    }
    task.tracker.set_last_error(outcome.as_ref().err());
}

struct Task<'a> {
    live: &'a Delivery,
    options: &'a FollowOptions,
    stop: watch::Receiver<bool>,
    tracker: Tracker<'a>,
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
                // If a table is gone, the next schema check creates it again or fails.
                let is_checked = self.live.connection.schema.options().ddl != DdlMode::None;
                checks_schema |= has_code(&error, MISSING_OBJECT);
                let may_recover =
                    has_code(&error, MISSING_OBJECT) && (is_checked || self.tracker.saved().phase != Phase::Following);
                if !error.is_transient() && !may_recover {
                    return Err(error);
                }
                self.tracker.note_retry(&error);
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
        if !self.tracker.load().await? {
            return Ok(self.tracker.checkpoints.create().await?);
        }

        let saved = self.tracker.saved().clone();
        if saved.generation < self.options.generation || saved.phase == Phase::RebuildDue {
            return self.start_rebuild().await;
        }
        if saved.phase == Phase::Following {
            return self.copy(self.live, source, wake_ups).await;
        }
        let staging = staging::of_run(live, &self.options.name, &saved.run)?;
        match (saved.phase, rebuild::has_tables(&staging).await?) {
            (Phase::Rebuilding, true) => self.copy(&Delivery::new(staging), source, wake_ups).await,
            (Phase::Rebuilding, false) => self.start_rebuild().await,
            (_, has_tables) => {
                if has_tables {
                    match rebuild::swap(live, &staging).await {
                        // The live tables were altered while the rebuild ran.
                        Err(error) if error.code() == Some(INCOMPATIBLE_COLUMNS) => return self.start_rebuild().await,
                        outcome => outcome?,
                    }
                    self.tracker.checkpoints.restart_others().await?;
                }
                rebuild::drop_tables(&staging).await?;
                self.tracker.save_phase(Phase::Following).await
            }
        }
    }

    async fn start_rebuild(&mut self) -> Result<(), Interruption> {
        let (live, name) = (&*self.live.connection, &self.options.name);
        let phase = if rebuild::is_needed(live).await? { Phase::Rebuilding } else { Phase::Following };
        let start = Checkpoint::start(self.options.generation, phase);
        // These are listed before the new run is saved, so that none of them can belong to a later rebuild.
        let mut abandoned = staging::existing(live, Some(name)).await?;
        if phase == Phase::Rebuilding {
            rebuild::create_tables(live, &staging::of_run(live, name, &start.run)?).await?;
        }
        let saved = self.tracker.start_over(start.clone()).await;
        if saved.is_err() {
            // The save may have applied all the same, and another instance may have gone on with the run.
            let is_in_use = self.tracker.checkpoints.load().await?.is_some_and(|(found, _)| found.run == start.run);
            abandoned = if is_in_use { Vec::new() } else { vec![staging::of_run(live, name, &start.run)?] };
        }
        for staging in abandoned {
            rebuild::drop_tables(&staging).await?;
        }
        saved
    }

    /// Copies the source until a shutdown or, in a rebuild, until the staging tables are up to date.
    async fn copy<T: 'static, S: Source<T>>(
        &mut self,
        delivery: &Delivery,
        source: &Arc<Mutex<S>>,
        wake_ups: &watch::Receiver<u64>,
    ) -> Result<(), Interruption> {
        let (sender, mut batches) = mpsc::channel(1);
        let pool = Arc::new(ChunkPool::default());
        let reader = Reader {
            source: Arc::clone(source),
            position: self.tracker.position(),
            with_history: delivery.has_history(),
            pool: Arc::clone(&pool),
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
                batch = batches.recv() => Some(batch.ok_or_else(source_panicked)?),
                () = sleep(SYNC_INTERVAL) => None,
            };
            let Some(batch) = batch else {
                if self.tracker.pace.is_save_due() {
                    self.tracker.sync().await?;
                }
                continue;
            };
            let batch = batch.await.map_err(|_| Error::new(ErrorKind::Stopped, "the runtime is shutting down"))?;
            self.store(delivery, &batch).await?;
            pool.reclaim(batch.rows);
            if batch.caught_up_with.is_some() {
                pool.free(usize::MAX);
            }
            if replace(&mut was_caught_up, batch.caught_up_with.is_some()) != was_caught_up {
                self.tracker.pace.make_save_due();
            }
            match (batch.error, batch.caught_up_with) {
                (Some(error), _) if error.is_transient() => self.tracker.note_retry(&error),
                (Some(error), _) => return Err(error.into()),
                (None, Some(_)) if self.tracker.saved().phase == Phase::Rebuilding => {
                    return self.finish_loading().await;
                }
                (None, Some(wake_up)) => self.tracker.note_caught_up(wake_up).await?,
                (None, None) => self.tracker.set_last_error(None),
            }
            self.tracker.sync_if_stale().await?;
        }
        self.tracker.sync().await
    }

    /// Retries each insert with its token for as long as it takes, and then moves the position.
    async fn store(&mut self, delivery: &Delivery, batch: &Batch) -> Result<(), Interruption> {
        let rows = batch.rows.rows();
        for insert in &batch.inserts {
            let mut backoff = Backoff::new();
            loop {
                match self.try_store(delivery, &rows, insert).await {
                    Err(Interruption::Failed(error)) if error.is_transient() => self.tracker.note_retry(&error),
                    outcome => break outcome?,
                }
                sleep(backoff.next_pause()).await;
            }
        }
        if let Some(position) = &batch.position {
            let newest = rows.iter().map(|row| UNIX_EPOCH + Duration::from_millis(row.millis.unsigned_abs())).max();
            self.tracker.advance(position, newest);
        }
        Ok(())
    }

    async fn try_store(&mut self, delivery: &Delivery, rows: &[Row<'_>], insert: &Insert) -> Result<(), Interruption> {
        self.tracker.before_insert().await?;
        match delivery.store(rows, insert).instrument(delivery.span(insert.positions.len())).await {
            Err(error) if !error.is_transient() && error.code().is_some() && !has_code(&error, MISSING_OBJECT) => {
                Err(find_refused_commit(delivery, &insert.rows(rows), error).await.into())
            }
            outcome => Ok(outcome?),
        }
    }

    async fn finish_loading(&mut self) -> Result<(), Interruption> {
        self.tracker.sync().await?;
        // After this wait, an instance of the old generation has seen the new generation and sent its last insert.
        sleep(2 * SYNC_INTERVAL).await;
        wait_for_running_inserts(&self.live.connection).await?;
        self.tracker.save_phase(Phase::Swapping).await
    }

    fn is_stopping(&self) -> bool {
        *self.stop.borrow() || self.stop.has_changed().is_err()
    }
}
