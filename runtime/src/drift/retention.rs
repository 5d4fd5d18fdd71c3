//! For how long a table keeps a commit. Every comparison of the tables goes by this one rule.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::clauses::{Clauses, Expiry};

/// How far this machine's clock may be from the server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// The seconds count from the commit's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Retention {
    Forever,
    Exactly(u64),
    /// The TTL rounds its time, counts in months or has a condition. For a rule of an unknown form, the number is 0.
    AtLeast(u64),
}

impl Retention {
    /// `engine_full` is that column of `system.tables`.
    pub(crate) fn of(engine_full: &str) -> Self {
        let clauses = Clauses::of(engine_full);
        match clauses.ttl() {
            Expiry::Never => Self::Forever,
            Expiry::After(seconds) => Self::Exactly(seconds),
            Expiry::Custom => Self::AtLeast(clauses.least_retention().unwrap_or(0)),
        }
    }

    /// Whether the table is sure to keep a commit of this time.
    pub(crate) fn keeps(self, millis: i64) -> bool {
        let (Self::Exactly(seconds) | Self::AtLeast(seconds)) = self else { return true };
        let committed = UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs());
        (SystemTime::now() + CLOCK_SKEW).duration_since(committed).unwrap_or_default().as_secs() < seconds
    }

    /// The age from which a commit is sure to be deleted, and so must not be written again.
    pub(crate) fn exact_seconds(self) -> Option<u64> {
        if let Self::Exactly(seconds) = self { Some(seconds) } else { None }
    }
}
