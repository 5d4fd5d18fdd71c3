//! When a repeated check is due.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::lock::lock;

/// Remembers that a check has passed, for a limited time.
pub(super) struct LastPass {
    passed_at: Mutex<Option<Instant>>,
    valid_for: Duration,
}

impl LastPass {
    /// The check has not passed yet.
    pub(super) fn valid_for(valid_for: Duration) -> Self {
        Self { passed_at: Mutex::default(), valid_for }
    }

    pub(super) fn record(&self, passed_at: Instant) {
        *lock(&self.passed_at) = Some(passed_at);
    }

    /// Makes the check due at once.
    pub(super) fn expire(&self) {
        *lock(&self.passed_at) = None;
    }

    pub(super) fn is_valid(&self) -> bool {
        lock(&self.passed_at).is_some_and(|passed_at| passed_at.elapsed() < self.valid_for)
    }
}

/// Waits for the interval less up to a fifth, so that writers which started together do not race at every check.
pub(super) async fn sleep_with_jitter(interval: Duration) {
    sleep(interval.saturating_sub((interval / 5).mul_f64(fastrand::f64()))).await;
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_pass_is_valid_until_its_time_is_over_or_it_is_expired() {
        let last_pass = LastPass::valid_for(MINUTE);
        assert!(!last_pass.is_valid());
        last_pass.record(Instant::now());
        sleep(MINUTE - Duration::from_millis(1)).await;
        assert!(last_pass.is_valid());
        sleep(Duration::from_millis(1)).await;
        assert!(!last_pass.is_valid());

        last_pass.record(Instant::now());
        last_pass.expire();
        assert!(!last_pass.is_valid());
    }

    #[tokio::test(start_paused = true)]
    async fn checks_come_at_different_times_and_never_late() {
        let mut pauses = HashSet::new();
        for _ in 0..100 {
            let start = Instant::now();
            sleep_with_jitter(MINUTE).await;
            pauses.insert(start.elapsed());
        }
        assert!(
            pauses.len() > 50 && pauses.iter().all(|pause| (MINUTE / 5 * 4..=MINUTE).contains(pause)),
            "{pauses:?}"
        );
    }
}
