//! Asks the tables whether they have certain commits.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::connection::Connection;
use crate::commit::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::table::TableKind;
use crate::sql::writer::{list, literal};

/// How far this machine's clock may be from the server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
/// The server's time to read a list of keys grows faster than the list.
pub(super) const KEYS_PER_QUERY: usize = 4096;

/// By tenant and aggregate.
type Versions = HashMap<(String, String), HashSet<u64>>;

/// A commit that some table should have and does not.
pub(super) struct MissingRow<'a> {
    pub(super) row: &'a Row,
    pub(super) is_in_history: bool,
    /// The state or events table has it, and it is too young for the history's TTL to have removed it.
    pub(super) has_reached_views: bool,
}

fn may_have_expired(row: &Row, ttl_seconds: Option<u64>) -> bool {
    let committed = UNIX_EPOCH + Duration::from_millis(row.millis.unsigned_abs());
    let age = (SystemTime::now() + CLOCK_SKEW).duration_since(committed).unwrap_or_default();
    ttl_seconds.is_some_and(|ttl| age.as_secs() >= ttl)
}

pub(super) async fn missing_rows<'a>(connection: &Connection, rows: &[&'a Row]) -> Result<Vec<MissingRow<'a>>> {
    let options = connection.schema.options();
    let catalog = connection.catalog().await.ok();
    // An operator may have set another TTL than the options have.
    let live_ttl = |kind| catalog.as_ref()?.ttl_seconds(&connection.schema.local_name(kind));
    let [history_ttl, events_ttl] =
        [TableKind::History, TableKind::Events].map(|kind| live_ttl(kind).or(options.ttl_seconds()));

    let mut missing = Vec::new();
    for rows in rows.chunks(KEYS_PER_QUERY) {
        let look = async |kind| match connection.schema.table_kinds().contains(&kind) {
            true => connection.with_retries(|| versions(connection, kind, rows)).await,
            false => Ok(Versions::new()),
        };
        let tables = [look(TableKind::History).await?, look(TableKind::Events).await?, look(TableKind::State).await?];
        for &row in rows {
            let aggregate = (row.tenant_id.to_owned(), row.aggregate_id.to_owned());
            let [history, events, state] = tables.each_ref().map(|table| table.get(&aggregate));
            let [in_history, in_events, in_state] = [history, events, state]
                .map(|versions| versions.is_some_and(|versions| versions.contains(&row.version)));
            let is_history_due = options.history && !may_have_expired(row, history_ttl);
            let are_events_due = options.history && row.events().len() > 0 && !may_have_expired(row, events_ttl);
            let is_state_due = state.and_then(|versions| versions.iter().max()) < Some(&row.version);
            if is_history_due && !in_history || are_events_due && !in_events || is_state_due {
                let has_reached_views = is_history_due && (in_events || in_state);
                missing.push(MissingRow { row, is_in_history: in_history, has_reached_views });
            }
        }
    }
    Ok(missing)
}

/// The versions that a table has of the rows' aggregates, in the range that matters for these rows.
async fn versions(connection: &Connection, kind: TableKind, rows: &[&Row]) -> Result<Versions> {
    let aggregates: HashSet<_> = rows.iter().map(|row| (&row.tenant_id, &row.aggregate_id)).collect();
    let (Some(lowest), Some(highest)) =
        (rows.iter().map(|row| row.version).min(), rows.iter().map(|row| row.version).max())
    else {
        return Ok(HashMap::new());
    };
    let sql = format!(
        "SELECT toJSONString([tenant_id, aggregate_id, toString(version)]) FROM {} \
             WHERE (tenant_id, aggregate_id) IN ({}) AND version BETWEEN {lowest} AND {} \
             SETTINGS skip_unavailable_shards = 0",
        connection.schema.qualified(connection.schema.table_name(kind)),
        list(aggregates.iter().map(|(tenant, aggregate)| format!("({}, {})", literal(tenant), literal(aggregate)))),
        if kind == TableKind::State { u64::MAX } else { highest },
    );
    let mut versions = Versions::new();
    for line in connection.query(&sql).await?.lines() {
        let row = serde_json::from_str::<[String; 3]>(line).ok();
        let row = row.and_then(|[tenant, aggregate, version]| Some(((tenant, aggregate), version.parse().ok()?)));
        let (key, version) =
            row.ok_or_else(|| Error::new(ErrorKind::Unavailable, "ClickHouse's answer was cut short"))?;
        versions.entry(key).or_default().insert(version);
    }
    Ok(versions)
}
