//! The one comparison of commits with the tables.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::finding::{Finding, Status};
use super::keys::in_pieces;
use super::retentions::Retentions;
use super::stored_rows::StoredRows;
use super::wanted::Wanted;
use crate::drift::retention::Retention;
use crate::error::Result;
use crate::sink::server::connection::Connection;
use crate::sink::server::retry::Backoff;

/// How long a replica may take to fetch a commit from another replica, before its lack of the commit counts.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

/// Compares commits that were written before this value was made.
pub(crate) struct Comparison<'a> {
    pub(super) connection: &'a Connection,
    started: Instant,
    /// Most comparisons find every commit, and so need not read the TTLs.
    retentions: OnceCell<Retentions>,
    /// Whether most aggregates of the last verdicts differed.
    pub(super) expects_differences: AtomicBool,
}

impl<'a> Comparison<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            started: Instant::now(),
            retentions: OnceCell::new(),
            expects_differences: AtomicBool::default(),
        }
    }

    pub(crate) async fn retentions(&self) -> Result<&Retentions> {
        self.retentions.get_or_try_init(|| Retentions::read(self.connection)).await
    }

    /// For each commit, a finding for each of its tables. It is fastest if the commits are in the order of their keys.
    pub(crate) async fn compare(&self, commits: &[Wanted<'_>]) -> Result<Vec<Vec<Finding>>> {
        in_pieces(commits, Wanted::size, |piece| self.compare_piece(piece)).await
    }

    /// Like [`compare`](Self::compare), but on replicas it repeats the comparison while any finding `may_pass`, until
    /// the [`GRACE`] is over.
    pub(crate) async fn compare_patiently(
        &self,
        commits: &[Wanted<'_>],
        may_pass: fn(&Finding) -> bool,
    ) -> Result<Vec<Vec<Finding>>> {
        let mut backoff = Backoff::new();
        loop {
            let is_last = !self.connection.is_replicated() || self.started.elapsed() > GRACE;
            let findings = self.compare(commits).await?;
            if is_last || !findings.iter().flatten().any(may_pass) {
                return Ok(findings);
            }
            sleep(backoff.next_pause().min(GRACE.saturating_sub(self.started.elapsed()))).await;
        }
    }

    async fn compare_piece(&self, commits: &[Wanted<'_>]) -> Result<Vec<Vec<Finding>>> {
        let (rows, mut all) = (StoredRows::read(self.connection, commits).await?, Vec::new());
        for commit in commits {
            let mut findings = Vec::new();
            for &table in self.connection.schema.table_kinds().iter().filter(|&&kind| commit.tables.has(kind)) {
                let mut statuses = rows.statuses(table, commit);
                for status in statuses.iter_mut().filter(|status| **status == Status::Missing) {
                    *status = status_of_absent(commit, self.retentions().await?.of(table));
                }
                let [best, worst] = [statuses.iter().min(), statuses.iter().max()]
                    .map(|status| status.cloned().unwrap_or(Status::Missing));
                findings.push(Finding { table, best, worst });
            }
            all.push(findings);
        }
        Ok(all)
    }
}

/// The status of a commit that a table with this retention lacks.
fn status_of_absent(commit: &Wanted<'_>, retention: Retention) -> Status {
    match retention {
        _ if commit.millis.is_none_or(|millis| retention.keeps(millis)) => Status::Missing,
        Retention::Exactly(_) => Status::Expired,
        _ => Status::MayHaveExpired,
    }
}
