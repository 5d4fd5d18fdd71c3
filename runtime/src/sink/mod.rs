//! Writing commits through the official client.

pub(crate) mod batch;
pub(crate) mod batcher;
mod connection;
mod doubts;
mod failure;
mod guard;
mod presence;
mod repair;
mod retry;
mod row_binary;
mod settings;
pub(crate) mod stats;
mod writer;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use clickhouse::Client;

pub use self::batcher::{BatchOptions, Batcher, Lane, Receipt};
pub use self::stats::Stats;
pub(crate) use self::writer::Writer;
use crate::commit::builder::Commit;
use crate::drift::difference::Drift;
use crate::drift::plan::Plan;
use crate::error::Result;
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
    pub(crate) writer: Arc<Writer>,
    state: PhantomData<fn() -> T>,
}

impl<T: ClickHouseSink> Sink<T> {
    /// Checks the options, and then creates, validates or ignores the schema as its
    /// [`DdlMode`](crate::DdlMode) says. Unless that is `None`, the sink checks again at an interval for
    /// as long as it lives.
    pub async fn connect(client: Client, options: SinkOptions) -> Result<Self> {
        let writer = Writer::connect(client, SinkSchema::of::<T>(&options)?).await?;
        Ok(Self { writer, state: PhantomData })
    }

    /// The plan for a schema that a sink may be unable to connect to. It changes nothing.
    pub async fn plan_for(client: Client, options: SinkOptions) -> Result<Plan> {
        Writer::new(client, SinkSchema::of::<T>(&options)?).plan().await
    }
}

impl<T> Sink<T> {
    /// Stores the commits, in as many inserts as their number, size and months need.
    ///
    /// Faults that can pass are retried for [`retry_for`](SinkOptions::retry_for). After an error, or if
    /// the future is dropped, some of the commits may be stored. Writing the same slice again is safe:
    /// the server drops the inserts that it already has.
    pub async fn write(&self, commits: &[Commit<T>]) -> Result<()> {
        self.writer.write(commits.iter().map(|commit| &commit.row).collect()).await
    }

    /// Starts a background task that gathers single commits into inserts.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn batcher(&self, options: BatchOptions) -> Result<Batcher<T>> {
        Batcher::start(Arc::clone(&self.writer), options)
    }

    /// Checks the live schema now, as at the interval: `Auto` mends what is safe to mend, and the other
    /// modes only look. It fails where [`connect`](Self::connect) would.
    pub async fn check(&self) -> Result<()> {
        self.writer.check().await
    }

    /// How the live schema differs from the expected one. It changes nothing.
    pub async fn drift(&self) -> Result<Drift> {
        self.writer.drift().await
    }

    /// The SQL that would mend the live schema. It changes nothing.
    pub async fn plan(&self) -> Result<Plan> {
        self.writer.plan().await
    }

    /// Whether the history has commits that the state or events table lacks, as after a time without a
    /// materialized view. It reads the keys of all three tables, and may count an insert that is under way.
    pub async fn needs_catch_up(&self) -> Result<bool> {
        self.writer.needs_catch_up().await
    }

    /// Inserts into the state and events tables what the history has and they lack.
    pub async fn catch_up(&self) -> Result<()> {
        self.writer.catch_up().await
    }

    /// The schema that it writes to.
    pub fn schema(&self) -> &SinkSchema {
        &self.writer.schema
    }

    /// Its counters, to export as metrics.
    pub fn stats(&self) -> Stats {
        self.writer.stats.snapshot()
    }
}

impl<T> Clone for Sink<T> {
    fn clone(&self) -> Self {
        Self { writer: Arc::clone(&self.writer), state: PhantomData }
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

/// No code that holds one of the sink's locks can leave its data half changed.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
