//! Compares the whole history with the state and events tables, one range of keys at a time.
//!
//! It holds no lock that a write needs, and its memory on the server is that of one range.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::copy::{copy_missing, find_missing};
use super::key_range::{Key, KeyRange};
use super::lookup::live_ttls;
use crate::error::Result;
use crate::schema::ddl;
use crate::schema::options::DdlMode;
use crate::sink::server::connection::Connection;
use crate::sink::server::failure::{TOO_LARGE, has_code};

const COMMITS_PER_RANGE: usize = 50_000;

pub(crate) struct CatchUp {
    connection: Arc<Connection>,
    /// Whether the next run starts from the first key.
    is_requested: AtomicBool,
    /// Whether a request that is not yet served was for more than a look.
    wants_fill: AtomicBool,
    /// Whether the view `<prefix>_catch_up` has been seen. The schema monitor creates it before it fixes what
    /// caused a gap, and a run drops it at its end, so that after a crash the next writer knows of the gap.
    has_marker: AtomicBool,
    /// Where an unfinished run goes on. Locked for the length of a run.
    progress: tokio::sync::Mutex<Progress>,
}

enum Progress {
    Finished,
    /// The tables are complete up to this key. `None` is the start.
    After(Option<Key>),
}

enum RangeOutcome {
    /// The server refused a query over so many rows.
    TooLarge,
    Gap,
    Complete(Progress),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    /// Stop at the first range with a missing row.
    Find,
    Fill,
}

impl CatchUp {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        Self {
            connection,
            is_requested: false.into(),
            wants_fill: false.into(),
            has_marker: false.into(),
            progress: Progress::Finished.into(),
        }
    }

    pub(crate) fn request(&self, action: Action) {
        self.wants_fill.fetch_or(action == Action::Fill, Ordering::Relaxed);
        self.is_requested.store(true, Ordering::Relaxed);
    }

    pub(crate) fn note_marker(&self) {
        self.has_marker.store(true, Ordering::Relaxed);
    }

    /// Whether a run is requested or unfinished, and none is under way.
    pub(crate) fn is_due(&self) -> bool {
        let is_requested = self.is_requested.load(Ordering::Relaxed);
        self.progress.try_lock().is_ok_and(|progress| is_requested || !matches!(*progress, Progress::Finished))
    }

    /// Does what is due. Only `DdlMode::Auto` fills a gap unasked; the other modes report it.
    pub(crate) async fn resume(&self) -> Result<()> {
        let is_auto = self.connection.schema.options().ddl == DdlMode::Auto;
        let may_fill = is_auto && self.wants_fill.load(Ordering::Relaxed);
        let has_gap = self.run(if may_fill { Action::Fill } else { Action::Find }).await?;
        if has_gap {
            tracing::warn!("the state or events table lacks commits that the history has: call `Sink::catch_up`");
        }
        Ok(())
    }

    /// Goes through the ranges that are left. Returns whether it has stopped at a gap.
    pub(crate) async fn run(&self, action: Action) -> Result<bool> {
        let (connection, schema) = (&*self.connection, &self.connection.schema);
        let mut progress = self.progress.lock().await;
        if self.is_requested.swap(false, Ordering::Relaxed) && schema.options().history {
            *progress = Progress::After(None);
        }
        if matches!(*progress, Progress::Finished) {
            return Ok(false);
        }
        let ttl = connection.with_short_retries(|| live_ttls(connection)).await?.events;
        let mut size = COMMITS_PER_RANGE;
        while let Progress::After(after) = &*progress {
            let attempt = || async {
                match self.run_range(after.clone(), size, ttl, action).await {
                    Err(error) if has_code(&error, TOO_LARGE) && size > 1 => Ok(RangeOutcome::TooLarge),
                    outcome => outcome,
                }
            };
            match connection.with_short_retries(attempt).await? {
                RangeOutcome::TooLarge => size /= 2,
                RangeOutcome::Gap => {
                    connection.stats.update(|stats| stats.needs_catch_up = true);
                    return Ok(true);
                }
                // The cause of a refusal may have passed, as when the whole server was short of memory.
                RangeOutcome::Complete(next) => (*progress, size) = (next, COMMITS_PER_RANGE.min(size + size / 4 + 1)),
            }
        }
        connection.stats.update(|stats| stats.needs_catch_up = false);
        if self.is_requested.load(Ordering::Relaxed) {
            return Ok(false);
        }
        self.wants_fill.store(false, Ordering::Relaxed);
        if schema.options().ddl == DdlMode::Auto && self.has_marker.swap(false, Ordering::Relaxed) {
            let sql = ddl::drop_view(schema.options(), &schema.catch_up_marker());
            connection.with_short_retries(|| connection.query(&sql)).await?;
        }
        Ok(false)
    }

    async fn run_range(
        &self,
        after: Option<Key>,
        size: usize,
        ttl: Option<u64>,
        action: Action,
    ) -> Result<RangeOutcome> {
        let range = KeyRange::next(&self.connection, after, size).await?;
        let (scope, timeout) = (range.scope(ttl), self.connection.long_timeout());
        if action == Action::Fill {
            copy_missing(&self.connection, &scope, timeout).await?;
        } else if !find_missing(&self.connection, &scope, timeout).await?.is_empty() {
            return Ok(RangeOutcome::Gap);
        }
        Ok(RangeOutcome::Complete(range.last.map_or(Progress::Finished, |last| Progress::After(Some(last)))))
    }
}
