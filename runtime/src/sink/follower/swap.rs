//! Replaces the live tables' partitions with those of the staging tables, and checks the result.

use std::collections::BTreeSet;

use crate::drift::retention::Retention;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::catch_up::own_rows;
use crate::schema::table::TableKind;
use crate::sink::amend::delete::{mutate, wait_for_replicas};
use crate::sink::amend::staging::definition;
use crate::sink::compare::retentions::Retentions;
use crate::sink::fill::copy::missing_hashes;
use crate::sink::fill::key_range::{COMMITS_PER_RANGE, KeyRange};
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::ACCESS_DENIED;
use crate::sql::writer::literal;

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
            live.alter_rows(Extent::WholeTable, kind, &change).await?;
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
    if definition(staging, kind).await?.retention() != Retention::Forever {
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
    Ok(connection.query_all::<[String; 1]>(Extent::WholeTable, &sql).await?.iter().map(|[id]| literal(id)).collect())
}

/// Fails unless each running replica's live tables have the staging tables' rows. Other writers may have added rows.
pub(super) async fn confirm(live: &Connection, staging: &Connection) -> Result<()> {
    let (retentions, mut after) = (Retentions::read(live).await?, None);
    loop {
        let range = KeyRange::next(staging, after, COMMITS_PER_RANGE).await?;
        for &kind in live.schema.table_kinds() {
            let scope = range.scope(match retentions.of(kind) {
                Retention::Forever => None,
                Retention::Exactly(seconds) | Retention::AtLeast(seconds) => Some(seconds),
            });
            if !missing_hashes(live, kind, &scope, &own_rows(&staging.schema, kind, &scope)).await?.is_empty() {
                let message = format!("after the swap, `{}` lacks rows: swapping again", live.schema.table_name(kind));
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
        after = range.last;
        if after.is_none() {
            return Ok(());
        }
    }
}
