//! Publishes a follower's status to its handle.

use std::time::SystemTime;

use tokio::sync::watch;

use super::status::{FollowerStatus, Progress};
use crate::error::Error;
use crate::sink::checkpoint::row::{Contents, Phase};

pub(super) struct Reporter(pub(super) watch::Sender<Progress>);

impl Reporter {
    fn update(&self, change: impl FnOnce(&mut FollowerStatus)) {
        self.0.send_modify(|progress| change(&mut progress.status));
    }

    /// Shows what the follower's row says.
    pub(super) fn note_saved(&self, Contents { checkpoint, freshness, .. }: &Contents) {
        self.update(|status| {
            status.position.clone_from(&checkpoint.position);
            status.newest_commit_time = freshness.newest_commit_time;
            status.is_rebuilding = checkpoint.phase != Phase::Following;
            if !status.is_rebuilding {
                (status.rebuilt_commits, status.commits_to_rebuild) = (0, 0);
            }
        });
    }

    pub(super) fn set_caught_up_at(&self, time: Option<SystemTime>) {
        self.update(|status| status.caught_up_at = time);
    }

    /// Notes how many commits the staging tables and the live tables have.
    pub(super) fn note_rebuild(&self, staged: u64, live: u64) {
        self.update(|status| (status.rebuilt_commits, status.commits_to_rebuild) = (staged, live));
    }

    pub(super) fn count_rebuilt(&self, commits: usize) {
        self.update(|status| status.rebuilt_commits += commits as u64);
    }

    pub(super) fn set_standing_by(&self, is_standing_by: bool) {
        self.update(|status| status.is_standing_by = is_standing_by);
    }

    pub(super) fn count_failure(&self) {
        self.update(|status| status.failures += 1);
    }

    pub(super) fn last_error(&self) -> Option<Error> {
        self.0.borrow().status.last_error.clone()
    }

    pub(super) fn set_last_error(&self, error: Option<&Error>) {
        self.update(|status| status.last_error = error.cloned());
    }

    /// Whether the calls of `caught_up` up to the call with this number have returned.
    pub(super) fn has_released(&self, wait: u64) -> bool {
        self.0.borrow().caught_up_with >= wait
    }

    /// Lets the calls of `caught_up` up to the call with this number return.
    pub(super) fn release(&self, wait: u64) {
        self.0.send_modify(|progress| progress.caught_up_with = wait);
    }
}
