//! The options of a follower.

use std::time::Duration;

/// Which position a [`Follower`](crate::Follower) keeps, and how often it polls.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct FollowOptions {
    pub(super) name: String,
    pub(super) generation: u32,
    pub(super) poll_interval: Duration,
}

impl FollowOptions {
    /// The defaults. Instances with the same name share one position.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), generation: 0, poll_interval: Duration::from_secs(1) }
    }

    /// Raise this to rebuild the tables from the start of the store. A follower of a lower generation then
    /// stops with an error. The default is 0.
    ///
    /// A rebuild replaces every row of the aggregate's tables, also the rows that other code wrote.
    pub fn generation(mut self, generation: u32) -> Self {
        self.generation = generation;
        self
    }

    /// How long to wait before reading again, once the follower is up to date. The default is a second.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// The follower's name.
    pub fn get_name(&self) -> &str {
        &self.name
    }

    /// The value of [`generation`](Self::generation).
    pub fn get_generation(&self) -> u32 {
        self.generation
    }

    /// The value of [`poll_interval`](Self::poll_interval).
    pub fn get_poll_interval(&self) -> Duration {
        self.poll_interval
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        if self.name.is_empty() {
            Some("the follower's name is empty: give the follower a name, as its position is saved under that name")
        } else if self.poll_interval.is_zero() {
            Some("`poll_interval` is zero: give some time between polls, and call `wake` to read at once")
        } else {
            None
        }
    }
}
