//! Keeps one instance's position, its saved checkpoint and its published status in step.

use std::time::SystemTime;

use tokio::sync::watch;
use tokio::time::Instant;

use super::checkpoint::{Checkpoint, Checkpoints, Freshness, Phase};
use super::options::FollowOptions;
use super::pace::Pace;
use super::status::Progress;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::server::connection::Connection;

/// Why the follower's loop was interrupted.
pub(super) enum Interruption {
    /// Something else has changed the checkpoint, so this instance loads the checkpoint again.
    CheckpointChanged,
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
    /// The checkpoint as it was last seen.
    saved: Checkpoint,
    /// The position up to which this instance has stored commits.
    position: Option<String>,
    freshness: Freshness,
    pub(super) pace: Pace,
    /// Whether an insert was sent since the checkpoint was last read.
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
            saved: Checkpoint::start(0, Phase::Following),
            position: None,
            freshness: Freshness::default(),
            pace: Pace::new(),
            has_inserted_since_read: false,
        }
    }

    pub(super) fn saved(&self) -> &Checkpoint {
        &self.saved
    }

    pub(super) fn position(&self) -> Option<String> {
        self.position.clone()
    }

    /// Goes on from the saved checkpoint. Returns whether the table has a checkpoint.
    pub(super) async fn load(&mut self) -> Result<bool> {
        let Some((checkpoint, freshness)) = self.checkpoints.load().await? else { return Ok(false) };
        self.refuse_newer_generation(&checkpoint).await?;
        self.freshness = Freshness { last_error: self.freshness.last_error.clone(), ..freshness };
        self.adopt(checkpoint);
        Ok(true)
    }

    /// Saves a new run, which reads the store from its start.
    pub(super) async fn start_over(&mut self, start: Checkpoint) -> Result<(), Interruption> {
        self.freshness.newest_commit_time = None;
        self.save(start).await
    }

    pub(super) async fn save_phase(&mut self, phase: Phase) -> Result<(), Interruption> {
        self.save(Checkpoint { phase, ..self.saved.clone() }).await
    }

    pub(super) async fn before_insert(&mut self) -> Result<(), Interruption> {
        self.sync_if_stale().await?;
        self.has_inserted_since_read = true;
        Ok(())
    }

    /// Notes that all commits up to this position are stored.
    pub(super) fn advance(&mut self, position: &str, newest_commit_time: Option<SystemTime>) {
        self.freshness.newest_commit_time = self.freshness.newest_commit_time.max(newest_commit_time);
        self.position = Some(position.to_owned());
        self.pace.make_save_due();
    }

    /// Saves the position, and then releases the callers of `caught_up` who wait for this wake-up.
    /// [`Follower::wake`](crate::Follower::wake) numbers the wake-ups.
    pub(super) async fn note_caught_up(&mut self, wake_up: u64) -> Result<(), Interruption> {
        self.set_last_error(None);
        self.freshness.caught_up_at = Some(SystemTime::now());
        self.sync().await?;
        self.progress.send_modify(|progress| progress.caught_up_with = wake_up);
        Ok(())
    }

    pub(super) async fn sync_if_stale(&mut self) -> Result<(), Interruption> {
        if self.pace.is_sync_due() { self.sync().await } else { Ok(()) }
    }

    /// Saves the position if there is anything to save, and makes sure that nothing else changed the checkpoint.
    pub(super) async fn sync(&mut self) -> Result<(), Interruption> {
        if self.pace.is_save_due() {
            return self.save(Checkpoint { position: self.position.clone(), ..self.saved.clone() }).await;
        }
        self.verify_checkpoint(self.saved.clone()).await
    }

    async fn save(&mut self, checkpoint: Checkpoint) -> Result<(), Interruption> {
        self.checkpoints.save(&self.saved, &checkpoint, &self.freshness).await?;
        self.verify_checkpoint(checkpoint).await?;
        self.pace.note_save();
        Ok(())
    }

    /// Reads the checkpoint, and interrupts the follower unless it is the expected checkpoint.
    async fn verify_checkpoint(&mut self, expected: Checkpoint) -> Result<(), Interruption> {
        let asked_at = Instant::now();
        let Some((found, _)) = self.checkpoints.load().await? else { return Err(Interruption::CheckpointChanged) };
        self.refuse_newer_generation(&found).await?;
        if found != expected {
            return Err(Interruption::CheckpointChanged);
        }
        self.adopt(found);
        self.pace.note_sync(asked_at);
        Ok(())
    }

    fn adopt(&mut self, checkpoint: Checkpoint) {
        (self.position, self.has_inserted_since_read) = (checkpoint.position.clone(), false);
        self.progress.send_modify(|Progress { status, .. }| {
            status.position.clone_from(&checkpoint.position);
            status.is_rebuilding = checkpoint.phase != Phase::Following;
            status.newest_commit_time = self.freshness.newest_commit_time;
            status.caught_up_at = self.freshness.caught_up_at;
        });
        self.saved = checkpoint;
    }

    /// Fails if a newer generation has taken over. If this instance may have spoilt the rebuild, it makes another due.
    async fn refuse_newer_generation(&mut self, found: &Checkpoint) -> Result<()> {
        let (ours, theirs) = (self.generation, found.generation);
        if theirs <= ours {
            return Ok(());
        }
        if self.has_inserted_since_read && matches!(found.phase, Phase::Swapping | Phase::Following) {
            // This instance's last insert may have arrived after the rebuild's rows, so the rebuild must run again.
            self.checkpoints.save(found, &Checkpoint::start(theirs, Phase::RebuildDue), &Freshness::default()).await?;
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
        self.set_last_error(Some(error));
    }

    /// Sets or clears the last error, in the status and for the next save.
    pub(super) fn set_last_error(&mut self, error: Option<&Error>) {
        let text = error.map(Error::to_string).unwrap_or_default();
        if text != self.freshness.last_error {
            self.freshness.last_error = text;
            self.pace.make_save_due();
        }
        self.progress.send_modify(|progress| progress.status.last_error = error.cloned());
    }
}
