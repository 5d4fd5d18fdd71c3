//! What each table and materialized view should be. DDL and drift both work from this.

use crate::column::commit_column::CommitColumn;
use crate::column::table_column::TableColumn;
use crate::sql::writer::list;

/// With more stored columns than this, the state table too spends much of an insert on their files.
const MANY_COLUMNS: usize = 64;

/// A column of `_events`: either a column of the commit, or the event's own, with its name, type and expression.
enum EventColumn {
    Commit(CommitColumn),
    Own(&'static str, &'static str, &'static str),
}

const EVENT_COLUMNS: [EventColumn; 14] = [
    EventColumn::Commit(CommitColumn::CommitId),
    EventColumn::Commit(CommitColumn::TenantId),
    EventColumn::Commit(CommitColumn::AggregateId),
    EventColumn::Commit(CommitColumn::Version),
    EventColumn::Own("sequence", "UInt32", "sequence"),
    EventColumn::Own("event_name", "LowCardinality(String)", "event.1 AS event_name"),
    EventColumn::Own("event_revision", "LowCardinality(String)", "event.2 AS event_revision"),
    EventColumn::Own("payload", "String", "event.3 AS payload"),
    EventColumn::Commit(CommitColumn::CommitTime),
    EventColumn::Commit(CommitColumn::CommandType),
    EventColumn::Commit(CommitColumn::CommandId),
    EventColumn::Commit(CommitColumn::RequestId),
    EventColumn::Commit(CommitColumn::CorrelationId),
    EventColumn::Commit(CommitColumn::CausationId),
];

const FOLLOWER_COLUMNS: [(&str, &str); 16] = [
    ("name", "String"),
    ("version", "UInt64"),
    ("generation", "UInt32"),
    ("run", "String"),
    ("phase", "LowCardinality(String)"),
    ("position", "Nullable(String)"),
    ("newest_commit_time", "Nullable(DateTime64(3, 'UTC'))"),
    ("caught_up_at", "Nullable(DateTime64(3, 'UTC'))"),
    ("seen_at", "DateTime64(3, 'UTC')"),
    ("last_error", "String"),
    ("stopped_at", "Nullable(DateTime64(3, 'UTC'))"),
    ("samples", "String"),
    ("before_rebuild", "String"),
    ("parked", "String"),
    ("recheck", "String"),
    ("release", "String"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TableKind {
    History,
    State,
    Events,
    Followers,
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    pub(crate) name: String,
    pub(crate) kind: TableKind,
    pub(crate) comment: String,
    /// The `MATERIALIZED` columns that the views read.
    pub(crate) stored: Vec<TableColumn>,
    /// For a `Distributed` table, its cluster and the local table on each shard.
    pub(crate) distributes: Option<(String, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct MaterializedView {
    pub(crate) name: String,
    pub(crate) fills: TableKind,
    pub(crate) from: String,
    pub(crate) to: String,
}

impl Table {
    /// Whether the table should have the setting [`COMPACT_INSERTS`](super::ddl::COMPACT_INSERTS).
    pub(crate) fn wants_compact_inserts(&self) -> bool {
        self.kind == TableKind::History && !self.stored.is_empty() || self.stored.len() > MANY_COLUMNS
    }
}

impl TableKind {
    pub(crate) fn sorting_key(self) -> &'static str {
        match self {
            Self::State => "tenant_id, aggregate_id",
            Self::History => "tenant_id, aggregate_id, version",
            Self::Events => "tenant_id, aggregate_id, version, sequence",
            Self::Followers => "name",
        }
    }

    /// Keeps all rows of an aggregate, or of a follower, on one shard, so that `FINAL` sees them together.
    pub(crate) fn sharding_key(self) -> &'static str {
        if self == Self::Followers { "cityHash64(name)" } else { "cityHash64(tenant_id, aggregate_id)" }
    }

    /// Whether the table keeps past commits, and so has monthly partitions and may have a TTL.
    pub(crate) fn keeps_history(self) -> bool {
        matches!(self, Self::History | Self::Events)
    }

    pub(crate) fn partition_key(self) -> &'static str {
        if self.keeps_history() { "toYYYYMM(commit_time)" } else { "" }
    }

    /// The argument of `ReplacingMergeTree`.
    pub(crate) fn version_column(self) -> &'static str {
        if self.keeps_history() { "" } else { "version" }
    }

    pub(crate) fn columns(self) -> Vec<TableColumn> {
        let new = TableColumn::plain;
        let of_commit = |column: CommitColumn| new(column.name(), column.ty());
        match self {
            Self::History | Self::State => CommitColumn::list(self == Self::History).map(of_commit).collect(),
            Self::Followers => Vec::from(FOLLOWER_COLUMNS.map(|(name, ty)| new(name, ty))),
            Self::Events => Vec::from(EVENT_COLUMNS.map(|column| match column {
                EventColumn::Commit(column) => of_commit(column),
                EventColumn::Own(name, ty, _) => new(name, ty),
            })),
        }
    }

    pub(crate) fn column_list(self) -> String {
        list(self.columns().iter().map(|column| &column.name))
    }

    /// The `SELECT` that computes this table's rows from the history. `history` is the SQL for a table or a subquery.
    pub(crate) fn select_from(self, history: &str) -> String {
        if self != Self::Events {
            return format!("SELECT {} FROM {history}", self.column_list());
        }
        let columns = list(EVENT_COLUMNS.map(|column| match column {
            EventColumn::Commit(column) => column.name(),
            EventColumn::Own(_, _, expression) => expression,
        }));
        format!("SELECT {columns} FROM {history} ARRAY JOIN events AS event, arrayEnumerate(events) AS sequence")
    }
}
