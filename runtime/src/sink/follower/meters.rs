//! A follower's status, as metrics of the `metrics` facade.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};
use tokio::sync::watch;
use tokio::time::timeout;

use super::recheck::board::Board;
use super::status::Progress;
use crate::schema::sink_schema::SinkSchema;
use crate::sink::meters::labels;

/// The lag must grow also while the follower hangs.
const TICK: Duration = Duration::from_secs(1);

const FAILURES: &str = "clickhouse_sink_follower_failures_total";
const PHASE: &str = "clickhouse_sink_follower_phase";
const GAUGES: [(&str, &str); 9] = [
    ("clickhouse_sink_follower_lag_seconds", "The time since the tables last had all that the source had."),
    ("clickhouse_sink_follower_rebuilt_commits", "How many commits the rebuild has loaded."),
    ("clickhouse_sink_follower_commits_to_rebuild", "About how many commits the rebuild will load."),
    ("clickhouse_sink_follower_rechecked_commits", "How many commits the current or the last round has compared."),
    ("clickhouse_sink_follower_mended_commits", "How many commits were rewritten since that round began."),
    ("clickhouse_sink_follower_rechecked_at_seconds", "When the recheck last went round, as a Unix time."),
    ("clickhouse_sink_follower_parked_streams", "How many streams are parked at their last good versions."),
    ("clickhouse_sink_follower_missing_aggregates", "How many of the store's aggregates the tables lack."),
    ("clickhouse_sink_follower_extra_aggregates", "How many aggregates have commits that the store lacks."),
];

/// Starts a task that reports until the follower has ended.
pub(super) fn report(schema: &SinkSchema, name: &str, mut progress: watch::Receiver<Progress>, board: Board) {
    let labels = [labels(schema), vec![Label::new("follower", name.to_owned())]].concat();
    describe_counter!(FAILURES, "Attempts of the follower that have failed.");
    describe_gauge!(PHASE, "1 for the phase that the follower is in, and 0 for the other phases.");
    let failures = counter!(FAILURES, labels.clone());
    let phases = ["following", "rebuilding", "stopped", "standing by"]
        .map(|phase| gauge!(PHASE, [&labels[..], &[Label::new("phase", phase)]].concat()));
    let gauges = GAUGES.map(|(name, description)| {
        describe_gauge!(name, description);
        gauge!(name, labels.clone())
    });
    tokio::spawn(async move {
        let (mut caught_up_at, mut counted, mut has_stopped) = (SystemTime::now(), 0, false);
        loop {
            let status = progress.borrow_and_update().status.clone();
            let status = board.read(|state| state.add_to(status));
            failures.increment(status.failures - std::mem::replace(&mut counted, status.failures));
            let phase = if has_stopped {
                2
            } else if status.is_standing_by {
                3
            } else {
                usize::from(status.is_rebuilding)
            };
            phases.iter().enumerate().for_each(|(index, gauge)| gauge.set(u8::from(index == phase)));
            // The status has no such time before the first catch-up, and after a loss.
            caught_up_at = status.caught_up_at.unwrap_or(caught_up_at);
            let lag = caught_up_at.elapsed().unwrap_or_default();
            let rechecked_at = status.rechecked_at.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            let counts = [
                status.rebuilt_commits,
                status.commits_to_rebuild,
                status.rechecked_commits,
                status.mended_commits,
                rechecked_at.unwrap_or_default().as_secs(),
                status.parked_streams,
                status.missing_aggregates,
                status.extra_aggregates,
            ];
            let values = [lag.as_secs_f64()].into_iter().chain(counts.map(|count| count as f64));
            gauges.iter().zip(values).for_each(|(gauge, value)| gauge.set(value));
            if has_stopped {
                return;
            }
            has_stopped = matches!(timeout(TICK, progress.changed()).await, Ok(Err(_)));
        }
    });
}
