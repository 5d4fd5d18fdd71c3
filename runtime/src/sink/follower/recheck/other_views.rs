//! When the holder takes the views back from a release that has replaced them, and has not taken the lease.
//!
//! Such a release may be about to claim the lease, may have been killed, or may never follow. The holder cannot tell
//! which, so it waits for a claim, and then claims the lease anew, which brings its own views back.

use std::time::Duration;

use tokio::time::Instant;

use super::seen::DEPLOYMENT;

/// A running writer with a higher revision replaces the views again at its next check. So within a deployment, each
/// wait for such a writer is this many times as long as the last wait, up to the longest.
const GROWTH: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub(in crate::sink::follower) struct OtherViews {
    first_wait: Duration,
    /// When the last wait began, and its length.
    wait: Option<(Instant, Duration)>,
    are_live: bool,
}

impl OtherViews {
    pub(super) fn new(first_wait: Duration) -> Self {
        Self { first_wait, wait: None, are_live: false }
    }

    /// Notes the revision of another release's views, if there are any.
    pub(super) fn note(&mut self, revision: Option<u32>, own_revision: u32) {
        if revision.is_some() && !self.are_live {
            let last = self.wait.filter(|(since, wait)| since.elapsed() < wait.saturating_add(DEPLOYMENT));
            let grown = last.filter(|_| revision > Some(own_revision)).map(|(_, wait)| wait.saturating_mul(GROWTH));
            self.wait = Some((Instant::now(), grown.unwrap_or(self.first_wait).min(LONGEST_WAIT)));
        }
        self.are_live = revision.is_some();
    }

    /// Waits anew, and for at least this long, as another release has just shown that it is running.
    pub(in crate::sink::follower) fn postpone(&mut self, least: Duration) {
        if self.are_live {
            self.wait = self.wait.map(|(_, wait)| (Instant::now(), wait.max(least)));
        }
    }

    pub(super) fn are_live(&self) -> bool {
        self.are_live
    }

    pub(in crate::sink::follower) fn are_overdue(&self) -> bool {
        self.are_live && self.wait.is_some_and(|(since, wait)| since.elapsed() > wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_higher_revision_that_keeps_coming_back_is_awaited_for_longer() {
        let (mut views, mut waits) = (OtherViews::new(Duration::from_secs(15)), Vec::new());
        for (pause, revision) in [(0, 1), (60, 1), (60, 2), (60, 2), (60, 2), (60, 2), (60, 2), (700, 2)] {
            tokio::time::advance(Duration::from_secs(pause)).await;
            views.note(Some(revision), 1);
            let started = Instant::now();
            while !views.are_overdue() {
                tokio::time::advance(Duration::from_secs(1)).await;
            }
            waits.push(started.elapsed().as_secs() - 1);
            views.note(None, 1);
        }
        assert_eq!(waits, [15, 15, 60, 240, 960, 3600, 3600, 15]);
    }
}
