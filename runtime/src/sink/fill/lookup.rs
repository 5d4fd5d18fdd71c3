//! Asks the tables whether they have certain commits.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::keys::{by_key_and_time, in_pieces};
use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, not_clickhouse};

/// How far this machine's clock may be from the server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// By tenant and aggregate.
type Versions = HashMap<(String, String), BTreeSet<u64>>;

/// A commit that some table should have and does not.
pub(crate) struct MissingRow<'a> {
    pub(crate) row: Row<'a>,
    pub(crate) is_in_history: bool,
    /// The state or events table has it, and it is too young for the history's TTL to have removed it.
    pub(crate) has_reached_views: bool,
}

/// For how many seconds each table keeps rows.
#[derive(Clone, Copy)]
pub(crate) struct Ttls {
    history: Option<u64>,
    pub(crate) events: Option<u64>,
}

/// An operator may have set another TTL than the options have.
pub(crate) async fn live_ttls(connection: &Connection) -> Result<Ttls> {
    let schema = &connection.schema;
    let catalog = match connection.catalog().await {
        Err(error) if error.is_transient() => return Err(error),
        // An account that only writes to a cluster may be unable to read its catalog.
        catalog => catalog.ok(),
    };
    let live = |kind| catalog.as_ref()?.ttl_seconds(&schema.local_name(kind));
    let ttl = |kind| live(kind).or(schema.options().ttl_seconds());
    Ok(Ttls { history: ttl(TableKind::History), events: ttl(TableKind::Events) })
}

pub(crate) async fn missing_rows<'a>(connection: &Connection, rows: &[Row<'a>]) -> Result<Vec<MissingRow<'a>>> {
    let has_history = connection.schema.options().history;
    let ttls = live_ttls(connection).await?;
    let look_up = |rows: Vec<Row<'a>>| async move {
        let scope = by_key_and_time(&rows, None);
        let history = versions(connection, TableKind::History, &scope).await?;
        let events = versions(connection, TableKind::Events, &scope).await?;
        let state = versions(connection, TableKind::State, &scope).await?;
        let missing = |row: Row<'a>| {
            let aggregate = (row.tenant_id.to_owned(), row.aggregate_id.to_owned());
            let has = |table: &Versions| table.get(&aggregate).is_some_and(|versions| versions.contains(&row.version));
            let belongs_in_history = has_history && !may_have_expired(&row, ttls.history);
            let belongs_in_events = has_history && row.events().len() > 0 && !may_have_expired(&row, ttls.events);
            let is_state_behind = state.get(&aggregate).and_then(BTreeSet::last) < Some(&row.version);
            let is_missing =
                belongs_in_history && !has(&history) || belongs_in_events && !has(&events) || is_state_behind;
            let has_reached_views = belongs_in_history && (has(&events) || has(&state));
            is_missing.then(|| MissingRow { row, is_in_history: has(&history), has_reached_views })
        };
        Ok(Vec::from_iter(rows.into_iter().filter_map(missing)))
    };
    Ok(in_pieces(rows, look_up).await?.into_iter().flatten().collect())
}

/// Whether the events table has an event of any of these commits.
pub(crate) async fn has_any_event(connection: &Connection, rows: &[Row<'_>]) -> Result<bool> {
    let look_up = |rows: Vec<_>| async move {
        Ok(!versions(connection, TableKind::Events, &by_key_and_time(&rows, None)).await?.is_empty())
    };
    Ok(in_pieces(rows, look_up).await?.contains(&true))
}

fn may_have_expired(row: &Row<'_>, ttl_seconds: Option<u64>) -> bool {
    let committed = UNIX_EPOCH + Duration::from_millis(row.millis.unsigned_abs());
    let age = (SystemTime::now() + CLOCK_SKEW).duration_since(committed).unwrap_or_default();
    ttl_seconds.is_some_and(|ttl| age.as_secs() >= ttl)
}

/// Which of these commits a table has or, for the state table, which versions of their aggregates.
async fn versions(connection: &Connection, kind: TableKind, scope: &Scope) -> Result<Versions> {
    let (schema, mut versions) = (&connection.schema, Versions::new());
    if !schema.table_kinds().contains(&kind) {
        return Ok(versions);
    }
    let sql = format!(
        "SELECT DISTINCT toJSONString([tenant_id, aggregate_id, toString(version)]) FROM {} WHERE {} \
         SETTINGS skip_unavailable_shards = 0",
        schema.qualified(schema.table_name(kind)),
        if kind == TableKind::State { &scope.aggregates } else { &scope.commits },
    );
    for line in connection.query(&sql).await?.lines() {
        let [tenant, aggregate, version]: [String; 3] = serde_json::from_str(line).map_err(|_| not_clickhouse())?;
        versions.entry((tenant, aggregate)).or_default().insert(version.parse().map_err(|_| not_clickhouse())?);
    }
    Ok(versions)
}
