//! The options of a batcher.

use std::time::Duration;

use crate::sink::block::native::Format;

/// When a [`Batcher`](crate::Batcher) flushes, and how much it may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct BatchOptions {
    max_commits: Option<usize>,
    default_commits: usize,
    pub(super) max_delay: Duration,
    pub(super) queue_bytes: usize,
}

impl BatchOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            max_commits: None,
            default_commits: 10_000,
            max_delay: Duration::from_millis(200),
            queue_bytes: 32 << 20,
        }
    }

    /// Flushes once this many commits wait. The default is 10,000, with two exceptions. Each month becomes a part on
    /// the server, so a batch that spans more than four months grows until it fills the queue. And each stored column of the
    /// history adds to the server's work for an insert, so with such columns the default is 30,000.
    pub fn max_commits(mut self, commits: usize) -> Self {
        self.max_commits = Some(commits);
        self
    }

    /// Flushes once a commit has waited this long. The default is 200 ms. With zero, a batch is whatever
    /// came while the last batch was being written.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.max_delay = delay;
        self
    }

    /// The memory that commits may take, waiting or being written, before callers wait for room. A batch
    /// is flushed once it takes about half of this. The default is 32 MiB. A commit that is larger than the
    /// queue is written alone. The batcher reuses this memory, and frees it when it is dropped.
    pub fn queue_bytes(mut self, bytes: usize) -> Self {
        self.queue_bytes = bytes;
        self
    }

    /// The value of [`max_commits`](Self::max_commits), or 10,000 if none was given.
    pub fn get_max_commits(&self) -> usize {
        self.max_commits.unwrap_or(self.default_commits)
    }

    /// The value of [`max_delay`](Self::max_delay).
    pub fn get_max_delay(&self) -> Duration {
        self.max_delay
    }

    /// The value of [`queue_bytes`](Self::queue_bytes).
    pub fn get_queue_bytes(&self) -> usize {
        self.queue_bytes
    }

    /// The options for a table that gets blocks of this format.
    pub(super) fn adapted_to(self, format: &Format) -> Self {
        if format.precomputed.has_columns() { Self { default_commits: 30_000, ..self } } else { self }
    }

    /// Whether a batch of this many months may grow until it fills the queue.
    pub(super) fn is_bulk_load(&self, months: usize) -> bool {
        months > 4 && self.max_commits.is_none()
    }

    /// A batch usually takes a little under half of the queue, so that the next batch can fill meanwhile.
    pub(super) fn is_full(&self, commits: usize, bytes: usize, months: usize) -> bool {
        if self.is_bulk_load(months) {
            return bytes > self.queue_bytes / 32 * 31;
        }
        commits >= self.get_max_commits() || bytes > self.queue_bytes / 32 * 15
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        if self.max_commits == Some(0) {
            Some("`max_commits` is 0: give at least 1")
        } else if !(1..=i32::MAX as usize).contains(&self.queue_bytes) {
            Some("`queue_bytes` is out of range: give more than 0 and less than 2 GiB")
        } else {
            None
        }
    }
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_make_no_sense_are_refused() {
        assert!(BatchOptions::new().max_commits(0).problem().unwrap().contains("`max_commits`"));
        for bytes in [0, usize::MAX] {
            assert!(BatchOptions::new().queue_bytes(bytes).problem().unwrap().contains("`queue_bytes`"));
        }
    }
}
