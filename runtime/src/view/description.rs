//! A view: its name, its source of rows and its columns.

use std::borrow::Cow;
use std::fmt;

use super::select::{Additions, Select};
use super::source::{Origin, RowSource};
use crate::column::check::checked::MissingKeys;
use crate::column::flat_column::FlatColumn;
use crate::model::aggregate::AggregateType;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::{SqlWriter, render};

/// A typed view of an aggregate's current state, its history, one of its events, or a `rows` field of the state or of
/// an event. The derive lists a state's views in [`VIEWS`](crate::ClickHouseSink::VIEWS).
///
/// ```
/// use clickhouse_sink::{ClickHouseSink, View};
///
/// #[derive(serde::Serialize, ClickHouseSink)]
/// #[sink(context = "sales", aggregate = "order", history_views)]
/// struct Order {
///     total_cents: u64,
/// }
///
/// let names: Vec<_> = Order::VIEWS.iter().map(View::name).collect();
/// assert_eq!(names, ["sales_order_state_flat", "sales_order_history_flat", "sales_order_state_at"]);
/// const _: () = assert!(Order::VIEWS[1].columns().len() == 1);
/// ```
#[derive(Clone)]
pub struct View {
    aggregate: Cow<'static, AggregateType>,
    pub(crate) source: RowSource,
    columns: Cow<'static, [FlatColumn]>,
    /// Whether the view's definition reads stored columns. Only the flat view's can.
    pub(crate) stored: bool,
}

impl View {
    /// The view of the current state.
    pub(crate) fn flat(aggregate: AggregateType, columns: Vec<FlatColumn>, stored: bool) -> Self {
        Self { aggregate: Cow::Owned(aggregate), source: RowSource::STATE, columns: Cow::Owned(columns), stored }
    }

    pub(super) const fn derived(
        aggregate: &'static AggregateType,
        source: RowSource,
        columns: &'static [FlatColumn],
        stored: bool,
    ) -> Self {
        Self { aggregate: Cow::Borrowed(aggregate), source, columns: Cow::Borrowed(columns), stored }
    }

    /// The view's name, unquoted and without the database.
    pub fn name(&self) -> String {
        render(|out| self.write_name(out))
    }

    /// The view's columns, without the system columns.
    pub const fn columns(&self) -> &[FlatColumn] {
        match &self.columns {
            Cow::Borrowed(columns) => columns,
            Cow::Owned(columns) => columns.as_slice(),
        }
    }

    /// The fingerprint of the view's [`select`](Self::select).
    pub const fn fingerprint(&self) -> Fingerprint {
        self.select_for(None).fingerprint()
    }

    /// The view's definition: the plain `SELECT` that the fingerprint hashes. The statement that creates the view also
    /// names the database and checks old rows: see [`SinkSchema::view_sql`](crate::SinkSchema::view_sql).
    pub fn select(&self) -> String {
        render(|out| self.select_for(None).write(out))
    }

    /// The name and the aliases of the event that the view reads. Empty unless this is the view of an event, or of a
    /// `rows` field in an event.
    pub const fn event_names(&self) -> &[&str] {
        if let Origin::Event(event) = self.source.origin { event.names } else { &[] }
    }

    /// The view's `SELECT` with a statement's additions.
    pub(super) fn select_with(&self, additions: &Additions) -> String {
        render(|out| self.select_for(Some(additions)).write(out))
    }

    /// The name of the table that the view reads, unquoted and without the database.
    pub(crate) fn table(&self) -> String {
        self.aggregate.name(self.source.table())
    }

    /// Whether the view reads the history, and not the table of current states.
    pub(crate) fn reads_history(&self) -> bool {
        !matches!(self.source.origin, Origin::State)
    }

    /// Whether the view takes the parameter `at`. Such a view has no rows in `system.columns`.
    pub(crate) fn has_parameter(&self) -> bool {
        matches!(self.source.origin, Origin::StateAt)
    }

    /// Whether the view would give wrong answers once commits expire.
    pub(crate) fn needs_whole_history(&self) -> bool {
        matches!(self.source.origin, Origin::StateAt | Origin::Timeline)
    }

    /// The name and type of every column, as `system.columns` shows them.
    pub(crate) fn all_columns(&self) -> Vec<(String, String)> {
        let table = self.source.table_columns().iter().map(|column| (column.name.to_owned(), column.ty.to_owned()));
        let positions = self.source.position_columns().into_iter().map(|(name, ty)| (name, ty.to_owned()));
        let own = self.columns.iter().map(|column| (column.name().to_owned(), column.ty().to_string()));
        table.chain(positions).chain(own).collect()
    }

    /// A view of the same table, with other rows and columns.
    #[cfg(feature = "client")]
    pub(super) fn with_columns(&self, source: RowSource, columns: Vec<FlatColumn>) -> Self {
        Self { aggregate: self.aggregate.clone(), source, columns: Cow::Owned(columns), stored: false }
    }

    /// Whether a fold fills the view's table.
    pub(crate) fn is_folded(&self) -> bool {
        self.source.missing_keys != MissingKeys::AsInSerde
    }

    /// This view, for a table that a fold fills or not.
    pub(crate) fn folded_if(&self, is_folded: bool) -> Self {
        let missing_keys = if is_folded { MissingKeys::Unknown } else { MissingKeys::AsInSerde };
        Self { source: RowSource { missing_keys, ..self.source }, ..self.clone() }
    }

    pub(super) const fn write_name(&self, out: &mut SqlWriter<'_>) {
        self.aggregate().write_name(out, "");
        self.source.write_suffix(out);
    }

    const fn aggregate(&self) -> &AggregateType {
        match &self.aggregate {
            Cow::Borrowed(aggregate) => aggregate,
            Cow::Owned(aggregate) => aggregate,
        }
    }

    const fn select_for<'a>(&'a self, additions: Option<&'a Additions>) -> Select<'a> {
        Select {
            additions,
            aggregate: self.aggregate(),
            source: self.source,
            columns: self.columns(),
            stored: self.stored,
        }
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("name", &self.name()).field("columns", &self.columns).finish_non_exhaustive()
    }
}

pub(super) const fn flat_fingerprint(aggregate: &AggregateType, columns: &[FlatColumn], stored: bool) -> Fingerprint {
    Select { additions: None, aggregate, source: RowSource::STATE, columns, stored }.fingerprint()
}
