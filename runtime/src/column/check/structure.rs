//! Follows the keys and variants that lead to a column, and says at each step what serde makes of a stored row.
//!
//! Each step of the walk takes a node, and returns the SQL for whether the column can read the row from that node down.
//! The steps call each other from the scope's first node to the column's own: `value`, then `field` for each field of a
//! struct on the way, then `value` for that field, and so on. [`enums`](super::enums) has the steps for variants.

use std::iter::successors;

use super::default::{DefaultRow, default_row};
use super::floats::MarkedCopy;
use super::payload::Payload;
use super::value::Leaf;
use crate::column::node::{Content, Node, ROOT, children, in_each_variant};
use crate::column::path::Path;
use crate::model::shape::Form;
use crate::model::ty::{ColumnType, Container, Scalar};
use crate::sql::condition::{FALSE, TRUE, all, any, only_if, unless};
use crate::sql::writer::literal;

/// The SQL for what a view knows about the row that it reads.
#[derive(Clone, Copy)]
pub(crate) struct StoredRow<'a> {
    /// The JSON text.
    pub(crate) json: &'a str,
    pub(crate) marked: &'a MarkedCopy,
    /// In an event, whether the JSON [has only known keys](super::known_keys). Elsewhere it is [`FALSE`].
    pub(crate) has_known_keys: &'a str,
    /// Set if the JSON is an event's payload.
    pub(crate) payload: Option<Payload<'a>>,
    pub(crate) missing_keys: MissingKeys,
}

/// What a key means that a row lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MissingKeys {
    /// NULL, a default or an error, as serde would have it.
    AsInSerde,
    /// A fold made the row, and today's fold may give the key any value. Only `skip_serializing_if` leaves a key out.
    Unknown,
    /// The same, in a new view whose rows are not refolded yet. No key can be taken as left out then.
    UnknownUntilRefolded,
}

/// How a column or a `rows` field reads a stored row.
pub(super) struct Reading {
    /// Whether the column's expression, or one of the defaults, gives what serde would read.
    pub(super) is_readable: String,
    pub(super) defaults: Vec<Fallback>,
}

/// A default, for the rows that lack a key.
pub(super) struct Fallback {
    pub(super) condition: String,
    /// The SQL for the JSON text that the column reads in place of the row's.
    pub(super) json: String,
}

/// `is_blank` says that the column's expression finds no value in the row.
pub(super) fn reading(nodes: &[Node], first: usize, row: StoredRow<'_>, is_blank: &str) -> Reading {
    let targets = Vec::from_iter(in_each_variant(nodes, first));
    let is_empty_event = row.payload.map_or(FALSE.to_owned(), Payload::is_empty);
    let is_empty_event = only_if(
        row.missing_keys == MissingKeys::AsInSerde && !nodes[first].needs_key
            || targets.iter().any(|&at| is_in_option(nodes, at)),
        is_empty_event,
    );
    let within = Within { is_selected: TRUE.to_owned(), is_optional: false, is_empty_event: is_empty_event.clone() };
    let mut walk = Walk { nodes, targets: &targets, row, is_blank, defaults: Some(Vec::new()) };
    let is_readable = any([walk.value(nodes[first].scope, &within), is_empty_event]);
    let mut defaults = walk.defaults.unwrap_or_default();
    let Some(payload) = row.payload else { return Reading { is_readable, defaults } };

    // A column that reads the whole payload as text would otherwise take a bare variant's name for the value.
    let reads_whole_payload = matches!(
        nodes[first],
        Node { key: None, column: Some((ColumnType { scalar: Scalar::String, .. }, Form::Plain)), .. }
    );
    if reads_whole_payload {
        defaults.push(Fallback { condition: payload.is_unit_variant(), json: literal("null") });
    }
    Reading { is_readable: all([is_readable, format!("NOT {}", payload.has_unknown_variant())]), defaults }
}

/// Whether the whole JSON of this node's scope is an `Option`.
fn is_in_option(nodes: &[Node], index: usize) -> bool {
    let outwards = successors(Some(index), |&at| (nodes[at].scope != at).then_some(nodes[at].parent));
    let path = Vec::from_iter(outwards.map(|at| &nodes[at]));
    path.iter().rev().take_while(|node| node.key.is_none()).any(|node| node.accepts_null)
}

