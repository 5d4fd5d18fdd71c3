//! Compares the whole history with the state and events tables, one range of keys at a time.
//!
//! No write waits for it. Its memory on the server follows the size of a range, not that of the tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::connection::{Connection, not_clickhouse};
use super::copy::{copy_missing, find_missing};
use super::failure::{TOO_LARGE, has_code};
use super::lookup::ttl_seconds;
use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::schema::ddl;
use crate::schema::options::DdlMode;
use crate::sql::writer::literal;

const COMMITS_PER_RANGE: usize = 50_000;

pub(super) struct CatchUp {
    connection: Arc<Connection>,
    /// Whether the next run starts from the first key.
    is_requested: AtomicBool,
    /// Whether the view that marks an unfinished catch-up has been seen, and is yet to be dropped.
    has_marker: AtomicBool,
    /// Where an unfinished run goes on. Locked for the length of a run.
    progress: tokio::sync::Mutex<Progress>,
}

enum Progress {
    Finished,
    /// The last key that is known to be complete, if any is.
    After(Option<Key>),
}

/// A commit's tenant, aggregate and version, each as SQL.
#[derive(Clone)]
struct Key([String; 3]);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    /// Stop at the first missing row.
    Find,
    Fill,
}

impl CatchUp {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, is_requested: false.into(), has_marker: false.into(), progress: Progress::Finished.into() }
    }

    pub(super) fn request(&self) {
        self.is_requested.store(true, Ordering::Relaxed);
    }

    pub(super) fn note_marker(&self) {
        self.has_marker.store(true, Ordering::Relaxed);
    }

    /// Whether a run is requested or unfinished, and none is under way.
    pub(super) fn is_due(&self) -> bool {
        let is_requested = self.is_requested.load(Ordering::Relaxed);
        self.progress.try_lock().is_ok_and(|progress| is_requested || !matches!(*progress, Progress::Finished))
    }

    /// Does what is due, as far as the mode allows.
    pub(super) async fn resume(&self) -> Result<()> {
        let is_auto = self.connection.schema.options().ddl == DdlMode::Auto;
        if self.run(if is_auto { Action::Fill } else { Action::Find }).await? {
            tracing::warn!("the state or events table lacks commits that the history has: call `Sink::catch_up`");
        }
        Ok(())
    }

    /// Returns whether rows are still missing.
    pub(super) async fn run(&self, action: Action) -> Result<bool> {
        let (connection, schema) = (&*self.connection, &self.connection.schema);
        let mut progress = self.progress.lock().await;
        if self.is_requested.swap(false, Ordering::Relaxed) && schema.options().history {
            *progress = Progress::After(None);
        }
        if matches!(*progress, Progress::Finished) {
            return Ok(false);
        }
        let [_, ttl] = connection.with_short_retries(|| ttl_seconds(connection)).await?;
        let mut size = COMMITS_PER_RANGE;
        while let Progress::After(after) = &*progress {
            let attempt = || async {
                match self.run_range(after.as_ref(), size, ttl, action).await {
                    Err(error) if has_code(&error, TOO_LARGE) && size > 1 => Ok(None),
                    outcome => outcome.map(Some),
                }
            };
            match connection.with_short_retries(attempt).await? {
                None => size /= 2,
                Some((true, _)) if action == Action::Find => {
                    connection.stats.update(|stats| stats.needs_catch_up = true);
                    return Ok(true);
                }
                Some((_, last)) => *progress = last.map_or(Progress::Finished, |last| Progress::After(Some(last))),
            }
        }
        connection.stats.update(|stats| stats.needs_catch_up = false);
        let is_done = schema.options().ddl == DdlMode::Auto && !self.is_requested.load(Ordering::Relaxed);
        if is_done && self.has_marker.swap(false, Ordering::Relaxed) {
            let sql = ddl::drop_view(schema.options(), &schema.catch_up_marker());
            connection.with_short_retries(|| connection.query(&sql)).await?;
        }
        Ok(false)
    }

    /// Returns whether rows were missing, and the range's last key unless it reached the end of the history.
    async fn run_range(
        &self,
        after: Option<&Key>,
        size: usize,
        ttl_seconds: Option<u64>,
        action: Action,
    ) -> Result<(bool, Option<Key>)> {
        let connection = &self.connection;
        let last = self.key_after(after, size).await?;
        let (mut commits, mut aggregates) = (vec!["1".to_owned()], vec!["1".to_owned()]);
        for (key, before, through) in [(after, ">", ">"), (last.as_ref(), "<", "<=")] {
            commits.extend(key.map(|key| key.compare(before, through)));
            aggregates.extend(key.map(|key| key.compare_aggregate(before)));
        }
        let scope = Scope { commits: commits.join(" AND "), aggregates: aggregates.join(" AND "), ttl_seconds };
        let were_missing = match action {
            Action::Find => !find_missing(connection, &scope).await?.is_empty(),
            Action::Fill => copy_missing(connection, &scope).await?,
        };
        Ok((were_missing, last))
    }

    /// The key that is `count` rows further on in the history.
    async fn key_after(&self, after: Option<&Key>, count: usize) -> Result<Option<Key>> {
        let schema = &self.connection.schema;
        let sql = format!(
            "SELECT hex(tenant_id), hex(aggregate_id), version FROM {} WHERE {} \
             ORDER BY tenant_id, aggregate_id, version LIMIT 1 OFFSET {}",
            schema.qualified(schema.state_events_table()),
            after.map_or_else(|| "1".to_owned(), |key| key.compare(">", ">")),
            count - 1
        );
        let row = self.connection.bounded_query(&sql).await?;
        let Some(row) = row.lines().next() else { return Ok(None) };
        let [tenant, aggregate, version] = Vec::from_iter(row.split('\t'))[..] else { return Err(not_clickhouse()) };
        let version = version.parse::<u64>().map_err(|_| not_clickhouse())?;
        let text = |hex| format!("unhex({})", literal(hex));
        Ok(Some(Key([text(tenant), text(aggregate), version.to_string()])))
    }
}

// Both spell the comparison out, as older servers use no index for a comparison of tuples.
impl Key {
    fn compare(&self, ids: &str, versions: &str) -> String {
        let [tenant, aggregate, version] = &self.0;
        format!(
            "(tenant_id {ids} {tenant} OR tenant_id = {tenant} AND \
             (aggregate_id {ids} {aggregate} OR aggregate_id = {aggregate} AND version {versions} {version}))"
        )
    }

    /// Includes this key's own aggregate.
    fn compare_aggregate(&self, ids: &str) -> String {
        let [tenant, aggregate, _] = &self.0;
        format!("(tenant_id {ids} {tenant} OR tenant_id = {tenant} AND aggregate_id {ids}= {aggregate})")
    }
}
