//! Replaces commits, whatever was written for their keys before.

use super::delete::{delete, has_rows, rows_remain};
use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::catch_up::{Scope, rows_from_history};
use crate::schema::table::TableKind;
use crate::sink::block::insert::{last_of_each_key, month};
use crate::sink::fill::copy::copy_missing;
use crate::sink::fill::keys::{by_key, in_pieces};
use crate::sink::fill::lookup::live_ttls;
use crate::sink::server::connection::{Connection, not_clickhouse};
use crate::sink::write::delivery::Delivery;
use crate::sql::writer::{list, literal};

/// A round is repeated only if it changed something. More than three are needed only when writers race.
const ROUNDS: usize = 8;

pub(crate) async fn replace(delivery: &Delivery, rows: &[Row<'_>]) -> Result<()> {
    delivery.write_again(rows).await?;
    let connection = &*delivery.connection;
    if !connection.schema.options().history {
        return Ok(());
    }
    let ttl = connection.with_retries(|| live_ttls(connection)).await?.events;
    let rows = last_of_each_key(rows);
    let clean_up = |rows: Vec<_>| async move {
        let scope = by_key(&rows, ttl);
        for _ in 0..ROUNDS {
            let had_other_months = delete_other_months(connection, &scope, &rows).await?;
            if had_other_months {
                // A call that races with this one, and has another month, may have deleted our rows.
                delivery.write_missing(&rows).await?;
            }
            let were_missing =
                connection.with_retries(|| copy_missing(connection, &scope, connection.timeout())).await?;
            if !(delete_stale_events(connection, &scope).await? || were_missing || had_other_months) {
                return Ok(());
            }
        }
        Err(rows_remain(connection, "replace"))
    };
    in_pieces(&rows, clean_up).await.map(drop)
}

/// A row replaces only those in its own partition. Returns whether the history had others.
async fn delete_other_months(connection: &Connection, scope: &Scope, rows: &[Row<'_>]) -> Result<bool> {
    let ours = list(rows.iter().map(|row| {
        format!("({}, {}, {}, {})", literal(row.tenant_id), literal(row.aggregate_id), row.version, month(row))
    }));
    let condition =
        format!("{} AND (tenant_id, aggregate_id, version, toYYYYMM(commit_time)) NOT IN ({ours})", scope.commits);
    let has_others = has_rows(connection, TableKind::History, &condition).await?;
    if has_others {
        delete(connection, TableKind::History, &condition).await?;
    }
    Ok(has_others)
}

/// Deletes the events that the history's form of each commit does not have. Returns whether there were any.
async fn delete_stale_events(connection: &Connection, scope: &Scope) -> Result<bool> {
    const EVENT: &str = "cityHash64(tenant_id, aggregate_id, version, sequence, toYYYYMM(commit_time))";
    let schema = &connection.schema;
    let sql = format!(
        "SELECT DISTINCT {EVENT} FROM {} WHERE {} AND {EVENT} GLOBAL NOT IN (SELECT {EVENT} FROM {})",
        schema.qualified(schema.events_table()),
        scope.commits,
        rows_from_history(schema, TableKind::Events, scope)
    );
    let answer = connection.with_retries(|| connection.bounded_query(&sql)).await?;
    if !answer.lines().all(|hash| hash.parse::<u64>().is_ok()) {
        return Err(not_clickhouse());
    }
    if !answer.is_empty() {
        let condition = format!("{} AND {EVENT} IN ({})", scope.commits, list(answer.lines()));
        delete(connection, TableKind::Events, &condition).await?;
    }
    Ok(!answer.is_empty())
}
