//! The options of a sink and its tables.

use std::time::Duration;

use super::topology::Topology;
use crate::sql::writer::identifier;

/// What a sink may do to the schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DdlMode {
    /// Creates what is missing and applies the safe steps of the [`Plan`](crate::Plan).
    #[default]
    Auto,
    /// Changes nothing, and fails if the schema has drifted. It needs only `SELECT` and `INSERT`.
    Validate,
    /// Neither changes nor checks anything.
    None,
}

/// Where the tables are, what they keep, and how a sink writes to them.
///
/// Invalid options are refused when a [`SinkSchema`](crate::SinkSchema) is made of them,
/// before any SQL is sent.
///
/// ```
/// use std::time::Duration;
///
/// use clickhouse_sink::{DdlMode, SinkOptions};
///
/// let options = SinkOptions::new("analytics").history_ttl(Duration::from_secs(90 * 86_400)).ddl(DdlMode::Validate);
/// assert_eq!(options.get_ddl(), DdlMode::Validate);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct SinkOptions {
    pub(crate) database: String,
    pub(crate) history: bool,
    pub(crate) history_ttl: Option<Duration>,
    pub(crate) manual_ttl: bool,
    pub(crate) fixed_commit_times: bool,
    /// `None` until it is chosen, by the application or by a pipeline.
    pub(crate) store_columns: Option<bool>,
    pub(crate) deduplication_window: u64,
    pub(crate) definer_views: bool,
    pub(crate) followed: bool,
    pub(crate) topology: Topology,
    pub(crate) ddl: DdlMode,
    pub(crate) retry_for: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) check_interval: Duration,
}

impl SinkOptions {
    /// The defaults, for tables in this database.
    pub fn new(database: impl Into<String>) -> Self {
        Self {
            database: database.into(),
            history: true,
            history_ttl: None,
            manual_ttl: false,
            fixed_commit_times: false,
            store_columns: None,
            deduplication_window: 1000,
            definer_views: false,
            followed: false,
            topology: Topology::single(),
            ddl: DdlMode::Auto,
            retry_for: Duration::from_secs(300),
            request_timeout: Duration::from_secs(60),
            check_interval: Duration::from_secs(60),
        }
    }

    /// Whether to keep every commit and event (the default), or only the current state.
    pub fn history(mut self, history: bool) -> Self {
        self.history = history;
        self
    }

    /// Deletes commits and events this long after their `commit_time`, rounded up to whole seconds.
    /// The current state is never deleted. By default nothing is.
    pub fn history_ttl(mut self, ttl: Duration) -> Self {
        self.history_ttl = Some(ttl);
        self
    }

    /// Leaves the TTL of the history and the events to an operator: the sink neither sets nor compares it.
    /// Without this, any TTL that the options do not name is drift. [`DdlMode::Auto`] removes such a TTL only if a
    /// sink has set it.
    pub fn manual_ttl(mut self, manual: bool) -> Self {
        self.manual_ttl = manual;
        self
    }

    /// Promises that a commit has the same `commit_time` each time that it is written, as it does if the time comes
    /// from an event store. The views then read only the months that a query asks for, and merge within each month.
    ///
    /// A commit that breaks the promise can count twice, and `Sink::verify` reports that commit. By default the views
    /// read every month, and stay exact if a replay gives a commit another time.
    pub fn fixed_commit_times(mut self, fixed: bool) -> Self {
        self.fixed_commit_times = fixed;
        self
    }

    /// Whether the tables store the columns of every view, which makes queries many times faster. It is the default in a
    /// `Pipeline`. It does what `#[sink(stored = all)]` does, and changes no fingerprint. In [`DdlMode::Auto`], the server
    /// also adds the columns to existing rows, in the background. That needs the grant `ALTER MATERIALIZE COLUMN`.
    ///
    /// Without a choice, any other sink goes by its state's attribute, and keeps the columns that live views of its own
    /// definition read.
    /// With `false`, the tables store only what the attribute asks for.
    pub fn store_columns(mut self, store: bool) -> Self {
        self.store_columns = Some(store);
        self
    }

    /// How many of the latest inserts each table remembers, so that it can drop a retry. An insert counts once for each
    /// of its months. The default is 1000.
    pub fn deduplication_window(mut self, inserts: u64) -> Self {
        self.deduplication_window = inserts;
        self
    }

    /// Makes each view read its table with the grants of the account that created it, so that an account
    /// which is granted only the view can read it, and cannot reach the JSON. The tables' row policies then
    /// no longer apply to that reader, so this is off by default.
    pub fn definer_views(mut self, definer_views: bool) -> Self {
        self.definer_views = definer_views;
        self
    }

