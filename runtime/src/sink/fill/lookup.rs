//! Asks the tables whether they have certain commits.

use std::collections::HashMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::copy::find_missing;
use super::keys::{by_key_and_time, in_pieces};
use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, Extent};

/// How far this machine's clock may be from the server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// A commit that some table should have and does not.
pub(crate) struct MissingRow<'a> {
    pub(crate) row: Row<'a>,
    pub(crate) is_in_history: bool,
    /// The state or events table has the commit, and it is too young for the history's TTL to have removed it.
    pub(crate) has_reached_views: bool,
}

/// For how many seconds each table keeps rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ttls {
    history: Option<u64>,
    pub(crate) events: Option<u64>,
}

/// What the tables have of one commit.
struct Found<'a> {
    row: Row<'a>,
    is_in_history: bool,
    is_in_events: bool,
    /// The highest version of the commit's aggregate in the state table.
    state_version: Option<u64>,
    is_in_state: bool,
}

/// The TTLs that the tables have. An operator may have set others than the options name.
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

/// The commits that some table lacks, although its TTL cannot have removed them.
pub(crate) async fn missing_rows<'a>(connection: &Connection, rows: &[Row<'a>]) -> Result<Vec<MissingRow<'a>>> {
    let with_history = connection.schema.options().history;
    let pieces = in_pieces(rows, |rows| look_up(connection, rows)).await?;
    let missing = |ttls| pieces.iter().flatten().filter_map(move |found| found.missing(with_history, ttls));
    // Most look-ups find every row, and so need not read the TTLs.
    if missing(Ttls::default()).next().is_none() {
        return Ok(Vec::new());
    }
    Ok(missing(live_ttls(connection).await?).collect())
}

/// Whether the events table has an event of any of these commits.
pub(crate) async fn has_any_event(connection: &Connection, rows: &[Row<'_>]) -> Result<bool> {
    let table = &connection.schema.qualified(connection.schema.events_table());
    let has_any = |rows: Vec<_>| async move {
        let sql = format!("SELECT 1 FROM {table} WHERE {} LIMIT 1", by_key_and_time(&rows, None).commits);
        connection.has_rows(Extent::SomeRows, &sql).await
    };
    Ok(connection.schema.options().history && in_pieces(rows, has_any).await?.contains(&true))
}

/// Whether the history has all these commits, and the state and events tables have exactly the rows that the history
/// gives them. Unlike [`missing_rows`], this compares whole rows, and sends no key back to the client.
pub(crate) async fn are_all_stored(connection: &Connection, rows: &[Row<'_>]) -> Result<bool> {
    let history = &connection.schema.qualified(connection.schema.state_events_table());
    let are_stored = |rows: Vec<_>| async move {
        let scope = by_key_and_time(&rows, connection.schema.options().ttl_seconds());
        let sql = format!("SELECT uniqExact(tenant_id, aggregate_id, version) FROM {history} WHERE {}", scope.commits);
        Ok(connection.query::<[usize; 1]>(Extent::SomeRows, &sql).await? == [[rows.len()]]
            && find_missing(connection, &scope, Extent::SomeRows).await?.is_empty())
    };
    Ok(!in_pieces(rows, are_stored).await?.contains(&false))
}

async fn look_up<'a>(connection: &Connection, rows: Vec<Row<'a>>) -> Result<Vec<Found<'a>>> {
    let scope = by_key_and_time(&rows, None);
    let history = versions(connection, TableKind::History, &scope).await?;
    let events = versions(connection, TableKind::Events, &scope).await?;
    let state = versions(connection, TableKind::State, &scope).await?;
    let found = |row: Row<'a>| {
        let aggregate = (row.tenant_id.to_owned(), row.aggregate_id.to_owned());
        let [history, events, state] =
            [&history, &events, &state].map(|table| table.get(&aggregate).map_or(&[][..], Vec::as_slice));
        let [is_in_history, is_in_events, is_in_state] =
            [history, events, state].map(|versions| versions.binary_search(&row.version).is_ok());
        Found { row, is_in_history, is_in_events, is_in_state, state_version: state.last().copied() }
    };
    Ok(rows.into_iter().map(found).collect())
}

/// For each tenant and aggregate, the sorted versions that a table has: those in the scope or, for the state table, all.
async fn versions(
    connection: &Connection,
    kind: TableKind,
    scope: &Scope,
) -> Result<HashMap<(String, String), Vec<u64>>> {
    let schema = &connection.schema;
    if !schema.table_kinds().contains(&kind) {
        return Ok(HashMap::new());
    }
    let sql = format!(
        "SELECT tenant_id, aggregate_id, arraySort(groupArray(version)) FROM {} WHERE {} GROUP BY tenant_id, aggregate_id",
        schema.qualified(schema.table_name(kind)),
        if kind == TableKind::State { &scope.aggregates } else { &scope.commits },
    );
    let rows = connection.query(Extent::SomeRows, &sql).await?;
    Ok(rows.into_iter().map(|(tenant, aggregate, versions)| ((tenant, aggregate), versions)).collect())
}

impl<'a> Found<'a> {
    fn missing(&self, with_history: bool, ttls: Ttls) -> Option<MissingRow<'a>> {
        let Self { row, is_in_history, is_in_events, is_in_state, state_version } = *self;
        let belongs_in_history = with_history && !may_have_expired(&row, ttls.history);
        let belongs_in_events = with_history && row.events().len() > 0 && !may_have_expired(&row, ttls.events);
        let is_missing = belongs_in_history && !is_in_history
            || belongs_in_events && !is_in_events
            || state_version < Some(row.version);
        let has_reached_views = belongs_in_history && (is_in_events || is_in_state);
        is_missing.then_some(MissingRow { row, is_in_history, has_reached_views })
    }
}

fn may_have_expired(row: &Row<'_>, ttl_seconds: Option<u64>) -> bool {
    let committed = UNIX_EPOCH + Duration::from_millis(row.millis.unsigned_abs());
    let age = || (SystemTime::now() + CLOCK_SKEW).duration_since(committed).unwrap_or_default();
    ttl_seconds.is_some_and(|ttl| age().as_secs() >= ttl)
}
