//! Retries after a temporary fault, with back-off and jitter.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::sink::stats::Counters;

/// How long a start or a check retries. Its fault, such as a wrong URL, may never pass.
pub(crate) const SHORT_LIMIT: Duration = Duration::from_secs(5);

/// The pauses between attempts. Each pause is about twice as long as the last.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    /// From at most 50 ms to at most five seconds.
    pub(crate) fn new() -> Self {
        let (first, longest) = (Duration::from_millis(50), Duration::from_secs(5));
        // The jitter makes a pause up to twice as long.
        let pauses = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(longest / 2);
        Self(pauses.with_jitter().without_max_times().build())
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }
}

/// Makes attempts until one succeeds, one fails with an error that is not transient, or the time limit has
/// passed. The limit counts from the first failure, so that an attempt which timed out is retried too.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Error, ErrorKind};

    const MINUTE: Duration = Duration::from_secs(60);

    /// When each attempt started, if every attempt takes `duration` and fails.
    async fn attempts(limit: Duration, duration: Duration, kind: ErrorKind) -> Vec<Duration> {
        let (start, stats, mut starts) = (Instant::now(), Counters::default(), Vec::new());
        let attempt = || {
            starts.push(start.elapsed());
            async move {
                sleep(duration).await;
                Err::<(), _>(Error::new(kind, "failed"))
            }
        };
        assert_eq!(with_retries(limit, &stats, attempt).await.unwrap_err().kind(), kind);
        assert_eq!(stats.snapshot().retries, starts.len() as u64 - 1);
        starts
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_five_seconds_and_the_last_attempt_is_at_the_limit() {
        let starts = attempts(5 * MINUTE, Duration::ZERO, ErrorKind::Unavailable).await;
        let [starts @ .., last] = &starts[..] else { unreachable!() };
        assert_eq!(*last, 5 * MINUTE);
        let mut longest = Duration::from_millis(50);
        for pair in starts.windows(2) {
            assert!((longest / 2..=longest).contains(&(pair[1] - pair[0])), "{starts:?}");
            longest = Duration::from_secs(5).min(longest * 2);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_limit_of_zero_and_a_refusal_give_one_attempt() {
        assert_eq!(attempts(Duration::ZERO, Duration::ZERO, ErrorKind::Unavailable).await.len(), 1);
        assert_eq!(attempts(Duration::MAX, Duration::ZERO, ErrorKind::Rejected).await.len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_that_takes_longer_than_the_limit_is_retried() {
        assert_eq!(attempts(SHORT_LIMIT, MINUTE, ErrorKind::Unavailable).await.len(), 2);
    }
}
