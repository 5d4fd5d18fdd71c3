//! Replaces the live tables' partitions with those of the staging tables, and checks the result.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::error::{Error, ErrorKind, Result};
use crate::schema::ddl;
use crate::schema::table::TableKind;
use crate::sink::amend::delete::{mutate, wait_for_replicas};
use crate::sink::amend::staging::definition;
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::ACCESS_DENIED;
use crate::sql::writer::literal;

/// Rows that expire this soon are not compared, as one table may lose them before the other.
const EXPIRES_SOON: Duration = Duration::from_secs(86_400);

/// Waits until every running replica has all rows of the staging tables. A replica swaps in only the parts that it has,
/// and the other replicas follow it.
pub(super) async fn prepare(staging: &Connection) -> Result<()> {
    for &kind in staging.schema.table_kinds() {
        wait_for_replicas(staging, kind).await?;
    }
    Ok(())
}

/// Replaces each partition of the live tables in one step. The swap can be repeated while the staging tables exist.
pub(super) async fn replace_partitions(live: &Connection, staging: &Connection) -> Result<()> {
    let options = live.schema.options();
    for &kind in live.schema.table_kinds() {
        remove_expired_rows(staging, kind).await?;
        let (new, old) = (partitions(staging, kind).await?, partitions(live, kind).await?);
        // The months that only the old rows have go last, so that the table is never empty.
        for partition in new.iter().chain(old.difference(&new)) {
            let change = format!(
                "REPLACE PARTITION ID {partition} FROM {} SETTINGS max_partition_size_to_drop = 0",
                options.qualified(&staging.schema.local_name(kind))
            );
            live.execute(Extent::WholeTable, &ddl::alter_rows(options, &live.schema.local_name(kind), &change)).await?;
        }
        if kind == TableKind::History {
            // A catch-up that has read the old history must not write after the other tables are swapped.
            wait_for_running_inserts(live).await?;
        }
    }
    Ok(())
}

/// A table drops expired rows only when it merges them, so they would come back for a time.
async fn remove_expired_rows(staging: &Connection, kind: TableKind) -> Result<()> {
    if definition(staging, kind).await?.least_retention().is_some() {
        match mutate(staging, kind, "MATERIALIZE TTL").await {
            Err(error) if error.code() == Some(ACCESS_DENIED) => {
                tracing::warn!(%error, "expired rows stay until a merge")
            }
            outcome => _ = outcome?,
        }
    }
    Ok(())
}

/// The id of each partition that any replica has, as SQL.
async fn partitions(connection: &Connection, kind: TableKind) -> Result<BTreeSet<String>> {
    let table = connection.schema.qualified(connection.schema.table_name(kind));
    let sql = format!("SELECT DISTINCT _partition_id FROM {table}");
    Ok(connection.query_each::<[String; 1]>(Extent::WholeTable, &sql).await?.iter().map(|[id]| literal(id)).collect())
}

/// Fails unless each live partition has what its staging partition has. Other writers may have added to it.
pub(super) async fn verify(live: &Connection, staging: &Connection) -> Result<()> {
    for &kind in live.schema.table_kinds() {
        // Under a rule of an unknown form all rows are compared. If some expire meanwhile, the swap is repeated.
        let retention = definition(live, kind).await?.least_retention().filter(|&seconds| seconds > 0);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let kept_since = retention.map(|seconds| (now + EXPIRES_SOON).as_secs().saturating_sub(seconds));
        // An erasure deletes from the staging tables first, so they are read last.
        let found = totals(live, kind, kept_since).await?;
        for (partition, (rows, versions)) in totals(staging, kind, kept_since).await? {
            if found.get(&partition).is_none_or(|found| found.0 < rows || found.1 < versions) {
                let table = live.schema.table_name(kind);
                let message =
                    format!("after the swap, the partition {partition} of `{table}` lacks rows: swapping again");
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
    }
    Ok(())
}

/// For each partition, the number of rows from this Unix time on, and the sum of their versions.
async fn totals(connection: &Connection, kind: TableKind, since: Option<u64>) -> Result<BTreeMap<String, (u64, u128)>> {
    let sql = format!(
        "SELECT _partition_id, count(), sum(toUInt128(version)) FROM {} FINAL \
         WHERE toUnixTimestamp64Milli(commit_time) >= {}000 GROUP BY _partition_id",
        connection.schema.qualified(connection.schema.table_name(kind)),
        since.unwrap_or(0)
    );
    let totals = connection.query(Extent::WholeTable, &sql).await?;
    Ok(totals.into_iter().map(|(partition, rows, versions)| (partition, (rows, versions))).collect())
}
