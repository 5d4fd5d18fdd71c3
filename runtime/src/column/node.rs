//! A state's members, laid out flat: one node for each place in its JSON.

use std::iter::successors;

use crate::model::shape::Form;
use crate::model::ty::ColumnType;
use crate::sql::writer::{SqlWriter, render};

/// The index of the state itself. As a value of [`Node::next`] or [`Node::prefix`], it means "none".
pub(crate) const ROOT: usize = 0;

#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub(crate) parent: usize,
    /// The index after its last descendant. Its descendants follow it directly.
    pub(crate) end: usize,
    /// The key that leads here from the parent. Without one, both are the same JSON value.
    pub(crate) key: Option<Names>,
    /// For a variant with a tag: the tag's key in the parent, and the values that select this variant.
    pub(crate) tag: Option<(&'static str, Names)>,
    /// The nearest expanded ancestor, whose name comes before this node's.
    pub(crate) prefix: usize,
    pub(crate) name: &'static str,
    pub(crate) column: Option<(ColumnType, Form)>,
    /// The next node that fills the same column, in another variant.
    pub(crate) next: usize,
    /// An earlier node fills the same column.
    pub(crate) shared: bool,
    pub(crate) content: Content,
    /// Serde may leave the key out or, for a flattened `Option`, all the keys below.
    pub(crate) optional: bool,
    /// `as` describes it, or something around it.
    pub(crate) declared: bool,
}

/// Where a column's value is in the JSON.
#[derive(Clone)]
pub(crate) enum Source {
    /// The first of the nodes that fill the column: there is one for each enum variant that has it.
    Derived { nodes: &'static [Node], first: usize },
    /// The keys that lead to the value.
    Keys(Vec<String>),
}

/// A key or a variant's name, and its aliases.
pub(crate) type Names = (&'static str, &'static [&'static str]);

/// What a node's children are.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    /// It has none: whatever is inside is unknown.
    Value,
    Fields,
    Variants,
    UntaggedVariants,
}

impl Node {
    pub(crate) const BLANK: Self = Self {
        parent: ROOT,
        end: ROOT,
        key: None,
        tag: None,
        prefix: ROOT,
        name: "",
        column: None,
        next: ROOT,
        shared: false,
        content: Content::Value,
        optional: false,
        declared: false,
    };
}

/// Writes a node's name, after those of its expanded ancestors.
pub(crate) const fn write_name(out: &mut SqlWriter<'_>, nodes: &[Node], index: usize) {
    let node = &nodes[index];
    if node.prefix != ROOT {
        write_name(out, nodes, node.prefix);
        out.text("_");
    }
    out.text(node.name);
}

/// The deepest node that contains both.
pub(crate) const fn common_ancestor(nodes: &[Node], mut a: usize, mut b: usize) -> usize {
    while a != b {
        if a > b {
            a = nodes[a].parent;
        } else {
            b = nodes[b].parent;
        }
    }
    a
}

/// A node's name, after those of its expanded ancestors.
pub(crate) fn name(nodes: &[Node], index: usize) -> String {
    render(|out| write_name(out, nodes, index))
}

/// The indices of a node's children.
#[inline]
pub(crate) fn children(nodes: &[Node], index: usize) -> impl Iterator<Item = usize> {
    let within = move |child: usize| (child < nodes[index].end).then_some(child);
    successors(within(index + 1), move |&child| within(nodes[child].end))
}
