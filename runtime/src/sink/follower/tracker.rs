//! Keeps one instance's position in step with the follower's saved row.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::audits::Audits;
use super::interruption::Interruption;
use super::options::FollowOptions;
use super::pace::Pace;
use super::recheck::board::{Board, State};
use super::recheck::duty::Duty;
use super::reporter::Reporter;
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::block::insert::Insert;
use crate::sink::checkpoint::load::Checkpoints;
use crate::sink::checkpoint::row::{Checkpoint, Contents, FoldColumns, Freshness, Phase, SavedRow};
use crate::sink::checkpoint::version::{Change, Since, Version};
use crate::sink::compare::wanted::Tables;
use crate::sink::server::connection::Connection;

/// How many commits of each month of an insert are sampled.
const SAMPLED_COMMITS: usize = 2;
/// On shards, an insert becomes a part on each shard, and any of those parts can be lost.
const SAMPLED_COMMITS_ON_SHARDS: usize = 8;

pub(super) struct Tracker<'a> {
    pub(super) checkpoints: Checkpoints<'a>,
    pub(super) reporter: Reporter,
    pub(super) pace: Pace,
    pub(super) audits: Audits,
    pub(super) board: Board,
    /// It is there if the source is a fold.
    pub(super) duty: Option<Duty>,
    /// What this instance saves next. Its position is the one up to which this instance has stored commits.
    pub(super) own: Contents,
    /// The row as it was last seen.
    pub(super) saved: Option<SavedRow>,
    generation: u32,
    /// Whether an insert was sent since the row was last read.
    has_inserted_since_read: bool,
}

/// Reading and saving the row.
impl<'a> Tracker<'a> {
    pub(super) fn new(
        connection: &'a Connection,
        options: &'a FollowOptions,
        reporter: Reporter,
        board: Board,
    ) -> Self {
        Self {
            checkpoints: Checkpoints { connection, name: &options.name },
            reporter,
            pace: Pace::new(options.heartbeat),
            audits: Audits::default(),
            board,
            duty: None,
            own: Contents::start(0, Phase::Following),
            saved: None,
            generation: options.generation,
            has_inserted_since_read: false,
        }
    }

    pub(super) fn checkpoint(&self) -> &Checkpoint {
        &self.own.checkpoint
    }

    pub(super) fn has_loaded(&self) -> bool {
        self.saved.is_some()
    }

    /// The row's version when it was last seen.
    pub(super) fn version(&self) -> Option<Version> {
        self.saved.as_ref().map(|row| row.version)
    }

    /// Goes on from the saved row. Returns whether the table has a row.
    pub(super) async fn load(&mut self) -> Result<bool> {
        let asked_at = Instant::now();
        let Some(row) = self.checkpoints.load().await? else { return Ok(false) };
        self.refuse_newer_generation(&row).await?;
        // The last error may name an aggregate that was erased since. An error that lasts is noted again.
        let may_be_erased =
            self.saved.as_ref().is_some_and(|saved| row.version.since(saved.version) == Since::Interrupted);
        let Freshness { last_error, has_stopped, .. } = self.own.freshness.clone();
        let last_error = if may_be_erased && !has_stopped { String::new() } else { last_error };
        self.own = row.contents.clone();
        self.own.freshness = Freshness { last_error, has_stopped: false, ..self.own.freshness };
        self.own.fold = FoldColumns::default();
        self.duty.iter_mut().for_each(|duty| duty.load(&row));
        self.adopt(row, asked_at);
        Ok(true)
    }

    /// Whether this instance leaves the tables and the row to a newer release.
    pub(super) fn is_standing_by(&self) -> bool {
        self.checkpoint().generation > self.generation || self.duty.as_ref().is_some_and(Duty::is_standing_by)
    }

    /// Whether this instance has to take up or give up a fold's recheck.
    pub(super) fn must_change_role(&self) -> bool {
        self.checkpoint().phase == Phase::Following && self.duty.as_ref().is_some_and(Duty::must_change_role)
    }

