//! The description of a table of events.

use std::fmt;

use clickhouse_sink::{Error, EventLog, EventPage, EventRange, Fold, FoldSource, RecordedEvent, Result};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgPool};

use super::catalog::Catalog;
use super::failure::failed;
use super::log::{Log, Memory, Wanted};
use super::migration::migrate;
use super::names::{Names, Time};
use super::statements::Statements;

/// A table with a row for each event, which the application goes on writing as before.
///
/// Each setter takes a column's name as PostgreSQL has stored it, without quotes. The defaults are those of
/// `postgres-es`. Name a serial column as the [`position`](Self::position), or else call [`migrate`](Self::migrate)
/// once. Then give the [`source`](Self::source) to a follower. The source needs only `SELECT`.
///
/// ```no_run
/// use clickhouse_sink::postgres::{EventTable, sqlx::PgPool};
/// use clickhouse_sink::{Fold, FollowOptions, Sink};
///
/// async fn follow<Order: Fold>(pool: PgPool, sink: Sink<Order>) -> clickhouse_sink::Result<()> {
///     let table = EventTable::new(pool, "events").position("id")
///         .tenant("org").aggregate_id("stream").version("seq").time("created_at").payload("data")
///         .only("kind", "order");
///     let follower = sink.follow(table.source::<Order>(), FollowOptions::new("orders"))?;
///     follower.caught_up().await
/// }
/// ```
#[derive(Clone)]
pub struct EventTable {
    pool: PgPool,
    names: Names,
    /// Made at the first read, and again after a failure.
    prepared: Option<(Statements, Memory)>,
}

impl EventTable {
    /// The table of this name. `schema.table` names a table that is not on the search path. Nothing is read yet.
    pub fn new(pool: PgPool, table: impl Into<String>) -> Self {
        Self { pool, names: Names::of_postgres_es(table.into()), prepared: None }
    }

    /// Like [`new`](Self::new), with a pool of its own, for an application that has no pool of `sqlx` 0.8. TLS needs
    /// the feature `rustls-tls` or `native-tls`.
    ///
    /// # Errors
    ///
    /// If the URL is invalid, or the server does not take a connection.
    pub async fn connect(url: &str, table: impl Into<String>) -> Result<Self> {
        // PgBouncer refuses that setting.
        let options = url.parse::<PgConnectOptions>().map_err(failed)?.extra_float_digits(None);
        // A pool would try for half a minute, and then hide the cause.
        options.connect().await.map_err(failed)?.close().await.map_err(failed)?;
        Ok(Self::new(PgPool::connect_lazy_with(options), table))
    }

    /// A serial or identity column of the table, in whose order the events are read. The table then needs no migration.
    ///
    /// Each value must be drawn by the transaction that inserts its row, as the column's default does. A read fails on
    /// a standby, and for a sequence with a cache.
    #[must_use]
    pub fn position(self, column: impl Into<String>) -> Self {
        self.with(|names| names.position = Some(column.into()))
    }

    /// A `SELECT` that gives the events, for filters, joins and expressions. The other setters then name its columns.
    ///
    /// It must also give the table's [`position`](Self::position) under that name, or else `sink_xid`. It is sent as it
    /// is, so build it from no user's text.
    #[must_use]
    pub fn query(self, sql: impl Into<String>) -> Self {
        let sql = sql.into().trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned();
        self.with(|names| names.query = Some(sql))
    }

    /// The table's schema. With this, a dot in either name is part of that name.
    #[must_use]
    pub fn schema(self, schema: impl Into<String>) -> Self {
        self.with(|names| names.schema = Some(schema.into()))
    }

    /// The tenant, as text, a UUID or an integer. By default there is none.
    #[must_use]
    pub fn tenant(self, column: impl Into<String>) -> Self {
        self.with(|names| names.tenant = Some(column.into()))
    }

    /// The aggregate's id, as text, a UUID or an integer. The default is `aggregate_id`.
    #[must_use]
    pub fn aggregate_id(self, column: impl Into<String>) -> Self {
        self.with(|names| names.aggregate_id = column.into())
    }

    /// The event's place in its stream, which counts up from 0 or 1 without a gap. The default is `sequence`.
    ///
    /// If the store has no such column, name the [`position`](Self::position). Each stream's events then count from 1.
    #[must_use]
    pub fn version(self, column: impl Into<String>) -> Self {
        self.with(|names| names.version = column.into())
    }

    /// The event's JSON, as `json`, `jsonb`, text, `bytea` or a large object. The default is `payload`.
    #[must_use]
    pub fn payload(self, column: impl Into<String>) -> Self {
        self.with(|names| names.payload = column.into())
    }

    /// The event's time: a timestamp, or a value as [`time_in_metadata`](Self::time_in_metadata) reads it. A
    /// `timestamp` without a zone is read as UTC. By default the time is in the metadata.
    #[must_use]
    pub fn time(self, column: impl Into<String>) -> Self {
        self.with(|names| names.time = Time::Column(column.into()))
    }