pub(super) struct Walk<'a> {
    pub(super) nodes: &'a [Node],
    /// The column's node in each variant.
    targets: &'a [usize],
    pub(super) row: StoredRow<'a>,
    pub(super) is_blank: &'a str,
    /// The defaults that were found so far. It is `None` in the walk of a default's own JSON.
    defaults: Option<Vec<Fallback>>,
}

/// What a node inherits from the nodes around it.
#[derive(Clone)]
pub(super) struct Within {
    /// The condition under which serde reads this part of the type.
    is_selected: String,
    /// Inside a flattened `Option`, which serde reads as `None` if a key is missing.
    pub(super) is_optional: bool,
    /// The condition under which the payload has no content. It is [`FALSE`] except for an event's own fields.
    is_empty_event: String,
}

impl Within {
    /// For a part of the type that serde reads only under this further condition.
    pub(super) fn only_if(&self, condition: &str) -> Self {
        Self { is_selected: all([&self.is_selected, condition]), ..self.clone() }
    }

    fn without_empty_event(&self) -> Self {
        Self { is_empty_event: FALSE.to_owned(), ..self.clone() }
    }
}

impl<'a> Walk<'a> {
    /// Whether the node has a value, and the column can read that value.
    pub(super) fn value(&mut self, index: usize, within: &Within) -> String {
        let inside = self.inside(index, within);
        let is_readable = match self.nodes[index].content {
            _ if self.targets.contains(&index) => self.leaf(index),
            Content::Variants => self.tagged_enum(index, &inside),
            Content::UntaggedVariants => self.untagged_enum(index, &inside),
            _ => self.fields(index, &inside),
        };
        any([is_readable, self.is_accepted_null(index), self.is_absent_enum(index, &inside)])
    }

    /// What this node's children inherit.
    fn inside(&self, index: usize, within: &Within) -> Within {
        let (node, mut inside) = (&self.nodes[index], within.clone());
        let is_flattened_option = node.optional && node.accepts_null && node.key.is_none();
        if is_flattened_option {
            inside = Within { is_optional: true, ..inside.only_if(&self.has_required_keys(index)) };
        }
        match (node.key, node.content) {
            // An empty payload has no inner object that could lack a key.
            (Some(_), _) => inside.without_empty_event(),
            // These are the event's own fields, all of which an empty payload lacks.
            (None, Content::Fields) if !node.accepts_null => inside,
            _ if within.is_empty_event == FALSE => inside,
            // An empty payload is `None` for an `Option`, so serde reads nothing inside.
            _ => inside.without_empty_event().only_if(&format!("NOT {}", within.is_empty_event)),
        }
    }

    /// Whether the node is `null`, and may be.
    fn is_accepted_null(&self, index: usize) -> String {
        let node = &self.nodes[index];
        // A function behind `as` may write `null` for any field, and a commit accepts that for a Nullable column.
        let is_nullable = self.nodes[self.targets[0]].column.is_none_or(|(ty, _)| !ty.reads_zero_if_missing());
        let is_null = format!("JSONExtractRaw({}) = 'null'", self.path(index).arguments());
        only_if(node.accepts_null || node.declared && is_nullable, is_null)
    }

    /// Whether the node's own JSON is of the kind that its column or its `rows` view reads.
    pub(super) fn leaf(&self, index: usize) -> String {
        let node = &self.nodes[index];
        let Some((ty, form)) = node.column else {
            let kind = if node.container() == Container::Map { "Object" } else { "Array" };
            return format!("{} = '{kind}'", self.path(index).json_type());
        };
        let (path, ty) =
            (Path { wrapper: node.wrapper, ..self.path(index) }, ColumnType { low_cardinality: false, ..ty });
        Leaf { path, ty, form, is_declared: node.declared, marked: self.row.marked }.holds()
    }

    /// Whether the column can read through any field of this struct.
    fn fields(&mut self, index: usize, within: &Within) -> String {
        let on_the_way = Vec::from_iter(children(self.nodes, index).filter(|&child| self.leads_to_column(child)));
        any(on_the_way.into_iter().map(|child| self.field(child, within)))
    }

