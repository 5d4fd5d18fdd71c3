//! Reads the rows of `_followers`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Deserialize;

use super::row::{Checkpoint, Contents, FoldColumns, Freshness, Phase, SavedRow};
use super::text::read_samples;
use super::version::Version;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::sink::monitor::live_views::other_revision;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::UNKNOWN_IDENTIFIER;
use crate::sql::writer::{list, literal};

/// One follower's row.
pub(crate) struct Checkpoints<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) name: &'a str,
}

/// The columns of [`Checkpoints::query`], in order.
#[derive(Deserialize)]
struct Columns {
    version: u64,
    generation: u32,
    run: String,
    phase: String,
    position: Option<String>,
    newest_commit_millis: Option<u64>,
    caught_up_millis: Option<u64>,
    age_millis: i64,
    last_error: String,
    stopped_at: Option<String>,
    samples: String,
    before_rebuild: String,
    parked: String,
    recheck: String,
    release: String,
    table_sizes: Option<u64>,
    /// A JSON list of each view's name and comment, if this instance may replace the views.
    view_comments: Option<String>,
}

impl Checkpoints<'_> {
    /// The newest row that any running replica has.
    pub(crate) async fn load(&self) -> Result<Option<SavedRow>> {
        let rows = self.connection.query_all::<Columns>(Extent::SomeRows, &self.query()).await;
        self.row(rows.map_err(explain_old_table)?.into_iter().max_by_key(|row| row.version))
    }

    /// The row, from a replica that has at least this version if there is one. Any other replica lags.
    pub(crate) async fn load_since(&self, version: Version) -> Result<Option<SavedRow>> {
        let sql = self.query();
        let load = || async { self.row(self.connection.query(Extent::SomeRows, &sql).await?.pop()) };
        self.connection.load_balancer.ask_until(load, |row| is_since(row, version)).await
    }

    /// Whether a fold's follower of another name has a lease, and views that do not have this hash.
    pub(crate) async fn has_rival(&self, views: &str) -> Result<bool> {
        let sql = format!(
            "SELECT name FROM {} FINAL WHERE name != {} AND JSONExtractString(recheck, 'views') != {} \
             AND JSONExtractUInt(recheck, 'lease', 'seconds') > greatest(dateDiff('second', seen_at, now()), 0)",
            table(self.connection),
            literal(self.name),
            literal(views)
        );
        Ok(!self.connection.query_all::<[String; 1]>(Extent::SomeRows, &sql).await?.is_empty())
    }

    fn row(&self, columns: Option<Columns>) -> Result<Option<SavedRow>> {
        columns.map(|columns| columns.into_row(self.connection)).transpose()
    }

    fn query(&self) -> String {
        let schema = &self.connection.schema;
        let from_objects = |names: String| {
            format!("FROM system.tables WHERE database = {} AND name IN ({names})", literal(schema.database()))
        };
        let tables = from_objects(list(schema.table_kinds().iter().map(|&kind| literal(schema.table_name(kind)))));
        let views = from_objects(list(schema.views.iter().map(|view| literal(&view.name))));
        let table_sizes = format!("SELECT sum(cityHash64(uuid, total_rows, total_bytes)) {tables}");
        // It is text, as a query of all replicas fails on a subquery that gives a compound value.
        let view_comments = match self.connection.expected().is_folded() && schema.options().ddl == DdlMode::Auto {
            true => format!("SELECT toJSONString(groupArray((name, comment))) {views}"),
            false => "NULL".to_owned(),
        };
        format!(
            "SELECT version, generation, run, phase, position, toUnixTimestamp64Milli(newest_commit_time), \
             toUnixTimestamp64Milli(caught_up_at), dateDiff('millisecond', seen_at, now64(3)), last_error, stopped_at, \
             samples, before_rebuild, parked, recheck, release, ({table_sizes}) AS table_sizes, \
             ({view_comments}) AS view_comments FROM {} FINAL WHERE name = {}",
            table(self.connection),
            literal(self.name)
        )
    }
}

impl Columns {
    fn into_row(self, connection: &Connection) -> Result<SavedRow> {
        let time = |millis: Option<u64>| -> Option<SystemTime> { Some(UNIX_EPOCH + Duration::from_millis(millis?)) };
        let Self { generation, run, position, table_sizes, .. } = self;
        let contents = Contents {
            checkpoint: Checkpoint { generation, run, phase: Phase::named(&self.phase)?, position },
            freshness: Freshness {
                newest_commit_time: time(self.newest_commit_millis),
                caught_up_at: time(self.caught_up_millis),
                last_error: self.last_error,
                has_stopped: self.stopped_at.is_some(),
            },
            samples: read_samples(&self.samples, self.newest_commit_millis.is_some()),
            before_rebuild: serde_json::from_str(&self.before_rebuild).ok(),
            fold: FoldColumns { parked: self.parked, recheck: Some(self.recheck), release: self.release },
        };
        let age = Duration::from_millis(self.age_millis.try_into().unwrap_or(0));
        let comments: Vec<_> = self.view_comments.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        let other_views = other_revision(connection.expected(), &BTreeMap::from_iter(comments));
        Ok(SavedRow { contents, version: Version(self.version), age, table_sizes, other_views })
    }
}

/// The names of all followers that have a row.
pub(crate) async fn followers(connection: &Connection) -> Result<BTreeSet<String>> {
    if !connection.has_table(connection.schema.followers_table()).await? {
        return Ok(BTreeSet::new());
    }
    let sql = format!("SELECT DISTINCT name FROM {}", table(connection));
    Ok(connection.query_all::<[String; 1]>(Extent::SomeRows, &sql).await?.into_iter().flatten().collect())
}

pub(super) fn is_since(row: &Option<SavedRow>, version: Version) -> bool {
    row.as_ref().is_some_and(|row| row.version >= version)
}

/// The table's name, as SQL.
pub(super) fn table(connection: &Connection) -> String {
    connection.schema.qualified(connection.schema.followers_table())
}

fn explain_old_table(error: Error) -> Error {
    if error.code() != Some(UNKNOWN_IDENTIFIER) {
        return error;
    }
    let message = "the followers' table lacks columns that this release reads: \
                   run the steps of `Sink::plan`, or connect once in `DdlMode::Auto`";
    Error::new(ErrorKind::Rejected, message).with_code(error.code()).with_source(error)
}
