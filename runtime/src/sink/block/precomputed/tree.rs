//! Gathers what the walk finds in an insert's states, or in its events of one name.

use super::items::Items;
use super::values::Values;
use crate::column::node::{Content, Node, plain_path};
use crate::commit::check::walk::{Absence, Field, Finding, walk};

/// The values of every column and `rows` field at or below one node.
pub(super) struct Tree {
    nodes: &'static [Node],
    /// The index of that node. The lists below start there.
    root: usize,
    /// For each node, its values. They are `None` if the JSON of any item has an unusual form there.
    values: Vec<Option<Values>>,
    /// For each node that starts a scope, how many items the scope has had.
    item_counts: Vec<usize>,
    /// The [offsets](Items::offsets) of the root's items.
    pub(super) offsets: Vec<u8>,
}

impl Tree {
    /// Walks each item once. `is_wanted` says which nodes' values to keep.
    pub(super) fn of(nodes: &'static [Node], root: usize, items: Items<'_>, is_wanted: impl Fn(usize) -> bool) -> Self {
        let indices = root..nodes[root].end;
        let has_values = |index: usize| is_wanted(index) && plain_path(nodes, index).is_some();
        let values = indices.clone().map(|index| has_values(index).then(|| Values::of(&nodes[index]))).collect();
        let mut tree = Self { nodes, root, values, item_counts: vec![0; indices.len()], offsets: items.offsets };
        for json in items.json {
            tree.item_counts[0] += 1;
            walk(nodes, root, json, |finding| tree.note(finding));
        }
        indices.for_each(|index| tree.update(index, |values, items| values.complete(items)));
        tree
    }

    /// The values of a column or a `rows` field, if they have the usual form in every item.
    pub(super) fn values(&self, node: usize) -> Option<&Values> {
        self.values[node - self.root].as_ref()
    }

    #[inline]
    fn note(&mut self, finding: Finding<'_>) {
        match finding {
            Finding::Value { node, value, .. } => self.update(node, |values, items| values.push(items - 1, value?)),
            Finding::Element { node, key } => {
                self.update(node, |values, items| values.push_element(items - 1, key.as_deref()));
                if matches!(self.nodes[node].content, Content::Rows(_)) {
                    self.item_counts[node + 1 - self.root] += 1;
                }
            }
            Finding::Unusual { node } | Finding::Missing { node, absence: Absence::Misplaced } => self.give_up(node),
            // Raw JSON can have a key twice, and the server reads the first.
            Finding::Member { field: Field::Unknown | Field::Possible, key, .. } => {
                let (nodes, indices) = (self.nodes, self.root..self.nodes[self.root].end);
                let namesakes = indices.filter(|&node| nodes[node].key.is_some_and(|(name, _)| name == key));
                namesakes.for_each(|node| self.give_up(node));
            }
            Finding::Missing { .. } | Finding::Member { .. } | Finding::NotAnObject { .. } => {}
        }
    }

    /// `change` gets the node's values, and how many items the node's scope has had.
    #[inline]
    fn update(&mut self, node: usize, change: impl FnOnce(&mut Values, usize) -> Option<()>) {
        let items = self.item_counts[self.nodes[node].scope - self.root];
        self.values[node - self.root].take_if(|values| change(values, items).is_none());
    }

    /// Leaves the columns at and below this node to the server.
    fn give_up(&mut self, node: usize) {
        self.values[node - self.root..self.nodes[node].end - self.root].fill_with(|| None);
    }
}
