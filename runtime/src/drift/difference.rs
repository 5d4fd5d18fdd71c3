//! The ways in which a live schema can differ from the expected one.

use std::fmt;

use crate::error::{Error, ErrorKind};

/// Every difference between a live schema and the expected schema. It prints as one error that lists them.
///
/// These do not count as differences: columns, indexes, codecs and tiering rules that an operator added, ClickHouse
/// Cloud's engines, and a view that a newer writer defined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drift {
    pub(crate) differences: Vec<Difference>,
}

/// One way in which a live schema is not the expected one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub(crate) kind: DifferenceKind,
    pub(crate) object: String,
    pub(crate) detail: String,
    /// The server that has the difference, or `None` for the server that answered the catalog's query.
    pub(crate) host: Option<String>,
    pub(crate) severity: Severity,
}

/// What a [`Difference`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DifferenceKind {
    /// The database, a table or a view is missing.
    MissingObject,
    /// A column is missing.
    MissingColumn,
    /// A column does not have the expected type.
    ColumnType,
    /// A table does not have the expected engine, or the expected arguments of the engine.
    Engine,
    /// A table does not have the expected sorting key.
    SortingKey,
    /// A table does not have the expected partition key.
    PartitionKey,
    /// A table does not have the expected TTL.
    Ttl,
    /// A table does not have the expected deduplication window.
    DeduplicationWindow,
    /// A materialized view does not have the expected `SELECT` or the expected target table.
    MaterializedView,
    /// A table or a view belongs to another aggregate, or a table was not made by this crate.
    Owner,
    /// A table is in the storage format of a later release.
    StorageFormat,
    /// A view has an older writer's definition.
    OutdatedView,
    /// A view was written by hand.
    HandWrittenView,
    /// A view reads the wrong table, as it does after `RENAME DATABASE`.
    ViewSource,
    /// A view runs with its reader's grants, although the options ask for `definer_views`.
    ViewSecurity,
    /// The cluster's shards or weights have changed, so stored aggregates are on the wrong shards. Only a sink finds
    /// this, as no catalog shows it.
    Sharding,
}

/// What a difference puts at risk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// Another replica lacks the tables. It refuses every insert, so it loses none, and it must not stop any writer.
    EmptyReplica,
    /// Neither queries nor writes are at risk, as when old and new writers disagree on a setting during an upgrade.
    Harmless,
    BreaksQueries,
    BreaksWrites,
}

impl Drift {
    /// The differences.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }

    /// Whether the schema is as expected.
    pub fn is_empty(&self) -> bool {
        self.differences.is_empty()
    }

    /// Whether any difference is at least this severe.
    #[cfg(feature = "client")]
    pub(crate) fn reaches(&self, severity: Severity) -> bool {
        self.differences.iter().any(|difference| difference.severity >= severity)
    }
}

impl Difference {
    /// What the difference is about.
    pub fn kind(&self) -> DifferenceKind {
        self.kind
    }

    /// The name of the table, view or database.
    pub fn object(&self) -> &str {
        &self.object
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.object, self.detail)?;
        self.host.iter().try_for_each(|host| write!(f, " (on the server {host})"))
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("the schema is as expected");
        }
        f.write_str("the schema is not as expected:")?;
        self.differences.iter().try_for_each(|difference| write!(f, "\n  - {difference}"))?;
        f.write_str("\n`Plan` lists the SQL that would fix it")
    }
}

impl std::error::Error for Drift {}

impl From<Drift> for Error {
    fn from(drift: Drift) -> Self {
        Self::new(ErrorKind::Drift, drift.to_string()).with_source(drift)
    }
}

impl Error {
    /// Every difference between the live schema and the expected one, for [`ErrorKind::Drift`].
    pub fn drift(&self) -> Option<&Drift> {
        std::error::Error::source(self)?.downcast_ref()
    }
}
