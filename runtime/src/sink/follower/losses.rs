//! Audits the tables, and mends a loss by reading the store again.

use super::audits::replica_lags;
use super::interruption::Interruption;
use super::tracker::Tracker;
use crate::error::{Error, ErrorKind};
use crate::sink::checkpoint::audit::{Audit, audit};
use crate::sink::checkpoint::row::Phase;
use crate::sink::checkpoint::version::Change;
use crate::sink::server::connection::Connection;

/// After this many losses in a row on a server without replicas, reading the store again does not help.
const MAX_LOSSES: usize = 3;

impl Tracker<'_> {
    /// Returns whether every running replica has the commits up to the position. If commits are lost, it sets the
    /// position back and interrupts the follower.
    pub(super) async fn audit(&mut self, tables: &Connection) -> Result<bool, Interruption> {
        let was_lagging = self.audits.is_lagging();
        match audit(tables, &mut self.own.samples).await? {
            Audit::Complete => {
                self.audits.note_audit(false);
                if was_lagging {
                    self.clear_last_error();
                }
                Ok(true)
            }
            Audit::Lagging => {
                self.audits.note_audit(true);
                self.note_retry(&replica_lags());
                Ok(false)
            }
            Audit::Lost(sample) => {
                self.rewind(sample).await?;
                Err(Interruption::RowChanged)
            }
        }
    }

    /// Saves a position before the inserts of this sample.
    async fn rewind(&mut self, lost_sample: usize) -> Result<(), Interruption> {
        let (is_replicated, mut contents) = (self.checkpoints.connection.is_replicated(), self.own.clone());
        let checkpoint = &mut contents.checkpoint;
        checkpoint.position = contents.samples.rewind_to(contents.samples.start_of_loss(lost_sample));
        // Replicas would wait for ever for the lost parts of a staging table, so the rebuild takes new tables.
        if checkpoint.phase == Phase::Swapping || checkpoint.phase == Phase::Rebuilding && is_replicated {
            checkpoint.phase = Phase::RebuildDue;
        }
        // The message outlasts an erasure, so it must not have the position, which may name an aggregate.
        let place = if checkpoint.position.is_some() { "from an earlier position" } else { "from its start" };
        let message = format!("the tables have lost commits that were stored: reading the store again {place}");
        contents.freshness.newest_commit_time.take_if(|_| checkpoint.position.is_none());
        contents.freshness.caught_up_at = None;
        contents.freshness.last_error.clone_from(&message);
        self.save(contents, Change::Rewind).await?;

        let loss = Error::new(ErrorKind::Unavailable, message);
        self.note_retry(&loss);
        if self.audits.note_loss(loss) > MAX_LOSSES && !is_replicated {
            let message = "the tables do not show the commits that the follower stores, however often it stores them: \
                           check for a missing materialized view, a row policy, or a job that deletes rows";
            return Err(Error::new(ErrorKind::Rejected, message).into());
        }
        Ok(())
    }
}
