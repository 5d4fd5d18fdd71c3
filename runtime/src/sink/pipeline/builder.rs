//! The description of a pipeline.

use std::collections::HashMap;
use std::fmt;

use clickhouse::Client;

use super::member::Member;
use super::running::RunningPipeline;
use crate::error::{Error, ErrorKind, Result};
use crate::model::aggregate::{AggregateType, RENAME_ONE};
use crate::schema::options::SinkOptions;
use crate::schema::sink_schema::SinkSchema;
use crate::sink::follower::options::FollowOptions;
use crate::sink::follower::source::Source;
use crate::view::state::ClickHouseSink;

/// Keeps the views of any number of aggregates equal to their stores.
///
/// Run it inside a service with [`start`](Self::start). With the feature `cli`, `cli` runs it as a whole program, with
/// commands for operators.
///
/// ```no_run
/// use clickhouse_sink::{Fold, FoldSource, Pipeline, RecordedEvent, SinkOptions, clickhouse::Client};
///
/// async fn run<Order: Fold, Payout: Fold>(client: Client, logs: [Vec<RecordedEvent>; 2]) ->
/// clickhouse_sink::Result<()> {
///     let [orders, payouts] = logs;
///     let pipeline = Pipeline::new(client, SinkOptions::new("analytics"))
///         .follow(FoldSource::<Order, _>::new(orders))
///         .follow(FoldSource::<Payout, _>::new(payouts).with_metadata());
///     let running = pipeline.start().await?;
///     running.caught_up().await?;
///     running.shutdown().await
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Pipeline {
    pub(in crate::sink) client: Client,
    pub(in crate::sink) options: SinkOptions,
    pub(in crate::sink) members: Vec<Member>,
}

impl Pipeline {
    /// A pipeline without sources. It adds [`followed`](SinkOptions::followed) to the options, and for a fold
    /// [`fixed_commit_times`](SinkOptions::fixed_commit_times). Unless the options say otherwise, it also sets
    /// [`store_columns`](SinkOptions::store_columns).
    pub fn new(client: Client, options: SinkOptions) -> Self {
        Self { client, options, members: Vec::new() }
    }

    /// Adds an aggregate's source. If its tables have one follower's position, the pipeline goes on from that position.
    /// Otherwise its follower is named after the state's `aggregate`.
    pub fn follow<T: ClickHouseSink + 'static>(self, source: impl Source<T>) -> Self {
        self.add(source, None)
    }

    /// Like [`follow`](Self::follow), with a name and options of your choice.
    pub fn follow_with<T: ClickHouseSink + 'static>(self, source: impl Source<T>, options: FollowOptions) -> Self {
        self.add(source, Some(options))
    }

    fn add<T: ClickHouseSink + 'static>(mut self, source: impl Source<T>, options: Option<FollowOptions>) -> Self {
        self.members.push(Member::new(self.client.clone(), self.options.clone(), source, options));
        self
    }

    /// Connects a sink and starts a follower for each aggregate. An aggregate that cannot start yet, as during an
    /// outage, is tried again in the background, and its [status](RunningPipeline::status) has the error.
    ///
    /// # Errors
    ///
    /// If two aggregates would share a table, an option is invalid, or every aggregate fails for a cause that is no
    /// outage.
    pub async fn start(&self) -> Result<RunningPipeline> {
        self.schemas()?;
        RunningPipeline::start(&self.members).await
    }

    /// Each aggregate's schema, once they are known to share no name.
    pub(in crate::sink) fn schemas(&self) -> Result<Vec<SinkSchema>> {
        let refuse = |message| Err(Error::new(ErrorKind::Options, message));
        if self.members.is_empty() {
            return refuse("the pipeline has no source: call `Pipeline::follow`".to_owned());
        }
        AggregateType::check_distinct(self.members.iter().map(|member| member.aggregate_type))?;
        let schemas = self.members.iter().map(Member::schema).collect::<Result<Vec<_>>>()?;
        let mut owners = HashMap::new();
        for (owner, name) in
            schemas.iter().flat_map(|it| it.expected().into_iter().map(|object| (it.aggregate_type(), object.name)))
        {
            if let Some(other) = owners.insert(name.clone(), owner) {
                return refuse(format!("{other} and {owner} would share the name `{name}`{RENAME_ONE}"));
            }
        }
        Ok(schemas)
    }
}

/// Leaves out the client, which has the password.
impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let aggregates = Vec::from_iter(self.members.iter().map(|member| member.aggregate_type.to_string()));
        f.debug_struct("Pipeline")
            .field("options", &self.options)
            .field("aggregates", &aggregates)
            .finish_non_exhaustive()
    }
}
