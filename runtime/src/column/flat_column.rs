//! Flat columns, and the SQL that reads them.

use std::borrow::Cow;
use std::fmt;

use super::commit_column::CommitColumn;
use super::expression;
use super::node::{Node, ROOT, Source, in_each_variant, json_column};
use crate::model::ty::ColumnType;
use crate::sql::writer::render;

/// The most flat columns that a view may have.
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

/// One typed column of a view, read from JSON.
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

    /// The SQL that computes the column from the JSON in `s.state` or, in the view of an event or of a
    /// `rows` field, in `s.payload` or `s.item`.
    pub fn expression(&self) -> String {
        render(|out| expression::write(out, self.ty, &self.source, self.json_column()))
    }

    /// The field's doc comment, which becomes the column's comment under [`COMMENTS`](crate::ClickHouseSink::COMMENTS).
    /// For a state's own fields, this is `None` unless the state has `#[sink(comments)]`. Comments do not affect any
    /// fingerprint.
    pub fn comment(&self) -> Option<String> {
        let doc = self.nodes().map(|node| node.doc.trim()).find(|doc| !doc.is_empty())?;
        Some(Vec::from_iter(doc.lines().map(str::trim)).join("\n"))
    }

    /// The nodes that a derived column reads: one for each enum variant that has the column.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &'static Node> {
        let derived = if let Source::Derived { nodes, first } = self.source { Some((nodes, first)) } else { None };
        derived.into_iter().flat_map(|(nodes, first)| in_each_variant(nodes, first).map(|index| &nodes[index]))
    }

    pub(crate) const fn scope(&self) -> usize {
        match self.source {
            Source::Derived { nodes, first } => nodes[first].scope,
            Source::Keys(_) => ROOT,
        }
    }

    pub(crate) const fn json_column(&self) -> &'static str {
        match self.source {
            Source::Derived { nodes, first } => json_column(nodes, nodes[first].scope),
            Source::Keys(_) => json_column(&[], ROOT),
        }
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
