//! The subqueries that turn a commit's stored arrays into a row for each event or element.

use super::columns::{StoredLevel, StoredView};
use crate::column::stored::hash_in;
use crate::column::table_column::TableColumn;
use crate::sql::writer::{identifier, list, literal, render};
use crate::view::commits::Commits;
use crate::view::event::Event;
use crate::view::select::write_filtered;
use crate::view::source::{Origin, RowSource};

/// The subqueries, and the SQL that reads the view's columns from the outermost of them.
pub(in crate::view) struct Joins {
    pub(in crate::view) rows: String,
    pub(in crate::view) values: Vec<String>,
    pub(in crate::view) checks: Vec<String>,
}

/// A stored column on its way through the subqueries.
struct Carried {
    /// The stem of the column's name in each subquery.
    name: String,
    /// The SQL that reads the column in the next subquery.
    sql: String,
}

/// An array to join, and the name of its element.
type Array = (String, String);

/// The subqueries so far. Each subquery takes one level of arrays off every list, and hands on every check as it is.
struct Subqueries {
    rows: String,
    /// How many subqueries there are.
    depth: usize,
    /// The system columns, as the next subquery names them.
    shown: Vec<String>,
    /// The view's values, and then the arrays that describe each level which is still to be joined. The next level's
    /// arrays are the last.
    lists: Vec<Carried>,
    /// The checks of the view's values, and then the check of each such level that is a `rows` field.
    checks: Vec<Carried>,
}

/// `message` gives the error for a row in which the `rows` field of this level is unreadable.
pub(in crate::view) fn joins(
    source: &RowSource,
    stored: &StoredView,
    commits: Commits<'_>,
    message: impl Fn(&RowSource) -> String,
) -> Joins {
    let mut subqueries = Subqueries::on(commits, source, stored);
    let mut positions = source.position_columns().into_iter().map(|(name, _)| identifier(&name));
    for level in source.levels() {
        match (level.origin, level.parent()) {
            (Origin::Event(event), None) => subqueries.join_events(event),
            _ => subqueries.join_elements(positions.next().unwrap_or_default(), &message(&level)),
        }
    }
    let sql = |columns: Vec<Carried>| Vec::from_iter(columns.into_iter().map(|column| column.sql));
    Joins { rows: subqueries.rows, values: sql(subqueries.lists), checks: sql(subqueries.checks) }
}

impl Subqueries {
    /// Starts with a row for each commit, which carries every stored column that the view needs.
    fn on(mut commits: Commits<'_>, source: &RowSource, stored: &StoredView) -> Self {
        let (mut lists, mut checks) = (Vec::from_iter(&stored.values), Vec::from_iter(&stored.checks));
        for level in stored.levels.iter().rev() {
            match level {
                StoredLevel::Events { names, revisions } => lists.extend([revisions, names]),
                StoredLevel::Elements { is_unreadable, positions } => {
                    lists.push(positions);
                    checks.push(is_unreadable);
                }
            }
        }
        let lists = Carried::all("c", &lists, |name, sql| commits.carry_list(name, sql));
        let checks = Carried::all("k", &checks, |name, sql| commits.carry(name, sql));
        let shown = source.table_columns().iter().map(|column| column.name.to_owned()).collect();
        Self { rows: commits.sql(), depth: 0, shown, lists, checks }
    }

    /// Gives a row for each event of this name. The lists have values for those events alone, while the names and the
    /// revisions have a value for every event of the commit.
    fn join_events(&mut self, event: &Event) {
        let (names, revisions) = (take_last(&mut self.lists), take_last(&mut self.lists));
        let of_event = |array: &str| render(|out| write_filtered(out, array, &names, event, ""));
        let mut arrays = self.arrays_of_lists();
        arrays.push((of_event(&format!("arrayEnumerate({names})")), "sequence".to_owned()));
        arrays.push((of_event(&revisions), "revision".to_owned()));
        let with_revision = |name: &String| match name.as_str() {
            "event_revision" => "toLowCardinality(revision) AS event_revision".to_owned(),
            _ => name.clone(),
        };
        self.join(self.shown.iter().map(with_revision).collect(), &arrays);
    }

    /// Gives a row for each element of a `rows` field, with the element's index or key in the column `position`.
    fn join_elements(&mut self, position: String, message: &str) {
        let (positions, is_unreadable) = (take_last(&mut self.lists), take_last(&mut self.checks));
        self.shown.push(position.clone());
        // The server leaves out the arrays that a query does not read, so each array has the check.
        let throw = format!("throwIf({is_unreadable}, {})", literal(message));
        let checked = |(array, name): Array| (format!("identity(({array}, {throw})).1"), name);
        let arrays = Vec::from_iter([(positions, position)].into_iter().chain(self.arrays_of_lists()).map(checked));
        self.join(self.shown.clone(), &arrays);
    }

    fn arrays_of_lists(&self) -> Vec<Array> {
        self.lists.iter().map(|column| (column.sql.clone(), column.name_at(self.depth))).collect()
    }

    /// Wraps the rows in one more subquery, which joins these arrays and selects these system columns.
    fn join(&mut self, system_columns: Vec<String>, arrays: &[Array]) {
        let depth = self.depth;
        let lists = self.lists.iter().map(|column| column.name_at(depth));
        let checks = self.checks.iter().map(|check| format!("{} AS {}", check.sql, check.name_at(depth)));
        let columns = list(system_columns.into_iter().chain(lists).chain(checks));
        let arrays = list(arrays.iter().map(|(array, name)| format!("{array} AS {name}")));
        self.rows = format!("(SELECT {columns} FROM {} ARRAY JOIN {arrays}) AS s", self.rows);
        for column in self.lists.iter_mut().chain(&mut self.checks) {
            column.sql = format!("s.{}", column.name_at(depth));
        }
        self.depth += 1;
    }
}

impl Carried {
    /// `carry` takes a name and the table's column, and gives the SQL that reads the column from the commits.
    fn all(prefix: &str, columns: &[&TableColumn], mut carry: impl FnMut(&str, String) -> String) -> Vec<Self> {
        let carried = |(index, column): (usize, &&TableColumn)| {
            let name = format!("{prefix}{index}_{}", hash_in(&column.name));
            Self { sql: carry(&name, format!("s.{}", column.name)), name }
        };
        columns.iter().enumerate().map(carried).collect()
    }

    fn name_at(&self, depth: usize) -> String {
        format!("{}_{depth}", self.name)
    }
}

/// The SQL of the last column, which no further subquery needs.
fn take_last(columns: &mut Vec<Carried>) -> String {
    columns.pop().map(|column| column.sql).unwrap_or_default()
}
