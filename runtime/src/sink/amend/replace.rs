//! Replaces commits, whatever was written for their keys before.

use std::collections::{BTreeMap, HashSet};

use super::delete::{delete, rows_remain, wait_for_replicas};
use super::followers;
use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::catch_up::{Scope, rows_from_history};
use crate::schema::table::TableKind;
use crate::sink::block::insert::{key, last_of_each_key, month};
use crate::sink::fill::copy::copy_missing;
use crate::sink::fill::keys::{by_key, in_pieces};
use crate::sink::fill::lookup::live_ttls;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::write::delivery::Delivery;
use crate::sink::write::erasures::Selection;
use crate::sql::writer::{list, literal};

/// The clean-up is repeated until it changes nothing. It needs more than three rounds only when writers race.
const ROUNDS: usize = 8;

/// A mutation lists its commits as literals, and the server's time to read those grows faster than the list.
const COMMITS_PER_MUTATION: usize = 4096;

/// Where one form of a commit is stored. A row replaces only rows with the same values in these columns.
const PLACE: &str = "tenant_id, aggregate_id, version, toYYYYMM(commit_time)";
type Place = (String, String, u64, i64);

pub(crate) async fn replace(delivery: &Delivery, rows: &[Row<'_>]) -> Result<()> {
    delivery.write_with_fresh_tokens(rows).await?;
    let connection = &*delivery.connection;
    if !connection.schema.options().history {
        return Ok(());
    }
    // The clean-up goes by the history of whichever replica gets each request.
    for &kind in connection.schema.table_kinds() {
        wait_for_replicas(connection, kind).await?;
    }
    let ttl = connection.with_retries(|| live_ttls(connection)).await?.events;
    let clean_up = |rows: Vec<_>| async move {
        let scope = by_key(rows.iter().map(key), ttl);
        for _ in 0..ROUNDS {
            let had_other_months = delete_other_months(connection, &scope, &rows).await?;
            if had_other_months {
                // A `replace` with another month may race with this call, and may have deleted this call's rows.
                delivery.write_missing(&rows).await?;
            }
            let were_missing = connection.with_retries(|| copy_missing(connection, &scope, Extent::SomeRows)).await?;
            if !(delete_stale_events(connection, &scope).await? || were_missing || had_other_months) {
                return Ok(());
            }
        }
        Err(rows_remain(connection, "replace"))
    };
    for rows in last_of_each_key(rows).chunks(COMMITS_PER_MUTATION) {
        in_pieces(rows, clean_up).await?;
    }
    Ok(())
}

/// Deletes the forms of these commits that the history has in other months. Returns whether there were any.
async fn delete_other_months(connection: &Connection, scope: &Scope, rows: &[Row<'_>]) -> Result<bool> {
    let history = connection.schema.qualified(connection.schema.state_events_table());
    let sql = format!("SELECT DISTINCT {PLACE} FROM {history} WHERE {} SETTINGS apply_deleted_mask = 0", scope.commits);
    let mut places: Vec<Place> = connection.with_retries(|| connection.query(Extent::WholeTable, &sql)).await?;
    let wanted: HashSet<_> = rows.iter().map(|row| (key(row), month(row))).collect();
    places.retain(|(tenant, id, version, month)| !wanted.contains(&((tenant, id, *version), *month)));
    if !places.is_empty() {
        delete_on_purpose(connection, TableKind::History, &is_among(&places), &places).await?;
    }
    Ok(!places.is_empty())
}

/// Deletes the events that the history's form of each commit does not have. Returns whether there were any.
async fn delete_stale_events(connection: &Connection, scope: &Scope) -> Result<bool> {
    let schema = &connection.schema;
    let sql = format!(
        "SELECT {PLACE}, min(sequence) FROM {} \
         WHERE {} AND ({PLACE}, sequence) GLOBAL NOT IN (SELECT {PLACE}, sequence FROM {}) GROUP BY ALL",
        schema.qualified(schema.events_table()),
        scope.commits,
        rows_from_history(schema, TableKind::Events, scope)
    );
    // In each place, every event from the first stale one on is stale.
    let mut by_first_stale = BTreeMap::<u32, Vec<Place>>::new();
    let stale = connection.with_retries(|| connection.query(Extent::SomeRows, &sql)).await?;
    for (tenant, id, version, month, sequence) in stale {
        by_first_stale.entry(sequence).or_default().push((tenant, id, version, month));
    }
    let is_stale = |(sequence, places): (&u32, &Vec<Place>)| format!("sequence >= {sequence} AND {}", is_among(places));
    let conditions = Vec::from_iter(by_first_stale.iter().map(is_stale));
    if !conditions.is_empty() {
        let places = by_first_stale.into_values().flatten().collect::<Vec<_>>();
        delete_on_purpose(connection, TableKind::Events, &conditions.join(" OR "), &places).await?;
    }
    Ok(!conditions.is_empty())
}

/// Deletes rows in these places, so that no follower takes their absence for a loss.
async fn delete_on_purpose(connection: &Connection, kind: TableKind, condition: &str, places: &[Place]) -> Result<()> {
    let aggregates = Selection::of_aggregates(places.iter().map(|(tenant, id, ..)| (tenant.clone(), id.clone())));
    followers::interrupt(connection, &aggregates).await?;
    delete(connection, kind, condition).await.map(drop)
}

fn is_among(places: &[Place]) -> String {
    let tuple =
        |(tenant, id, version, month): &Place| format!("({}, {}, {version}, {month})", literal(tenant), literal(id));
    format!("({PLACE}) IN ({})", list(places.iter().map(tuple)))
}
