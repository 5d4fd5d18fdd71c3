//! Makes some aggregates equal to their streams, and deletes their earlier text from the disk.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::delete::{delete, has_rows_on_disk, wait_for_replicas};
use super::erase::erase;
use super::followers::{announce_erasure, wait_for_last_inserts};
use super::replace::COMMITS_PER_MUTATION;
use super::staging;
use crate::commit::row::borrowed_row::Row;
use crate::commit::row::owned_row::OwnedRow;
use crate::error::{Error, Result};
use crate::schema::table::TableKind;
use crate::sink::block::order::key;
use crate::sink::compare::comparison::Comparison;
use crate::sink::compare::row_hashes::{RowHashes, event_hashes, row_hash};
use crate::sink::compare::state_table::versions_of;
use crate::sink::compare::verdicts::Verdict;
use crate::sink::fold::folder::Folder;
use crate::sink::fold::log::StreamId;
use crate::sink::fold::streams::Ended;
use crate::sink::write::delivery::Delivery;
use crate::sink::write::erasures::Selection;
use crate::sql::writer::{list, literal};

/// A retry repeats the work of this many streams, and one mutation lists at most this many.
const STREAMS_AT_ONCE: usize = 1024;

/// One pass finds a tenant that the fold gives, one deletes the versions that the store does not have, and one writes
/// the last version, which the state table could not take while it had higher ones.
const PASSES: usize = 3;

/// What is left to do once some streams' commits are stored.
#[derive(Default)]
struct Rest {
    /// The aggregates that the store does not have.
    gone: Vec<StreamId>,
    /// The aggregates that need another pass.
    again: Vec<StreamId>,
    /// Why a stream cannot be folded.
    fault: Option<Error>,
}

pub(crate) async fn refold(delivery: Delivery, folder: Folder, streams: BTreeSet<StreamId>) -> Result<()> {
    let (connection, streams) = (&*delivery.connection, Vec::from_iter(streams));
    if streams.is_empty() {
        return Ok(());
    }
    staging::wait_for_rebuild(connection).await?;
    if announce_erasure(connection, &Selection::of_aggregates(streams.iter().cloned())).await? {
        wait_for_last_inserts(connection).await?;
    }
    let (mut gone, mut fault) = (Vec::new(), None);
    for streams in streams.chunks(STREAMS_AT_ONCE) {
        let mut keys = streams.to_vec();
        for _ in 0..PASSES {
            let rest = connection.with_retries(|| rewrite(&delivery, &folder, &keys)).await?;
            gone.extend(rest.gone);
            (keys, fault) = (rest.again, fault.or(rest.fault));
        }
    }
    erase(&delivery, Selection::of_aggregates(gone)).await?;
    fault.map_or(Ok(()), Err)
}

async fn rewrite(delivery: &Delivery, folder: &Folder, keys: &[StreamId]) -> Result<Rest> {
    let (connection, mut rest, mut further_versions) = (&*delivery.connection, Rest::default(), Vec::new());
    // These are read before the store, so no version that a follower stores meanwhile counts as one too many.
    let stored = versions_of(connection, keys).await?;
    let mut streams = folder.streams(keys.iter().map(|key| (key.clone(), stored.get(key).copied().unwrap_or(0))));
    while let Some(mut piece) = streams.next().await? {
        piece.refuse_other_spelling()?;
        piece.sort();
        for commits in piece.rows.chunks(COMMITS_PER_MUTATION) {
            store_only(delivery, commits).await?;
        }
        for Ended { key, aggregate, versions, fault } in piece.ended {
            match (fault, versions, stored.get(&key)) {
                (Some(fault), ..) => _ = rest.fault.get_or_insert(fault.error),
                (None, None, _) => rest.gone.push(key),
                _ if aggregate != key => rest.again.push(aggregate),
                (None, Some(versions), Some(last)) if last > versions.end() => {
                    further_versions.push(is_among_versions(&key, versions.end() + 1..=*last));
                    rest.again.push(key);
                }
                _ => {}
            }
        }
    }
    if !further_versions.is_empty() {
        // The state table comes last, as a call that is repeated finds the further versions there.
        let others = connection.schema.table_kinds().iter().copied().filter(|&kind| kind != TableKind::State);
        for kind in others.chain([TableKind::State]) {
            delete(connection, kind, &further_versions.join(" OR ")).await?;
        }
    }
    Ok(rest)
}

fn is_among_versions((tenant, id): &StreamId, versions: RangeInclusive<u64>) -> String {
    let (first, last) = versions.into_inner();
    format!("tenant_id = {} AND aggregate_id = {} AND version BETWEEN {first} AND {last}", literal(tenant), literal(id))
}

/// Writes the commits, and then deletes every other row that has one of their keys.
async fn store_only(delivery: &Delivery, commits: &[OwnedRow]) -> Result<()> {
    let (connection, rows) = (&*delivery.connection, Vec::from_iter(commits.iter().map(OwnedRow::as_row)));
    let (comparison, tables) = (Comparison::new(connection), connection.schema.table_kinds());
    // An expired commit is written only for the state table's sake.
    let retention = comparison.retentions().await?.of(tables[0]);
    let is_last = |at: usize| rows.get(at + 1).is_none_or(|next| next.aggregate() != rows[at].aggregate());
    let needed = (0..rows.len()).filter(|&at| retention.keeps(rows[at].millis) || is_last(at));
    delivery.write(&Vec::from_iter(needed.map(|at| rows[at]))).await?;
    for &kind in tables {
        wait_for_replicas(connection, kind).await?;
        let condition = has_other_text(kind, &rows);
        if has_rows_on_disk(connection, kind, &condition).await? {
            delete(connection, kind, &condition).await?;
        }
    }
    // A follower may have written one of these commits meanwhile, with a hash table in another order.
    let verdicts = rows.iter().zip(comparison.verdicts(commits).await?);
    delivery.write(&Vec::from_iter(verdicts.filter(|(_, it)| *it != Verdict::Equal).map(|(row, _)| *row))).await
}

/// A condition for the rows of this table that have the keys of these commits, and not their text.
fn has_other_text(kind: TableKind, rows: &[Row<'_>]) -> String {
    let keys =
        rows.iter().map(key).map(|(tenant, id, version)| format!("({}, {}, {version})", literal(tenant), literal(id)));
    let hashes = rows.iter().flat_map(|row| match kind {
        TableKind::Events => Vec::from_iter(event_hashes(row)),
        _ => vec![RowHashes::of(row).in_table(kind)],
    });
    // The 0 keeps the list from being empty.
    let hashes = list(hashes.chain([0]).map(|hash| hash.to_string()));
    format!("(tenant_id, aggregate_id, version) IN ({}) AND ({}) NOT IN ({hashes})", list(keys), row_hash(kind))
}
