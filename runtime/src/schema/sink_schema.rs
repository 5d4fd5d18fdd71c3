//! The tables and views of one kind of aggregate.

use std::collections::HashSet;
use std::fmt;

use super::expected_view::ExpectedView;
use super::options::SinkOptions;
use super::table::{MaterializedView, Table, TableKind};
use super::{ddl, owner, valid};
use crate::column::flat_column::FlatColumn;
use crate::error::Result;
use crate::model::aggregate::{
    AggregateType, CATCH_UP, EVENTS, EVENTS_MV, FOLLOWERS, HISTORY_HOLES, LOCAL, STATE, STATE_EVENTS, STATE_MV,
};
use crate::sql::fingerprint::Fingerprint;
use crate::view::description::View;
use crate::view::lineage::{Definition, FlatLineage};
use crate::view::past::Storage;
use crate::view::source::Origin;
use crate::view::state::ClickHouseSink;
use crate::view::statement::Statements;
use crate::view::stored::room::stored_views;

/// The names and SQL of one kind of aggregate's tables. It does no I/O, so it serves any client or
/// migration tool.
///
/// ```
/// use clickhouse_sink::{ClickHouseSink, FlatLineage, SinkOptions, SinkSchema};
///
/// #[derive(serde::Serialize, ClickHouseSink)]
/// #[sink(context = "sales", aggregate = "order")]
/// struct Order {
///     total_cents: u64,
/// }
///
/// let schema = SinkSchema::of::<Order>(&SinkOptions::new("analytics"))?;
/// assert_eq!(schema.qualified(schema.target()), "`analytics`.`sales_order_state_events`");
///
/// let mut statements = schema.ddl();
/// statements.extend(schema.views().map(|view| schema.view_sql(view, &FlatLineage::default())));
/// # Ok::<(), clickhouse_sink::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SinkSchema {
    aggregate_type: AggregateType,
    options: SinkOptions,
    /// Every view that the options allow. The flat view is the first.
    pub(crate) views: Vec<ExpectedView>,
    pub(crate) statements: Statements,
    stores_all: bool,
    state_events: String,
    state: String,
    events: String,
    state_mv: String,
    events_mv: String,
    followers: String,
}

/// A table or view that a schema should have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpectedObject {
    /// The object's name, unquoted and without the database.
    pub name: String,
    /// Whether it is a table, a materialized view or a view.
    pub kind: ObjectKind,
    /// Each column's name and type, as `system.columns` shows them. A materialized view lists no columns.
    /// A view with a parameter lists the columns that a query gets, although `system.columns` does not show them.
    pub columns: Vec<(String, String)>,
}

/// What an [`ExpectedObject`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ObjectKind {
    /// A table.
    Table,
    /// A materialized view, which fills a table from the history.
    MaterializedView,
    /// A typed view.
    View,
}

impl SinkSchema {
    /// The schema of a derived state.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Options`](crate::ErrorKind::Options) if the options are invalid or a name is too long.
    pub fn of<T: ClickHouseSink>(options: &SinkOptions) -> Result<Self> {
        valid::check(T::AGGREGATE_TYPE, options, T::FLAT_COLUMNS)?;
        // Under a TTL, the state at a past time would silently lack the aggregates whose commits have expired.
        let is_possible = |view: &&View| {
            (options.history || !view.reads_history()) && (options.history_ttl.is_none() || !view.needs_whole_history())
        };
        let views = Vec::from_iter(T::VIEWS.iter().filter(is_possible).map(|view| view.folded_if(T::__IS_FOLD)));
        views.iter().try_for_each(|view| valid::check_name(&view.name(), options))?;
        Ok(Self::with_views(T::AGGREGATE_TYPE.clone(), options, views, T::REVISION, T::COMMENTS, T::STORED_ALL))
    }

    /// A schema from run-time values, for a state that cannot be derived.
    ///
    /// # Errors
    ///
    /// As for [`of`](Self::of), and for the columns that the derive would refuse.
    pub fn new(
        aggregate_type: AggregateType,
        options: &SinkOptions,
        columns: impl Into<Vec<FlatColumn>>,
        revision: u32,
        stored: bool,
    ) -> Result<Self> {
        let columns = columns.into();
        valid::check(&aggregate_type, options, &columns)?;
        let flat = View::flat(aggregate_type.clone(), columns, stored);
        Ok(Self::with_views(aggregate_type, options, vec![flat], revision, false, false))
    }

