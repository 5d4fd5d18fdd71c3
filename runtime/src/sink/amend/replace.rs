//! Mends commits that the tables have in another form: writes them again, and deletes the rows that they supersede.

use std::collections::BTreeMap;

use tokio::time::sleep;

use super::delete::{delete, rows_remain, wait_for_replicas};
use super::followers::{announce_corrections, wait_for_last_inserts};
use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::block::insert::month;
use crate::sink::block::order::{key, last_of_each_key};
use crate::sink::compare::fixed_times::has_fixed_times;
use crate::sink::compare::keys::{in_pieces, is_commit_among};
use crate::sink::compare::wanted::Wanted;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::retry::Backoff;
use crate::sink::write::delivery::Delivery;
use crate::sink::write::replay::LookUp;
use crate::sql::writer::{list, literal};

/// The clean-up is repeated until it finds nothing to do. It needs more than two rounds only when writers race.
const ROUNDS: usize = 8;

/// A mutation lists its commits as literals, and the server's time to read those grows faster than the list.
pub(super) const COMMITS_PER_MUTATION: usize = 4096;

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
    let rows = last_of_each_key(rows);
    delivery.write(&rows).await?;
    if rows.is_empty() {
        return Ok(());
    }
    if announce_corrections(&delivery.connection, &rows).await? {
        wait_for_last_inserts(&delivery.connection).await?;
    }
    let period = if has_fixed_times(&delivery.connection).await? { Period::Millisecond } else { Period::Month };
    for rows in rows.chunks(COMMITS_PER_MUTATION) {
        clean_up(delivery, rows, period).await?;
    }
    Ok(())
}

/// Returns once the tables show these commits, and nothing of their other forms.
async fn clean_up(delivery: &Delivery, rows: &[Row<'_>], period: Period) -> Result<()> {
    let (connection, mut backoff) = (&*delivery.connection, Backoff::new());
    let wanted = Vec::from_iter(rows.iter().map(|row| Wanted::content_of(row, &[])));
    for _ in 0..ROUNDS {
        let has_deleted = delete_superseded(connection, rows, period).await?;
        // A retry may have taken the original for the correction, or another call may have replaced the commit.
        let unequal = delivery.unstored(rows, &wanted, LookUp::AfterReplay).await?;
        if !unequal.is_empty() {
            sleep(backoff.next_pause()).await;
            // The cause may also be a materialized view that was dropped.
            delivery.monitor.invalidate();
            delivery.write(&unequal).await?;
        } else if !has_deleted {
            return Ok(());
        }
    }
    Err(rows_remain(connection, "replace"))
}

/// Deletes the forms of these commits that are in other periods, and the events that these commits do not have.
/// Returns whether there were any.
async fn delete_superseded(connection: &Connection, rows: &[Row<'_>], period: Period) -> Result<bool> {
    let mut conditions = Vec::new();
    for &kind in connection.schema.table_kinds() {
        wait_for_replicas(connection, kind).await?;
        if kind.keeps_history() {
            conditions.extend(superseded(connection, kind, rows, period).await?.map(|condition| (kind, condition)));
        }
    }
    for (kind, condition) in &conditions {
        delete(connection, *kind, condition).await?;
    }
    Ok(!conditions.is_empty())
}

/// A condition for the rows of this table that the commits supersede, if there are any.
async fn superseded(
    connection: &Connection,
    kind: TableKind,
    rows: &[Row<'_>],
    period: Period,
) -> Result<Option<String>> {
    let table = &connection.schema.qualified(connection.schema.table_name(kind));
    let last_event = if kind == TableKind::Events { "max(sequence)" } else { "min(0)" };
    let find = |rows: &[Row<'_>]| {
        let (place, commits) = (period.place(), is_commit_among(&Vec::from_iter(rows.iter().map(key))));
        let sql = format!(
            "SELECT ({place}), {last_event} FROM {table} WHERE {commits} GROUP BY {place} \
             SETTINGS apply_deleted_mask = 0"
        );
        async move { connection.query::<(Place, usize)>(Extent::WholeTable, &sql).await }
    };
    let found = connection.with_retries(|| in_pieces(rows, |row| (key(row), 0), find)).await?;

    // The places by how many of their events stay. `None` means that the whole place goes.
    let mut stale = BTreeMap::<Option<usize>, Vec<Place>>::new();
    for (place, last_event) in found {
        let Ok(row) = rows.binary_search_by(|row| key(row).cmp(&(&place.0, &place.1, place.2))) else { continue };
        let events_kept = (period.of(&rows[row]) == place.3).then(|| rows[row].events().len());
        if events_kept.is_none_or(|kept| last_event > kept) {
            stale.entry(events_kept).or_default().push(place);
        }
    }
    let conditions = Vec::from_iter(stale.iter().map(|(events_kept, places)| match events_kept {
        None => period.is_among(places),
        Some(kept) => format!("sequence > {kept} AND {}", period.is_among(places)),
    }));
    Ok((!conditions.is_empty()).then(|| conditions.join(" OR ")))
}
