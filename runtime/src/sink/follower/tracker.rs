//! Keeps one instance's position, its saved row and its published status in step.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::watch;
use tokio::time::Instant;

use super::audits::Audits;
use super::options::FollowOptions;
use super::pace::Pace;
use super::read::place;
use super::status::Progress;
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::block::insert::Insert;
use crate::sink::checkpoint::audit::{Finding, audit};
use crate::sink::checkpoint::row::{Checkpoint, Contents, Freshness, Phase, SavedRow};
use crate::sink::checkpoint::table::{Checkpoints, Step};
use crate::sink::server::connection::Connection;

/// How many commits of each insert are sampled: on one shard, and on several.
const SAMPLED_COMMITS: [usize; 2] = [2, 8];

/// After this many losses in a row on a server without replicas, reading the store again does not help.
const MAX_LOSSES: usize = 3;

/// Why the follower's loop was interrupted.
pub(super) enum Interruption {
    /// The row has changed, so this instance drops the commits that it has in hand, and loads the row again.
    CheckpointChanged {
        /// Whether the change may be an erasure's.
        may_be_erasure: bool,
    },
    Failed(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Tracker<'a> {
    pub(super) checkpoints: Checkpoints<'a>,
    generation: u32,
    progress: &'a watch::Sender<Progress>,
    /// The row as it was last seen.
    saved: Option<SavedRow>,
    /// What this instance saves next. Its position is the one up to which this instance has stored commits.
    own: Contents,
    pub(super) pace: Pace,
    pub(super) audits: Audits,
    /// Whether an insert was sent since the row was last read.
    has_inserted_since_read: bool,
}

impl<'a> Tracker<'a> {
    pub(super) fn new(
        connection: &'a Connection,
        options: &'a FollowOptions,
        progress: &'a watch::Sender<Progress>,
    ) -> Self {
        Self {
            checkpoints: Checkpoints { connection, name: &options.name },
            generation: options.generation,
            progress,
            saved: None,
            own: Contents::start(0, Phase::Following),
            pace: Pace::new(options.heartbeat),
            audits: Audits::default(),
            has_inserted_since_read: false,
        }
    }

    pub(super) fn checkpoint(&self) -> &Checkpoint {
        &self.own.checkpoint
    }

    pub(super) fn has_loaded(&self) -> bool {
        self.saved.is_some()
    }

    fn saved(&self) -> Result<&SavedRow, Interruption> {
        self.saved.as_ref().ok_or(Interruption::CheckpointChanged { may_be_erasure: false })
    }

    /// Goes on from the saved row. Returns whether the table has a row.
    pub(super) async fn load(&mut self) -> Result<bool> {
        let asked_at = Instant::now();
        let Some(row) = self.checkpoints.load().await? else { return Ok(false) };
        self.refuse_newer_generation(&row).await?;
        let last_error = self.own.freshness.last_error.clone();
        self.own = row.contents.clone();
        self.own.freshness = Freshness { last_error, has_stopped: false, ..self.own.freshness };
        self.adopt(row, asked_at);
        Ok(true)
    }

    /// Saves a new run, which reads the store from its start.
    pub(super) async fn start_over(&mut self, mut start: Contents) -> Result<(), Interruption> {
        start.freshness = Freshness { newest_commit_time: None, ..self.own.freshness.clone() };
        self.save(start, Step::NewRun).await
    }

    pub(super) async fn save_phase(&mut self, phase: Phase) -> Result<(), Interruption> {
        let mut contents = self.own.clone();
        contents.checkpoint.phase = phase;
        self.audits.make_due();
        self.save(contents, Step::Phase).await
    }

    pub(super) async fn restart_others(&self) -> Result<(), Interruption> {
        Ok(self.checkpoints.restart_others(self.saved()?).await?)
    }

    /// Saves the position for the last time. If the row has changed meanwhile, it saves only the stop.
    pub(super) async fn save_stop(&mut self) -> Result<()> {
        loop {
            self.own.freshness.has_stopped = true;
            match self.save(self.own.clone(), Step::Position).await {
                Err(Interruption::Failed(error)) => return Err(error),
                Err(Interruption::CheckpointChanged { .. }) if self.has_loaded() && self.load().await? => {}
                _ => return Ok(()),
            }
        }
    }

    pub(super) async fn before_insert(&mut self) -> Result<(), Interruption> {
        if self.pace.is_sync_due() {
            self.sync().await?;
        }
        self.has_inserted_since_read = true;
        Ok(())
    }

