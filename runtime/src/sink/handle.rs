//! The public handle, which ties the connection, the schema monitor and delivery together.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use clickhouse::Client;
use tracing::Instrument;

use super::amend::erase::erase;
use super::amend::refold::refold;
use super::amend::replace::replace;
use super::amend::staging::wait_for_rebuild;
use super::batcher::handle::Batcher;
use super::batcher::options::BatchOptions;
use super::fill::catch_up::Action;
use super::fold_source::FoldSource;
use super::follower::handle::Follower;
use super::follower::options::FollowOptions;
use super::follower::source::Source;
use super::guard::ErasureGuard;
use super::monitor::shards::moved_aggregates;
use super::plan::plan;
use super::server::connection::Connection;
use super::stats::Stats;
use super::verify::report::Verification;
use super::verify::run::verify;
use super::write::delivery::Delivery;
use super::write::erasures::Selection;
use crate::commit::builder::Commit;
use crate::commit::row::borrowed_row::Row;
use crate::drift::difference::Drift;
use crate::drift::plan::Plan;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::SinkOptions;
use crate::schema::sink_schema::SinkSchema;
use crate::view::state::ClickHouseSink;

/// Writes one kind of aggregate's commits, and keeps its schema in order. Clones share everything.
///
/// `Ok` from [`write`](Self::write) means that the commits are stored. The sink needs a Tokio runtime
/// with timers.
///
/// ```no_run
/// # use clickhouse_sink::{ClickHouseSink, Commit, Sink, SinkOptions};
/// # #[derive(serde::Serialize, ClickHouseSink)]
/// # #[sink(context = "sales", aggregate = "order")]
/// # struct Order { total_cents: u64 }
/// # async fn run(commit: Commit<Order>) -> clickhouse_sink::Result<()> {
/// let client = clickhouse::Client::default().with_url("http://localhost:8123");
/// let sink = Sink::<Order>::connect(client, SinkOptions::new("analytics")).await?;
/// sink.write(&[commit]).await?;
/// # Ok(()) }
/// ```
pub struct Sink<T> {
    pub(super) delivery: Arc<Delivery>,
    state: PhantomData<fn() -> T>,
}

impl<T: ClickHouseSink> Sink<T> {
    /// Checks the options, and then creates, validates or ignores the schema as its
    /// [`DdlMode`](crate::DdlMode) says. Unless the mode is `None`, the sink checks again at an
    /// interval for as long as it lives.
    ///
    /// # Errors
    ///
    /// If the options are invalid, the server refuses or cannot be reached, or the schema has drift that the
    /// mode does not fix.
    pub async fn connect(client: Client, options: SinkOptions) -> Result<Self> {
        Self::start(Connection::new(client, SinkSchema::of::<T>(&options)?)).await
    }

    /// The SQL that would bring the live schema to this state: for a review before a release, and for when drift makes
    /// [`connect`](Self::connect) fail. It changes nothing.
    ///
    /// The server reads every stored row, in bounded memory. For each column that cannot read some old rows, the plan
    /// gives their number, one of their commits and the fixes.
    ///
    /// # Errors
    ///
    /// If the server refuses or cannot be reached.
    pub async fn plan_for(client: Client, options: SinkOptions) -> Result<Plan> {
        Ok(plan(&Connection::new(client, SinkSchema::of::<T>(&options)?)).await?.0)
    }
}

impl<T> Sink<T> {
    /// Checks and fixes the schema, as the mode says.
    pub(super) async fn start(connection: Connection) -> Result<Self> {
        let sink = Self::unchecked(connection);
        sink.delivery.monitor.start().await?;
        Ok(sink)
    }

    /// It checks the schema only before its first write.
    pub(super) fn unchecked(connection: Connection) -> Self {
        Self { delivery: Arc::new(Delivery::new(connection, Arc::default())), state: PhantomData }
    }

