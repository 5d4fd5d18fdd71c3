//! When the holder takes the views back from a release that has replaced them, and has not taken the lease.
//!
//! Such a release may be about to claim the lease, may have been killed, or may never follow. The holder cannot tell
//! which, so it waits for a claim, and then claims the lease anew, which brings its own views back.

use std::time::Duration;

use tokio::time::Instant;

/// A running writer with a higher revision replaces the views again at its next check. So each wait for such a writer's
/// claim is this many times as long as the last wait.
const GROWTH: u32 = 4;

pub(super) struct OtherViews {
    /// The first wait, and the next wait for a higher revision.
    waits: [Duration; 2],
    /// Since when the views are another release's, and for how long the holder waits.
    found: Option<(Instant, Duration)>,
}

impl OtherViews {
    pub(super) fn new(wait: Duration) -> Self {
        Self { waits: [wait; 2], found: None }
    }

    /// Notes the revision of another release's views, if there are any.
    pub(super) fn note(&mut self, revision: Option<u32>, own_revision: u32) {
        let [first, for_higher] = &mut self.waits;
        self.found = match revision {
            None => None,
            Some(_) if self.found.is_some() => self.found,
            Some(revision) if revision <= own_revision => Some((Instant::now(), *first)),
            Some(_) => Some((Instant::now(), std::mem::replace(for_higher, for_higher.saturating_mul(GROWTH)))),
        };
    }

    /// Waits anew, and for at least this long, as another release has just shown that it is running.
    pub(super) fn postpone(&mut self, least: Duration) {
        self.found = self.found.map(|(_, wait)| (Instant::now(), wait.max(least)));
    }

    pub(super) fn are_live(&self) -> bool {
        self.found.is_some()
    }

    pub(super) fn are_overdue(&self) -> bool {
        self.found.is_some_and(|(since, wait)| since.elapsed() > wait)
    }
}
