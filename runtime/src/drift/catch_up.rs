//! Bringing the state and events tables up to date from the history.

use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;
use crate::sql::writer::{list, literal};

const KEY: &str = "tenant_id, aggregate_id, version";

/// The search for missing rows spills to disk, and the rows may span any number of months.
const SETTINGS: &str = "SETTINGS max_bytes_before_external_group_by = 1000000000, \
    max_partitions_per_insert_block = 0, insert_deduplicate = 0, distributed_foreground_insert = 1";

/// The commits to look at.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    All,
    /// By tenant, aggregate and version.
    #[cfg_attr(not(feature = "client"), expect(dead_code))]
    Only(&'a [(&'a str, &'a str, u64)]),
}

impl Scope<'_> {
    /// The history, and the table that it fills, both limited to these commits' aggregates.
    fn narrow(self, history: String, table: String) -> [String; 2] {
        let Self::Only(keys) = self else { return [history, table] };
        let aggregate = |(tenant, aggregate, _): &(&str, &str, u64)| list([tenant, aggregate].map(|id| literal(id)));
        let commits = list(keys.iter().map(|key| format!("({}, {})", aggregate(key), key.2)));
        let aggregates = list(keys.iter().map(|key| format!("({})", aggregate(key))));
        [
            format!("(SELECT * FROM {history} WHERE ({KEY}) IN ({commits}))"),
            format!("(SELECT * FROM {table} WHERE (tenant_id, aggregate_id) IN ({aggregates}))"),
        ]
    }
}

/// Selects the keys of the commits that the history has and this table lacks.
pub(crate) fn missing(schema: &SinkSchema, kind: TableKind, scope: Scope<'_>) -> String {
    let [history, table] =
        scope.narrow(schema.qualified(schema.state_events_table()), schema.qualified(schema.table_name(kind)));
    let both = |filter: &str| {
        format!("(SELECT {KEY}, 0 AS there FROM {history}{filter} UNION ALL SELECT {KEY}, 1 FROM {table})")
    };
    if kind == TableKind::State {
        return format!(
            "SELECT tenant_id, aggregate_id, max(version) FROM {} \
             GROUP BY tenant_id, aggregate_id HAVING argMax(there, (version, there)) = 0",
            both("")
        );
    }
    // Each table deletes expired rows in its own time.
    let ttl = schema.options().ttl_seconds();
    let alive = ttl.map(|ttl| format!(" AND toInt64(toUInt32(commit_time)) + {ttl} > toUnixTimestamp(now())"));
    let filter = format!(" WHERE notEmpty(events){}", alive.unwrap_or_default());
    format!("SELECT {KEY} FROM {} GROUP BY {KEY} HAVING max(there) = 0", both(&filter))
}

/// Inserts only what is missing, so it can run at any time and any number of times.
pub(crate) fn statement(schema: &SinkSchema, kind: TableKind, scope: Scope<'_>) -> String {
    let commits = format!(
        "(SELECT {} FROM {} WHERE ({KEY}) GLOBAL IN ({}) LIMIT 1 BY {KEY})",
        TableKind::History.column_list(),
        schema.qualified(schema.state_events_table()),
        missing(schema, kind, scope)
    );
    let table = schema.qualified(schema.table_name(kind));
    format!("INSERT INTO {table} ({})\n{}\n{SETTINGS}", kind.column_list(), kind.select_from(&commits))
}

/// Copies a table's rows into another, whatever months they span.
pub(super) fn copy(from: &str, to: &str, columns: &str) -> String {
    format!("INSERT INTO {to} ({columns})\nSELECT {columns} FROM {from}\n{SETTINGS}")
}