    /// Stores the commits, in as many inserts as their number, size and months need.
    ///
    /// Temporary faults are retried for [`retry_for`](SinkOptions::retry_for), and a retry is stored once. After an
    /// error, or if the future is dropped, some of the commits may be stored. Writing them again is safe: a commit
    /// that was written twice counts once in every view, and in the tables under `FINAL`.
    ///
    /// Of commits in one call with the same tenant, id and version, only the last is written. To change a
    /// commit that an earlier call stored, use [`replace`](Self::replace).
    ///
    /// # Errors
    ///
    /// If a commit is too large, the schema has drift that would lose rows, the server refuses, or a fault
    /// lasts longer than the retries.
    pub async fn write(&self, commits: &[Commit<T>]) -> Result<()> {
        self.delivery.for_new_commits().write(&rows(commits)).await
    }

    /// Stores the commits in place of any that have the same tenant, id and version, whatever was written
    /// before. When it returns, all three tables show these commits and none of their earlier events, and every
    /// follower drops the states that it has cached.
    ///
    /// It is for corrections, and much slower than [`write`](Self::write): where a commit loses events or
    /// moves to another month, it waits for a mutation. With `fixed_commit_times`, it waits for any change of the time.
    /// Calling it again is safe. The earlier text stays on disk until the server merges its part, so use
    /// [`erase`](Self::erase) for text that must be gone.
    ///
    /// During a rebuild, it waits for up to `retry_for`. Beside a follower, it takes at least a second.
    ///
    /// On replicas, it always waits until every running replica has the correction. If two calls race to correct one
    /// commit in different ways, either can fail, and the commit stays stored.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write). Deleting rows needs the grant `ALTER DELETE`, and on shards `on_cluster`.
    pub async fn replace(&self, commits: &[Commit<T>]) -> Result<()> {
        // This comes first, so that it knows of any erasure during the wait.
        let delivery = self.delivery.for_new_commits();
        if !commits.is_empty() {
            wait_for_rebuild(&delivery.connection).await?;
        }
        replace(&delivery, &rows(commits)).await
    }

    /// Looks the commits up by tenant, id and version, writes each commit that any table lacks, and
    /// returns how many were missing. It is slower than [`write`](Self::write), and suits a pass over an event
    /// store in which most commits are stored already.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write). It also needs `SELECT` on the tables.
    pub async fn write_missing(&self, commits: &[Commit<T>]) -> Result<usize> {
        self.erasure_guard().write_missing(commits).await
    }

    /// A way to write commits that you are about to load from the store, while this sink may erase their aggregates.
    pub fn erasure_guard(&self) -> ErasureGuard<T> {
        ErasureGuard { delivery: self.delivery.for_new_commits(), state: PhantomData }
    }

