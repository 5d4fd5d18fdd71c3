//! How far a follower has come.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Serialize, Serializer};

use crate::error::Error;
use crate::model::instant::Instant;

/// How far a [`Follower`](crate::Follower) has come. The table `<prefix>_followers` shows the same facts in SQL.
///
/// It serializes with its times as RFC 3339 text, and its error as the error's message.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// The position that is saved. All commits up to it are stored.
    pub position: Option<String>,
    /// The newest `commit_time` among those commits.
    #[serde(serialize_with = "rfc_3339")]
    pub newest_commit_time: Option<SystemTime>,
    /// When the tables last had all that the source had.
    #[serde(serialize_with = "rfc_3339")]
    pub caught_up_at: Option<SystemTime>,
    /// Whether a rebuild is under way. Readers see the tables as they were before it.
    pub is_rebuilding: bool,
    /// How many commits the rebuild has loaded. It is 0 outside a rebuild.
    pub rebuilt_commits: u64,
    /// How many commits the tables had when this instance joined the rebuild, which is about how many the rebuild will
    /// load. It is 0 outside a rebuild.
    pub commits_to_rebuild: u64,
    /// Whether this instance writes nothing, because a newer release is running.
    pub is_standing_by: bool,
    /// Whether a round of a fold's recheck is under way, or is due as another release has replaced the views.
    pub is_rechecking: bool,
    /// How many commits the current or the last round has compared with the tables.
    pub rechecked_commits: u64,
    /// How many commits were rewritten since that round began.
    pub mended_commits: u64,
    /// When the recheck last went round.
    #[serde(serialize_with = "rfc_3339")]
    pub rechecked_at: Option<SystemTime>,
    /// How many streams are parked at their last good versions. `last_error` names the first few.
    pub parked_streams: u64,
    /// How many of the store's aggregates the tables lack. `last_error` names the first few.
    pub missing_aggregates: u64,
    /// How many aggregates the tables have, or have versions of, that the store lacks. The log names them.
    pub extra_aggregates: u64,
    /// How many attempts of this instance have failed, whether it then tried again or stopped.
    pub failures: u64,
    /// Whether the follower has ended, by [`shutdown`](crate::Follower::shutdown) or because of `last_error`.
    pub has_stopped: bool,
    /// The error that the follower is retrying or has stopped at. It is cleared when the follower gets further.
    #[serde(serialize_with = "message")]
    pub last_error: Option<Error>,
}

fn rfc_3339<S: Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
    let since_1970 = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let instant = since_1970.and_then(|time| Instant::new(time.as_secs().try_into().ok()?, time.subsec_nanos()));
    instant.map(|instant| format!("{instant}Z")).serialize(serializer)
}

fn message<S: Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(Error::to_string).serialize(serializer)
}

/// What the follower's task tells its handle.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) status: FollowerStatus,
    /// The number of the last call of `caught_up` after which the follower was up to date.
    pub(super) caught_up_with: u64,
}
