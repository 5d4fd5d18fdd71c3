//! When a follower must read its checkpoint again, and when it must write the checkpoint.

use std::time::Duration;

use tokio::time::Instant;

use crate::sink::checkpoint::row::SYNC_INTERVAL;

pub(super) struct Pace {
    /// How often a follower with nothing to save shows that it is alive.
    heartbeat: Duration,
    /// When the follower last asked for the checkpoint, and found it as expected.
    synced_at: Instant,
    /// When the checkpoint was last written. `None` means that there is something new to write.
    saved_at: Option<Instant>,
}

impl Pace {
    pub(super) fn new(heartbeat: Duration) -> Self {
        Self { heartbeat, synced_at: Instant::now(), saved_at: None }
    }

    pub(super) fn is_sync_due(&self) -> bool {
        self.since_sync() > SYNC_INTERVAL
    }

    pub(super) fn since_sync(&self) -> Duration {
        self.synced_at.elapsed()
    }

    /// The answer shows the checkpoint only as of the time when it was asked for.
    pub(super) fn note_sync(&mut self, asked_at: Instant) {
        self.synced_at = asked_at;
    }

    pub(super) fn is_save_due(&self) -> bool {
        self.saved_at.is_none_or(|saved_at| saved_at.elapsed() > self.heartbeat)
    }

    pub(super) fn make_save_due(&mut self) {
        self.saved_at = None;
    }

    pub(super) fn note_save(&mut self) {
        self.saved_at = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const HEARTBEAT: Duration = Duration::from_secs(30);
    const MILLISECOND: Duration = Duration::from_millis(1);

    #[tokio::test(start_paused = true)]
    async fn a_save_is_due_at_first_after_a_change_and_at_the_heartbeat() {
        let mut pace = Pace::new(HEARTBEAT);
        assert!(pace.is_save_due());
        pace.note_save();
        sleep(HEARTBEAT).await;
        assert!(!pace.is_save_due());
        sleep(MILLISECOND).await;
        assert!(pace.is_save_due());

        pace.note_save();
        pace.make_save_due();
        assert!(pace.is_save_due());
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_answer_is_stale_when_it_comes() {
        let mut pace = Pace::new(HEARTBEAT);
        for (answer_takes, is_due) in [(SYNC_INTERVAL, false), (SYNC_INTERVAL + MILLISECOND, true)] {
            let asked_at = Instant::now();
            sleep(answer_takes).await;
            pace.note_sync(asked_at);
            assert_eq!(pace.is_sync_due(), is_due);
        }
    }
}
