//! Relates the keys that today's columns read to the expressions in an earlier snapshot.

use std::iter::successors;

use crate::column::flat_column::FlatColumn;
use crate::column::node::{Node, Source, are_events};
use crate::sql::writer::literal;

/// What the column makes of an old row that lacks its key. `old` are the expressions of the view's earlier columns.
pub(super) fn effect_of_missing_key(column: &FlatColumn, old: &[&str]) -> &'static str {
    let Source::Derived { nodes, first } = column.source else { return "FAILS" };
    let blank = if column.ty().is_array() || column.ty().is_map() { "reads as empty" } else { "reads NULL" };
    // Old rows lack the outermost key that no earlier column reads.
    let is_new = |(_, path): &(&Node, String)| !old.iter().any(|expression| has_path(expression, path));
    match keys(column).into_iter().find(is_new).map_or(&nodes[first], |(node, _)| node) {
        Node { default: Some(_), .. } => "reads its default",
        node if !node.is_required() => blank,
        _ if are_events(nodes) => "reads NULL, or FAILS if the event has a key that its type does not know,",
        _ => "FAILS",
    }
}

/// Whether an earlier column's expression reads the key that this column reads.
pub(super) fn has_same_key(column: &FlatColumn, expression: &str) -> bool {
    keys(column).last().is_some_and(|(_, path)| has_path(expression, path))
}

/// Each node with a key on the way to the column, outermost first, and the arguments that lead a JSON function there.
fn keys(column: &FlatColumn) -> Vec<(&'static Node, String)> {
    let Source::Derived { nodes, first } = column.source else { return Vec::new() };
    let outwards = successors(Some(first), |&index| (nodes[index].scope != index).then(|| nodes[index].parent));
    let mut path = column.json_column().to_owned();
    let keyed = Vec::from_iter(outwards).into_iter().rev().filter_map(|index| {
        let (node, (key, _)) = (&nodes[index], nodes[index].key?);
        path = format!("{path}, {}", if node.is_position { key.to_owned() } else { literal(key) });
        Some((node, path.clone()))
    });
    keyed.collect()
}

fn has_path(expression: &str, path: &str) -> bool {
    expression.match_indices(path).any(|(at, _)| expression[at + path.len()..].starts_with([',', ')']))
}
