//! Mends a commit that a table lacks by writing the commit again. The other tables then have the commit twice until a
//! merge, and `FINAL` counts it once.

use super::delivery::Delivery;
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::block::insert::split;
use crate::sink::block::order::last_of_each_key;
use crate::sink::compare::comparison::Comparison;
use crate::sink::compare::finding::Finding;
use crate::sink::compare::wanted::Wanted;

/// A replay is an insert too, and the server can lose its rows in the same way.
const REPLAYS: usize = 3;

/// Why commits are looked up.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LookUp {
    /// The commits may never have been written, so there is nothing to wait for.
    BeforeReplay,
    /// The server has acknowledged the commits, and a replica may still be fetching them.
    AfterRetry,
    /// As after a retry. But if a TTL may have deleted a commit again at once, a further replay cannot help.
    AfterReplay,
}

impl Delivery {
    /// Writes the commits whose keys a table lacks. Returns how many were missing.
    pub(crate) async fn write_missing(&self, rows: &[Row<'_>]) -> Result<usize> {
        self.check_sizes(rows)?;
        let write = async {
            self.connection.with_retries(|| self.monitor.ensure_writable()).await?;
            let missing = self.missing(&last_of_each_key(rows), LookUp::BeforeReplay).await?;
            let count = missing.len();
            self.replay(missing).await?;
            self.connection.stats.update(|stats| stats.commits += count as u64);
            Ok(count)
        };
        if rows.is_empty() { Ok(0) } else { self.run_write(rows, write).await }
    }

    /// A table records an insert's token just before it stores the rows. If the server dies in between, or a replica
    /// loses the part, that table acknowledges every retry and stores none. So a retry's rows are looked up.
    pub(super) async fn confirm_retry(&self, rows: &[Row<'_>]) -> Result<()> {
        let mut missing = self.missing(rows, LookUp::AfterRetry).await?;
        if !missing.is_empty() {
            tracing::warn!(commits = missing.len(), "a table lacks commits that the server acknowledged; repairing it");
            self.connection.stats.update(|stats| stats.repairs += 1);
            // The cause may be a materialized view that was dropped. A check of the schema then copies the rows.
            self.monitor.invalidate();
            self.connection.with_retries(|| self.monitor.ensure_writable()).await?;
            missing = self.missing(&missing, LookUp::BeforeReplay).await?;
        }
        self.replay(missing).await?;
        // The retry may have closed a gap that the sink had found. Looking again then clears `needs_catch_up`.
        self.monitor.resume_catch_up().await;
        Ok(())
    }

    /// Sends the rows as new inserts, until the tables show them.
    async fn replay(&self, mut rows: Vec<Row<'_>>) -> Result<()> {
        for _ in 0..REPLAYS {
            for insert in split(&rows, self.connection.format()) {
                self.connection.with_retries(|| self.send(&rows, &insert)).await?;
                self.count_insert(&insert);
            }
            rows = self.missing(&rows, LookUp::AfterReplay).await?;
            if rows.is_empty() {
                return Ok(());
            }
            self.monitor.invalidate();
        }
        let message = "ClickHouse acknowledged commits, but its tables do not show them: \
                       check for a missing materialized view, a row policy, or a job that deletes rows";
        Err(Error::new(ErrorKind::Rejected, message))
    }

    /// The rows whose keys a table lacks.
    async fn missing<'a>(&self, rows: &[Row<'a>], look_up: LookUp) -> Result<Vec<Row<'a>>> {
        self.unstored(rows, &Vec::from_iter(rows.iter().map(Wanted::key_of)), look_up).await
    }

    /// The rows that a table does not have as `wanted` says, although they were not erased.
    pub(crate) async fn unstored<'a>(
        &self,
        rows: &[Row<'a>],
        wanted: &[Wanted<'_>],
        look_up: LookUp,
    ) -> Result<Vec<Row<'a>>> {
        let is_unstored = if look_up == LookUp::AfterReplay { Finding::is_lost } else { Finding::needs_replay };
        let comparison = Comparison::new(&self.connection);
        let compare = || async {
            match look_up {
                LookUp::BeforeReplay => comparison.compare(wanted).await,
                LookUp::AfterRetry | LookUp::AfterReplay => comparison.compare_patiently(wanted, is_unstored).await,
            }
        };
        let rows = rows.iter().zip(self.connection.with_retries(compare).await?);
        let unstored = rows.filter(|(_, findings)| findings.iter().any(is_unstored)).map(|(row, _)| *row);
        Ok(unstored.filter(|row| !self.leaves_out_any(&[*row])).collect())
    }
}