    /// Includes the table in which followers keep their positions in the DDL, drift and plans. A sink
    /// includes that table anyway from its first call of `follow`, so this option is for migrations and for `Validate`.
    pub fn followed(mut self, followed: bool) -> Self {
        self.followed = followed;
        self
    }

    /// Replicas and shards. The default is [`Topology::single`].
    pub fn topology(mut self, topology: Topology) -> Self {
        self.topology = topology;
        self
    }

    /// What the sink may do to the schema. The default is [`DdlMode::Auto`].
    pub fn ddl(mut self, mode: DdlMode) -> Self {
        self.ddl = mode;
        self
    }

    /// How long each insert is retried after temporary faults. The default is five minutes; zero
    /// means one attempt. `connect` retries for at most five seconds.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.retry_for = limit;
        self
    }

    /// How long one request may take. The default is a minute.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// How often the sink checks the live schema again. The default is a minute.
    pub fn check_interval(mut self, interval: Duration) -> Self {
        self.check_interval = interval;
        self
    }

    /// The database, unquoted.
    pub fn get_database(&self) -> &str {
        &self.database
    }

    /// The value of [`history`](Self::history).
    pub fn get_history(&self) -> bool {
        self.history
    }

    /// The value of [`history_ttl`](Self::history_ttl).
    pub fn get_history_ttl(&self) -> Option<Duration> {
        self.history_ttl
    }

    /// The value of [`manual_ttl`](Self::manual_ttl).
    pub fn get_manual_ttl(&self) -> bool {
        self.manual_ttl
    }

    /// The value of [`fixed_commit_times`](Self::fixed_commit_times).
    pub fn get_fixed_commit_times(&self) -> bool {
        self.fixed_commit_times
    }

    /// The value of [`store_columns`](Self::store_columns), if one was chosen.
    pub fn get_store_columns(&self) -> Option<bool> {
        self.store_columns
    }

    /// The value of [`deduplication_window`](Self::deduplication_window).
    pub fn get_deduplication_window(&self) -> u64 {
        self.deduplication_window
    }

    /// The value of [`definer_views`](Self::definer_views).
    pub fn get_definer_views(&self) -> bool {
        self.definer_views
    }

    /// The value of [`followed`](Self::followed).
    pub fn get_followed(&self) -> bool {
        self.followed
    }

    /// The value of [`topology`](Self::topology).
    pub fn get_topology(&self) -> &Topology {
        &self.topology
    }

    /// The value of [`ddl`](Self::ddl).
    pub fn get_ddl(&self) -> DdlMode {
        self.ddl
    }

    /// The value of [`retry_for`](Self::retry_for).
    pub fn get_retry_for(&self) -> Duration {
        self.retry_for
    }

    /// The value of [`request_timeout`](Self::request_timeout).
    pub fn get_request_timeout(&self) -> Duration {
        self.request_timeout
    }

    /// The value of [`check_interval`](Self::check_interval).
    pub fn get_check_interval(&self) -> Duration {
        self.check_interval
    }

    /// The database and this name, both quoted for SQL.
    pub(crate) fn qualified(&self, name: &str) -> String {
        format!("{}.{}", identifier(&self.database), identifier(name))
    }

    /// The history's TTL in seconds. It is rounded up, so that nothing is deleted early.
    pub(crate) fn ttl_seconds(&self) -> Option<u64> {
        self.history_ttl.map(|ttl| ttl.as_secs().saturating_add(u64::from(ttl.subsec_nanos() > 0)))
    }

    /// Why the options are invalid, if they are.
    pub(crate) fn problem(&self) -> Option<&'static str> {
        let problems = [
            (self.database.is_empty(), "the database's name is empty"),
            (
                self.history_ttl.is_some() && !self.history,
                "`history_ttl` needs the history: remove either `history_ttl` or `history(false)`",
            ),
            (
                self.history_ttl.is_some_and(|ttl| ttl < Duration::from_secs(1)),
                "`history_ttl` is under a second: give at least one second",
            ),
            (
                self.ttl_seconds().is_some_and(|ttl| ttl > u32::MAX.into()),
                "`history_ttl` is over 136 years: leave it out to keep the history for good",
            ),
            (
                self.deduplication_window == 0,
                "`deduplication_window` is 0, so a retry would be stored twice: give at least 1",
            ),
            (
                self.history_ttl.is_some() && self.manual_ttl,
                "`history_ttl` and `manual_ttl` exclude each other: remove one of the two",
            ),
            (self.request_timeout.is_zero(), "`request_timeout` is zero: give a request some time"),
            (self.check_interval.is_zero(), "`check_interval` is zero: give some time between checks"),
        ];
        problems.into_iter().find_map(|(applies, message)| applies.then_some(message)).or(self.topology.problem())
    }
}
