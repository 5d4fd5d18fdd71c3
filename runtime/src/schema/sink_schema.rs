//! The tables and views of one kind of aggregate.

use std::fmt;

use super::{ddl, objects, valid};
use crate::column::flat_column::FlatColumn;
use crate::error::Result;
use crate::model::aggregate::AggregateType;
use crate::model::aggregate::{EVENTS, EVENTS_MV, STATE, STATE_EVENTS, STATE_FLAT, STATE_MV};
use crate::schema::options::SinkOptions;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::identifier;
use crate::view::description::View;
use crate::view::lineage::{Definition, FlatLineage};
use crate::view::state::ClickHouseSink;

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
/// statements.push(schema.flat_view(&FlatLineage::default()));
/// # Ok::<(), clickhouse_sink::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SinkSchema {
    pub(super) aggregate_type: AggregateType,
    pub(super) options: SinkOptions,
    pub(super) columns: Vec<FlatColumn>,
    pub(super) stored: bool,
    pub(super) definition: Definition,
    pub(super) state_events: String,
    pub(super) state: String,
    pub(super) events: String,
    pub(super) state_mv: String,
    pub(super) events_mv: String,
    pub(super) state_flat: String,
}

/// A table or view that a schema should have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpectedObject {
    /// Its name, unquoted and without the database.
    pub name: String,
    /// What it is.
    pub kind: ObjectKind,
    /// Each column's name and type, as `system.columns` shows them. A materialized view lists none.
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
    /// The flat view.
    View,
}

impl SinkSchema {
    /// The schema of a derived state. It fails if the options make no sense or a name is too long.
    pub fn of<T: ClickHouseSink>(options: &SinkOptions) -> Result<Self> {
        Self::new(T::AGGREGATE_TYPE.clone(), options, T::FLAT_COLUMNS, T::REVISION, T::STORED)
    }

    /// A schema from run-time values, for a state that cannot be derived. It refuses the columns that
    /// the derive would.
    pub fn new(
        aggregate_type: AggregateType,
        options: &SinkOptions,
        columns: impl Into<Vec<FlatColumn>>,
        revision: u32,
        stored: bool,
    ) -> Result<Self> {
        let columns = columns.into();
        valid::check(&aggregate_type, options, &columns)?;
        let select = View::flat(aggregate_type.clone(), columns.clone(), stored).select();
        Ok(Self {
            definition: Definition::new(revision, Fingerprint::of(&select)),
            state_events: aggregate_type.name(STATE_EVENTS),
            state: aggregate_type.name(STATE),
            events: aggregate_type.name(EVENTS),
            state_mv: aggregate_type.name(STATE_MV),
            events_mv: aggregate_type.name(EVENTS_MV),
            state_flat: aggregate_type.name(STATE_FLAT),
            options: options.clone(),
            aggregate_type,
            columns,
            stored,
        })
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
        &self.columns
    }

    /// The state's `revision`.
    pub fn revision(&self) -> u32 {
        self.definition.revision
    }

    /// Whether the flat columns are computed on insert.
    pub fn is_stored(&self) -> bool {
        self.stored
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
        &self.state_flat
    }

    /// The table that commits are inserted into, unquoted and without the database: the history, or
    /// the state table if there is none.
    pub fn target(&self) -> &str {
        if self.options.history { &self.state_events } else { &self.state }
    }

    /// The database and this name, both quoted for SQL.
    pub fn qualified(&self, name: &str) -> String {
        format!("{}.{}", identifier(self.database()), identifier(name))
    }

    /// The statements that create whichever tables, stored columns and materialized views are missing
    /// in the database. They can be run any number of times.
    ///
    /// The flat view is not among them, as its [lineage](FlatLineage) decides whether it may be replaced.
    pub fn ddl(&self) -> Vec<String> {
        let tables = self.tables();
        let created = tables.iter().map(|table| ddl::create_table(self, table));
        let stored = tables.iter().flat_map(|table| ddl::add_columns(self, table, &table.stored));
        let feeds = self.feeds().into_iter().map(|feed| ddl::create_feed(self, &feed));
        created.chain(stored).chain(feeds).collect()
    }

    /// The flat view's `SELECT` without the database: the text that the fingerprint hashes.
    pub fn flat_select(&self) -> String {
        View::flat(self.aggregate_type.clone(), self.columns.clone(), self.stored).select()
    }

    /// The fingerprint of [`flat_select`](Self::flat_select).
    pub fn flat_fingerprint(&self) -> Fingerprint {
        self.definition.fingerprint
    }

    /// The revision and the fingerprint, as the lineage keeps them.
    pub fn definition(&self) -> Definition {
        self.definition
    }

    /// The statement that creates or replaces the flat view, with this writer last in the lineage.
    /// Ask [`FlatLineage::decide`] first whether it should run.
    pub fn flat_view(&self, lineage: &FlatLineage) -> String {
        ddl::flat_view(self, "CREATE OR REPLACE VIEW", lineage)
    }

    /// Every table and the flat view with their columns, and the materialized views by name.
    pub fn expected(&self) -> Vec<ExpectedObject> {
        let object = |name, kind, columns: Vec<objects::Column>| {
            let columns = columns.into_iter().map(|column| (column.name, column.ty)).collect();
            ExpectedObject { name, kind, columns }
        };
        let tables = self
            .tables()
            .into_iter()
            .map(|table| object(table.name, ObjectKind::Table, [table.columns, table.stored].concat()));
        let feeds = self.feeds().into_iter().map(|feed| object(feed.name, ObjectKind::MaterializedView, Vec::new()));
        let view = object(self.state_flat.clone(), ObjectKind::View, self.view_columns());
        tables.chain(feeds).chain([view]).collect()
    }
}

/// A summary for people: the aggregate, the fingerprint and the flat columns.
impl fmt::Display for SinkSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { aggregate_type, state_flat, definition: Definition { revision, fingerprint }, .. } = self;
        write!(
            f,
            "{aggregate_type} in {}.{state_flat}, revision {revision}, fingerprint {fingerprint}",
            self.database()
        )?;
        if self.stored {
            f.write_str(", stored")?;
        }
        let width = self.columns.iter().map(|column| column.name().chars().count().min(40)).max().unwrap_or(0);
        self.columns.iter().try_for_each(|column| write!(f, "\n  {:width$}  {}", column.name(), column.ty()))
    }
}
