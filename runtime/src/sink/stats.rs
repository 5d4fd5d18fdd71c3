//! Counters for metrics.

use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::lock::lock;
#[cfg(feature = "metrics")]
use super::meters::{Meters, Readings};
use crate::schema::sink_schema::SinkSchema;

/// A sink's counters since it connected. They include the work of its clones, batchers and followers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Commits that were acknowledged. A commit that was written twice counts twice.
    pub commits: u64,
    /// The bytes of those commits, before compression.
    pub bytes: u64,
    /// The inserts that carried those commits.
    pub inserts: u64,
    /// Attempts that were made again after a fault.
    pub retries: u64,
    /// Writes that ended in an error.
    pub failures: u64,
    /// Retried inserts whose rows a table lacked although the server had acknowledged them. The sink then
    /// wrote those commits again.
    pub repairs: u64,
    /// Erasures that have started.
    pub erasures: u64,
    /// Commits that calls of [`verify`](crate::Sink::verify) have read from their sources, which shows their progress.
    pub verified_commits: u64,
    /// The commits now in batchers, waiting or being written.
    pub queued_commits: u64,
    /// The memory that the queued commits take.
    pub queued_bytes: u64,
    /// Whether the sink has found that the state or events table lacks commits, which
    /// [`catch_up`](crate::Sink::catch_up) fixes.
    pub needs_catch_up: bool,
}

#[cfg(feature = "metrics")]
impl Stats {
    fn readings(self) -> Readings {
        let Self { commits, bytes, inserts, retries, failures, repairs, erasures, verified_commits, .. } = self;
        let gauges = [self.queued_commits, self.queued_bytes, self.needs_catch_up.into()];
        ([commits, bytes, inserts, retries, failures, repairs, erasures, verified_commits], gauges)
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    stats: Mutex<Stats>,
    #[cfg(feature = "metrics")]
    meters: Option<Meters>,
}

impl Counters {
    /// With the feature `metrics`, these counters are also metrics, which the schema gives their labels.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(super) fn of(schema: &SinkSchema) -> Self {
        Self {
            stats: Mutex::default(),
            #[cfg(feature = "metrics")]
            meters: Some(Meters::new(schema)),
        }
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Stats)) {
        let mut stats = lock(&self.stats);
        #[cfg(feature = "metrics")]
        let before = stats.readings();
        change(&mut stats);
        #[cfg(feature = "metrics")]
        self.meters.iter().for_each(|meters| meters.record(before, stats.readings()));
    }

    pub(super) fn snapshot(&self) -> Stats {
        *lock(&self.stats)
    }
}

/// A sink that is gone no longer needs a catch-up.
impl Drop for Counters {
    fn drop(&mut self) {
        self.update(|stats| stats.needs_catch_up = false);
    }
}

/// Commits that count as queued until this value is dropped.
pub(super) struct Queued {
    counters: Arc<Counters>,
    commits: u64,
    bytes: usize,
}

impl Queued {
    pub(super) fn new(counters: Arc<Counters>) -> Self {
        Self { counters, commits: 0, bytes: 0 }
    }

    pub(super) fn add(&mut self, bytes: usize) {
        self.commits += 1;
        self.bytes += bytes;
        self.counters.update(|stats| {
            stats.queued_commits += 1;
            stats.queued_bytes += bytes as u64;
        });
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.counters.update(|stats| {
            stats.queued_commits -= self.commits;
            stats.queued_bytes -= self.bytes as u64;
        });
    }
}
