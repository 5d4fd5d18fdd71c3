//! Looks a follower's samples up in the tables.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::samples::{SampledCommit, Samples, bit};
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::block::insert::month_of;
use crate::sink::fill::lookup::{least_retentions, may_have_expired};
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::retry::Backoff;
use crate::sql::writer::{list, literal};

/// How long a commit may be missing before that counts, where a replica may be fetching it or an erasure deleting it.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    /// Every running replica has every sampled commit.
    Complete,
    /// One replica has a commit that another lacks.
    Lagging,
    /// No running replica has a commit of the sample with this index.
    Lost(usize),
}

/// A row of the look-up: a table's [`bit`] with a commit's key, and the first and last block of the row's part.
type Stored = ((u8, String, String, u64), u64, u64);

/// Also makes the samples stop expecting the commits that a TTL has removed.
pub(crate) async fn audit(connection: &Connection, samples: &mut Samples) -> Result<Finding> {
    let needs_grace = connection.is_replicated() || samples.are_missing();
    let (start, mut backoff) = (Instant::now(), Backoff::new());
    loop {
        let finding = if samples.are_missing() {
            audit_without_samples(connection).await?
        } else {
            look_up(connection, samples.commits().collect()).await?
        };
        if finding == Finding::Complete || !needs_grace || start.elapsed() > GRACE {
            return Ok(finding);
        }
        sleep(backoff.next_pause()).await;
    }
}

/// The state table must have a row, and the history must have the newest commit of the state table.
async fn audit_without_samples(connection: &Connection) -> Result<Finding> {
    match newest_commits(connection, 1).await?.first_mut() {
        Some(newest) => look_up(connection, vec![(0, newest)]).await,
        None => Ok(Finding::Lost(0)),
    }
}

/// The commits of the state table that have the latest times, the latest first.
pub(crate) async fn newest_commits(connection: &Connection, limit: usize) -> Result<Vec<SampledCommit>> {
    let sql = format!(
        "SELECT tenant_id, aggregate_id, version, toUnixTimestamp64Milli(commit_time) FROM {} \
         ORDER BY commit_time DESC LIMIT {limit}",
        connection.schema.qualified(connection.schema.state_table())
    );
    let newest = connection.replicas.ask_until(|| connection.query(Extent::WholeTable, &sql), |rows| !rows.is_empty());
    let tables = bit(TableKind::State) | bit(TableKind::History);
    let commit =
        |(tenant_id, aggregate_id, version, millis)| SampledCommit { tenant_id, aggregate_id, version, millis, tables };
    Ok(newest.await?.into_iter().map(commit).collect())
}

async fn look_up(connection: &Connection, mut commits: Vec<(usize, &mut SampledCommit)>) -> Result<Finding> {
    let schema = &connection.schema;
    let Some(sql) = query(connection, &commits) else { return Ok(Finding::Complete) };
    let answers = connection.replicas.ask_each(|| connection.query::<Stored>(Extent::SomeRows, &sql)).await?;
    let existing_tables: u8 = schema.table_kinds().iter().copied().map(bit).sum();
    let lacking =
        |commit: &SampledCommit, answer: &[Stored]| commit.tables & existing_tables & !tables_with(commit, answer);
    let is_complete = |commit: &SampledCommit| answers.iter().all(|answer| lacking(commit, answer) == 0);
    let on_any_replica = answers.concat();
    let has_outdated_copy = answers.iter().any(|answer| on_any_replica.iter().any(|row| is_outdated(answer, row)));
    let if_none_is_missing = if has_outdated_copy { Finding::Lagging } else { Finding::Complete };
    if commits.iter().all(|(_, commit)| is_complete(commit)) {
        return Ok(if_none_is_missing);
    }

    for (kind, retention) in least_retentions(connection).await? {
        for (_, commit) in commits.iter_mut().filter(|(_, commit)| may_have_expired(commit.millis, retention)) {
            commit.tables &= !bit(kind);
        }
    }
    Ok(match commits.iter().find(|(_, commit)| lacking(commit, &on_any_replica) != 0) {
        Some((index, _)) => Finding::Lost(*index),
        None if commits.iter().all(|(_, commit)| is_complete(commit)) => if_none_is_missing,
        None => Finding::Lagging,
    })
}

/// Whether a replica has only earlier copies of a row, as when it has yet to apply a rebuild's swap. All replicas
/// number the blocks alike, and a merged part spans the blocks of its source parts.
fn is_outdated(replica: &[Stored], (key, first_block, _): &Stored) -> bool {
    let last_blocks = replica.iter().filter(|(other, ..)| other == key).map(|(.., last_block)| last_block);
    last_blocks.max().is_some_and(|last_block| last_block < first_block)
}

/// The [`bit`] of each table that has the commit. The state table may have a later version in its place.
fn tables_with(commit: &SampledCommit, stored: &[Stored]) -> u8 {
    let shows_commit = |((table, tenant_id, aggregate_id, version), ..): &&Stored| {
        (tenant_id, aggregate_id) == (&commit.tenant_id, &commit.aggregate_id)
            && (*version == commit.version || *table == bit(TableKind::State) && *version > commit.version)
    };
    stored.iter().filter(shows_commit).fold(0, |tables, ((table, ..), ..)| tables | table)
}

/// One `SELECT` for each table and month, so that the server looks for a key only in the parts of that key's month.
fn query(connection: &Connection, commits: &[(usize, &mut SampledCommit)]) -> Option<String> {
    let (schema, mut selects) = (&connection.schema, Vec::new());
    for &kind in schema.table_kinds() {
        let mut keys_by_month = BTreeMap::<_, Vec<_>>::new();
        for (_, commit) in commits.iter().filter(|(_, commit)| commit.tables & bit(kind) != 0) {
            let ids = format!("{}, {}", literal(&commit.tenant_id), literal(&commit.aggregate_id));
            let month = kind.keeps_history().then(|| month_of(commit.millis));
            let key = if month.is_some() { format!("({ids}, {})", commit.version) } else { format!("({ids})") };
            keys_by_month.entry(month).or_default().push(key);
        }
        selects.extend(keys_by_month.into_iter().map(|(month, keys)| {
            let key = match month {
                Some(month) => format!("{} = {month} AND (tenant_id, aggregate_id, version)", kind.partition_key()),
                None => "(tenant_id, aggregate_id)".to_owned(),
            };
            format!(
                "SELECT DISTINCT ({}, CAST(tenant_id AS String), aggregate_id, version), \
                 toUInt64(splitByChar('_', _part)[2]), toUInt64(splitByChar('_', _part)[3]) \
                 FROM {} WHERE {key} IN ({})",
                bit(kind),
                schema.qualified(schema.table_name(kind)),
                list(keys)
            )
        }));
    }
    (!selects.is_empty()).then(|| selects.join(" UNION ALL "))
}
