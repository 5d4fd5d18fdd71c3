//! Back-off with jitter.

use std::error::Error as _;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::proxy_page::UnknownStatus;
use crate::error::Result;
use crate::sink::stats::Counters;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The limit for faults that may never pass, such as a wrong URL.
pub(crate) const SHORT_LIMIT: Duration = Duration::from_secs(5);

/// The pauses between attempts.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        let pause = self.0.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
        pause
    }
}

/// Makes attempts until one succeeds, one fails with an error that is not transient, or the limit has
/// passed. It counts from the first failure, so that a slow attempt is retried too.
pub(crate) async fn with_retries<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    stats: &Counters,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let (mut first_failure, mut backoff) = (None, Backoff::new());
    loop {
        let error = match attempt().await {
            Err(error) if error.is_transient() => error,
            outcome => return outcome,
        };
        let is_unknown = error.source().is_some_and(|source| source.is::<UnknownStatus>());
        let limit = if is_unknown { limit.min(SHORT_LIMIT) } else { limit };
        let left = limit.saturating_sub(first_failure.get_or_insert_with(Instant::now).elapsed());
        if left.is_zero() {
            return Err(error);
        }
        let pause = backoff.next_pause().min(left);
        tracing::warn!(%error, ?pause, "trying again");
        stats.update(|stats| stats.retries += 1);
        sleep(pause).await;
    }
}
