//! Counters for metrics.

use std::sync::{Arc, Mutex};

use super::lock::lock;

/// A sink's counters since it connected. They include the work of its clones, batchers and followers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    /// stored those rows.
    pub repairs: u64,
    /// Erasures that have started.
    pub erasures: u64,
    /// The commits now in batchers, waiting or being written.
    pub queued_commits: u64,
    /// The memory that the queued commits take.
    pub queued_bytes: u64,
    /// Whether the sink has found that the state or events table lacks commits, which
    /// [`catch_up`](crate::Sink::catch_up) fixes.
    pub needs_catch_up: bool,
}

#[derive(Default)]
pub(crate) struct Counters(Mutex<Stats>);

impl Counters {
    pub(super) fn update(&self, change: impl FnOnce(&mut Stats)) {
        change(&mut lock(&self.0));
    }

    pub(super) fn snapshot(&self) -> Stats {
        *lock(&self.0)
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
