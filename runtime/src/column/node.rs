//! A state's members, laid out flat: one node for each place in its JSON.

use crate::model::shape::Form;
use crate::model::ty::ColumnType;
use crate::sql::writer::SqlWriter;

/// The index of the state itself. No node links to it as a sibling, so it also ends lists.
pub(crate) const ROOT: usize = 0;

#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub(crate) parent: usize,
    /// The key that leads here from the parent. Without one, both are the same JSON value.
    pub(crate) key: Option<Names>,
    /// For a variant: the key in the parent that names it, and its names.
    pub(crate) guard: Option<(&'static str, Names)>,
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
        key: None,
        guard: None,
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

/// The nearest node that holds both.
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
