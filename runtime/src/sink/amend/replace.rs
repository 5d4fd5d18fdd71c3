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
use crate::sink::fill::fixed_times::has_fixed_times;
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

/// Where one form of a commit is stored: its key, and its month or its time.
type Place = (String, String, u64, i64);

/// What two forms of a commit must share, so that a view shows only the later form.
#[derive(Clone, Copy)]
enum Period {
    Month,
    /// With fixed times, a query's filter on the time can skip the later form before `FINAL` sees that form.
    Millisecond,
}

impl Period {
    fn of(self, row: &Row<'_>) -> i64 {
        match self {
            Self::Month => month(row),
            Self::Millisecond => row.millis,
        }
    }

    /// The SQL for a row's [`Place`].
    fn place(self) -> &'static str {
        match self {
            Self::Month => "tenant_id, aggregate_id, version, toYYYYMM(commit_time)",
            Self::Millisecond => "tenant_id, aggregate_id, version, toUnixTimestamp64Milli(commit_time)",
        }
    }

    fn is_among(self, places: &[Place]) -> String {
        let tuple =
            |(tenant, id, version, at): &Place| format!("({}, {}, {version}, {at})", literal(tenant), literal(id));
        format!("({}) IN ({})", self.place(), list(places.iter().map(tuple)))
    }
}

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
    let period = if has_fixed_times(connection).await? { Period::Millisecond } else { Period::Month };
    let clean_up = |rows: Vec<_>| async move {
        let scope = by_key(rows.iter().map(key), ttl);
        for _ in 0..ROUNDS {
            let had_others = delete_other_periods(connection, &scope, &rows, period).await?;
            if had_others {
                // A `replace` with another time may race with this call, and may have deleted this call's rows.
                delivery.write_missing(&rows).await?;
            }
            let were_missing = connection.with_retries(|| copy_missing(connection, &scope, Extent::SomeRows)).await?;
            if !(delete_stale_events(connection, &scope, period).await? || were_missing || had_others) {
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

/// Deletes the forms of these commits that the history has in other periods. Returns whether there were any.
async fn delete_other_periods(
    connection: &Connection,
    scope: &Scope,
    rows: &[Row<'_>],
    period: Period,
) -> Result<bool> {
    let (history, place) = (connection.schema.qualified(connection.schema.state_events_table()), period.place());
    let sql = format!("SELECT DISTINCT {place} FROM {history} WHERE {} SETTINGS apply_deleted_mask = 0", scope.commits);
    let mut places: Vec<Place> = connection.with_retries(|| connection.query(Extent::WholeTable, &sql)).await?;
    let wanted: HashSet<_> = rows.iter().map(|row| (key(row), period.of(row))).collect();
    places.retain(|(tenant, id, version, at)| !wanted.contains(&((tenant, id, *version), *at)));
    if !places.is_empty() {
        delete_on_purpose(connection, TableKind::History, &period.is_among(&places), &places).await?;
    }
    Ok(!places.is_empty())
}

/// Deletes the events that the history's form of each commit does not have. Returns whether there were any.
async fn delete_stale_events(connection: &Connection, scope: &Scope, period: Period) -> Result<bool> {
    let (schema, place) = (&connection.schema, period.place());
    let sql = format!(
        "SELECT {place}, min(sequence) FROM {} \
         WHERE {} AND ({place}, sequence) GLOBAL NOT IN (SELECT {place}, sequence FROM {}) GROUP BY ALL",
        schema.qualified(schema.events_table()),
        scope.commits,
        rows_from_history(schema, TableKind::Events, scope)
    );
    // In each place, every event from the first stale one on is stale.
    let mut by_first_stale = BTreeMap::<u32, Vec<Place>>::new();
    let stale = connection.with_retries(|| connection.query(Extent::SomeRows, &sql)).await?;
    for (tenant, id, version, at, sequence) in stale {
        by_first_stale.entry(sequence).or_default().push((tenant, id, version, at));
    }
    let is_stale =
        |(sequence, places): (&u32, &Vec<Place>)| format!("sequence >= {sequence} AND {}", period.is_among(places));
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