    pub(super) fn is_save_due(&self) -> bool {
        !self.is_standing_by() && (self.pace.is_save_due() || self.duty.as_ref().is_some_and(Duty::is_save_due))
    }

    /// Saves the position if there is anything to save, and makes sure that nothing else has changed the row.
    pub(super) async fn sync(&mut self) -> Result<(), Interruption> {
        if self.is_save_due() && self.duty.as_ref().is_some_and(Duty::must_interrupt) {
            self.save(self.own.clone(), Change::Interruption).await?;
            return Err(Interruption::RowChanged);
        } else if self.is_save_due() {
            return self.save(self.own.clone(), Change::Position).await;
        }
        let (saved, asked_at) = (self.saved.as_ref().ok_or(Interruption::RowChanged)?, Instant::now());
        let (checkpoint, version) = (saved.contents.checkpoint.clone(), saved.version);
        let found = self.checkpoints.load_since(version).await?;
        let row = self.expect(found, &checkpoint, version).await?;
        self.adopt(row, asked_at);
        Ok(())
    }

    /// Saves these contents, unless something else has changed the row.
    pub(super) async fn save(&mut self, contents: Contents, change: Change) -> Result<(), Interruption> {
        let (saved, asked_at) = (self.saved.as_ref().ok_or(Interruption::RowChanged)?, Instant::now());
        let version = saved.version.after(change, contents.checkpoint.generation);
        let mut sent = contents.clone();
        self.duty.iter_mut().for_each(|duty| duty.prepare(&mut sent, saved, change));
        let found = self.checkpoints.save(saved, &sent, change).await?;
        let row = self.expect(found, &contents.checkpoint, version).await?;
        self.duty.iter_mut().for_each(|duty| duty.note_save(row.contents.fold == sent.fold, change, version));
        self.own = contents;
        self.adopt(row, asked_at);
        self.pace.note_save();
        Ok(())
    }

    /// Saves a new run, which reads the store from its start.
    pub(super) async fn start_over(&mut self, mut start: Contents) -> Result<(), Interruption> {
        start.freshness = Freshness { newest_commit_time: None, ..self.own.freshness.clone() };
        self.save(start, Change::NewRun).await
    }

    pub(super) async fn save_phase(&mut self, phase: Phase) -> Result<(), Interruption> {
        let mut contents = self.own.clone();
        (contents.checkpoint.phase, contents.before_rebuild) = (phase, None);
        self.audits.make_due();
        self.save(contents, Change::Phase).await
    }

    /// Saves the position for the last time. If the row has changed meanwhile, it saves only the stop.
    pub(super) async fn save_stop(&mut self) -> Result<()> {
        while !self.is_standing_by() {
            self.own.freshness.has_stopped = true;
            match self.save(self.own.clone(), Change::Position).await {
                Ok(()) => return Ok(()),
                Err(Interruption::Failed(error)) => return Err(error),
                Err(_) if self.has_loaded() && self.load().await? => {}
                Err(_) => return Ok(()),
            }
        }
        Ok(())
    }

    /// Returns the row that was found, if it has this checkpoint and at most positions were saved since this version.
    async fn expect(
        &mut self,
        found: Option<SavedRow>,
        checkpoint: &Checkpoint,
        version: Version,
    ) -> Result<SavedRow, Interruption> {
        let found = found.ok_or(Interruption::RowChanged)?;
        self.refuse_newer_generation(&found).await?;
        match found.version.since(version) {
            Since::OnlyPositions if found.contents.checkpoint == *checkpoint => Ok(found),
            Since::OnlyPositions => Err(Interruption::PositionMoved),
            Since::Interrupted => Err(Interruption::PossibleErasure),
            Since::WentBack => {
                // The tables may be back in an earlier state too.
                self.audits.make_due();
                Err(Interruption::RowChanged)
            }
        }
    }

