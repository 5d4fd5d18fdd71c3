//! The members of a state or an event type as a flat array, with one node for each place in the JSON.
//!
//! Each node belongs to a scope. A scope is the JSON that one row of a view is read from: the state, an event, or an
//! element of a `rows` field. Each scope has its own column names, and its JSON paths start at its first node.

use std::iter::successors;

use crate::model::shape::{DefaultJson, Form, Wrapper};
use crate::model::ty::{ColumnType, Container};
use crate::sql::writer::{SqlWriter, render};

/// The index of the state itself. As a value of [`Node::next`] or [`Node::prefix`], it means "none".
pub(crate) const ROOT: usize = 0;

#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub(crate) parent: usize,
    /// The index after this node's last descendant. A node's descendants follow it directly in the array.
    pub(crate) end: usize,
    /// The index of the first node of this node's scope.
    pub(crate) scope: usize,
    /// The key that leads here from the parent. Without a key, this node and its parent are the same JSON value.
    pub(crate) key: Option<Names>,
    /// Whether the key is a position in a JSON list.
    pub(crate) is_position: bool,
    pub(crate) wrapper: Wrapper,
    /// For a variant with a tag: the tag's key in the parent, and the values that select this variant.
    pub(crate) tag: Option<(&'static str, Names)>,
    /// The nearest expanded ancestor, whose name comes before this node's.
    pub(crate) prefix: usize,
    pub(crate) name: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) column: Option<(ColumnType, Form)>,
    /// The next node that fills the same column or view, in another variant.
    pub(crate) next: usize,
    /// Whether an earlier node fills the same column or view.
    pub(crate) shared: bool,
    pub(crate) content: Content,
    /// Serde may leave the key out or, for a flattened `Option`, all the keys below.
    pub(crate) optional: bool,
    /// Whether the field's own type or attributes allow `null` and a missing key. A column can be Nullable without
    /// that, as every column of an event is.
    pub(crate) accepts_null: bool,
    pub(crate) default: Option<DefaultJson>,
    /// Whether `#[sink(as = ..)]` describes this node or one of its ancestors.
    pub(crate) declared: bool,
    /// Whether a decimal's digits past its scale may be cut.
    pub(crate) truncates: bool,
    /// Whether a function reads this node or one of its ancestors.
    pub(crate) has_own_reader: bool,
    /// Whether a row that lacks the key has no known value, as a function reads the field or a value around it.
    pub(crate) needs_key: bool,
    /// For an enum, the variant that serde reads for every unknown name.
    pub(crate) other: Option<&'static str>,
}

