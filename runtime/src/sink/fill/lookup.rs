//! Asks the tables whether they have certain commits.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::copy::find_missing;
use super::keys::{by_key_and_time, in_pieces};
use crate::commit::row::borrowed_row::Row;
use crate::drift::catalog::Catalog;
use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, Extent};

/// How far this machine's clock may be from the server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// Which tables lack a commit that they should have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gap {
    /// The materialized views have not seen the commit either.
    AllTables,
    /// The history lacks the commit, but the state or events table has it.
    History,
    /// The history has the commit.
    StateOrEvents,
}

/// For how many seconds each table keeps rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ttls {
    history: Option<u64>,
    pub(crate) events: Option<u64>,
}

/// The TTLs that the tables have. An operator may have set others than the options name.
pub(crate) async fn live_ttls(connection: &Connection) -> Result<Ttls> {
    let (schema, catalog) = (&connection.schema, readable_catalog(connection).await?);
    let live = |kind| catalog.as_ref()?.ttl_seconds(&schema.local_name(kind));
    let ttl = |kind| live(kind).or(schema.options().ttl_seconds());
    Ok(Ttls { history: ttl(TableKind::History), events: ttl(TableKind::Events) })
}

/// Each table of commits, with the seconds for which it is sure to keep a commit if it has a TTL.
pub(crate) async fn least_retentions(connection: &Connection) -> Result<Vec<(TableKind, Option<u64>)>> {
    let (schema, catalog) = (&connection.schema, readable_catalog(connection).await?);
    let live = |kind| catalog.as_ref()?.least_retention(&schema.local_name(kind));
    let retention = |kind: TableKind| live(kind).or(schema.options().ttl_seconds().filter(|_| kind.keeps_history()));
    Ok(schema.table_kinds().iter().map(|&kind| (kind, retention(kind))).collect())
}

/// An account that only writes to a cluster may be unable to read its catalog.
async fn readable_catalog(connection: &Connection) -> Result<Option<Catalog>> {
    match connection.catalog().await {
        Err(error) if error.is_transient() => Err(error),
        catalog => Ok(catalog.ok()),
    }
}

/// The commits that some table lacks, although its TTL cannot have removed them.
pub(crate) async fn missing_rows<'a>(connection: &Connection, rows: &[Row<'a>]) -> Result<Vec<(Row<'a>, Gap)>> {
    Ok(in_pieces(rows, |rows| missing_in_piece(connection, rows)).await?.concat())
}

/// Whether the events table has an event of any of these commits.
pub(crate) async fn has_any_event(connection: &Connection, rows: &[Row<'_>]) -> Result<bool> {
    let (table, is_found) = (&connection.schema.qualified(connection.schema.events_table()), &AtomicBool::new(false));
    let look_up = |rows: Vec<_>| async move {
        if connection.schema.options().history && !is_found.load(Ordering::Relaxed) {
            let sql = format!("SELECT 1 FROM {table} WHERE {} LIMIT 1", by_key_and_time(&rows, None).commits);
            is_found.store(connection.has_rows(Extent::SomeRows, &sql).await?, Ordering::Relaxed);
        }
        Ok(())
    };
    in_pieces(rows, look_up).await?;
    Ok(is_found.load(Ordering::Relaxed))
}

/// Whether the history has all these commits, and the state and events tables have exactly the rows that the history
/// gives them. Unlike [`missing_rows`], this compares whole rows, sends no key back, and ignores the TTLs.
pub(crate) async fn are_all_stored(connection: &Connection, rows: &[Row<'_>]) -> Result<bool> {
    let history = &connection.schema.qualified(connection.schema.state_events_table());
    let are_stored = |rows: Vec<_>| async move {
        let scope = by_key_and_time(&rows, None);
        let sql = format!("SELECT uniqExact(tenant_id, aggregate_id, version) FROM {history} WHERE {}", scope.commits);
        Ok(connection.query::<[usize; 1]>(Extent::SomeRows, &sql).await? == [[rows.len()]]
            && find_missing(connection, &scope, Extent::SomeRows).await?.is_empty())
    };
    Ok(!in_pieces(rows, are_stored).await?.contains(&false))
}

async fn missing_in_piece<'a>(connection: &Connection, rows: Vec<Row<'a>>) -> Result<Vec<(Row<'a>, Gap)>> {
    let (scope, with_history) = (by_key_and_time(&rows, None), connection.schema.options().history);
    let history = versions(connection, TableKind::History, &scope).await?;
    let events = versions(connection, TableKind::Events, &scope).await?;
    let state = versions(connection, TableKind::State, &scope).await?;
    let gap = |row: Row<'a>, ttls: Ttls| {
        let aggregate = (row.tenant_id.to_owned(), row.aggregate_id.to_owned());
        let [history, events, state] =
            [&history, &events, &state].map(|table| table.get(&aggregate).map_or(&[][..], Vec::as_slice));
        let has = |versions: &[u64]| versions.binary_search(&row.version).is_ok();
        let belongs_in_history = with_history && !may_have_expired(row.millis, ttls.history);
        let belongs_in_events = with_history && row.events().len() > 0 && !may_have_expired(row.millis, ttls.events);
        let is_missing = belongs_in_history && !has(history)
            || belongs_in_events && !has(events)
            || state.last() < Some(&row.version);
        let gap = match (has(history), belongs_in_history && (has(events) || has(state))) {
            (true, _) => Gap::StateOrEvents,
            (false, true) => Gap::History,
            (false, false) => Gap::AllTables,
        };
        is_missing.then_some((row, gap))
    };
    // Most look-ups find every row, and so need not read the TTLs.
    if rows.iter().all(|&row| gap(row, Ttls::default()).is_none()) {
        return Ok(Vec::new());
    }
    let ttls = live_ttls(connection).await?;
    Ok(rows.into_iter().filter_map(|row| gap(row, ttls)).collect())
}

/// The sorted versions that a table has of each aggregate: those in the scope or, for the state table, all.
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
        "SELECT tenant_id, aggregate_id, arraySort(groupArray(version)) FROM {} WHERE {} GROUP BY ALL",
        schema.qualified(schema.table_name(kind)),
        if kind == TableKind::State { &scope.aggregates } else { &scope.commits },
    );
    let rows = connection.query(Extent::SomeRows, &sql).await?;
    Ok(rows.into_iter().map(|(tenant, aggregate, versions)| ((tenant, aggregate), versions)).collect())
}

/// Whether a TTL may have removed a commit with this `commit_time`.
pub(crate) fn may_have_expired(millis: i64, ttl_seconds: Option<u64>) -> bool {
    let committed = UNIX_EPOCH + Duration::from_millis(millis.unsigned_abs());
    let age = || (SystemTime::now() + CLOCK_SKEW).duration_since(committed).unwrap_or_default();
    ttl_seconds.is_some_and(|ttl| age().as_secs() >= ttl)
}
