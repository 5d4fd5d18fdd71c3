//! An instance that leaves the tables to a newer release, and watches the row until that release is gone.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::recheck::duty::Duty;
use super::tracker::Tracker;
use super::wake_ups::WakeUps;
use crate::error::Result;
use crate::sink::fold::folder::{Folder, Read};
use crate::sink::fold::log::RecordedEvent;

/// How often an instance looks at its wake-ups and, while a caller waits, at the row.
pub(super) const TICK: Duration = Duration::from_millis(100);

/// How often an instance of an older generation looks at a rebuild.
pub(super) const REBUILD_POLL: Duration = Duration::from_secs(2);

/// Whether the instances that ran a rebuild have stopped or died.
pub(super) fn is_abandoned(tracker: &Tracker<'_>, heartbeat: Duration) -> bool {
    let silence = heartbeat.saturating_add(heartbeat / 3).max(4 * REBUILD_POLL);
    tracker.saved.as_ref().is_some_and(|row| row.contents.freshness.has_stopped || row.age > silence)
}

/// Answers the calls of `caught_up` of a fold's instance that stands by.
#[derive(Default)]
pub(super) struct Standby {
    /// A wait's number, and a hash of each event that was yet to be stored at that wait.
    wait: Option<(u64, HashSet<u64>)>,
    hasher: RandomState,
}

impl Standby {
    /// Reads the row if that is due, and answers a wait once the saved position has passed the wait's events.
    pub(super) async fn look(&mut self, tracker: &mut Tracker<'_>, log: &mut Folder, wake_ups: &WakeUps) -> Result<()> {
        let wait = wake_ups.last_audited_wait();
        let is_awaited = !tracker.reporter.has_released(wait);
        if is_awaited || tracker.duty.as_ref().is_some_and(Duty::is_read_due) {
            tracker.load().await?;
        }
        if !is_awaited {
            return Ok(());
        }
        let position = tracker.checkpoint().position.clone();
        if self.wait.is_none() {
            self.wait = Some((wait, self.events_after(log, position.clone(), usize::MAX).await?));
        }
        let next = self.events_after(log, position, 1).await?;
        if let Some((wait, _)) = self.wait.take_if(|(_, unstored)| unstored.is_disjoint(&next)) {
            tracker.reporter.release(wait);
        }
        Ok(())
    }

    /// The hashes of at least this many events after a position, or of all.
    async fn events_after(&self, log: &mut Folder, mut after: Option<String>, count: usize) -> Result<HashSet<u64>> {
        let hash = |event: &RecordedEvent| self.hasher.hash_one((&event.tenant_id, &event.aggregate_id, event.version));
        let mut hashes = HashSet::new();
        while let Read::Page { content, position, is_last } = log.read_events(after.as_deref()).await? {
            hashes.extend(content.iter().map(hash));
            if is_last || hashes.len() >= count || after.as_ref() == Some(&position) {
                break;
            }
            after = Some(position);
        }
        Ok(hashes)
    }
}
