//! What one instance has seen of the lease in the follower's row.

use std::time::Duration;

use tokio::time::Instant;

use crate::sink::checkpoint::record::{Lease, Record};
use crate::sink::checkpoint::row::{Contents, SavedRow};
use crate::sink::checkpoint::version::Version;

/// During a deployment, the holder renews the lease this often, and the other instances look at it this often.
pub(super) const QUICK_RENEWAL: Duration = Duration::from_secs(2);
/// The lease then ends after at most this long, so that a rollback need not wait for a heartbeat.
const SHORT_LEASE: Duration = Duration::from_secs(15);
/// A deployment counts as under way for this long after the last sign of it.
pub(super) const DEPLOYMENT: Duration = Duration::from_secs(600);

pub(super) struct Seen {
    pub(super) run: String,
    pub(super) version: Version,
    /// The last record that the row had.
    pub(super) record: Record,
    /// Whether a follower without a recheck has emptied the record's column since.
    pub(super) is_emptied: bool,
    /// Whether another release than the holder's has saved the row since the holder did.
    pub(super) has_trace: bool,
    /// Whether another instance was running when this instance first saw the row.
    pub(super) was_alive: bool,
    /// For how long this instance has watched the lease without a renewal.
    pub(super) silence: Duration,
    read_at: Instant,
    heartbeat: Duration,
}

impl Seen {
    /// The first sight of a run's row.
    pub(super) fn new(row: &SavedRow, heartbeat: Duration) -> Self {
        let Contents { checkpoint, freshness, fold, .. } = &row.contents;
        Self {
            run: checkpoint.run.clone(),
            version: row.version,
            record: Record::of(fold).unwrap_or_default(),
            is_emptied: false,
            has_trace: false,
            was_alive: !freshness.has_stopped && checkpoint.position.is_some() && row.age < DEPLOYMENT,
            silence: row.age,
            read_at: Instant::now(),
            heartbeat,
        }
    }

    pub(super) fn note(&mut self, row: &SavedRow) {
        let (fold, record) = (&row.contents.fold, Record::of(&row.contents.fold));
        self.is_emptied = fold.recheck.as_deref() == Some("");
        let is_renewed = match &record {
            Some(record) => record.lease != self.record.lease,
            // An emptied column hides the renewals.
            None => self.is_emptied && row.version != self.version,
        };
        // The time in which this instance could not read the row is no silence: the holder could not write it either.
        let watched = self.read_at.elapsed().min(self.read_interval().saturating_mul(2));
        self.silence = if is_renewed { Duration::ZERO } else { self.silence + watched };
        if let Some(record) = record {
            self.record = record;
        } else if row.version.has_claim_since(self.version) {
            (self.record.lease, self.record.is_starting) = (Some(Lease::of_unknown_holder(SHORT_LEASE)), true);
        }
        self.has_trace = fold.release != self.record.release;
        (self.version, self.read_at) = (row.version, Instant::now());
    }

    /// Whether an instance without the lease must read the row again.
    pub(super) fn is_read_due(&self) -> bool {
        self.read_at.elapsed() >= self.read_interval()
    }

    fn read_interval(&self) -> Duration {
        if self.record.lease.is_none_or(is_short) { QUICK_RENEWAL.min(self.heartbeat) } else { self.heartbeat }
    }
}

pub(super) fn short_lease(heartbeat: Duration) -> Duration {
    heartbeat.saturating_mul(6).clamp(2 * QUICK_RENEWAL, SHORT_LEASE)
}

pub(super) fn is_short(lease: Lease) -> bool {
    lease.seconds <= SHORT_LEASE.as_secs()
}