    /// The key under which the metadata has the event's time. The default is `time`.
    ///
    /// The value is RFC 3339 text, or a Unix time from 2001 on, in seconds, milliseconds, microseconds or nanoseconds.
    #[must_use]
    pub fn time_in_metadata(self, key: impl Into<String>) -> Self {
        self.with(|names| names.time = Time::Metadata(key.into()))
    }

    /// A JSON object, for [`FoldSource::with_metadata`]. The default is `metadata`, if the table has that column.
    #[must_use]
    pub fn metadata(self, column: impl Into<String>) -> Self {
        self.with(|names| names.metadata = Some(column.into()))
    }

    /// The event's type, for [`Fold::decode`]. The default is `event_type`, if the table has that column.
    #[must_use]
    pub fn event_name(self, column: impl Into<String>) -> Self {
        self.with(|names| names.event_name = Some(column.into()))
    }

    /// That type's version, for [`Fold::decode`]. The default is `event_version`, if the table has that column.
    #[must_use]
    pub fn event_revision(self, column: impl Into<String>) -> Self {
        self.with(|names| names.event_revision = Some(column.into()))
    }

    /// Reads only the rows that have this value in this column, as when the table has several kinds of aggregate. After
    /// several calls, a row must match them all.
    #[must_use]
    pub fn only(self, column: impl Into<String>, value: impl fmt::Display) -> Self {
        self.with(|names| names.only.push((column.into(), value.to_string())))
    }

    /// Prepares a table that has no [`position`](Self::position). It adds the column `sink_xid`, which fills itself
    /// with each insert's transaction id, and an index. It rewrites no row, and holds up reads and writes only for a
    /// moment.
    ///
    /// It needs the table's owner. Calling it again is safe, and does nothing once the table is ready or has a
    /// position.
    ///
    /// # Errors
    ///
    /// With a transient error, if another transaction keeps a lock on the table. It refuses a table whose logical
    /// subscribers would stop at the new column.
    pub async fn migrate(&self) -> Result<()> {
        if self.names.position.is_some() {
            return Ok(());
        }
        migrate(&mut *self.pool.acquire().await.map_err(failed)?, &self.names).await
    }

    /// The same change as SQL, for a migration tool. It holds up writes until the index is built, and within one
    /// transaction also reads. So prefer [`migrate`](Self::migrate) for a table in use.
    pub fn migration(&self) -> String {
        self.names.migration()
    }

    /// The table's events, folded into states: for [`Sink::follow`](clickhouse_sink::Sink::follow) and
    /// [`Sink::verify`](clickhouse_sink::Sink::verify).
    pub fn source<T: Fold>(&self) -> FoldSource<T, Self> {
        let source = FoldSource::new(self.clone());
        if self.names.counts_versions() { source.first_version(1) } else { source }
    }

    fn with(mut self, change: impl FnOnce(&mut Names)) -> Self {
        change(&mut self.names);
        Self { prepared: None, ..self }
    }

    async fn log(&mut self) -> Result<Log<'_>> {
        let prepared = match self.prepared.take() {
            Some(prepared) => prepared,
            None => {
                let catalog = Catalog::read(&mut *self.pool.acquire().await.map_err(failed)?, &self.names).await?;
                (Statements::new(&catalog)?, Memory::default())
            }
        };
        let (statements, memory) = self.prepared.insert(prepared);
        Ok(Log { pool: &self.pool, statements, memory })
    }

    async fn read_page(&mut self, after: Option<&str>, limit: usize, last_version: Option<u64>) -> Result<EventPage> {
        match self.log().await?.read(after, Wanted { limit: limit.clamp(1, i32::MAX as usize), last_version }).await {
            Err(error) => Err(self.explain(error).await),
            page => page,
        }
    }

    /// The table may have changed since it was checked, and a new check names the fix.
    async fn explain(&mut self, error: Error) -> Error {
        if error.is_transient() || self.prepared.take().is_none() {
            return error;
        }
        self.log().await.err().unwrap_or(error)
    }
}

impl EventLog for EventTable {
    async fn read(&mut self, after: Option<&str>, limit: usize) -> Result<EventPage> {
        self.read_page(after, limit, None).await
    }

    async fn read_up_to_version(&mut self, version: u64, after: Option<&str>, limit: usize) -> Result<EventPage> {
        self.read_page(after, limit, Some(version)).await
    }

    async fn load(&mut self, ranges: &[EventRange], each: impl FnMut(RecordedEvent) + Send) -> Result<()> {
        self.log().await?.load(ranges, each).await
    }

    async fn wait_for_writers(&mut self) -> Result<()> {
        self.log().await?.wait_for_writers().await.map(drop)
    }
}

/// Leaves out the pool, whose options have the password.
impl fmt::Debug for EventTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventTable").field("names", &self.names).finish_non_exhaustive()
    }
}
