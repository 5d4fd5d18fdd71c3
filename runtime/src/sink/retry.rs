//! Back-off with jitter.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::stats::Counters;
use crate::error::Result;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Makes attempts until one succeeds, one fails with an error that is not transient, or the limit has passed.
pub(super) async fn with_retries<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    stats: &Counters,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let start = Instant::now();
    let mut ceiling = FIRST_PAUSE;
    loop {
        let error = match attempt().await {
            Err(error) if error.is_transient() && start.elapsed() < limit => error,
            outcome => return outcome,
        };
        let pause = ceiling.mul_f64(0.5 + fastrand::f64() / 2.0).min(limit.saturating_sub(start.elapsed()));
        tracing::warn!(%error, ?pause, "trying again");
        stats.update(|stats| stats.retries += 1);
        sleep(pause).await;
        ceiling = LONGEST_PAUSE.min(ceiling * 2);
    }
}
