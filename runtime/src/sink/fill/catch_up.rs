//! The catch-up: compares the whole history with the state and events tables, one range of keys at a time.
//!
//! A catch-up holds no lock that a write needs, and takes only the memory of one range on the server.

use std::mem::take;
use std::sync::{Arc, Mutex};

use super::copy::{copy_missing, find_missing};
use super::key_range::{COMMITS_PER_RANGE, Key, KeyRange};
use crate::error::Result;
use crate::schema::ddl;
use crate::schema::options::DdlMode;
use crate::schema::table::TableKind;
use crate::sink::compare::retentions::Retentions;
use crate::sink::lock::lock;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::{TOO_LARGE, has_code};

pub(crate) struct CatchUp {
    connection: Arc<Connection>,
    requests: Mutex<Requests>,
    /// Where an unfinished run goes on. It is locked for the length of a run.
    progress: tokio::sync::Mutex<Progress>,
}

/// What has been asked for since the last complete run.
#[derive(Default)]
struct Requests {
    /// Whether a request came after the last run started, so that the next run starts from the first key.
    needs_restart: bool,
    /// Whether a request asked to fill the gap, and not only to find it.
    wants_fill: bool,
    /// Whether the view `<prefix>_catch_up` has been seen. The schema monitor creates this marker before it fixes the
    /// cause of a gap, and a complete run drops it. So after a crash, the next writer knows of the gap.
    has_marker: bool,
}

enum Progress {
    Finished,
    /// The tables are complete up to this key. `None` is the start.
    After(Option<Key>),
}

enum RangeOutcome {
    /// The server refused a query over so many rows.
    TooLarge,
    /// A row is missing, and the run is only to find such a row.
    Gap,
    /// The range has all its rows, and this is where the run goes on.
    Done(Progress),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    /// Stop at the first range with a missing row.
    Find,
    /// Copy every missing row.
    Fill,
}

impl CatchUp {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, requests: Mutex::default(), progress: Progress::Finished.into() }
    }

    pub(crate) fn request(&self, action: Action) {
        let mut requests = lock(&self.requests);
        requests.needs_restart = true;
        requests.wants_fill |= action == Action::Fill;
    }

    pub(crate) fn note_marker(&self) {
        lock(&self.requests).has_marker = true;
    }

    /// Whether a run is requested or unfinished, and no run is under way.
    pub(crate) fn is_due(&self) -> bool {
        let is_requested = lock(&self.requests).needs_restart;
        self.progress.try_lock().is_ok_and(|progress| is_requested || !matches!(*progress, Progress::Finished))
    }

    /// Runs the catch-up, if one is due. Only `DdlMode::Auto` fills a gap by itself; the other modes report the gap.
    pub(crate) async fn resume(&self) -> Result<()> {
        let may_fill = self.connection.schema.options().ddl == DdlMode::Auto && lock(&self.requests).wants_fill;
        let has_gap = self.run(if may_fill { Action::Fill } else { Action::Find }).await?;
        if has_gap {
            tracing::warn!("the state or events table lacks commits that the history has: call `Sink::catch_up`");
        }
        Ok(())
    }

    /// Goes through the ranges that are left. Returns whether the run stopped at a gap.
    pub(crate) async fn run(&self, action: Action) -> Result<bool> {
        let (connection, schema) = (&*self.connection, &self.connection.schema);
        let mut progress = self.progress.lock().await;
        if take(&mut lock(&self.requests).needs_restart) && schema.options().history {
            *progress = Progress::After(None);
        }
        if matches!(*progress, Progress::Finished) {
            return Ok(false);
        }
        let retentions = connection.with_short_retries(|| Retentions::read(connection)).await?;
        let ttl = retentions.of(TableKind::Events).exact_seconds();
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
                // Ranges grow again, as the refusal may have come from a server that was briefly short of memory.
                RangeOutcome::Done(next) => (*progress, size) = (next, COMMITS_PER_RANGE.min(size + size / 4 + 1)),
            }
        }
        connection.stats.update(|stats| stats.needs_catch_up = false);
        let served = lock(&self.requests).take_served();
        if schema.options().ddl == DdlMode::Auto && served.has_marker {
            let sql = ddl::drop_view(schema.options(), &schema.catch_up_marker());
            connection.with_short_retries(|| connection.run_ddl(Extent::Schema, &sql)).await?;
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
        let scope = range.scope(ttl);
        if action == Action::Fill {
            copy_missing(&self.connection, &scope).await?;
        } else if !find_missing(&self.connection, &scope).await?.is_empty() {
            return Ok(RangeOutcome::Gap);
        }
        Ok(RangeOutcome::Done(range.last.map_or(Progress::Finished, |last| Progress::After(Some(last)))))
    }
}

impl Requests {
    /// Clears what a complete run has served. If a request came during the run, everything stays pending.
    fn take_served(&mut self) -> Self {
        if self.needs_restart { Self::default() } else { take(self) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_during_a_run_stays_pending_and_keeps_the_marker() {
        let mut requests = Requests { needs_restart: true, wants_fill: true, has_marker: true };
        assert!(!requests.take_served().has_marker && requests.wants_fill);
        requests.needs_restart = false;
        assert!(requests.take_served().has_marker && !requests.wants_fill && !requests.has_marker);
    }
}
