//! What each table and materialized view should be. DDL and drift both work from this.

use crate::column::commit_column::CommitColumn;
use crate::column::flat_column::FlatColumn;
use crate::column::stored::{stored_check, stored_definition, stored_name};
use crate::sql::writer::list;

/// Half of what a server allows for a table's definition, which also has the stored columns of earlier releases.
const MAX_STORED_DEFINITIONS: usize = 128 << 10;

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

/// The columns of `_followers` that a table may lack, and that a writer may leave out.
pub(crate) const OPTIONAL_FOLLOWER_COLUMNS: [&str; 2] = ["stopped_at", "samples"];

const FOLLOWER_COLUMNS: [(&str, &str); 12] = [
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
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TableKind {
    History,
    State,
    Events,
    Followers,
}

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) ty: String,
    /// What follows the name in DDL.
    pub(crate) definition: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    pub(crate) name: String,
    pub(crate) kind: TableKind,
    pub(crate) comment: String,
    /// The `MATERIALIZED` columns of a `stored` state.
    pub(crate) stored: Vec<Column>,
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

/// The columns of a `stored` state: each value, followed by the outcome of its check. A state that is too wide for that
/// stores only the values, and its view checks the JSON.
pub(super) fn stored_columns(columns: &[FlatColumn]) -> Vec<Column> {
    let pairs = Vec::from_iter(columns.iter().map(|column| {
        let (name, definition) = stored_check(column);
        let value =
            Column { name: stored_name(column), ty: column.ty().to_string(), definition: stored_definition(column) };
        [value, Column { name, ty: "UInt8".to_owned(), definition }]
    }));
    let bytes: usize = pairs.as_flattened().iter().map(|column| column.name.len() + column.definition.len()).sum();
    if bytes <= MAX_STORED_DEFINITIONS {
        pairs.into_flattened()
    } else {
        pairs.into_iter().map(|[value, _]| value).collect()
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

    pub(crate) fn columns(self) -> Vec<Column> {
        let new = |name: &str, ty: &str| Column { name: name.to_owned(), ty: ty.to_owned(), definition: ty.to_owned() };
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
