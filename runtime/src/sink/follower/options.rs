//! The options of a follower.

use std::time::Duration;

/// Which position a [`Follower`](crate::Follower) keeps, and how often it polls and reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct FollowOptions {
    pub(super) name: String,
    pub(super) generation: u32,
    pub(super) poll_interval: Duration,
    pub(super) heartbeat: Duration,
}

impl FollowOptions {
    /// The defaults. Instances with the same name share one position.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            generation: 0,
            poll_interval: Duration::from_secs(1),
            heartbeat: Duration::from_secs(45),
        }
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

    /// How often an idle follower writes its row, and looks whether the tables have lost rows. The default is 45
    /// seconds.
    ///
    /// An idle follower sends ClickHouse nothing else. To let a Cloud service go idle, make both this time and the
    /// sink's [`check_interval`](crate::SinkOptions::check_interval) far longer than the service's idle time-out.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.heartbeat = interval;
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

    /// The value of [`heartbeat`](Self::heartbeat).
    pub fn get_heartbeat(&self) -> Duration {
        self.heartbeat
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        if self.name.is_empty() {
            Some("the follower's name is empty: give the follower a name, as its position is saved under that name")
        } else if self.poll_interval.is_zero() {
            Some("`poll_interval` is zero: give some time between polls, and call `wake` to read at once")
        } else if self.heartbeat.is_zero() {
            Some("`heartbeat` is zero: give some time between heartbeats")
        } else {
            None
        }
    }
}
