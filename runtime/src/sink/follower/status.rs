//! How far a follower has come.

use std::time::SystemTime;

use crate::error::Error;

/// How far a [`Follower`](crate::Follower) has come. The table `<prefix>_followers` shows the same facts in SQL.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// The position that is saved. All commits up to it are stored.
    pub position: Option<String>,
    /// The newest `commit_time` among those commits.
    pub newest_commit_time: Option<SystemTime>,
    /// When the tables last had all that the source had.
    pub caught_up_at: Option<SystemTime>,
    /// Whether a rebuild is under way. Readers see the tables as they were before it.
    pub is_rebuilding: bool,
    /// Whether the follower has ended, by [`shutdown`](crate::Follower::shutdown) or because of `last_error`.
    pub has_stopped: bool,
    /// The error that the follower is retrying or has stopped at. It is cleared when the follower gets further.
    pub last_error: Option<Error>,
}

/// What the follower's task tells its handle.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) status: FollowerStatus,
    /// The number of the last call of `caught_up` after which the follower was up to date.
    pub(super) caught_up_with: u64,
}
