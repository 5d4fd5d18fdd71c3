//! When a follower must audit the tables, and what it has found lately.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, ErrorKind};

/// The least time between audits that nobody waits for.
const INTERVAL: Duration = Duration::from_secs(10);
/// The least time between audits while a caller waits for a lagging replica. Commits are stored in between.
const INTERVAL_DURING_LAG: Duration = Duration::from_secs(1);
/// Each replica has sizes of its own, so the sizes of several audits are kept.
const SIZES_KEPT: usize = 8;

#[derive(Default)]
pub(super) struct Audits {
    /// `None` means that an audit is due at once.
    audited_at: Option<Instant>,
    /// The tables' sizes when the follower last read its row, unless it has inserted since.
    sizes: Option<u64>,
    /// The sizes before the audits that have passed since the follower's last insert.
    sound_sizes: Vec<u64>,
    have_tables_changed: bool,
    is_lagging: bool,
    /// How many losses were found since the tables last had all that the source had.
    losses: usize,
    last_loss: Option<Error>,
}

impl Audits {
    /// `is_awaited` says whether a call of `caught_up` waits for the audit.
    pub(super) fn is_due(&self, is_awaited: bool) -> bool {
        self.audited_at.is_none_or(|audited_at| match is_awaited {
            true => !self.is_lagging || audited_at.elapsed() >= INTERVAL_DURING_LAG,
            false => (self.is_lagging || self.have_tables_changed) && audited_at.elapsed() >= INTERVAL,
        })
    }

    pub(super) fn make_due(&mut self) {
        self.audited_at = None;
    }

    /// `None` means that the sizes are not known.
    pub(super) fn note_sizes(&mut self, sizes: Option<u64>) {
        self.sizes = sizes;
        self.have_tables_changed |= sizes.is_none_or(|sizes| !self.sound_sizes.contains(&sizes));
    }

    /// If the insert is lost, the tables have their earlier sizes again, so those sizes no longer prove anything.
    pub(super) fn note_insert(&mut self) {
        self.sound_sizes.clear();
        self.note_sizes(None);
    }

    /// Notes an audit that has found no loss.
    pub(super) fn note_audit(&mut self, is_lagging: bool) {
        (self.audited_at, self.have_tables_changed, self.is_lagging) = (Some(Instant::now()), false, is_lagging);
        self.sound_sizes.splice(..0, self.sizes.take());
        self.sound_sizes.truncate(SIZES_KEPT);
    }

    /// Whether the last audit found a replica that lacks commits.
    pub(super) fn is_lagging(&self) -> bool {
        self.is_lagging
    }

    /// Returns how many losses in a row there have been.
    pub(super) fn note_loss(&mut self, loss: Error) -> usize {
        self.make_due();
        (self.losses, self.last_loss) = (self.losses + 1, Some(loss));
        self.losses
    }

    /// Notes that the tables have all that the source has. Returns whether that ends a loss.
    pub(super) fn note_all_stored(&mut self) -> bool {
        self.losses = 0;
        self.last_loss.take().is_some()
    }

    /// The lag or the loss that is not over yet.
    pub(super) fn lasting_error(&self) -> Option<Error> {
        self.is_lagging.then(replica_lags).or_else(|| self.last_loss.clone())
    }
}

pub(super) fn replica_lags() -> Error {
    let message = "a replica lacks commits that another replica has: see `system.replication_queue` on each replica";
    Error::new(ErrorKind::Unavailable, message)
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn tables_are_audited_at_the_start_for_a_caller_and_after_they_change() {
        let mut audits = Audits::default();
        audits.note_sizes(Some(1));
        assert!(audits.is_due(false));
        audits.note_audit(false);
        sleep(INTERVAL).await;
        audits.note_sizes(Some(1));
        assert!(audits.is_due(true) && !audits.is_due(false));

        audits.note_insert();
        assert!(audits.is_due(false));
        audits.note_audit(false);
        audits.note_sizes(Some(1));
        assert!(!audits.is_due(false));
        sleep(INTERVAL).await;
        assert!(audits.is_due(false), "the insert is lost");
    }

    #[tokio::test(start_paused = true)]
    async fn a_lagging_replica_is_asked_again_after_a_pause() {
        let mut audits = Audits::default();
        audits.note_audit(true);
        assert!(!audits.is_due(true));
        sleep(INTERVAL_DURING_LAG).await;
        assert!(audits.is_due(true) && !audits.is_due(false));
        sleep(INTERVAL).await;
        assert!(audits.is_due(false));
    }
}