    /// Starts a background task that gathers single commits into inserts.
    ///
    /// # Errors
    ///
    /// If the options are invalid.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn batcher(&self, options: BatchOptions) -> Result<Batcher<T>> {
        Batcher::start(Arc::clone(&self.delivery), options)
    }

    /// Starts a background task that copies an event store into the tables, from the position that is saved
    /// under the follower's name. [`DdlMode::Auto`](crate::DdlMode::Auto) creates the table of positions.
    /// For the other modes, create that table with the DDL of [`SinkOptions::followed`].
    ///
    /// # Errors
    ///
    /// If the options are invalid. Later errors come from [`Follower::caught_up`] and [`Follower::status`].
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn follow(&self, source: impl Source<T>, options: FollowOptions) -> Result<Follower>
    where
        T: 'static,
    {
        self.delivery.connection.expect_followers();
        Follower::start(Arc::clone(&self.delivery), source, options, std::any::type_name::<T>())
    }

    /// Reads the whole source, and compares each commit with the history, the events table and the state table. It
    /// changes nothing, and can run beside a follower. The source must have every commit that belongs in the tables.
    ///
    /// Its memory does not grow with the store. For a large store it needs a temporary file, with about 250 bytes for
    /// each commit, which has ids and hashes but no state.
    ///
    /// - A follower counts as running if it has not stopped, and has written its row in the last two minutes. During a
    ///   rebuild, `verify` waits for up to `retry_for`, and then fails.
    /// - An aggregate that is erased during the call can show as missing or extra. Call `verify` again.
    /// - The order of an object's keys does not count, nor that of a `HashSet`. Such commits are read in full, which is
    ///   slower.
    /// - On replicas, it scans each running replica, and reports a fault that any of them still has after three
    ///   seconds.
    /// - It compares 64-bit hashes, which show accidents and not forgery.
    ///
    /// ```no_run
    /// # use clickhouse_sink::{Sink, Source};
    /// # async fn run<T: 'static>(sink: Sink<T>, source: impl Source<T>) -> clickhouse_sink::Result<()> {
    /// let found = sink.verify(source).await?;
    /// assert!(found.is_intact(), "{found}");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the source or the server fails for longer than the retries, a rebuild lasts that long, or the temporary file
    /// cannot be written. Damage is no error: it is in the result.
    pub async fn verify(&self, source: impl Source<T>) -> Result<Verification>
    where
        T: 'static,
    {
        let connection = &self.delivery.connection;
        let span = tracing::info_span!("clickhouse_sink.verify", table = connection.schema.target());
        match source.__folder() {
            Some(folder) => verify(connection, folder).instrument(span).await,
            None => verify(connection, source).instrument(span).await,
        }
    }

    /// Makes these aggregates equal to their streams in the store: it rewrites, adds or erases each of them. Call it
    /// after you have corrected or redacted a stored event. Each aggregate is given as its tenant and its id.
    ///
    /// When it returns, the earlier text is gone from the active parts, and no follower's cache brings it back. It
    /// waits for mutations, so it takes seconds at least.
    ///
    /// ```no_run
    /// # use clickhouse_sink::{EventLog, FoldSource, Sink};
    /// # async fn run<T, L>(sink: Sink<T>, source: FoldSource<T, L>) -> clickhouse_sink::Result<()> {
    /// sink.refold(source, [("acme", "order-1")]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`erase`](Self::erase), and if a rebuild lasts longer than the retries. If a stream cannot be folded, the
    /// error names that stream, and the other aggregates are done.
    pub fn refold<L>(
        &self,
        source: FoldSource<T, L>,
        aggregates: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> impl Future<Output = Result<()>> + Send {
        refold(self.delivery.for_new_commits(), source.folder, owned(aggregates).collect())
    }

    /// Deletes every commit and event of one aggregate, and its state, from the parts on disk. Pass `""` for
    /// an aggregate without a tenant. It waits for a mutation of each table, so it takes seconds at least.
    ///
    /// Erase the aggregate from the event store first. Once this call has returned, no commit that a follower or this
    /// sink had in hand brings the aggregate back. Backups, inactive parts, the server's logs and your own tables are
    /// out of the call's reach.
    ///
    /// - This sink, its clones and its batchers leave the aggregates out of every insert and retry that they had in
    ///   hand.
    /// - Every follower, in any process, drops the pages that it had read, and reads the store again from its saved
    ///   position. If that position or all samples of its newest inserts name an erased aggregate, it also reads those
    ///   inserts' commits again.
    /// - If a follower's insert was so slow that it may have arrived after the erasure, that follower reads those
    ///   commits again, and erases the aggregates that the store no longer has. It needs the grant `ALTER DELETE` for
    ///   that, and its process must live that long.
    /// - No catch-up restores the rows.
    ///
    /// # Errors
    ///
    /// If the server refuses or cannot be reached, or rows remain. If a replica is stopped, the rows are deleted from
    /// the other replicas, and the error is transient. It needs the grant `ALTER DELETE`, and on shards `on_cluster`.
    /// Calling it again is safe.
    pub async fn erase(&self, tenant_id: &str, aggregate_id: &str) -> Result<()> {
        self.erase_many([(tenant_id, aggregate_id)]).await
    }

    /// Like [`erase`](Self::erase), for any number of aggregates, each given as its tenant and its id. Thousands of
    /// aggregates share a mutation, so this is much faster than a call for each aggregate.
    ///
    /// ```no_run
    /// # async fn run<T>(sink: clickhouse_sink::Sink<T>) -> clickhouse_sink::Result<()> {
    /// sink.erase_many([("acme", "order-1"), ("acme", "order-2")]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`erase`](Self::erase).
    pub fn erase_many(
        &self,
        aggregates: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> impl Future<Output = Result<()>> + Send {
        erase(&self.delivery, Selection::of_aggregates(owned(aggregates)))
    }

    /// Like [`erase`](Self::erase), for every aggregate of the tenant.
    ///
    /// # Errors
    ///
    /// As for [`erase`](Self::erase), and if `tenant_id` is empty.
    pub async fn erase_tenant(&self, tenant_id: &str) -> Result<()> {
        if tenant_id.is_empty() {
            let message = "`erase_tenant(\"\")` would erase every aggregate that has no tenant: \
                           give a tenant's id, or list the aggregates for `erase_many`";
            return Err(Error::new(ErrorKind::Options, message));
        }
        erase(&self.delivery, Selection::Tenant(tenant_id.to_owned())).await
    }

    /// Checks the live schema now, as at the interval: `Auto` fixes what is safe to fix, and the other
    /// modes only look.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub async fn check(&self) -> Result<()> {
        self.delivery.monitor.check().await
    }

    /// How the live schema differs from the expected one. It changes nothing.
    ///
    /// # Errors
    ///
    /// If the server refuses or cannot be reached.
    pub async fn drift(&self) -> Result<Drift> {
        let connection = &self.delivery.connection;
        let look = || async {
            let mut drift = Drift::between(connection.expected(), &connection.catalog().await?);
            drift.differences.extend(moved_aggregates(connection, &drift).await?);
            Ok(drift)
        };
        connection.with_short_retries(look).await
    }

    /// The SQL that would fix the live schema, as [`plan_for`](Self::plan_for) gives it. It changes nothing.
    ///
    /// # Errors
    ///
    /// If the server refuses or cannot be reached.
    pub async fn plan(&self) -> Result<Plan> {
        Ok(plan(&self.delivery.connection).await?.0)
    }

    /// Whether the history has commits that the state or events table lacks, as after a time without a
    /// materialized view. It reads all three tables, and may count an insert that is under way.
    ///
    /// # Errors
    ///
    /// If the server refuses or cannot be reached.
    pub async fn needs_catch_up(&self) -> Result<bool> {
        self.delivery.monitor.catch_up.request(Action::Find);
        self.delivery.monitor.catch_up.run(Action::Find).await
    }

    /// Copies from the history, under `FINAL`, every row that the state and events tables lack. It works in
    /// pieces of bounded size, and no write waits for it.
    ///
    /// It cannot find a commit that the TTL has removed from the history.
    ///
    /// - A catch-up works through 50,000 commits at a time, or fewer if the account's limits on memory or rows require
    ///   that.
    /// - Writes go on during a catch-up. Only the `connect` or the write whose schema check started the catch-up waits,
    ///   for up to five seconds.
    /// - A catch-up that fails goes on from the same place at the next check. After a crash, the view
    ///   `<prefix>_catch_up` tells the next writer that a catch-up is unfinished.
    /// - A catch-up waits for running inserts to end, so that it does not store their rows twice. It cannot see the
    ///   inserts on other servers of a cluster, nor any insert without `SELECT` on `system.processes`. Where it cannot
    ///   see inserts, it waits for one second.
    /// - If a catch-up copies an insert's rows before that insert is retried, `_state` and `_events` can get the rows
    ///   twice. `FINAL` counts those rows once.
    ///
    /// # Errors
    ///
    /// If the server refuses or cannot be reached.
    pub async fn catch_up(&self) -> Result<()> {
        self.delivery.monitor.catch_up.request(Action::Fill);
        self.delivery.monitor.catch_up.run(Action::Fill).await.map(drop)
    }

    /// The schema that the sink writes to. It has the followers' table from the first call of `follow`.
    pub fn schema(&self) -> &SinkSchema {
        self.delivery.connection.expected()
    }

    /// The sink's counters, to export as metrics.
    pub fn stats(&self) -> Stats {
        self.delivery.connection.stats.snapshot()
    }
}

impl<T> Clone for Sink<T> {
    fn clone(&self) -> Self {
        Self { delivery: Arc::clone(&self.delivery), state: PhantomData }
    }
}

impl<T> fmt::Debug for Sink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schema = self.schema();
        f.debug_struct("Sink")
            .field("database", &schema.database())
            .field("target", &schema.target())
            .finish_non_exhaustive()
    }
}

fn owned(keys: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> impl Iterator<Item = (String, String)> {
    keys.into_iter().map(|(tenant, id)| (tenant.as_ref().to_owned(), id.as_ref().to_owned()))
}

fn rows<T>(commits: &[Commit<T>]) -> Vec<Row<'_>> {
    commits.iter().map(|commit| commit.row.as_row()).collect()
}
