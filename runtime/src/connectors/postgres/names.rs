//! What the application calls its table and columns, and the migration that follows from those names.

use sha2::{Digest, Sha256};

/// The column that the migration adds: the id of the transaction that inserted the row.
pub(super) const XID: &str = "sink_xid";
pub(super) const XID_DEFAULT: &str = "pg_current_xact_id()";

#[derive(Clone, Debug)]
pub(super) struct Names {
    pub(super) schema: Option<String>,
    pub(super) table: String,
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

    /// The columns that identify an event.
    pub(super) fn key(&self) -> impl Iterator<Item = &str> {
        self.tenant.iter().chain([&self.aggregate_id, &self.version]).map(String::as_str)
    }

    /// The columns that events are read in the order of. The migration's index ends in them.
    pub(super) fn order(&self) -> impl Iterator<Item = &str> {
        [XID].into_iter().chain(self.key())
    }

    pub(super) fn is_filtered_by(&self, column: &str) -> bool {
        self.only.iter().any(|(name, _)| name == column)
    }

    pub(super) fn migration(&self) -> String {
        let (table, filters) = (self.table(), self.only.iter().map(|(column, _)| column.as_str()));
        let columns = Vec::from_iter(filters.chain(self.order()).map(identifier)).join(", ");
        // Kinds of aggregate that are read through the same columns share the index.
        let hash = Sha256::digest(format!("{table} {columns}"));
        let index = hex::encode(&hash[..6]);
        format!(
            "ALTER TABLE {table}\n    ADD COLUMN IF NOT EXISTS {XID} xid8 NOT NULL DEFAULT '0',\n    \
             ALTER COLUMN {XID} SET DEFAULT {XID_DEFAULT};\n\
             -- Inserts wait for this index, unless you add CONCURRENTLY and run it outside a transaction.\n\
             CREATE INDEX IF NOT EXISTS {XID}_{index} ON {table} ({columns});\n\
             ANALYZE {table};\n"
        )
    }
}

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A literal without a type, which takes the type of the column that it is compared with.
pub(super) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