    fn adopt(&mut self, row: SavedRow, asked_at: Instant) {
        if row.contents.freshness.has_stopped {
            // Another instance has stopped, and the row must say that this instance has not.
            self.pace.make_save_due();
        }
        self.duty.iter_mut().for_each(|duty| duty.observe(&row));
        self.has_inserted_since_read = false;
        self.pace.note_sync(asked_at);
        self.audits.note_sizes(row.table_sizes);
        self.reporter.note_saved(&row.contents);
        self.reporter.set_caught_up_at(self.own.freshness.caught_up_at);
        self.saved = Some(row);
    }

    /// Fails if a newer generation has taken the live tables over. If this instance may have spoilt the rebuild, it
    /// makes another due.
    async fn refuse_newer_generation(&mut self, found: &SavedRow) -> Result<()> {
        let Checkpoint { generation: theirs, phase, .. } = found.contents.checkpoint;
        let ours = self.generation;
        let has_our_tables = found.contents.before_rebuild.as_ref().is_some_and(|(live, _)| *live == ours);
        if theirs <= ours || has_our_tables {
            return Ok(());
        }
        if self.has_inserted_since_read && matches!(phase, Phase::Swapping | Phase::Following) {
            // This instance's last insert may have arrived after the rebuild's rows, so the rebuild must run again.
            self.checkpoints.save(found, &Contents::start(theirs, Phase::RebuildDue), Change::NewRun).await?;
        }
        self.has_inserted_since_read = false;
        let message = format!(
            "the tables are at generation {theirs}, and this follower is of generation {ours}: \
             run the newer release, or give this follower a `generation` above {theirs} to rebuild with it"
        );
        Err(Error::new(ErrorKind::Stopped, message))
    }
}

/// Noting what the next save will say.
impl Tracker<'_> {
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
        let count =
            if schema.options().topology.shards.is_some() { SAMPLED_COMMITS_ON_SHARDS } else { SAMPLED_COMMITS };
        let before = own.checkpoint.position.replace(position.to_owned());
        for part in inserts.iter().flat_map(|insert| &insert.parts) {
            own.samples.add(before.as_deref(), rows, part, count, Tables::of(schema.table_kinds()));
            self.audits.note_insert();
        }
        let newest = rows.iter().map(|row| UNIX_EPOCH + Duration::from_millis(row.millis.unsigned_abs())).max();
        own.freshness.newest_commit_time = own.freshness.newest_commit_time.max(newest);
        if own.checkpoint.phase == Phase::Rebuilding {
            self.reporter.count_rebuilt(rows.len());
        }
        self.pace.make_save_due();
    }

    /// Notes that all that the source has is stored.
    pub(super) fn note_caught_up(&mut self) {
        if !self.audits.is_lagging() && self.board.read(State::is_current) {
            self.own.freshness.caught_up_at = Some(SystemTime::now());
            self.reporter.set_caught_up_at(self.own.freshness.caught_up_at);
        }
    }

    pub(super) fn note_retry(&mut self, error: &Error) {
        tracing::warn!(%error, "trying again");
        self.checkpoints.connection.stats.update(|stats| stats.retries += 1);
        self.reporter.count_failure();
        self.set_last_error(Some(error));
    }

    /// A kind of aggregate may have no events yet, so the follower is up to date all the same.
    pub(super) fn note_empty_source(&mut self, notice: String) {
        if notice != self.own.freshness.last_error {
            tracing::warn!(notice, "the source is empty");
        }
        self.set_last_error(Some(&Error::new(ErrorKind::EventStore, notice)));
    }

    /// Notes that the follower has got further. A replica's lag or a loss stays the last error while it lasts.
    pub(super) fn clear_last_error(&mut self) {
        self.set_last_error(self.audits.lasting_error().as_ref());
    }

    /// Sets or clears the last error, in the status and for the next save.
    pub(super) fn set_last_error(&mut self, error: Option<&Error>) {
        let text = error.map(Error::to_string).unwrap_or_default();
        if text != self.own.freshness.last_error {
            self.own.freshness.last_error = text;
            self.pace.make_save_due();
        }
        self.reporter.set_last_error(error);
    }
}