    /// Notes that these inserts are stored, and with them all commits up to this position.
    pub(super) fn advance(&mut self, position: &str, rows: &[Row<'_>], inserts: &[Insert]) {
        let (schema, own) = (&self.checkpoints.connection.schema, &mut self.own);
        let count = SAMPLED_COMMITS[usize::from(schema.options().topology.shards.is_some())];
        let before = own.checkpoint.position.replace(position.to_owned());
        for insert in inserts {
            own.samples.add(before.as_deref(), rows, &insert.positions, count, schema.table_kinds());
            self.audits.note_insert();
        }
        let newest = rows.iter().map(|row| UNIX_EPOCH + Duration::from_millis(row.millis.unsigned_abs())).max();
        own.freshness.newest_commit_time = own.freshness.newest_commit_time.max(newest);
        if own.checkpoint.phase == Phase::Rebuilding {
            self.progress.send_modify(|progress| progress.status.rebuilt_commits += rows.len() as u64);
        }
        self.pace.make_save_due();
    }

    /// Notes how many commits the staging tables and the live tables have.
    pub(super) fn note_rebuild(&self, staged: u64, live: u64) {
        self.progress.send_modify(|Progress { status, .. }| {
            (status.rebuilt_commits, status.commits_to_rebuild) = (staged, live)
        });
    }

    pub(super) fn note_failure(&self) {
        self.progress.send_modify(|progress| progress.status.failures += 1);
    }

    /// Notes that all that the source has is stored.
    pub(super) fn note_caught_up(&mut self) {
        if !self.audits.is_lagging {
            let now = Some(SystemTime::now());
            self.own.freshness.caught_up_at = now;
            self.progress.send_modify(|progress| progress.status.caught_up_at = now);
        }
    }

    /// Whether the callers of `caught_up` up to this one have returned.
    pub(super) fn has_released(&self, wait: u64) -> bool {
        self.progress.borrow().caught_up_with >= wait
    }

    pub(super) fn release(&self, wait: u64) {
        self.progress.send_modify(|progress| progress.caught_up_with = wait);
    }

    /// Returns whether every running replica has the commits up to the position. If commits are lost, it sets the
    /// position back and interrupts the follower.
    pub(super) async fn audit(&mut self, tables: &Connection) -> Result<bool, Interruption> {
        let finding = audit(tables, &mut self.own.samples).await?;
        if let Finding::Lost(sample) = finding {
            self.rewind(sample).await?;
            return Err(Interruption::CheckpointChanged { may_be_erasure: false });
        }
        let (was_lagging, is_lagging) = (self.audits.is_lagging, finding == Finding::Lagging);
        self.audits.note_audit(is_lagging);
        if is_lagging {
            self.note_retry(&replica_lags());
        } else if was_lagging {
            self.clear_last_error();
        }
        Ok(!is_lagging)
    }

    async fn rewind(&mut self, lost_sample: usize) -> Result<(), Interruption> {
        let is_replicated = self.checkpoints.connection.is_replicated();
        let mut contents = self.own.clone();
        contents.checkpoint.position = contents.samples.rewind(lost_sample);
        contents.freshness.caught_up_at = None;
        contents.freshness.newest_commit_time.take_if(|_| contents.checkpoint.position.is_none());
        // Replicas would wait for ever for the lost parts of a staging table, so the rebuild takes new tables.
        if contents.checkpoint.phase == Phase::Swapping
            || contents.checkpoint.phase == Phase::Rebuilding && is_replicated
        {
            contents.checkpoint.phase = Phase::RebuildDue;
        }
        let place = place(contents.checkpoint.position.as_deref());
        let message = format!("the tables have lost commits that were stored: reading the store again {place}");
        contents.freshness.last_error.clone_from(&message);
        self.save(contents, Step::Rewind).await?;
        let loss = Error::new(ErrorKind::Unavailable, message);
        self.note_retry(&loss);
        self.audits.make_due();
        self.audits.losses.truncate(MAX_LOSSES);
        self.audits.losses.push(loss);
        if self.audits.losses.len() > MAX_LOSSES && !is_replicated {
            let message = "the tables do not show the commits that the follower stores, however often it stores them: \
                           check for a missing materialized view, a row policy, or a job that deletes rows";
            return Err(Error::new(ErrorKind::Rejected, message).into());
        }
        Ok(())
    }

    /// Saves the position if there is anything to save, and makes sure that nothing else changed the row.
    pub(super) async fn sync(&mut self) -> Result<(), Interruption> {
        if self.pace.is_save_due() {
            return self.save(self.own.clone(), Step::Position).await;
        }
        let (saved, asked_at) = (self.saved()?, Instant::now());
        let (expected, version) = (saved.contents.checkpoint.clone(), saved.version);
        let found = self.checkpoints.load_since(version).await?;
        self.verify(found, &expected, version, asked_at).await
    }

    async fn save(&mut self, contents: Contents, step: Step) -> Result<(), Interruption> {
        let (saved, asked_at) = (self.saved()?, Instant::now());
        let version = saved.version_after(step, contents.checkpoint.generation);
        let found = self.checkpoints.save(saved, &contents, step).await?;
        self.verify(found, &contents.checkpoint, version, asked_at).await?;
        self.own = contents;
        self.pace.note_save();
        self.publish();
        Ok(())
    }

    /// Interrupts the follower unless the row that was found has the expected checkpoint, and about that version.
    async fn verify(
        &mut self,
        found: Option<SavedRow>,
        expected: &Checkpoint,
        version: u64,
        asked_at: Instant,
    ) -> Result<(), Interruption> {
        let Some(found) = found else { return Err(Interruption::CheckpointChanged { may_be_erasure: false }) };
        self.refuse_newer_generation(&found).await?;
        let may_be_erasure = found.has_jumped_since(version);
        if found.version < version {
            // The database is back in an earlier state.
            self.audits.make_due();
        }
        if may_be_erasure || found.version < version || found.contents.checkpoint != *expected {
            return Err(Interruption::CheckpointChanged { may_be_erasure });
        }
        self.adopt(found, asked_at);
        Ok(())
    }

    fn adopt(&mut self, row: SavedRow, asked_at: Instant) {
        if row.contents.freshness.has_stopped {
            // Another instance has stopped, and the row must say that this instance has not.
            self.pace.make_save_due();
        }
        self.has_inserted_since_read = false;
        self.pace.note_sync(asked_at);
        self.audits.note_sizes(row.table_sizes);
        self.saved = Some(row);
        self.publish();
    }

    fn publish(&self) {
        let Some(SavedRow { contents: Contents { checkpoint, freshness, .. }, .. }) = &self.saved else { return };
        self.progress.send_modify(|Progress { status, .. }| {
            status.position.clone_from(&checkpoint.position);
            status.is_rebuilding = checkpoint.phase != Phase::Following;
            if !status.is_rebuilding {
                (status.rebuilt_commits, status.commits_to_rebuild) = (0, 0);
            }
            status.newest_commit_time = freshness.newest_commit_time;
            status.caught_up_at = self.own.freshness.caught_up_at;
        });
    }

    /// Fails if a newer generation has taken over. If this instance may have spoilt the rebuild, it makes another due.
    async fn refuse_newer_generation(&mut self, found: &SavedRow) -> Result<()> {
        let Checkpoint { generation: theirs, phase, .. } = found.contents.checkpoint;
        let ours = self.generation;
        if theirs <= ours {
            return Ok(());
        }
        if self.has_inserted_since_read && matches!(phase, Phase::Swapping | Phase::Following) {
            // This instance's last insert may have arrived after the rebuild's rows, so the rebuild must run again.
            self.checkpoints.save(found, &Contents::start(theirs, Phase::RebuildDue), Step::NewRun).await?;
        }
        self.has_inserted_since_read = false;
        let message = format!(
            "the tables are at generation {theirs}, and this follower is of generation {ours}: \
             run the newer release, or give this follower a `generation` above {theirs} to rebuild with it"
        );
        Err(Error::new(ErrorKind::Stopped, message))
    }

    pub(super) fn note_retry(&mut self, error: &Error) {
        tracing::warn!(%error, "trying again");
        self.checkpoints.connection.stats.update(|stats| stats.retries += 1);
        self.note_failure();
        self.set_last_error(Some(error));
    }

    /// Notes that the follower has got further. A replica's lag or a loss stays the last error while it lasts.
    pub(super) fn clear_last_error(&mut self) {
        let lasting = self.audits.is_lagging.then(replica_lags).or_else(|| self.audits.losses.last().cloned());
        self.set_last_error(lasting.as_ref());
    }

    pub(super) fn last_error(&self) -> Option<Error> {
        self.progress.borrow().status.last_error.clone()
    }

    /// Sets or clears the last error, in the status and for the next save.
    pub(super) fn set_last_error(&mut self, error: Option<&Error>) {
        let text = error.map(Error::to_string).unwrap_or_default();
        if text != self.own.freshness.last_error {
            self.own.freshness.last_error = text;
            self.pace.make_save_due();
        }
        self.progress.send_modify(|progress| progress.status.last_error = error.cloned());
    }
}

pub(super) fn replica_lags() -> Error {
    let message = "a replica lacks commits that another replica has: see `system.replication_queue` on each replica";
    Error::new(ErrorKind::Unavailable, message)
}
