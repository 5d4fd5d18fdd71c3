//! How a follower's handle asks for a read before the next poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

/// After a read that found commits, `wake` causes no read for this long. An insert costs the server about the same
/// whether it has one commit or a thousand, so commands that come close together must share one.
pub(super) const WAKE_GAP: Duration = Duration::from_millis(600);

#[derive(Clone, Default)]
pub(super) struct WakeUps {
    woken: Arc<Notify>,
    /// Counts the waits, each of which needs a read at once.
    waits: watch::Sender<u64>,
    /// The number of the last wait of a call of `caught_up`, which also needs an audit.
    audited_wait: Arc<AtomicU64>,
    /// The number of the last wait whose commits are stored.
    served: watch::Sender<u64>,
}

impl WakeUps {
    pub(super) fn wake(&self) {
        self.woken.notify_one();
    }

    /// Returns the number of this wait.
    pub(super) fn start_wait(&self) -> u64 {
        self.waits.send_modify(|count| *count += 1);
        self.last_wait()
    }

    /// Like [`start_wait`](Self::start_wait), for a wait that an audit must follow.
    pub(super) fn start_audited_wait(&self) -> u64 {
        // The read must not be able to end before this is known.
        self.waits.send_modify(|count| {
            *count += 1;
            self.audited_wait.store(*count, Ordering::Relaxed);
        });
        self.last_audited_wait()
    }

    pub(super) fn last_audited_wait(&self) -> u64 {
        self.audited_wait.load(Ordering::Relaxed)
    }

    /// Returns once the follower has stored all that the source has now.
    pub(super) async fn read_now(&self) {
        let wait = self.start_wait();
        let _ = self.served.subscribe().wait_for(|&served| served >= wait).await;
    }

    pub(super) fn note_served(&self, wait: u64) {
        self.served.send_replace(wait);
    }

    pub(super) fn last_wait(&self) -> u64 {
        *self.waits.borrow()
    }

    /// Returns when the next read is due. `served` is the number of the last wait before the last read.
    pub(super) async fn next_read(&self, served: u64, found_commits: bool, poll_interval: Duration) {
        let woken = async {
            sleep(if found_commits { WAKE_GAP } else { Duration::ZERO }).await;
            self.woken.notified().await;
        };
        let mut waits = self.waits.subscribe();
        tokio::select! {
            _ = waits.wait_for(|&wait| wait > served) => {}
            () = woken => {}
            () = sleep(poll_interval) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    async fn pause(found_commits: bool, call: impl Fn(&WakeUps)) -> Duration {
        let (wake_ups, start) = (WakeUps::default(), Instant::now());
        call(&wake_ups);
        wake_ups.next_read(0, found_commits, MINUTE).await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_wake_up_keeps_its_distance_from_the_last_commits_and_a_wait_does_not() {
        assert_eq!(pause(false, |_| {}).await, MINUTE);
        assert_eq!(pause(false, WakeUps::wake).await, Duration::ZERO);
        assert_eq!(pause(true, WakeUps::wake).await, WAKE_GAP);
        assert_eq!(pause(true, |wake_ups| _ = wake_ups.start_wait()).await, Duration::ZERO);
    }
}
