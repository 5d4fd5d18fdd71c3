//! The subqueries that turn a commit's stored arrays into a row for each event or element.

use super::columns::{StoredLevel, StoredView};
use crate::column::stored::hash_in;
use crate::column::table_column::TableColumn;
use crate::sql::writer::{identifier, list, literal, render};
use crate::view::commits::Commits;
use crate::view::select::write_filtered;
use crate::view::source::{Origin, RowSource};

/// The subqueries, and the SQL that reads the view's columns from the outermost of them.
pub(in crate::view) struct Joins {
    pub(in crate::view) rows: String,
    pub(in crate::view) values: Vec<String>,
    pub(in crate::view) checks: Vec<String>,
}

/// A stored column on its way through the subqueries. Each subquery takes one level of arrays off a list, and hands on
/// a check as it is.
struct Joined {
    name: String,
    /// The SQL that reads the column in the next subquery.
    sql: String,
}

/// `message` gives the error for a row in which the `rows` field of this level is unreadable.
pub(in crate::view) fn joins(
    source: &RowSource,
    stored: &StoredView,
    mut commits: Commits<'_>,
    message: impl Fn(&RowSource) -> String,
) -> Joins {
    // Both are stacks: the columns of the outermost list come off first.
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
    let [mut lists, mut checks] = [(lists, true), (checks, false)].map(|(columns, is_list)| {
        let carry = |(index, column): (usize, &TableColumn)| {
            let name = format!("{}{index}_{}", if is_list { "c" } else { "k" }, hash_in(&column.name));
            let sql = format!("s.{}", column.name);
            Joined { sql: if is_list { commits.carry_list(&name, sql) } else { commits.carry(&name, sql) }, name }
        };
        Vec::from_iter(columns.into_iter().enumerate().map(carry))
    });
    let pop = |stack: &mut Vec<Joined>| stack.pop().map(|column| column.sql).unwrap_or_default();

    let (mut rows, mut positions) = (commits.sql(), source.position_columns().into_iter());
    let mut shown = Vec::from_iter(source.table_columns().iter().map(|column| column.name.to_owned()));
    for (depth, level) in source.levels().iter().enumerate() {
        let name = |column: &Joined| format!("{}_{depth}", column.name);
        let others = |lists: &[Joined]| Vec::from_iter(lists.iter().map(|column| (column.sql.clone(), name(column))));
        let arrays = if let (Origin::Event(event), None) = (level.origin, level.parent()) {
            let (names, revisions) = (pop(&mut lists), pop(&mut lists));
            let own = |array: &str| render(|out| write_filtered(out, array, &names, event, ""));
            let system = [(own(&format!("arrayEnumerate({names})")), "sequence"), (own(&revisions), "revision")];
            [others(&lists), system.map(|(array, name)| (array, name.to_owned())).into()].concat()
        } else {
            let position = identifier(&positions.next().unwrap_or_default().0);
            shown.push(position.clone());
            // The server leaves out the arrays that a query does not read, so each array has the check.
            let throw = format!("throwIf({}, {})", pop(&mut checks), literal(&message(level)));
            let arrays = [(pop(&mut lists), position)].into_iter().chain(others(&lists));
            arrays.map(|(array, name)| (format!("identity(({array}, {throw})).1"), name)).collect()
        };
        let system = shown.iter().map(|name| match name.as_str() {
            "event_revision" if depth == 0 => "toLowCardinality(revision) AS event_revision".to_owned(),
            _ => name.clone(),
        });
        let handed_on = checks.iter().map(|check| format!("{} AS {}", check.sql, name(check)));
        let columns = list(system.chain(lists.iter().map(name)).chain(handed_on));
        let arrays = list(arrays.iter().map(|(array, name)| format!("{array} AS {name}")));
        rows = format!("(SELECT {columns} FROM {rows} ARRAY JOIN {arrays}) AS s");
        lists.iter_mut().chain(&mut checks).for_each(|column| column.sql = format!("s.{}", name(column)));
    }
    let [values, checks] = [lists, checks].map(|columns| Vec::from_iter(columns.into_iter().map(|column| column.sql)));
    Joins { rows, values, checks }
}