    /// The caller has checked the names and the options. The flat view is the first of `views`.
    fn with_views(
        aggregate_type: AggregateType,
        options: &SinkOptions,
        views: Vec<View>,
        revision: u32,
        has_comments: bool,
        stores_all: bool,
    ) -> Self {
        let columns = views[0].columns();
        let flat_select = |stored| View::flat(aggregate_type.clone(), columns.to_vec(), stored).select();
        let storage = Storage {
            database: options.database.clone(),
            local_history: local_name(&aggregate_type.name(STATE_EVENTS), options),
            has_fixed_times: options.fixed_commit_times,
            holes_marker: None,
        };
        let flat_fingerprints = [false, true].map(|stored| Fingerprint::of(&flat_select(stored)));
        let event_names = views.iter().flat_map(View::event_names).map(|&name| name.to_owned()).collect();
        let statements = Statements { storage, flat_fingerprints, event_names };
        let stores_all = stores_all || options.store_columns == Some(true);
        let stored = stored_views(&views, stores_all, &statements.is_old(""));
        let expected = |(view, stored)| ExpectedView::new(view, stored, revision, has_comments, &statements);
        Self {
            views: views.into_iter().zip(stored).map(expected).collect(),
            statements,
            stores_all,
            state_events: aggregate_type.name(STATE_EVENTS),
            state: aggregate_type.name(STATE),
            events: aggregate_type.name(EVENTS),
            state_mv: aggregate_type.name(STATE_MV),
            events_mv: aggregate_type.name(EVENTS_MV),
            followers: aggregate_type.name(FOLLOWERS),
            options: options.clone(),
            aggregate_type,
        }
    }

    /// The context and aggregate.
    pub fn aggregate_type(&self) -> &AggregateType {
        &self.aggregate_type
    }

    /// The options.
    pub fn options(&self) -> &SinkOptions {
        &self.options
    }

    /// The database, unquoted.
    pub fn database(&self) -> &str {
        &self.options.database
    }

    /// The flat view's columns, without the system columns.
    pub fn columns(&self) -> &[FlatColumn] {
        self.views[0].view.columns()
    }

    /// The state's `revision`.
    pub fn revision(&self) -> u32 {
        self.definition().revision
    }

    /// Whether the flat columns are computed on insert.
    pub fn is_stored(&self) -> bool {
        self.views[0].stored.is_some()
    }

    /// `<prefix>_state_events`: the history, with a row for each commit.
    pub fn state_events_table(&self) -> &str {
        &self.state_events
    }

    /// `<prefix>_state`: the current state of each aggregate.
    pub fn state_table(&self) -> &str {
        &self.state
    }

    /// `<prefix>_events`: a row for each event.
    pub fn events_table(&self) -> &str {
        &self.events
    }

    /// `<prefix>_state_mv`: the materialized view that fills the state table.
    pub fn state_mv(&self) -> &str {
        &self.state_mv
    }

    /// `<prefix>_events_mv`: the materialized view that fills the events table.
    pub fn events_mv(&self) -> &str {
        &self.events_mv
    }

    /// `<prefix>_state_flat`: the view with the typed columns.
    pub fn state_flat_view(&self) -> &str {
        &self.views[0].name
    }

    /// `<prefix>_followers`: each follower's position and freshness. The table exists only where a follower
    /// is used.
    pub fn followers_table(&self) -> &str {
        &self.followers
    }

    /// The table that commits are inserted into, unquoted and without the database: the history, or
    /// the state table with `history(false)`.
    pub fn target(&self) -> &str {
        if self.options.history { &self.state_events } else { &self.state }
    }

    /// The database and this name, both quoted for SQL.
    pub fn qualified(&self, name: &str) -> String {
        self.options.qualified(name)
    }

    /// The statements that create whichever tables, stored columns and materialized views are missing
    /// in the database. They can be run any number of times.
    ///
    /// The [`views`](Self::views) are not among these statements, because each view's [lineage](FlatLineage)
    /// decides whether that view may be replaced.
    pub fn ddl(&self) -> Vec<String> {
        let (options, tables) = (&self.options, self.tables());
        let created = tables.iter().map(|table| ddl::create_table(options, table));
        let stored = tables.iter().flat_map(|table| ddl::add_columns(options, table, &table.stored));
        let views = self.materialized_views().into_iter().map(|view| ddl::create_materialized_view(options, &view));
        created.chain(stored).chain(views).collect()
    }

