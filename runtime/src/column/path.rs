//! The arguments that lead one of ClickHouse's JSON functions to a value.

use super::node::Node;
use crate::model::shape::Wrapper;
use crate::sql::writer::{SqlWriter, render};

#[derive(Clone, Copy)]
pub(crate) struct Path<'a> {
    /// The SQL for the JSON text.
    pub(super) json: &'a str,
    pub(super) keys: Keys<'a>,
    pub(super) wrapper: Wrapper,
}

#[derive(Clone, Copy)]
pub(super) enum Keys<'a> {
    /// The keys from the start of the node's scope down to the node.
    ToNode(&'a [Node], usize),
    Given(&'a [String]),
    /// `json` is no JSON text, but the value as [one parse](super::state_parse) has given it.
    Parsed,
}

impl<'a> Path<'a> {
    /// The path to a node's own value, outside any wrapper.
    pub(crate) const fn to_node(json: &'a str, nodes: &'a [Node], index: usize) -> Self {
        Self { json, keys: Keys::ToNode(nodes, index), wrapper: Wrapper::None }
    }

    pub(crate) fn arguments(&self) -> String {
        render(|out| self.write(out))
    }

    /// The SQL for the kind of the value, which is `'Null'` where there is no value.
    pub(super) fn json_type(&self) -> String {
        format!("JSONType({})", self.arguments())
    }

    /// The SQL for the value as this type, whose name needs no escapes.
    pub(super) fn extracted(&self, ty: &str) -> String {
        format!("JSONExtract({}, '{ty}')", self.arguments())
    }

    pub(super) const fn write(&self, out: &mut SqlWriter<'_>) {
        match self.keys {
            Keys::ToNode(nodes, index) => write_to_node(out, nodes, index, self.json),
            Keys::Parsed => out.text(self.json),
            Keys::Given(mut keys) => {
                out.text(self.json);
                while let [key, rest @ ..] = keys {
                    out.text(", ");
                    out.literal(key.as_str());
                    keys = rest;
                }
            }
        }
        match self.wrapper {
            Wrapper::None => {}
            // ClickHouse's JSON functions also take an index into an object, so `1` selects the only member.
            Wrapper::AnyKey => out.text(", 1"),
            Wrapper::Key(key) => {
                out.text(", ");
                out.literal(key);
            }
        }
    }
}

/// Writes the JSON text and the keys that lead to a node. Where a key has aliases, the SQL takes the first of those
/// names that the row has.
const fn write_to_node(out: &mut SqlWriter<'_>, nodes: &[Node], index: usize, json: &str) {
    let node = &nodes[index];
    if node.scope == index {
        return out.text(json);
    }
    write_to_node(out, nodes, node.parent, json);
    let Some((mut key, mut aliases)) = node.key else { return };
    out.text(", ");
    if node.is_position {
        return out.text(key);
    }
    let mut open_ifs = 0;
    while let [alias, rest @ ..] = aliases {
        out.text("if(JSONHas(");
        write_to_node(out, nodes, node.parent, json);
        out.text(", ");
        out.literal(key);
        out.text("), ");
        out.literal(key);
        out.text(", ");
        (key, aliases) = (alias, rest);
        open_ifs += 1;
    }
    out.literal(key);
    while open_ifs > 0 {
        out.text(")");
        open_ifs -= 1;
    }
}
