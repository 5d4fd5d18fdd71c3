//! The loop that copies the source: store a batch, audit the tables, save the position, and answer `caught_up`.

use tokio::sync::watch;

use super::interruption::Interruption;
use super::reader::{Batch, Batches};
use super::recheck::board::State;
use super::recheck::duty::Duty;
use super::store::Storer;
use super::tracker::Tracker;
use super::wake_ups::WakeUps;
use crate::error::Error;
use crate::sink::checkpoint::row::{Phase, SYNC_INTERVAL};
use crate::sink::write::delivery::Delivery;

/// One pass through the source, into the live tables or into the staging tables.
pub(super) struct Copying<'a, 'b> {
    tracker: &'a mut Tracker<'b>,
    storer: &'a mut Storer,
    delivery: &'a Delivery,
    wake_ups: &'a WakeUps,
    progress: Progress,
}

/// How far the batches have come.
#[derive(Default)]
struct Progress {
    /// Whether the last batch reached the end of the source.
    is_at_end: bool,
    /// The number of the last wait that came before a read which reached the end.
    served_wait: u64,
}

impl Progress {
    /// Notes a batch's `caught_up_with`. Returns whether the follower has just reached the end, or just left it.
    fn note_batch(&mut self, caught_up_with: Option<u64>) -> bool {
        self.served_wait = caught_up_with.unwrap_or(self.served_wait);
        std::mem::replace(&mut self.is_at_end, caught_up_with.is_some()) != self.is_at_end
    }
}

impl<'a, 'b> Copying<'a, 'b> {
    pub(super) fn new(
        tracker: &'a mut Tracker<'b>,
        storer: &'a mut Storer,
        delivery: &'a Delivery,
        wake_ups: &'a WakeUps,
    ) -> Self {
        Self { tracker, storer, delivery, wake_ups, progress: Progress::default() }
    }

    /// Copies until a shutdown or, in a rebuild, until the staging tables are up to date. `read_after` starts to read
    /// the source after a position.
    pub(super) async fn run(
        mut self,
        read_after: impl FnOnce(Option<String>) -> Batches,
        stop: &mut watch::Receiver<bool>,
    ) -> Result<(), Interruption> {
        self.audit_if_due().await?;
        let mut batches = read_after(self.tracker.checkpoint().position.clone());
        loop {
            let batch = tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop) => return Ok(()),
                batch = batches.next(SYNC_INTERVAL) => batch?,
            };
            let has_readers = !self.storer.waiters.is_empty();
            let is_busy = batch.as_ref().is_some_and(|batch| batch.caught_up_with.is_none() || has_readers);
            if let Some(batch) = batch {
                self.take(batch).await?;
            }
            if self.progress.is_at_end && self.tracker.checkpoint().phase == Phase::Rebuilding {
                return Ok(());
            }
            if self.audit_if_due().await? && self.is_awaited() {
                self.answer_waiters().await?;
            } else {
                self.save_if_due(is_busy).await?;
            }
            self.tracker.board.read(State::refuse_too_many_parked)?;
            if self.tracker.must_change_role() {
                return Err(Interruption::RowChanged);
            }
        }
    }

    /// Stores a batch, and notes what the read after the batch has found.
    async fn take(&mut self, batch: Batch) -> Result<(), Interruption> {
        if self.tracker.board.read(State::has_unsaved_cure) {
            // The reader remembers the stream's fault until that save, and would park the stream again.
            self.tracker.sync().await?;
        }
        self.storer.store(self.tracker, self.delivery, &batch).await?;
        if self.progress.note_batch(batch.caught_up_with) {
            self.tracker.pace.make_save_due();
        }
        self.note_read(batch.error, batch.notice)?;
        if self.progress.is_at_end && self.tracker.checkpoint().phase != Phase::Rebuilding {
            self.tracker.note_caught_up();
            self.wake_ups.note_served(self.progress.served_wait);
        }
        Ok(())
    }

    fn note_read(&mut self, error: Option<Error>, notice: Option<String>) -> Result<(), Error> {
        match (error, notice) {
            (Some(error), _) if error.is_transient() => self.tracker.note_retry(&error),
            (Some(error), _) => return Err(error),
            (None, Some(notice)) => self.tracker.note_empty_source(notice),
            (None, None) => self.tracker.clear_last_error(),
        }
        Ok(())
    }

    /// Whether a call of `caught_up` has all its commits stored, and waits only for an audit.
    fn is_awaited(&self) -> bool {
        !self.tracker.reporter.has_released(self.progress.served_wait.min(self.wake_ups.last_audited_wait()))
    }

    /// Returns whether an audit has just shown that every running replica has the commits up to the position.
    async fn audit_if_due(&mut self) -> Result<bool, Interruption> {
        if !self.tracker.audits.is_due(self.is_awaited()) {
            return Ok(false);
        }
        // The cause of a loss may be a materialized view that was dropped.
        let audit = self.tracker.audit(&self.delivery.connection).await;
        let is_complete = audit.inspect_err(|_| self.delivery.monitor.invalidate())?;
        if is_complete && self.progress.is_at_end && self.tracker.audits.note_all_stored() {
            self.tracker.clear_last_error();
        }
        Ok(is_complete)
    }

    /// The row is read first, as an erasure or another instance may have set the position back.
    async fn answer_waiters(&mut self) -> Result<(), Interruption> {
        self.tracker.note_caught_up();
        self.tracker.sync().await?;
        self.tracker.reporter.release(self.progress.served_wait);
        Ok(())
    }

    /// While batches or calls of `reached` keep coming, a save waits until the row must be read anyway.
    async fn save_if_due(&mut self, is_busy: bool) -> Result<(), Interruption> {
        let is_due = self.tracker.is_save_due() || self.tracker.duty.as_ref().is_some_and(Duty::is_read_due);
        if is_due && (!is_busy || self.tracker.pace.is_sync_due()) { self.tracker.sync().await } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_stays_served_while_later_batches_come() {
        let mut progress = Progress::default();
        let steps = [None, Some(2), Some(3), None].map(|batch| (progress.note_batch(batch), progress.served_wait));
        assert_eq!(steps, [(false, 0), (true, 2), (false, 3), (true, 3)]);
    }
}
