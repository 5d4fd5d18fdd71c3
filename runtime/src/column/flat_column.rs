//! Flat columns, and the SQL that reads them.

use std::borrow::Cow;
use std::fmt;

use super::commit_column::CommitColumn;
use super::expression;
use super::node::Source;
use crate::model::ty::ColumnType;
use crate::sql::writer::render;

/// The JSON as the view sees it. Without the table's alias, a column named `state` would hide it.
pub(crate) const VIEW_STATE: &str = "s.state";

/// The most flat columns that a state may have.
pub(crate) const MAX_COLUMNS: usize = 1000;

/// The commit's columns that every view of the state starts with.
pub(crate) const STATE_SYSTEM_COLUMNS: [CommitColumn; 6] = {
    use CommitColumn::*;
    [CommitId, TenantId, AggregateId, Version, CommitTime, Deleted]
};

/// The names of [`STATE_SYSTEM_COLUMNS`].
pub(crate) const SYSTEM_COLUMNS: [&str; 6] = {
    let [a, b, c, d, e, f] = STATE_SYSTEM_COLUMNS;
    [a.name(), b.name(), c.name(), d.name(), e.name(), f.name()]
};

/// One typed column of the flat view, read from the state's JSON.
///
/// The derive lists them in [`FLAT_COLUMNS`](crate::ClickHouseSink::FLAT_COLUMNS), where a `const`
/// can check them:
///
/// ```
/// use clickhouse_sink::{ClickHouseSink, Scalar};
///
/// #[derive(serde::Serialize, ClickHouseSink)]
/// #[sink(context = "sales", aggregate = "order")]
/// struct Order {
///     total_cents: u64,
/// }
///
/// const _: () = assert!(matches!(Order::FLAT_COLUMNS[0].ty().scalar(), Scalar::UInt64));
/// ```
#[derive(Clone)]
pub struct FlatColumn {
    pub(crate) name: Cow<'static, str>,
    pub(crate) ty: ColumnType,
    pub(crate) source: Source,
}

impl FlatColumn {
    /// A column that reads the top-level key of the same name, for
    /// [`SinkSchema::new`](crate::SinkSchema::new). Dates and timestamps are read as RFC 3339 text.
    pub fn new(name: impl Into<String>, ty: impl Into<ColumnType>) -> Self {
        let name = name.into();
        Self { source: Source::Keys(vec![name.clone()]), name: Cow::Owned(name), ty: ty.into() }
    }

    /// Reads the value that these keys lead to, outermost first.
    #[must_use]
    pub fn at(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.source = Source::Keys(keys.into_iter().map(Into::into).collect());
        self
    }

    /// The column's name, unquoted.
    pub const fn name(&self) -> &str {
        match &self.name {
            Cow::Borrowed(name) => name,
            Cow::Owned(name) => name.as_str(),
        }
    }

    /// The column's type.
    pub const fn ty(&self) -> ColumnType {
        self.ty
    }

    /// The SQL that computes the column from the JSON in `s.state`.
    pub fn expression(&self) -> String {
        render(|out| expression::write(out, self.ty, &self.source, VIEW_STATE))
    }
}

impl PartialEq for FlatColumn {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.ty == other.ty && self.expression() == other.expression()
    }
}

impl Eq for FlatColumn {}

impl fmt::Debug for FlatColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FlatColumn({:?}: {})", self.name, self.ty)
    }
}