    /// The flat view's definition: the plain `SELECT` that the fingerprint hashes. The statement of
    /// [`flat_view`](Self::flat_view) also names the database and checks old rows.
    pub fn flat_select(&self) -> String {
        self.views[0].view.select()
    }

    /// The fingerprint of [`flat_select`](Self::flat_select).
    pub fn flat_fingerprint(&self) -> Fingerprint {
        self.definition().fingerprint
    }

    /// The revision and the fingerprint, as the lineage keeps them.
    pub fn definition(&self) -> Definition {
        self.views[0].definition
    }

    /// The statement that creates or replaces the flat view, with this writer last in the lineage.
    /// Ask [`FlatLineage::decide`] first whether the statement should run.
    pub fn flat_view(&self, lineage: &FlatLineage) -> String {
        self.views[0].replace(&self.options, lineage)
    }

    /// The flat view, and then each other view of the state that the options allow. With `history(false)` there are no
    /// views of the history or of events, and with a `history_ttl` there is no `_state_at` and no timeline.
    pub fn views(&self) -> impl ExactSizeIterator<Item = &View> {
        self.views.iter().map(|expected| &expected.view)
    }

    /// Like [`flat_view`](Self::flat_view), for any of the [`views`](Self::views). Each view has its own lineage,
    /// in which this writer is `Definition::new(schema.revision(), view.fingerprint())`.
    pub fn view_sql(&self, view: &View, lineage: &FlatLineage) -> String {
        let is_it = |own: &&ExpectedView| own.name == view.name() && own.definition.fingerprint == view.fingerprint();
        let stored = self.views.iter().find(is_it).and_then(|own| own.stored.clone());
        let view = view.folded_if(self.is_folded());
        ExpectedView::new(view, stored, self.revision(), self.views[0].has_comments, &self.statements)
            .replace(&self.options, lineage)
    }

    /// Every table and view with their columns, and the materialized views by name.
    pub fn expected(&self) -> Vec<ExpectedObject> {
        let object = |name, kind, columns| ExpectedObject { name, kind, columns };
        let tables = self.tables().into_iter().map(|table| {
            let columns = table.kind.columns().into_iter().chain(table.stored);
            object(table.name, ObjectKind::Table, columns.map(|column| (column.name, column.ty)).collect())
        });
        let materialized = self.materialized_views().into_iter();
        let materialized = materialized.map(|view| object(view.name, ObjectKind::MaterializedView, Vec::new()));
        let views = self.views.iter().map(|view| object(view.name.clone(), ObjectKind::View, view.view.all_columns()));
        tables.chain(materialized).chain(views).collect()
    }

    /// Whether a fold fills the tables, so that no view reads a default.
    pub(crate) fn is_folded(&self) -> bool {
        self.views[0].view.is_folded()
    }

    /// This schema for tables that a fold fills.
    pub(crate) fn folded(&self) -> Self {
        let views = Vec::from_iter(self.views().map(|view| view.folded_if(true)));
        let (aggregate_type, has_comments) = (self.aggregate_type.clone(), self.views[0].has_comments);
        Self::with_views(aggregate_type, &self.options, views, self.revision(), has_comments, self.stores_all)
    }

    /// This schema with [`store_columns`](SinkOptions::store_columns).
    pub(crate) fn storing_all(&self) -> Self {
        let (views, has_comments) = (Vec::from_iter(self.views().cloned()), self.views[0].has_comments);
        let options = self.options.clone().store_columns(true);
        Self::with_views(self.aggregate_type.clone(), &options, views, self.revision(), has_comments, true)
    }

    /// This schema with the followers' table.
    #[cfg(feature = "client")]
    pub(crate) fn followed(&self) -> Self {
        Self { options: self.options.clone().followed(true), ..self.clone() }
    }

    /// A past state can be any row of the history, so the views of one scope of the history fail on the same rows.
    /// This is the first of those views or, for any other view, that view itself.
    pub(crate) fn first_with_same_rows<'a>(&'a self, expected: &'a ExpectedView) -> &'a ExpectedView {
        let scope = |ExpectedView { view, .. }: &ExpectedView| {
            let is_of_history = matches!(view.source.origin, Origin::History | Origin::StateAt | Origin::Timeline);
            is_of_history.then_some(view.source.scope)
        };
        self.views.iter().find(|other| scope(other).is_some() && scope(other) == scope(expected)).unwrap_or(expected)
    }

