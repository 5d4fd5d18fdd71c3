//! One aggregate of a pipeline.

use std::any::type_name;
use std::sync::Arc;

use clickhouse::Client;

use super::any_source::AnySource;
use crate::error::{Error, Result};
use crate::model::aggregate::AggregateType;
use crate::schema::options::SinkOptions;
use crate::schema::sink_schema::SinkSchema;
use crate::sink::checkpoint::load::{Checkpoints, followers};
use crate::sink::checkpoint::row::{Contents, SavedRow};
use crate::sink::follower::handle::Follower;
use crate::sink::follower::options::FollowOptions;
use crate::sink::follower::source::Source;
use crate::sink::handle::Sink;
use crate::sink::server::connection::Connection;
use crate::view::state::ClickHouseSink;

#[derive(Clone)]
pub(in crate::sink) struct Member {
    client: Client,
    pub(in crate::sink) options: SinkOptions,
    pub(in crate::sink) aggregate_type: &'static AggregateType,
    schema: fn(&SinkOptions) -> Result<SinkSchema>,
    state_name: &'static str,
    pub(in crate::sink) source: AnySource,
    /// What the application has chosen, if anything.
    follow_options: Option<FollowOptions>,
}

impl Member {
    pub(super) fn new<T: ClickHouseSink + 'static>(
        client: Client,
        options: SinkOptions,
        source: impl Source<T>,
        follow_options: Option<FollowOptions>,
    ) -> Self {
        let source = AnySource::new(source);
        // A fold takes each commit's time from the store.
        let has_fixed_times = source.is_fold() || options.fixed_commit_times;
        let stores_columns = options.store_columns.unwrap_or(true);
        let options = options.followed(true).fixed_commit_times(has_fixed_times).store_columns(stores_columns);
        let (aggregate_type, schema, state_name) = (T::AGGREGATE_TYPE, SinkSchema::of::<T>, type_name::<T>());
        Self { client, options, aggregate_type, schema, state_name, source, follow_options }
    }

    /// Fails for options that no server could make right.
    pub(super) fn schema(&self) -> Result<SinkSchema> {
        self.follow_options.iter().try_for_each(FollowOptions::check)?;
        (self.schema)(&self.options)
    }

    /// It sends nothing yet.
    pub(in crate::sink) fn connection(&self) -> Result<Connection> {
        let connection = Connection::new(self.client.clone(), self.schema()?);
        if self.source.is_fold() {
            connection.expect_fold();
        }
        Ok(connection)
    }

    pub(in crate::sink) async fn connect(&self) -> Result<Sink<()>> {
        Sink::start(self.connection()?).await
    }

    /// The follower's options, and its row. Unless the application has named the follower, it goes on from the position
    /// of the tables' only follower.
    pub(in crate::sink) async fn follower_row(
        &self,
        connection: &Connection,
    ) -> Result<(FollowOptions, Option<SavedRow>)> {
        let names = connection.with_short_retries(|| followers(connection)).await?;
        let only = names.first().filter(|_| names.len() == 1).map(String::as_str);
        let options = self.follow_options.clone();
        let options = options.unwrap_or_else(|| FollowOptions::new(only.unwrap_or(self.aggregate_type.aggregate())));
        if !names.contains(options.get_name()) {
            return Ok((options, None));
        }
        let checkpoints = Checkpoints { connection, name: options.get_name() };
        let row = connection.with_short_retries(|| checkpoints.load()).await?;
        // A fold rewrites whatever another generation has folded differently, so it may go on from any. It takes
        // the live tables' generation, and leaves a rebuild to the follower that has started the rebuild.
        let live = |Contents { checkpoint, before_rebuild, .. }: &Contents| {
            before_rebuild.as_ref().map_or(checkpoint.generation, |it| it.0)
        };
        let saved = row.as_ref().filter(|_| self.source.is_fold()).map_or(0, |row| live(&row.contents));
        let generation = saved.max(options.get_generation());
        Ok((options.generation(generation), row))
    }

    pub(in crate::sink) fn follow(&self, sink: &Sink<()>, options: FollowOptions) -> Result<Follower> {
        Follower::start(Arc::clone(&sink.delivery), self.source.clone(), options, self.state_name)
    }

    /// The error, with the aggregate's name before it.
    pub(in crate::sink) fn name_in(&self, error: Error) -> Error {
        Error::new(error.kind(), format!("{}: {error}", self.aggregate_type)).with_code(error.code()).with_source(error)
    }
}
