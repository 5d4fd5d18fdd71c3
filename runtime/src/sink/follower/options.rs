//! The options of a follower.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::sink::checkpoint::record::now;

/// Which position a [`Follower`](crate::Follower) keeps, and how often it polls and reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct FollowOptions {
    pub(super) name: String,
    pub(super) generation: u32,
    pub(super) poll_interval: Duration,
    pub(super) heartbeat: Duration,
    pub(super) recheck_interval: Duration,
    pub(super) allow_removal: bool,
    /// Set by a pipeline, which may start the follower more than once.
    pub(in crate::sink) instance: Option<Instance>,
}

/// A running instance of an application. Of a fold's instances, the last to start gets the lease. So a follower that is
/// started again keeps its instance, or an old release would take the lease back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sink) struct Instance {
    /// In milliseconds since 1970.
    pub(super) started_at: u64,
    pub(super) random: u32,
    pub(in crate::sink) is_first_start: bool,
}

impl Instance {
    pub(in crate::sink) fn new() -> Self {
        Self { started_at: now(), random: fastrand::u32(..), is_first_start: true }
    }
}

impl FollowOptions {
    /// The defaults. Instances with the same name share one position.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            generation: 0,
            poll_interval: Duration::from_secs(1),
            heartbeat: Duration::from_secs(45),
            recheck_interval: Duration::from_secs(24 * 60 * 60),
            allow_removal: false,
            instance: None,
        }
    }

    /// Raise this to rebuild the tables from the start of the store. A follower of a lower generation stands by until
    /// the rebuild's swap, and then stops with an error. The default is 0.
    ///
    /// A fold needs this only if its store has lost events, as its follower rechecks the tables by itself.
    ///
    /// A rebuild replaces every row of the aggregate's tables, also the rows that other code wrote.
    ///
    /// - Readers see the old rows until the swap, which replaces one partition at a time. Commits that are made during
    ///   the rebuild also appear only with the swap.
    /// - A rebuild needs the disk space of a second copy. After a crash, it goes on from its saved position.
    /// - The staging tables are copies of the live tables, with their indexes, projections, TTL and settings. If you
    ///   change a column, an index or the TTL during a rebuild, the rebuild starts again.
    /// - The swap waits until every running replica has the staging tables' rows. The staging tables are dropped only
    ///   once the live tables are shown to have those rows.
    /// - A rebuild that would keep fewer than half of the aggregates stops before its swap, as the usual cause is a
    ///   wrong filter. If the removal is meant, set `FollowOptions::allow_removal`.
    /// - Until the swap, a follower of the live tables' generation stands by. If the rebuild's follower stops, or is
    ///   silent for a third more than a heartbeat, the old follower gives that rebuild up and goes on. So a rollback
    ///   needs no step.
    /// - After the swap, a follower of a lower generation stops with an error. If that old follower's last insert may
    ///   have arrived after the swap, the newer follower rebuilds again.
    /// - Other followers of the same tables then read their stores again.
    /// - Your own materialized views do not see a rebuild. Refresh or refill them afterwards.
    /// - A rebuild runs DDL in every `DdlMode`, and needs more grants. On shards it needs `on_cluster`.
    pub fn generation(mut self, generation: u32) -> Self {
        self.generation = generation;
        self
    }

    /// Lets a rebuild remove most of the tables' aggregates. By default such a rebuild stops before its swap, as the
    /// usual cause is a source that reads the wrong rows.
    pub fn allow_removal(mut self, allow: bool) -> Self {
        self.allow_removal = allow;
        self
    }

    /// How long after one round the follower of a fold starts its next recheck of the whole store. The default is a
    /// day.
    pub fn recheck_interval(mut self, interval: Duration) -> Self {
        self.recheck_interval = interval;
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

    /// The value of [`allow_removal`](Self::allow_removal).
    pub fn get_allow_removal(&self) -> bool {
        self.allow_removal
    }

    /// The value of [`recheck_interval`](Self::recheck_interval).
    pub fn get_recheck_interval(&self) -> Duration {
        self.recheck_interval
    }

    pub(in crate::sink) fn check(&self) -> Result<()> {
        let problem = if self.name.is_empty() {
            "the follower's name is empty: give the follower a name, as its position is saved under that name"
        } else if self.poll_interval.is_zero() {
            "`poll_interval` is zero: give some time between polls, and call `wake` to read at once"
        } else if self.heartbeat.is_zero() {
            "`heartbeat` is zero: give some time between heartbeats"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Options, problem))
    }
}