    /// The views, without those that show the same rows and columns as an earlier view.
    #[cfg(feature = "client")]
    pub(crate) fn views_with_own_rows(&self) -> impl Iterator<Item = &ExpectedView> {
        self.views.iter().filter(|view| self.first_with_same_rows(view).name == view.name)
    }

    /// The name of the view that exists while a catch-up is unfinished.
    pub(crate) fn catch_up_marker(&self) -> String {
        self.aggregate_type.name(CATCH_UP)
    }

    /// The view that exists while the history may lack commits.
    pub(crate) fn holes_marker(&self) -> String {
        self.aggregate_type.name(HISTORY_HOLES)
    }

    /// This schema for a history that may lack commits. Its views of past states fail every query.
    pub(crate) fn with_holes(&self) -> Self {
        let mut schema = self.clone();
        schema.statements.storage.holes_marker = Some(self.holes_marker());
        for expected in schema.views.iter_mut().filter(|expected| expected.view.needs_whole_history()) {
            let ExpectedView { view, stored, has_comments, .. } = expected.clone();
            *expected = ExpectedView::new(view, stored, self.revision(), has_comments, &schema.statements);
        }
        schema
    }

    /// The name of the table that users query. With shards, that is the `Distributed` table.
    pub(crate) fn table_name(&self, kind: TableKind) -> &str {
        match kind {
            TableKind::History => &self.state_events,
            TableKind::State => &self.state,
            TableKind::Events => &self.events,
            TableKind::Followers => &self.followers,
        }
    }

    /// The name of the table that has the rows on each server. With shards, that is the `_local` table.
    pub(crate) fn local_name(&self, kind: TableKind) -> String {
        local_name(self.table_name(kind), &self.options)
    }

    /// The tables that hold commits. The first is the target of inserts.
    pub(crate) fn table_kinds(&self) -> &'static [TableKind] {
        if self.options.history {
            &[TableKind::History, TableKind::State, TableKind::Events]
        } else {
            &[TableKind::State]
        }
    }

    /// Every table, in the order in which to create them.
    pub(crate) fn tables(&self) -> Vec<Table> {
        self.tables_of(&[self.table_kinds(), self.options.followed.then_some(TableKind::Followers).as_slice()].concat())
    }

    /// The tables of these kinds. On shards, each kind has a local table and a `Distributed` table.
    pub(crate) fn tables_of(&self, kinds: &[TableKind]) -> Vec<Table> {
        let table = |kind, name, distributes| {
            let (views, mut seen) = (self.views.iter().filter(|view| view.table_kind() == kind), HashSet::new());
            let stored = views.flat_map(ExpectedView::stored_columns).filter(|column| seen.insert(&column.name));
            let stored = stored.cloned().collect();
            Table { name, kind, comment: owner::comment(&self.aggregate_type), stored, distributes }
        };
        let kinds = || kinds.iter().copied();
        let mut tables = Vec::from_iter(kinds().map(|kind| table(kind, self.local_name(kind), None)));
        if let Some(cluster) = &self.options.topology.shards {
            let local = |kind| Some((cluster.clone(), self.local_name(kind)));
            tables.extend(kinds().map(|kind| table(kind, self.table_name(kind).to_owned(), local(kind))));
        }
        tables
    }

    pub(crate) fn materialized_views(&self) -> Vec<MaterializedView> {
        let view = |(name, fills): (&String, _)| MaterializedView {
            name: name.clone(),
            fills,
            from: self.local_name(TableKind::History),
            to: self.local_name(fills),
        };
        let views = [(&self.state_mv, TableKind::State), (&self.events_mv, TableKind::Events)];
        views.into_iter().filter(|_| self.options.history).map(view).collect()
    }
}

fn local_name(table: &str, options: &SinkOptions) -> String {
    table.to_owned() + if options.topology.shards.is_some() { LOCAL } else { "" }
}

/// A summary for people: the aggregate, the fingerprint and the flat columns.
impl fmt::Display for SinkSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (aggregate_type, state_flat) = (&self.aggregate_type, self.state_flat_view());
        let Definition { revision, fingerprint } = self.definition();
        write!(
            f,
            "{aggregate_type} in {}.{state_flat}, revision {revision}, fingerprint {fingerprint}",
            self.database()
        )?;
        if self.is_stored() {
            f.write_str(", stored")?;
        }
        let width = self.columns().iter().map(|column| column.name().chars().count().min(40)).max().unwrap_or(0);
        self.columns().iter().try_for_each(|column| write!(f, "\n  {:width$}  {}", column.name(), column.ty()))
    }
}
