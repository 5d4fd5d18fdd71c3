//! A view as this writer defines it, and the statements that create it.

use super::ddl;
use super::options::{DdlMode, SinkOptions};
use super::table::TableKind;
use crate::column::check::checked::MissingKeys;
use crate::column::table_column::TableColumn;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::{identifier, list, literal};
use crate::view::description::View;
use crate::view::lineage::{Definition, FlatLineage};
use crate::view::mark::Mark;
use crate::view::past::HAS_HOLES;
use crate::view::statement::Statements;
use crate::view::stored::columns::StoredView;

#[derive(Clone, Debug)]
pub(crate) struct ExpectedView {
    pub(crate) view: View,
    pub(crate) name: String,
    pub(crate) definition: Definition,
    /// The stored columns that the view's statement reads.
    pub(crate) stored: Option<StoredView>,
    /// The `SELECT` of the view's statement.
    select: String,
    pub(crate) mark: Mark,
    /// Whether the state asks for its doc comments as the columns' comments.
    pub(super) has_comments: bool,
}

impl ExpectedView {
    pub(super) fn new(
        view: View,
        stored: Option<StoredView>,
        revision: u32,
        has_comments: bool,
        statements: &Statements,
    ) -> Self {
        let definition = Definition::new(revision, Fingerprint::of(&view.select()));
        let (select, mark) = statements.select(&view, stored.as_ref());
        Self { name: view.name(), definition, stored, select, mark, view, has_comments }
    }

    /// This view for rows that an earlier fold has made, if that view would take a key of theirs as left out. Only a
    /// follower that may run DDL replaces such a view again.
    pub(crate) fn until_refolded(&self, options: &SinkOptions, statements: &Statements) -> Option<Self> {
        let mut view = Some(self.view.clone()).filter(|view| view.is_folded() && options.ddl == DdlMode::Auto)?;
        let (_, usual) = statements.select(&view, None);
        view.source.missing_keys = MissingKeys::UnknownUntilRefolded;
        let (select, mark) = statements.select(&view, None);
        (mark.statement != usual.statement).then(|| Self { select, mark, ..self.clone() })
    }

    /// Whether the view fails every query, because the history may lack commits.
    pub(crate) fn refuses_holes(&self) -> bool {
        self.select.contains(HAS_HOLES)
    }

    pub(crate) fn table_kind(&self) -> TableKind {
        if self.view.reads_history() { TableKind::History } else { TableKind::State }
    }

    pub(crate) fn stored_columns(&self) -> impl Iterator<Item = &TableColumn> {
        self.stored.iter().flat_map(StoredView::columns)
    }

    /// The name and comment of each column, without the system columns. Empty unless the state has `comments`.
    /// Also empty for a view with a parameter, whose columns cannot have comments.
    pub(crate) fn comments(&self) -> Vec<(&str, String)> {
        let columns = self.view.columns().iter().filter(|_| self.has_comments && !self.view.has_parameter());
        columns.map(|column| (column.name(), column.comment().unwrap_or_default())).collect()
    }

    /// The statement that creates the view unless it exists.
    pub(crate) fn create(&self, options: &SinkOptions) -> String {
        // Inferring the columns is nearly all of the server's work for a `CREATE`, and there may be dozens of events.
        let columns = self.column_list(!self.view.event_names().is_empty());
        self.statement("CREATE VIEW IF NOT EXISTS", &columns, options, &FlatLineage::default())
    }

    /// The statement that creates or replaces the view, with this writer last in the lineage.
    pub(crate) fn replace(&self, options: &SinkOptions, lineage: &FlatLineage) -> String {
        self.statement("CREATE OR REPLACE VIEW", &self.column_list(false), options, lineage)
    }

    fn statement(&self, verb: &str, columns: &str, options: &SinkOptions, lineage: &FlatLineage) -> String {
        let name = ddl::object_name(options, &self.name);
        let security = if options.definer_views { " DEFINER = CURRENT_USER SQL SECURITY DEFINER" } else { "" };
        let select = &self.select;
        let lineage = literal(&lineage.followed_by(self.definition).to_string());
        // Without the parentheses, older servers take `COMMENT` for an alias.
        format!("{verb} {name}{columns}{security} AS (\n{select}\n)\nCOMMENT {lineage}")
    }

    /// The list of columns after the view's name. It is empty unless it is wanted, or sets comments.
    fn column_list(&self, is_wanted: bool) -> String {
        let (comments, columns) = (self.comments(), self.view.all_columns());
        if !is_wanted && comments.iter().all(|(_, comment)| comment.is_empty()) {
            return String::new();
        }
        let system = std::iter::repeat_n("", columns.len() - comments.len());
        let comments = system.chain(comments.iter().map(|(_, comment)| comment.as_str()));
        let define = |((name, ty), comment): (&(String, String), &str)| match comment {
            "" => format!("{} {ty}", identifier(name)),
            _ => format!("{} {ty} COMMENT {}", identifier(name), literal(comment)),
        };
        format!(" ({})", list(columns.iter().zip(comments).map(define)))
    }
}
