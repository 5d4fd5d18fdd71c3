//! A view as this writer defines it, and the statements that create it.

use super::ddl;
use super::options::SinkOptions;
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::{identifier, list, literal};
use crate::view::description::View;
use crate::view::lineage::{Definition, FlatLineage};
use crate::view::mark::Mark;
use crate::view::statement::Statements;

#[derive(Clone, Debug)]
pub(crate) struct ExpectedView {
    pub(crate) view: View,
    pub(crate) name: String,
    pub(crate) definition: Definition,
    /// The `SELECT` of the view's statement.
    select: String,
    pub(crate) mark: Mark,
    /// Whether the state asks for its doc comments as the columns' comments.
    pub(super) has_comments: bool,
}

impl ExpectedView {
    pub(super) fn new(view: View, revision: u32, has_comments: bool, statements: &Statements) -> Self {
        let definition = Definition::new(revision, Fingerprint::of(&view.select()));
        let (select, mark) = statements.select(&view);
        Self { name: view.name(), definition, select, mark, view, has_comments }
    }

    /// The name and comment of each column, without the system columns. Empty unless the state has `comments`.
    /// Also empty for a view with a parameter, whose columns cannot have comments.
    pub(crate) fn comments(&self) -> Vec<(&str, String)> {
        let columns = self.view.columns().iter().filter(|_| self.has_comments && !self.view.has_parameter());
        columns.map(|column| (column.name(), column.comment().unwrap_or_default())).collect()
    }

    /// The statement that creates the view unless it exists.
    pub(crate) fn create(&self, options: &SinkOptions) -> String {
        self.statement("CREATE VIEW IF NOT EXISTS", options, &FlatLineage::default())
    }

    /// The statement that creates or replaces the view, with this writer last in the lineage.
    pub(crate) fn replace(&self, options: &SinkOptions, lineage: &FlatLineage) -> String {
        self.statement("CREATE OR REPLACE VIEW", options, lineage)
    }

    fn statement(&self, verb: &str, options: &SinkOptions, lineage: &FlatLineage) -> String {
        let (name, columns) = (ddl::object_name(options, &self.name), self.column_list());
        let security = if options.definer_views { " DEFINER = CURRENT_USER SQL SECURITY DEFINER" } else { "" };
        let select = &self.select;
        let lineage = literal(&lineage.followed_by(self.definition).to_string());
        // Without the parentheses, older servers take `COMMENT` for an alias.
        format!("{verb} {name}{columns}{security} AS (\n{select}\n)\nCOMMENT {lineage}")
    }

    /// The list of columns after the view's name. It only serves to set comments, so it is empty if there are none.
    fn column_list(&self) -> String {
        let (comments, columns) = (self.comments(), self.view.all_columns());
        if comments.iter().all(|(_, comment)| comment.is_empty()) {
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
