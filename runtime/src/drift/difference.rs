//! The ways in which a live schema can differ from the expected one.

use std::fmt;

use crate::error::{Error, ErrorKind};

/// Every difference between a live schema and the expected one. It prints as one error that lists them.
///
/// Columns, indexes, codecs and tiering rules that an operator added are no differences, nor are
/// ClickHouse Cloud's engines, nor is a newer writer's view.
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
    /// The server, unless it is the one that answered.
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
    /// A column has another type.
    ColumnType,
    /// A table has another engine, or the engine has other arguments.
    Engine,
    /// A table has another sorting key.
    SortingKey,
    /// A table has another partition key.
    PartitionKey,
    /// A table deletes rows at another time.
    Ttl,
    /// A table remembers another number of inserts.
    DeduplicationWindow,
    /// A materialized view reads or fills something else.
    MaterializedView,
    /// A table is another aggregate's, or was not made by this crate.
    Owner,
    /// A table is in the storage format of a later release.
    StorageFormat,
    /// A view is an older writer's.
    OutdatedView,
    /// A view was written by hand.
    HandWrittenView,
    /// A view reads another table, as it does after `RENAME DATABASE`.
    ViewSource,
    /// A view runs with its reader's grants, although the options ask for `definer_views`.
    ViewSecurity,
}

/// What a difference puts at risk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// Such as a setting that old and new writers disagree on during an upgrade.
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
    /// What it is about.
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