    /// Whether the column can read a struct's field, be it there or not.
    fn field(&mut self, index: usize, within: &Within) -> String {
        let node = &self.nodes[index];
        let is_readable = self.value(index, within);
        if node.key.is_none() {
            return is_readable;
        }
        let kind = if node.is_position { "Array" } else { "Object" };
        let has_parent = format!("{} = '{kind}'", self.path(node.parent).json_type());
        let is_missing =
            all([format!("NOT JSONHas({})", self.path(index).arguments()), any([&has_parent, &within.is_empty_event])]);
        let may_be_missing = self.if_missing(index, &is_missing, within);
        // A position would also select a member of an object.
        any([all([is_readable, unless(!node.is_position, has_parent)]), all([is_missing, may_be_missing])])
    }

    /// Whether the column can read a row that lacks the field.
    fn if_missing(&mut self, index: usize, is_missing: &str, within: &Within) -> String {
        let node = &self.nodes[index];
        if self.row.missing_keys != MissingKeys::AsInSerde || node.needs_key {
            return self.if_left_out(node.optional || within.is_optional);
        }
        let target = self.targets.iter().find(|target| (index..node.end).contains(target));
        let default = target.filter(|_| self.defaults.is_some()).map(|&target| default_row(self.nodes, index, target));
        let reads_default = match default {
            // No SQL can give such a default. The row is readable only if serde reads an `Option` around it as `None`.
            Some(DefaultRow::Varies) => return only_if(within.is_optional, format!("NOT {}", within.is_selected)),
            Some(DefaultRow::Unknown) | None => FALSE.to_owned(),
            Some(DefaultRow::Fixed(json)) => self.fall_back(index, &literal(&json), is_missing, within),
        };
        let was_added_later = only_if(node.default.is_none(), self.row.has_known_keys);
        unless(node.accepts_null || node.optional || within.is_optional, any([reads_default, was_added_later]))
    }

    /// Whether a row may lack a key whose absence has no known meaning, given whether today's type can leave that key
    /// out. A state's own column checks only the rows of other types. For a `rows` field, an element or an event,
    /// nothing tells the types apart, so a fold's rows count as today's only once a refold has ended.
    pub(super) fn if_left_out(&self, can_be_left_out: bool) -> String {
        let column = &self.nodes[self.targets[0]];
        let is_todays = self.row.missing_keys != MissingKeys::UnknownUntilRefolded
            && (column.scope != ROOT || column.column.is_none());
        only_if(can_be_left_out && is_todays, TRUE)
    }

    /// Records a field's default, and says whether the column can read the default's own JSON.
    fn fall_back(&mut self, index: usize, json: &str, is_missing: &str, within: &Within) -> String {
        let fallback = Fallback { condition: all([is_missing, &within.is_selected]), json: json.to_owned() };
        self.defaults.get_or_insert_default().push(fallback);
        let row = StoredRow { json, marked: &MarkedCopy::of(json), has_known_keys: FALSE, payload: None, ..self.row };
        Walk { row, is_blank: TRUE, defaults: None, ..*self }.value(index, &within.without_empty_event())
    }

    /// Whether the keys show that the row has this struct, which has no key or tag of its own.
    pub(super) fn has_required_keys(&self, index: usize) -> String {
        let required = self.required_keys(index);
        only_if(!required.is_empty(), all(required))
    }

    /// For each required key of a struct, whether the row has that key.
    pub(super) fn required_keys(&self, index: usize) -> Vec<String> {
        let nodes = self.nodes;
        let required = children(nodes, index).filter(|&child| nodes[child].is_read() && nodes[child].is_required());
        Vec::from_iter(required.flat_map(|child| match (nodes[child].key, nodes[child].content) {
            (Some(_), _) => vec![format!("JSONHas({})", self.path(child).arguments())],
            (None, Content::Fields) => self.required_keys(child),
            (None, _) => Vec::new(),
        }))
    }

    /// Whether the column is at or below this node.
    pub(super) fn leads_to_column(&self, index: usize) -> bool {
        self.targets.iter().any(|target| (index..self.nodes[index].end).contains(target))
    }

    pub(super) fn path(&self, index: usize) -> Path<'a> {
        Path::to_node(self.row.json, self.nodes, index)
    }
}
