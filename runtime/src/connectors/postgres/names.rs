//! What the application calls its table and columns.

use sha2::{Digest, Sha256};

use super::request::{identifier, literal};

/// The column that the migration adds: the id of the transaction that inserted the row.
pub(super) const XID: &str = "sink_xid";
pub(super) const XID_DEFAULT: &str = "pg_current_xact_id()";

#[derive(Clone, Debug)]
pub(super) struct Names {
    pub(super) schema: Option<String>,
    pub(super) table: String,
    /// The table's serial column. Without it, events are read in the order of [`XID`].
    pub(super) position: Option<String>,
    /// The application's SQL, which gives the columns below.
    pub(super) query: Option<String>,
    pub(super) tenant: Option<String>,
    pub(super) aggregate_id: String,
    pub(super) version: String,
    pub(super) payload: String,
    pub(super) time: Time,
    /// For these three, `None` is the column that `postgres-es` has, if the table has that column.
    pub(super) metadata: Option<String>,
    pub(super) event_name: Option<String>,
    pub(super) event_revision: Option<String>,
    /// Each column that must have a certain value, with that value.
    pub(super) only: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub(super) enum Time {
    Column(String),
    /// The key in the metadata.
    Metadata(String),
}

impl Names {
    pub(super) fn of_postgres_es(table: String) -> Self {
        Self {
            schema: None,
            table,
            position: None,
            query: None,
            tenant: None,
            aggregate_id: "aggregate_id".to_owned(),
            version: "sequence".to_owned(),
            payload: "payload".to_owned(),
            time: Time::Metadata("time".to_owned()),
            metadata: None,
            event_name: None,
            event_revision: None,
            only: Vec::new(),
        }
    }

    /// The table's name as SQL.
    pub(super) fn table(&self) -> String {
        let in_schema = self.schema.as_deref().map(|schema| (schema, &*self.table));
        match in_schema.or_else(|| self.table.split_once('.')) {
            Some((schema, table)) => format!("{}.{}", identifier(schema), identifier(table)),
            None => identifier(&self.table),
        }
    }

    /// The SQL for the table's oid, or NULL.
    pub(super) fn oid(&self) -> String {
        format!("to_regclass({})::oid", literal(&self.table()))
    }

    /// Starts a query that has the `sink_tree` of the table and its partitions: each `relation`, and the transaction
    /// that has `attached` it.
    pub(super) fn with_tree(&self) -> String {
        format!(
            "WITH RECURSIVE sink_tree(relation, attached) AS (SELECT {}, NULL::int8 UNION \
             SELECT inhrelid, i.xmin::text::int8 FROM pg_inherits i JOIN sink_tree ON inhparent = relation)",
            self.oid()
        )
    }

    /// The table or the query, as SQL for `FROM`. The query may end in a comment.
    pub(super) fn source(&self) -> String {
        self.query.as_ref().map_or_else(|| self.table(), |query| format!("({query}\n)"))
    }

    /// The column that events are read in the order of. Events with one *ordinal* are in the order of their keys.
    pub(super) fn ordinal(&self) -> &str {
        self.position.as_deref().unwrap_or(XID)
    }

    /// Whether the store has no versions, so that an event's version is its number in its stream.
    pub(super) fn counts_versions(&self) -> bool {
        self.position.as_ref() == Some(&self.version)
    }

    /// The columns that identify a stream.
    pub(super) fn stream(&self) -> impl Iterator<Item = &str> {
        self.tenant.iter().chain([&self.aggregate_id]).map(String::as_str)
    }

    /// The columns that identify an event.
    pub(super) fn key(&self) -> impl Iterator<Item = &str> {
        self.stream().chain([self.version.as_str()])
    }

    pub(super) fn is_filtered_by(&self, column: &str) -> bool {
        self.only.iter().any(|(name, _)| name == column)
    }

    /// The columns that the migration's index ends in. The table may lack any other column of a query.
    pub(super) fn indexed(&self) -> impl Iterator<Item = &str> {
        [XID].into_iter().chain(self.key().filter(|_| self.query.is_none()))
    }

    /// The name of the migration's index, and its columns as SQL.
    pub(super) fn index(&self) -> (String, String) {
        let filters = self.only.iter().map(|(column, _)| column.as_str()).filter(|_| self.query.is_none());
        let columns = Vec::from_iter(filters.chain(self.indexed()).map(identifier)).join(", ");
        // Kinds of aggregate that are read through the same columns share the index.
        let hash = Sha256::digest(format!("{} {columns}", self.table()));
        (format!("{XID}_{}", hex::encode(&hash[..6])), columns)
    }

    /// The statement that adds the column. With a constant as its first default, it rewrites no row.
    pub(super) fn add_column(&self) -> String {
        format!(
            "ALTER TABLE {}\n    ADD COLUMN IF NOT EXISTS {XID} xid8 NOT NULL DEFAULT '0',\n    \
             ALTER COLUMN {XID} SET DEFAULT {XID_DEFAULT};",
            self.table()
        )
    }

    pub(super) fn migration(&self) -> String {
        let (table, (index, columns)) = (self.table(), self.index());
        format!(
            "{}\n-- Inserts wait for this index, and within one transaction so do reads.\n\
             CREATE INDEX IF NOT EXISTS {index} ON {table} ({columns});\nANALYZE {table};\n",
            self.add_column()
        )
    }
}