/// Where a column's value is in the JSON.
#[derive(Clone)]
pub(crate) enum Source {
    /// `first` is the first of the nodes that fill the column. There is one node for each enum variant that has the
    /// column.
    Derived { nodes: &'static [Node], first: usize },
    /// The keys that lead to the value.
    Keys(Vec<String>),
}

/// A key or a variant's name, and its aliases.
pub(crate) type Names = (&'static str, &'static [&'static str]);

/// What a node's children are.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    /// The node has no children: whatever is inside its JSON is unknown.
    Value,
    Fields,
    Variants,
    UntaggedVariants,
    /// One child, which starts the scope of each element.
    Rows(Container),
    /// Each child starts the scope of one event.
    Events,
}

impl Node {
    pub(crate) const BLANK: Self = Self {
        parent: ROOT,
        end: ROOT,
        scope: ROOT,
        key: None,
        is_position: false,
        wrapper: Wrapper::None,
        doc: "",
        tag: None,
        prefix: ROOT,
        name: "",
        column: None,
        next: ROOT,
        shared: false,
        content: Content::Value,
        optional: false,
        accepts_null: false,
        default: None,
        declared: false,
        truncates: false,
        has_own_reader: false,
        needs_key: false,
        other: None,
    };

    /// The collection that a `column` or `rows` field reads.
    #[inline]
    pub(crate) fn container(&self) -> Container {
        match (self.content, self.column) {
            (Content::Rows(container), _) => container,
            (_, Some((ty, _))) => ty.container,
            _ => Container::None,
        }
    }

    /// Whether serde fails to read JSON that lacks the key.
    pub(crate) fn is_required(&self) -> bool {
        !self.accepts_null && !self.optional && self.default.is_none()
    }

    /// Whether a view checks this node in every row, and accepts only what serde would read. A commit must then be as
    /// strict. The state's own columns need no such check in a row that has today's fingerprint.
    #[inline]
    pub(crate) fn is_strict(&self) -> bool {
        self.scope != ROOT && !self.declared
    }

    /// Whether a view reads the node's value, or anything inside that value.
    pub(crate) fn is_read(&self) -> bool {
        self.column.is_some() || !matches!(self.content, Content::Value)
    }

    pub(crate) fn reads_zero_if_missing(&self) -> bool {
        self.column.is_some_and(|(ty, _)| ty.reads_zero_if_missing())
    }
}

/// Writes a node's name, prefixed with the names of its expanded ancestors.
pub(crate) const fn write_name(out: &mut SqlWriter<'_>, nodes: &[Node], index: usize) {
    let node = &nodes[index];
    if node.prefix != ROOT {
        write_name(out, nodes, node.prefix);
        out.text("_");
    }
    out.text(node.name);
}

/// The deepest node that contains both `a` and `b`.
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

/// A node's name, prefixed with the names of its expanded ancestors.
pub(crate) fn name(nodes: &[Node], index: usize) -> String {
    render(|out| write_name(out, nodes, index))
}

/// The indices of a node's children.
#[inline]
pub(crate) fn children(nodes: &[Node], index: usize) -> impl Iterator<Item = usize> {
    let within = move |child: usize| (child < nodes[index].end).then_some(child);
    successors(within(index + 1), move |&child| within(nodes[child].end))
}

/// The first node of a column or a `rows` field, and then the nodes of that name in other variants.
pub(crate) fn in_each_variant(nodes: &[Node], first: usize) -> impl Iterator<Item = usize> {
    successors(Some(first), |&index| Some(nodes[index].next).filter(|&next| next != ROOT))
}

/// The nodes with a key that lead from the start of a scope to this node, if only the fields of structs are on the way.
pub(crate) fn plain_path(nodes: &[Node], index: usize) -> Option<Vec<&Node>> {
    let outwards = successors(Some(index), |&at| (nodes[at].scope != at).then_some(nodes[at].parent));
    let mut path = Vec::from_iter(outwards.map(|at| &nodes[at]));
    let is_plain = nodes[index].next == ROOT
        && path.iter().all(|node| !node.is_position && matches!(node.wrapper, Wrapper::None))
        && path[1..].iter().all(|node| matches!(node.content, Content::Fields));
    path.retain(|node| node.key.is_some());
    path.reverse();
    is_plain.then_some(path)
}

/// Whether these are the nodes of an event type.
pub(crate) const fn are_events(nodes: &[Node]) -> bool {
    matches!(nodes[ROOT].content, Content::Events)
}

/// If this scope is an element of a `rows` field, the index of that field and its kind of collection.
pub(crate) const fn rows_field(nodes: &[Node], scope: usize) -> Option<(usize, Container)> {
    let parent = nodes[scope].parent;
    match nodes[parent].content {
        Content::Rows(container) if scope != ROOT => Some((parent, container)),
        _ => None,
    }
}

/// Whether the node starts a scope that has a view. Every scope has a view, except the scopes under a `rows` field that
/// shares the view of an earlier variant's field.
pub(crate) const fn starts_view(nodes: &[Node], index: usize) -> bool {
    nodes[index].scope == index
        && match rows_field(nodes, index) {
            Some((field, _)) => !nodes[field].shared && starts_view(nodes, nodes[field].scope),
            None => true,
        }
}

/// The SQL for the JSON text that a scope's columns read. It has the table's alias `s`, because a user's column named
/// `state`, `item` or `payload` would otherwise shadow it.
pub(crate) const fn json_column(nodes: &[Node], scope: usize) -> &'static str {
    match scope {
        ROOT => "s.state",
        _ if rows_field(nodes, scope).is_some() => "s.item",
        _ => "s.payload",
    }
}
