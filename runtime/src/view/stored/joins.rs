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

/// A stored column on its way through the subqueries. Each subquery takes one level of arrays off.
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
    // The order of a stack: the columns of the outermost list come off first.
    let levels = stored.levels.iter().rev().flat_map(|level| match level {
        StoredLevel::Events { names, revisions } => [revisions, names],
        StoredLevel::Elements { is_unreadable, positions } => [positions, is_unreadable],
    });
    let carry = |(index, column): (usize, &TableColumn)| {
        let name = format!("c{index}_{}", hash_in(&column.name));
        Joined { sql: commits.carry_list(&name, format!("s.{}", column.name)), name }
    };
    let mut joined = Vec::from_iter(stored.values.iter().chain(&stored.checks).chain(levels).enumerate().map(carry));

    let (mut rows, mut positions) = (commits.sql(), source.position_columns().into_iter());
    let mut shown = Vec::from_iter(source.table_columns().iter().map(|column| column.name.to_owned()));
    for (depth, level) in source.levels().iter().enumerate() {
        let [first, second] = [(); 2].map(|()| joined.pop().map(|column| column.sql).unwrap_or_default());
        let mut arrays = Vec::from_iter(joined.iter().map(|column| column.sql.clone()));
        let mut names = Vec::from_iter(joined.iter().map(|column| format!("{}_{depth}", column.name)));
        if let (Origin::Event(event), None) = (level.origin, level.parent()) {
            let own = |array: &str| render(|out| write_filtered(out, array, &first, event, ""));
            arrays.extend([own(&format!("arrayEnumerate({first})")), own(&second)]);
            names.extend(["sequence", "revision"].map(str::to_owned));
        } else {
            let position = identifier(&positions.next().unwrap_or_default().0);
            arrays.insert(0, second);
            names.insert(0, position.clone());
            shown.push(position);
            // The server leaves out the arrays that a query does not read, so each array has the check.
            let throw = format!("throwIf({first}, {})", literal(&message(level)));
            arrays.iter_mut().for_each(|array| *array = format!("identity(({array}, {throw})).1"));
        }
        let system = shown.iter().map(|name| match name.as_str() {
            "event_revision" if depth == 0 => "toLowCardinality(revision) AS event_revision".to_owned(),
            _ => name.clone(),
        });
        let columns = list(system.chain(joined.iter().map(|column| format!("{}_{depth}", column.name))));
        let arrays = list(arrays.iter().zip(names).map(|(array, name)| format!("{array} AS {name}")));
        rows = format!("(SELECT {columns} FROM {rows} ARRAY JOIN {arrays}) AS s");
        joined.iter_mut().for_each(|column| column.sql = format!("s.{}_{depth}", column.name));
    }
    let mut values = Vec::from_iter(joined.into_iter().map(|column| column.sql));
    Joins { rows, checks: values.split_off(stored.values.len()), values }
}
