//! What each table and materialized view should be. DDL and drift both work from this.

use super::SinkSchema;
use crate::column::{flat_column::SYSTEM_COLUMNS, stored};
use crate::model::aggregate::LOCAL;
use crate::sql::writer::list;

/// The columns of a commit, in the order of an insert. `_state` has all but the last.
pub(crate) const COMMIT_COLUMNS: [(&str, &str); 15] = [
    ("commit_id", "String"),
    ("tenant_id", "String"),
    ("aggregate_id", "String"),
    ("version", "UInt64"),
    ("commit_time", "DateTime64(3, 'UTC')"),
    ("deleted", "Bool"),
    ("command_type", "LowCardinality(String)"),
    ("state_fingerprint", "LowCardinality(String)"),
    ("command_id", "String"),
    ("request_id", "String"),
    ("correlation_id", "String"),
    ("causation_id", "String"),
    ("headers", "Map(String, String)"),
    ("state", "String"),
    // Unnamed, as the official client cannot insert a named tuple.
    ("events", "Array(Tuple(String, String, String))"),
];

/// The columns of `_events`, with the expression of those that are not the commit's.
const EVENT_COLUMNS: [(&str, &str, Option<&str>); 14] = [
    ("commit_id", "String", None),
    ("tenant_id", "String", None),
    ("aggregate_id", "String", None),
    ("version", "UInt64", None),
    ("sequence", "UInt32", None),
    ("event_name", "LowCardinality(String)", Some("event.1")),
    ("event_revision", "LowCardinality(String)", Some("event.2")),
    ("payload", "String", Some("event.3")),
    ("commit_time", "DateTime64(3, 'UTC')", None),
    ("command_type", "LowCardinality(String)", None),
    ("command_id", "String", None),
    ("request_id", "String", None),
    ("correlation_id", "String", None),
    ("causation_id", "String", None),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holds {
    Commits,
    State,
    Events,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) ty: String,
    /// What follows the name in DDL.
    pub(crate) definition: String,
}

pub(crate) struct Table {
    pub(crate) name: String,
    pub(crate) holds: Holds,
    pub(crate) columns: Vec<Column>,
    pub(crate) stored: Vec<Column>,
    /// For a `Distributed` table, its cluster and the table that it stands for.
    pub(crate) distributes: Option<(String, String)>,
}

/// A materialized view.
pub(crate) struct Feed {
    pub(crate) name: String,
    pub(crate) fills: Holds,
    pub(crate) from: String,
    pub(crate) to: String,
}

impl Holds {
    pub(crate) fn sorting_key(self) -> &'static str {
        match self {
            Self::State => "tenant_id, aggregate_id",
            Self::Commits => "tenant_id, aggregate_id, version",
            Self::Events => "tenant_id, aggregate_id, version, sequence",
        }
    }

    pub(crate) fn partition_key(self) -> &'static str {
        if self == Self::State { "" } else { "toYYYYMM(commit_time)" }
    }

    /// The argument of `ReplacingMergeTree`.
    pub(crate) fn version_column(self) -> &'static str {
        if self == Self::State { "version" } else { "" }
    }

    pub(crate) fn columns(self) -> Vec<Column> {
        match self {
            Self::Commits => COMMIT_COLUMNS.iter().map(|(name, ty)| Column::new(name, ty)).collect(),
            Self::State => Self::Commits.columns().into_iter().filter(|column| column.name != "events").collect(),
            Self::Events => EVENT_COLUMNS.iter().map(|(name, ty, _)| Column::new(name, ty)).collect(),
        }
    }

    pub(crate) fn column_list(self) -> String {
        list(self.columns().iter().map(|column| &column.name))
    }

    /// Selects this table's rows from the history, which is given as SQL.
    pub(crate) fn select_from(self, history: &str) -> String {
        if self != Self::Events {
            return format!("SELECT {} FROM {history}", self.column_list());
        }
        let columns = EVENT_COLUMNS.iter().map(|(name, _, expression)| match expression {
            Some(expression) => format!("{expression} AS {name}"),
            None => (*name).to_owned(),
        });
        format!(
            "SELECT {} FROM {history} ARRAY JOIN events AS event, arrayEnumerate(events) AS sequence",
            list(columns)
        )
    }
}

impl Column {
    fn new(name: &str, ty: &str) -> Self {
        Self { name: name.to_owned(), ty: ty.to_owned(), definition: ty.to_owned() }
    }
}

impl SinkSchema {
    /// The table that users query.
    pub(crate) fn table_name(&self, holds: Holds) -> &str {
        match holds {
            Holds::Commits => &self.state_events,
            Holds::State => &self.state,
            Holds::Events => &self.events,
        }
    }

    /// The table that has the rows on each server.
    pub(crate) fn local_name(&self, holds: Holds) -> String {
        self.table_name(holds).to_owned() + if self.options.topology.shards.is_some() { LOCAL } else { "" }
    }

    pub(crate) fn holdings(&self) -> &'static [Holds] {
        if self.options.history { &[Holds::Commits, Holds::State, Holds::Events] } else { &[Holds::State] }
    }

    /// In the order of their creation.
    pub(crate) fn tables(&self) -> Vec<Table> {
        let table = |holds, name, distributes| {
            let stored = self.columns.iter().filter(|_| self.stored && holds == Holds::State).map(|column| Column {
                name: stored::stored_name(column),
                ty: column.ty().to_string(),
                definition: stored::stored_definition(column),
            });
            Table { name, holds, columns: holds.columns(), stored: stored.collect(), distributes }
        };
        let mut tables: Vec<_> =
            self.holdings().iter().map(|&holds| table(holds, self.local_name(holds), None)).collect();
        if let Some(cluster) = &self.options.topology.shards {
            tables.extend(self.holdings().iter().map(|&holds| {
                table(holds, self.table_name(holds).to_owned(), Some((cluster.clone(), self.local_name(holds))))
            }));
        }
        tables
    }

    pub(crate) fn feeds(&self) -> Vec<Feed> {
        let feed = |name: &String, fills| Feed {
            name: name.clone(),
            fills,
            from: self.local_name(Holds::Commits),
            to: self.local_name(fills),
        };
        if self.options.history {
            vec![feed(&self.state_mv, Holds::State), feed(&self.events_mv, Holds::Events)]
        } else {
            Vec::new()
        }
    }

    pub(crate) fn view_columns(&self) -> Vec<Column> {
        let system = Holds::State.columns().into_iter().filter(|column| SYSTEM_COLUMNS.contains(&column.name.as_str()));
        system.chain(self.columns.iter().map(|column| Column::new(column.name(), &column.ty().to_string()))).collect()
    }
}
