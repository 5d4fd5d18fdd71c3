//! Compares the suspects with the tables in full, and reports what is wrong with each suspect.

use std::collections::HashSet;

use super::record::Expected;
use super::report::{Fault, Verification};
use super::suspects::Suspect;
use crate::error::Result;
use crate::sink::checkpoint::parked::Parked;
use crate::sink::compare::comparison::Comparison;
use crate::sink::compare::finding::{Finding, Status};
use crate::sink::compare::keys::is_commit_among;
use crate::sink::compare::wanted::Wanted;
use crate::sink::server::connection::{Connection, Extent};

pub(super) struct Confirmation<'a> {
    pub(super) connection: &'a Connection,
    pub(super) comparison: Comparison<'a>,
    /// Whether the history must have each commit at only one time.
    pub(super) has_fixed_times: bool,
    pub(super) parked: Parked,
}

impl Confirmation<'_> {
    pub(super) async fn report(&self, suspects: &[Suspect], report: &mut Verification) -> Result<()> {
        let (connection, schema) = (self.connection, &self.connection.schema);
        let wanted = Vec::from_iter(suspects.iter().map(wanted));
        let may_be_lag = |finding: &Finding| finding.best != finding.worst;
        let findings = connection.with_retries(|| self.comparison.compare_patiently(&wanted, may_be_lag)).await?;
        let moved = if self.has_fixed_times { self.moved_commits(&wanted).await? } else { Vec::new() };
        let moved = HashSet::<_>::from_iter(moved.iter().map(|(tenant, id, version)| (&**tenant, &**id, *version)));
        for (suspect, findings) in suspects.iter().zip(findings) {
            // The source gives no commit from a parked stream's fault on, and the tables' copies are not extra.
            if suspect.expected.is_none() && self.parked.holding_back(suspect.key.parts()).is_some() {
                continue;
            }
            let with_table = |finding: Finding| Some((fault(suspect, &finding)?, schema.table_name(finding.table)));
            let mut faults = Vec::from_iter(findings.into_iter().filter_map(with_table));
            faults.extend(moved.contains(&suspect.key.parts()).then(|| (Fault::Moved, schema.state_events_table())));
            report.add(suspect.key.parts(), &faults);
        }
        Ok(())
    }

    /// The suspects that the history has at more than one time. A commit's rows differ then, so each such commit is a
    /// suspect.
    async fn moved_commits(&self, suspects: &[Wanted<'_>]) -> Result<Vec<(String, String, u64)>> {
        let sql = format!(
            "SELECT tenant_id, aggregate_id, version FROM {} WHERE {} \
             GROUP BY tenant_id, aggregate_id, version HAVING min(commit_time) != max(commit_time)",
            self.connection.schema.qualified(self.connection.schema.state_events_table()),
            is_commit_among(&Vec::from_iter(suspects.iter().map(|suspect| suspect.key)))
        );
        self.connection.with_retries(|| self.connection.query_all(Extent::WholeTable, &sql)).await
    }
}

/// A commit that the source lacks is looked up by its key alone.
fn wanted(suspect: &Suspect) -> Wanted<'_> {
    let content = suspect.expected.as_ref().map(Expected::content);
    Wanted { key: suspect.key.parts(), millis: content.map(|it| it.digest.millis), tables: suspect.tables, content }
}

/// A fault on any running replica counts, as a reader may get that replica.
fn fault(suspect: &Suspect, finding: &Finding) -> Option<Fault> {
    let Some(commit) = &suspect.expected else { return (finding.best == Status::Stored).then_some(Fault::Extra) };
    match &finding.worst {
        Status::Different(parts) => Some(Fault::Different(parts.clone())),
        Status::Missing if finding.best == Status::Missing => (!commit.is_recent).then_some(Fault::Missing),
        Status::Missing => (!commit.is_recent).then_some(Fault::MissingOnReplica),
        _ => None,
    }
}
