//! Finds a column's value in parsed JSON, as its SQL does on the server.

use std::iter::successors;

use serde_json::Value;

use crate::column::flat_column::FlatColumn;
use crate::column::node::{Names, Node, ROOT, Source};

/// What the JSON has at a node.
pub(crate) enum Found<'a> {
    Value(&'a Value),
    /// The key is absent from an object that is there.
    Missing,
    /// The node lies in another variant, or under a `None`.
    Elsewhere,
}

/// Each node that fills a derived column, with the list that it is an index into.
pub(crate) fn nodes_of(column: &FlatColumn) -> impl Iterator<Item = (&'static [Node], usize)> + Clone {
    let first = match column.source {
        Source::Derived { nodes, first } => Some((nodes, first)),
        Source::Keys(_) => None,
    };
    successors(first, |&(nodes, index)| (nodes[index].next != ROOT).then_some((nodes, nodes[index].next)))
}

pub(crate) fn spellings((name, aliases): Names) -> impl Iterator<Item = &'static str> {
    [name].into_iter().chain(aliases.iter().copied())
}

pub(crate) fn locate<'a>(nodes: &[Node], index: usize, json: &'a Value) -> Found<'a> {
    if index == ROOT {
        return Found::Value(json);
    }
    let node = &nodes[index];
    let around = match locate(nodes, node.parent, json) {
        Found::Value(Value::Null) if node.parent != ROOT => return Found::Elsewhere,
        Found::Value(around) => around,
        Found::Missing if node.key.is_none() && !nodes[node.parent].optional => return Found::Missing,
        Found::Missing | Found::Elsewhere => return Found::Elsewhere,
    };
    if node.tag.is_some_and(|(tag, names)| !spellings(names).any(|name| around[tag] == name)) {
        return Found::Elsewhere;
    }
    match node.key {
        Some(names) => spellings(names).find_map(|key| around.get(key)).map_or(Found::Missing, Found::Value),
        None => Found::Value(around),
    }
}
