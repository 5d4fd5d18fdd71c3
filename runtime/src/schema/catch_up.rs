//! The SQL that brings the state and events tables up to date from the history.
//!
//! Rows are compared by a hash of all their columns, under `FINAL`, so a corrected commit counts as missing.

use super::sink_schema::SinkSchema;
use super::table::TableKind;

/// For each statement that copies rows. They may span any number of months, and are never a retry.
pub(crate) const COPY_SETTINGS: &str = "SETTINGS max_bytes_before_external_group_by = 200000000, \
    max_partitions_per_insert_block = 0, insert_deduplicate = 0, distributed_foreground_insert = 1, \
    parallel_distributed_insert_select = 0, allow_simdjson = 1";

/// The commits to compare, as SQL conditions.
pub(crate) struct Scope {
    /// Selects the commits, in the history and in the events table.
    pub(crate) commits: String,
    /// Selects their aggregates in the state table.
    pub(crate) aggregates: String,
    /// The TTL of the table that is compared, which must not be given expired rows again.
    pub(crate) ttl_seconds: Option<u64>,
}

impl Scope {
    pub(crate) fn all(ttl_seconds: Option<u64>) -> Self {
        Self { commits: "1".to_owned(), aggregates: "1".to_owned(), ttl_seconds }
    }
}

fn row_hash(kind: TableKind) -> String {
    format!("cityHash64({})", kind.column_list())
}

/// The rows that the history would give this table, as a subquery.
pub(crate) fn rows_from_history(schema: &SinkSchema, kind: TableKind, scope: &Scope) -> String {
    let history = schema.qualified(schema.state_events_table());
    unexpired(&kind.select_from(&format!("{history} FINAL")), &scope.commits, kind, scope)
}

/// The rows that this table has, as a subquery.
#[cfg(feature = "client")]
pub(crate) fn own_rows(schema: &SinkSchema, kind: TableKind, scope: &Scope) -> String {
    let select = format!("SELECT {} FROM {} FINAL", kind.column_list(), schema.qualified(schema.table_name(kind)));
    unexpired(&select, if kind == TableKind::State { &scope.aggregates } else { &scope.commits }, kind, scope)
}

fn unexpired(select: &str, condition: &str, kind: TableKind, scope: &Scope) -> String {
    let mut rows = format!("{select} WHERE ({condition})");
    if let Some(ttl) = scope.ttl_seconds.filter(|_| kind.keeps_history()) {
        rows += &format!(" AND toInt64(toUInt32(commit_time)) + {ttl} > toUnixTimestamp(now())");
    }
    format!("({rows})")
}

/// Selects the hash of each row that the subquery `expected` gives and this table lacks.
pub(crate) fn missing(schema: &SinkSchema, kind: TableKind, scope: &Scope, expected: &str) -> String {
    let table = schema.qualified(schema.table_name(kind));
    let both = |columns: &str, condition: &str| {
        let columns = format!("{columns}{} AS row_hash", row_hash(kind));
        format!(
            "(SELECT {columns}, 0 AS is_stored FROM {expected} \
             UNION ALL SELECT {columns}, 1 AS is_stored FROM {table} FINAL WHERE {condition})"
        )
    };
    if kind.keeps_history() {
        return format!(
            "SELECT row_hash FROM {} GROUP BY row_hash HAVING max(is_stored) = 0",
            both("", &scope.commits)
        );
    }
    // The state table may be ahead of a history that has expired.
    format!(
        "SELECT argMaxIf(row_hash, version, is_stored = 0) AS latest FROM {} GROUP BY tenant_id, aggregate_id \
         HAVING min(is_stored) = 0 AND maxIf(version, is_stored = 0) >= maxIf(version, is_stored = 1) \
         AND latest != maxIf(row_hash, is_stored = 1)",
        both("tenant_id, aggregate_id, version, ", &scope.aggregates)
    )
}

/// Inserts the missing rows, so it can run at any time and any number of times. With `only`, it inserts
/// none but the rows with those hashes.
pub(crate) fn statement(schema: &SinkSchema, kind: TableKind, scope: &Scope, only: Option<&[u64]>) -> String {
    let (table, columns, hash) = (schema.qualified(schema.table_name(kind)), kind.column_list(), row_hash(kind));
    // In one string: as literals, 100,000 numbers take the server hundreds of megabytes to parse.
    let only = only.map(|hashes| {
        let hashes = Vec::from_iter(hashes.iter().map(u64::to_string)).join(",");
        format!(" AND {hash} GLOBAL IN (SELECT toUInt64(arrayJoin(splitByChar(',', '{hashes}'))))")
    });
    let expected = rows_from_history(schema, kind, scope);
    format!(
        "INSERT INTO {table} ({columns})\nSELECT {columns} FROM {expected}\nWHERE {hash} GLOBAL IN ({}){}\n{COPY_SETTINGS}",
        missing(schema, kind, scope, &expected),
        only.unwrap_or_default()
    )
}
