//! Reads the suspects' rows in full, and decides what is wrong with each suspect.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::compare::{Retentions, Suspect};
use super::record::{Expected, IDS};
use super::report::{Fault, Verification};
use crate::commit::row::digest::{Digest, hash_event, hash_headers, hash_json, hash_texts};
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::fill::fixed_times::has_fixed_times;
use crate::sink::fill::keys::by_key;
use crate::sink::server::connection::{Connection, Extent};

/// A row's tenant, id, version and content.
type StoredRow = (String, String, u64, Content);
/// The time, the ids, `deleted`, the headers, the state and the events. What a table lacks is empty.
type Content = (i64, Vec<String>, u8, BTreeMap<String, String>, String, Vec<(u64, String, String, String)>);

pub(super) async fn recheck(
    connection: &Connection,
    retentions: &Retentions,
    suspects: &[Suspect],
    report: &mut Verification,
) -> Result<()> {
    let mut faults = vec![Vec::new(); suspects.len()];
    for &kind in connection.schema.table_kinds() {
        // The size of a commit that the source lacks is not known, and its text is of no use.
        for with_text in [true, false] {
            let is_chosen =
                |suspect: &Suspect| suspect.tables.contains(&kind) && suspect.expected.is_some() == with_text;
            let (places, chosen): (Vec<_>, Vec<_>) =
                suspects.iter().enumerate().filter(|(_, it)| is_chosen(it)).unzip();
            if chosen.is_empty() {
                continue;
            }
            let sql = query(connection, kind, &chosen, with_text);
            let ask =
                || async { Ok(judge(kind, retentions, &chosen, connection.query(Extent::WholeTable, &sql).await?)) };
            let answers = connection.with_retries(|| connection.replicas.ask_each(ask)).await?;
            for (index, at) in places.into_iter().enumerate() {
                // A replica that lags catches up by itself, so a fault counts only if each replica has one.
                let fault = answers.iter().map(|answer| answer[index].clone()).min().flatten();
                faults[at].extend(fault.map(|fault| (fault, connection.schema.table_name(kind))));
            }
        }
    }
    if connection.schema.options().history && has_fixed_times(connection).await? {
        let moved = moved_commits(connection, suspects).await?;
        let moved = HashSet::<_>::from_iter(moved.iter().map(|(tenant, id, version)| (&**tenant, &**id, *version)));
        for (_, faults) in suspects.iter().zip(&mut faults).filter(|(it, _)| moved.contains(&it.key.parts())) {
            faults.push((Fault::Moved, connection.schema.state_events_table()));
        }
    }
    suspects.iter().zip(faults).for_each(|(suspect, faults)| report.add(suspect.key.parts(), &faults));
    Ok(())
}

/// The suspects that the history has at more than one time. A commit's rows differ then, so each such commit is a
/// suspect.
async fn moved_commits(connection: &Connection, suspects: &[Suspect]) -> Result<Vec<(String, String, u64)>> {
    let sql = format!(
        "SELECT tenant_id, aggregate_id, version FROM {} WHERE {} \
         GROUP BY tenant_id, aggregate_id, version HAVING min(commit_time) != max(commit_time)",
        connection.schema.qualified(connection.schema.state_events_table()),
        by_key(suspects.iter().map(|suspect| suspect.key.parts()), None).commits
    );
    connection.with_retries(|| connection.query_each(Extent::WholeTable, &sql)).await
}

fn query(connection: &Connection, kind: TableKind, suspects: &[&Suspect], with_text: bool) -> String {
    let content = match kind {
        _ if !with_text => "0, map(), '', []",
        TableKind::Events => "0, map(), '', [(sequence, event_name, event_revision, payload)]",
        TableKind::History => {
            "toUInt8(deleted), headers, state, arrayMap((e, n) -> (n, e.1, e.2, e.3), events, arrayEnumerate(events))"
        }
        _ => "toUInt8(deleted), headers, state, []",
    };
    let scope = by_key(suspects.iter().map(|suspect| suspect.key.parts()), None);
    format!(
        "SELECT tenant_id, aggregate_id, version, (toUnixTimestamp64Milli(commit_time), [{IDS}], {content}) \
         FROM {} FINAL WHERE {}",
        connection.schema.qualified(connection.schema.table_name(kind)),
        if kind == TableKind::State { scope.aggregates } else { scope.commits }
    )
}

/// Each suspect's fault in this table.
fn judge(kind: TableKind, retentions: &Retentions, suspects: &[&Suspect], rows: Vec<StoredRow>) -> Vec<Option<Fault>> {
    let mut versions = HashMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (tenant_id, aggregate_id, version, content) in &rows {
        versions.entry((&**tenant_id, &**aggregate_id)).or_default().entry(*version).or_default().push(content);
    }
    let fault = |suspect: &&Suspect| {
        let (tenant_id, aggregate_id, version) = suspect.key.parts();
        let stored = versions.get(&(tenant_id, aggregate_id)).and_then(|versions| versions.range(version..).next());
        match (stored.filter(|(found, _)| **found == version), &suspect.expected) {
            (Some(_), None) => Some(Fault::Extra),
            (Some((_, rows)), Some(commit)) => {
                let parts = digest(kind, rows, commit).differences(&commit.digest);
                (!parts.is_empty()).then_some(Fault::Different(parts))
            }
            (None, Some(_)) if kind == TableKind::State && stored.is_some() => None,
            (None, commit) => commit.filter(|commit| retentions.requires(kind, commit)).map(|_| Fault::Missing),
        }
    };
    suspects.iter().map(fault).collect()
}

/// The digest of a commit's rows in one table. The parts that this table does not have are as expected.
fn digest(kind: TableKind, rows: &[&Content], Expected { digest: expected, lists, .. }: &Expected) -> Digest {
    let mut digest = Digest { events: if kind == TableKind::State { expected.events } else { 0 }, ..*expected };
    for (millis, ids, deleted, headers, state, events) in rows {
        // Each event's row repeats the time and the ids, and one wrong row is enough.
        if (digest.millis, digest.ids) == (expected.millis, expected.ids) {
            (digest.millis, digest.ids) = (*millis, hash_texts(ids));
        }
        if kind != TableKind::Events {
            (digest.headers, digest.state) =
                (hash_headers(*deleted != 0, headers), hash_json(state.as_bytes(), *lists));
        }
        for (sequence, name, revision, payload) in events {
            let parts = [name, revision, payload].map(String::as_bytes);
            digest.events = digest.events.wrapping_add(hash_event(*sequence, parts, *lists));
        }
    }
    digest
}
