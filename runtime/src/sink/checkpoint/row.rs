//! What a follower's row says. It is a stored format.

use std::time::{Duration, SystemTime};

use super::samples::Samples;
use super::version::Version;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::random::random_hex;

/// No follower starts an insert later than this after it last saw that its row was unchanged.
pub(crate) const SYNC_INTERVAL: Duration = Duration::from_millis(500);

/// This long after its row has changed, a follower has sent the last insert that it prepared before the change.
pub(crate) const LAST_INSERT_SENT: Duration = SYNC_INTERVAL.saturating_mul(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// Commits go to the live tables.
    Following,
    /// A rebuild is yet to start.
    RebuildDue,
    /// Commits go to the staging tables.
    Rebuilding,
    /// The staging tables are complete, and their rows are replacing the live tables' rows.
    Swapping,
}

/// A release stops at a name that it does not know, so a new name would keep an earlier release from taking over.
const PHASES: [(Phase, &str); 4] = [
    (Phase::Following, "following"),
    (Phase::RebuildDue, "rebuild due"),
    (Phase::Rebuilding, "rebuilding"),
    (Phase::Swapping, "swapping"),
];

/// What instances of a follower must agree on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    pub(crate) generation: u32,
    /// Tells one pass through the store from another, and names a rebuild's tables.
    pub(crate) run: String,
    pub(crate) phase: Phase,
    pub(crate) position: Option<String>,
}

/// What the row tells analysts.
#[derive(Clone, Default)]
pub(crate) struct Freshness {
    pub(crate) newest_commit_time: Option<SystemTime>,
    pub(crate) caught_up_at: Option<SystemTime>,
    pub(crate) last_error: String,
    pub(crate) has_stopped: bool,
}

/// What a follower writes.
#[derive(Clone)]
pub(crate) struct Contents {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) freshness: Freshness,
    pub(crate) samples: Samples,
    /// The generation and the position of the live tables, while a rebuild has not touched those tables.
    pub(crate) before_rebuild: Option<(u32, Option<String>)>,
    pub(crate) fold: FoldColumns,
}

/// The text of the columns that only the follower of a fold fills. Any other follower's save empties them.
#[derive(Clone, PartialEq)]
pub(crate) struct FoldColumns {
    pub(crate) parked: String,
    /// A save of `None` leaves the column as it is.
    pub(crate) recheck: Option<String>,
    /// The release of the instance that rechecks. It is empty if another release has saved the row since.
    pub(crate) release: String,
}

impl Default for FoldColumns {
    fn default() -> Self {
        Self { parked: String::new(), recheck: Some(String::new()), release: String::new() }
    }
}

/// A row as it was read.
#[derive(Clone)]
pub(crate) struct SavedRow {
    pub(crate) contents: Contents,
    pub(crate) version: Version,
    /// How long ago the follower wrote the row, by the server's clock.
    pub(crate) age: Duration,
    /// A hash of the live tables' identities and sizes when the row was read. It is `None` on shards.
    pub(crate) table_sizes: Option<u64>,
    /// The revision of another release that has replaced any views, if this instance may bring its own back.
    pub(crate) other_views: Option<u32>,
}

impl Phase {
    pub(super) fn name(self) -> &'static str {
        PHASES.iter().find(|(phase, _)| *phase == self).map_or("", |(_, name)| name)
    }

    pub(super) fn named(name: &str) -> Result<Self> {
        PHASES.iter().find(|(_, known)| *known == name).map(|(phase, _)| *phase).ok_or_else(|| {
            let message =
                format!("the follower's saved phase, {name:?}, is not known to this release: upgrade clickhouse-sink");
            Error::new(ErrorKind::Rejected, message)
        })
    }
}

pub(super) fn new_run() -> String {
    random_hex::<4>()
}

impl Contents {
    /// A new pass from the start of the store.
    pub(crate) fn start(generation: u32, phase: Phase) -> Self {
        let checkpoint = Checkpoint { generation, run: new_run(), phase, position: None };
        let (freshness, samples, fold) = Default::default();
        Self { checkpoint, freshness, samples, before_rebuild: None, fold }
    }
}
