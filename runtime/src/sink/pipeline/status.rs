//! How far a pipeline has come.

use std::time::Duration;

use serde::Serialize;

use super::supervisor::{State, Supervisor};
use crate::sink::follower::status::FollowerStatus;
use crate::sink::stats::Stats;

/// Tables count as current for this long after the poll that should have followed the last one.
const GRACE: Duration = Duration::from_secs(15);

/// The status of a [`RunningPipeline`](crate::RunningPipeline). It serializes, for a health endpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PipelineStatus {
    /// Whether every aggregate is current.
    pub is_current: bool,
    /// In the order in which they were added.
    pub aggregates: Vec<AggregateStatus>,
}

/// The status of one of a pipeline's aggregates.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AggregateStatus {
    /// The state's `context`.
    pub context: String,
    /// The state's `aggregate`.
    pub aggregate: String,
    /// Whether the follower is running, and the tables had all of the store a few seconds ago at most. For a
    /// fold, this also waits for [the recheck](crate::Follower::caught_up).
    pub is_current: bool,
    /// If the follower could not start, this has only `has_stopped` and `last_error`.
    pub follower: FollowerStatus,
    /// The counters of the aggregate's sink.
    pub stats: Stats,
}

impl PipelineStatus {
    pub(super) fn of(supervisors: &[Supervisor]) -> Self {
        let aggregates = Vec::from_iter(supervisors.iter().map(AggregateStatus::of));
        Self { is_current: aggregates.iter().all(|aggregate| aggregate.is_current), aggregates }
    }
}

impl AggregateStatus {
    fn of(Supervisor { member, state, .. }: &Supervisor) -> Self {
        let (follower, stats, interval, is_settled) = match &*state.borrow() {
            State::Following(sink, follower, options) => {
                // An instance that stands by knows only what the row says, which an idle follower saves at its
                // heartbeat.
                let status = follower.status();
                let interval = if status.is_standing_by {
                    options.get_heartbeat().saturating_mul(2)
                } else {
                    options.get_poll_interval()
                };
                (status, sink.stats(), interval, follower.is_settled())
            }
            State::Failed(error) => {
                let failed =
                    FollowerStatus { has_stopped: true, last_error: Some(error.clone()), ..Default::default() };
                (failed, Stats::default(), Duration::ZERO, false)
            }
            State::Starting => Default::default(),
        };
        let age = follower.caught_up_at.map(|time| time.elapsed().unwrap_or_default());
        let is_whole = is_settled && !follower.is_rebuilding;
        Self {
            context: member.aggregate_type.context().to_owned(),
            aggregate: member.aggregate_type.aggregate().to_owned(),
            is_current: is_whole
                && !follower.has_stopped
                && age.is_some_and(|age| age < interval.saturating_add(GRACE)),
            follower,
            stats,
        }
    }
}
