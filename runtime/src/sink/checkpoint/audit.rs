//! Looks a follower's samples up in the tables.

use tokio::time::sleep;

use super::samples::Samples;
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::compare::comparison::{Comparison, GRACE};
use crate::sink::compare::finding::{Finding, Status};
use crate::sink::compare::wanted::{Tables, Wanted};
use crate::sink::server::connection::{Connection, Extent};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Audit {
    /// Every running replica has every sampled commit.
    Complete,
    /// One replica has a commit that another lacks.
    Lagging,
    /// No running replica has a commit of the sample with this index.
    Lost(usize),
}

/// Also makes the samples stop expecting the commits that a TTL has removed.
pub(crate) async fn audit(connection: &Connection, samples: &mut Samples) -> Result<Audit> {
    if samples.are_unsampled() {
        return audit_without_samples(connection).await;
    }
    let (indices, mut commits): (Vec<_>, Vec<_>) = samples.commits().unzip();
    let findings = look_up(connection, &Vec::from_iter(commits.iter().map(|commit| commit.wanted()))).await?;
    for (commit, findings) in commits.iter_mut().zip(&findings) {
        let expired = findings.iter().filter(|it| matches!(it.worst, Status::Expired | Status::MayHaveExpired));
        commit.tables = expired.fold(commit.tables, |tables, finding| tables.without(finding.table));
    }
    Ok(conclude(&indices, &findings))
}

/// The state table must have a row, and the history must have the newest commit of the state table.
async fn audit_without_samples(connection: &Connection) -> Result<Audit> {
    let sql = format!(
        "SELECT tenant_id, aggregate_id, version, toUnixTimestamp64Milli(commit_time) FROM {} \
         ORDER BY commit_time DESC LIMIT 1",
        connection.schema.qualified(connection.schema.state_table())
    );
    let attempt = || async {
        let newest = connection.query_all::<(String, String, u64, i64)>(Extent::WholeTable, &sql).await?;
        let Some((tenant_id, aggregate_id, version, millis)) = newest.first() else { return Ok(Audit::Lost(0)) };
        let (key, tables) = ((&**tenant_id, &**aggregate_id, *version), Tables::ALL.without(TableKind::Events));
        let findings = look_up(connection, &[Wanted { key, millis: Some(*millis), tables, content: None }]).await?;
        Ok(conclude(&[0], &findings))
    };
    match attempt().await {
        // An erasure may be deleting that very commit.
        Ok(Audit::Lost(_)) => sleep(GRACE).await,
        outcome => return outcome,
    }
    attempt().await
}

async fn look_up(connection: &Connection, commits: &[Wanted<'_>]) -> Result<Vec<Vec<Finding>>> {
    Comparison::new(connection).compare_patiently(commits, Finding::is_fault).await
}

/// `samples` has the index of each commit's sample.
fn conclude(samples: &[usize], findings: &[Vec<Finding>]) -> Audit {
    match findings.iter().position(|findings| findings.iter().any(Finding::is_lost)) {
        Some(commit) => Audit::Lost(samples[commit]),
        None if findings.iter().flatten().any(Finding::is_fault) => Audit::Lagging,
        None => Audit::Complete,
    }
}
