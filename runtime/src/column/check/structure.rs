//! Follows the keys and variants that lead to a column, and says at each step what serde makes of a stored row.

use super::default::{DefaultRow, default_row};
use super::floats::MarkedCopy;
use super::payload::Payload;
use super::value::{Leaf, is_one_of};
use crate::column::node::{Content, Node, children, in_each_variant};
use crate::column::path::Path;
use crate::column::scalar::JsonValue;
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
    let within = Within { selection: TRUE.to_owned(), is_optional: false, is_empty_event: is_empty_event.clone() };
    let mut walk = Walk { nodes, targets: &targets, row, is_blank, defaults: Some(Vec::new()) };
    let is_readable = any([walk.value(nodes[first].scope, &within), is_empty_event]);
    let mut defaults = walk.defaults.unwrap_or_default();
    let Some(payload) = row.payload else { return Reading { is_readable, defaults } };

    if matches!(
        nodes[first],
        Node { key: None, column: Some((ColumnType { scalar: Scalar::String, .. }, Form::Plain)), .. }
    ) {
        defaults.push(Fallback { condition: payload.is_unit_variant(), json: literal("null") });
    }
    Reading { is_readable: all([is_readable, format!("NOT {}", payload.has_unknown_variant())]), defaults }
}

struct Walk<'a> {
    nodes: &'a [Node],
    /// The column's node in each variant.
    targets: &'a [usize],
    row: StoredRow<'a>,
    is_blank: &'a str,
    /// The defaults that were found so far. It is `None` in the walk of a default's own JSON.
    defaults: Option<Vec<Fallback>>,
}

/// What a node inherits from the nodes around it.
#[derive(Clone)]
struct Within {
    /// The condition under which serde reads this part of the type.
    selection: String,
    /// Inside a flattened `Option`, which serde reads as `None` if a key is missing.
    is_optional: bool,
    /// The condition under which the payload has no content. It is [`FALSE`] except for an event's own fields.
    is_empty_event: String,
}

impl Within {
    fn and(&self, condition: &str) -> Self {
        Self { selection: all([&self.selection, condition]), ..self.clone() }
    }
}

impl<'a> Walk<'a> {
    /// Whether the node has a value, and the column can read that value.
    fn value(&mut self, index: usize, within: &Within) -> String {
        let node = &self.nodes[index];
        let is_flattened_option = node.optional && node.accepts_null && node.key.is_none();
        let mut inside = within.and(&unless(!is_flattened_option, self.is_written(index)));
        inside.is_optional |= is_flattened_option;
        if node.key.is_some() || node.accepts_null || !matches!(node.content, Content::Fields) {
            // An empty payload is `None` for an `Option`, and has no inner object that could lack a key.
            let is_empty_event = std::mem::replace(&mut inside.is_empty_event, FALSE.to_owned());
            inside =
                inside.and(&unless(is_empty_event == FALSE || node.key.is_some(), format!("NOT {is_empty_event}")));
        }
        let is_readable = match node.content {
            _ if self.targets.contains(&index) => self.leaf(index),
            Content::Variants => self.variants(index, &inside),
            Content::UntaggedVariants => self.untagged_variants(index, &inside),
            _ => any(self.children_on_the_way(index).into_iter().map(|child| self.field(child, &inside))),
        };
        // A function behind `as` may write `null` for any field, and a commit accepts that for a Nullable column.
        let is_nullable = self.nodes[self.targets[0]].column.is_none_or(|(ty, _)| !ty.reads_zero_if_missing());
        let is_null = format!("JSONExtractRaw({}) = 'null'", self.path(index).arguments());
        let accepts_null = node.accepts_null || node.declared && is_nullable;
        any([is_readable, only_if(accepts_null, is_null), self.is_absent_enum(index, &inside)])
    }

    fn leaf(&self, index: usize) -> String {
        let node = &self.nodes[index];
        let Some((ty, form)) = node.column else {
            let kind = if node.container() == Container::Map { "Object" } else { "Array" };
            return format!("{} = '{kind}'", self.path(index).json_type());
        };
        let (path, ty) =
            (Path { wrapper: node.wrapper, ..self.path(index) }, ColumnType { low_cardinality: false, ..ty });
        Leaf { path, ty, form, is_declared: node.declared, marked: self.row.marked }.holds()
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

    /// Whether the column can read a row that lacks the field. Records the field's default.
    fn if_missing(&mut self, index: usize, is_missing: &str, within: &Within) -> String {
        let node = &self.nodes[index];
        let target = self.targets.iter().find(|target| (index..node.end).contains(target));
        let default = target.filter(|_| self.defaults.is_some()).map(|&target| default_row(self.nodes, index, target));
        let reads_default = match default {
            Some(DefaultRow::Varies) => return only_if(within.is_optional, format!("NOT {}", within.selection)),
            Some(DefaultRow::Unknown) | None => FALSE.to_owned(),
            Some(DefaultRow::Fixed(json)) => {
                let json = literal(&json);
                let marked = &MarkedCopy::of(&json);
                let fallback = Fallback { condition: all([is_missing, &within.selection]), json: json.clone() };
                self.defaults.get_or_insert_default().push(fallback);
                let row = StoredRow { json: &json, marked, has_known_keys: FALSE, payload: None };
                Walk { row, is_blank: TRUE, defaults: None, ..*self }
                    .value(index, &Within { is_empty_event: FALSE.to_owned(), ..within.clone() })
            }
        };
        let was_added_later = only_if(node.default.is_none(), self.row.has_known_keys);
        unless(node.accepts_null || node.optional || within.is_optional, any([reads_default, was_added_later]))
    }

    /// Whether the row has a variant without the column, or a variant from which the column can read.
    fn variants(&mut self, index: usize, within: &Within) -> String {
        let nodes = self.nodes;
        let Some((ty, form @ (Form::Tag(_, known) | Form::Variant(known) | Form::FlattenedVariant(known)))) =
            nodes[index].column
        else {
            return FALSE.to_owned();
        };
        let name = JsonValue { path: self.path(index), ty: ColumnType { low_cardinality: false, ..ty } }.sql(form);
        let (with_column, without): (Vec<_>, Vec<_>) =
            children(nodes, index).zip(known.iter().copied()).partition(|(child, _)| self.is_on_the_way(*child));
        let names =
            |variants: &[(usize, &'static [&'static str])]| Vec::from_iter(variants.iter().map(|variant| variant.1));
        let is_other = if nodes[index].declared {
            // The enum in `as` need not list every variant.
            all([self.leaf(index), format!("NOT {}", is_one_of(&name, &names(&with_column)))])
        } else {
            is_one_of(&name, &names(&without))
        };
        let readable = with_column.into_iter().map(|(child, names)| {
            let is_selected = nodes[child].tag.map_or(TRUE.to_owned(), |(tag, _)| {
                let tag = format!("JSONExtract({}, {}, 'String')", self.path(index).arguments(), literal(tag));
                is_one_of(&tag, &[names])
            });
            let is_readable = self.value(child, &within.and(&is_selected));
            all([is_selected, is_readable])
        });
        any([is_other].into_iter().chain(readable))
    }

    /// Serde takes the first variant that can read the row. The keys tell which variants could.
    fn untagged_variants(&mut self, index: usize, within: &Within) -> String {
        let readable = children(self.nodes, index).map(|child| match self.is_on_the_way(child) {
            true => self.value(child, &within.and(&self.is_written(child))),
            false if child + 1 == self.nodes[child].end && matches!(self.nodes[child].content, Content::Fields) => {
                format!("JSONExtractRaw({}) IN ('null', '{{}}')", self.path(child).arguments())
            }
            false => all([self.is_blank, &any([&all(self.required_keys(child)), self.row.has_known_keys])]),
        });
        any(readable)
    }

    /// Whether the row lacks a flattened enum that it may lack.
    fn is_absent_enum(&self, index: usize, within: &Within) -> String {
        let (node, path) = (&self.nodes[index], self.path(index));
        let is_absent = match node.column.filter(|_| node.key.is_none() && node.container() == Container::None) {
            Some((_, Form::Tag(tag, _))) => format!("NOT JSONHas({}, {})", path.arguments(), literal(tag)),
            Some((_, form @ Form::FlattenedVariant(_))) => {
                format!("{} = ''", JsonValue { path, ty: ColumnType::new(Scalar::String) }.sql(form))
            }
            _ => return FALSE.to_owned(),
        };
        all([
            is_absent,
            format!("{} = 'Object'", path.json_type()),
            unless(within.is_optional, self.row.has_known_keys),
        ])
    }

    /// Whether the keys show that the row has this struct, which has no key or tag of its own.
    fn is_written(&self, index: usize) -> String {
        let required = self.required_keys(index);
        only_if(!required.is_empty(), all(required))
    }

    /// For each required key of a struct, whether the row has that key.
    fn required_keys(&self, index: usize) -> Vec<String> {
        let nodes = self.nodes;
        let required = children(nodes, index).filter(|&child| nodes[child].is_read() && nodes[child].is_required());
        Vec::from_iter(required.flat_map(|child| match (nodes[child].key, nodes[child].content) {
            (Some(_), _) => vec![format!("JSONHas({})", self.path(child).arguments())],
            (None, Content::Fields) => self.required_keys(child),
            (None, _) => Vec::new(),
        }))
    }

    fn children_on_the_way(&self, index: usize) -> Vec<usize> {
        children(self.nodes, index).filter(|&child| self.is_on_the_way(child)).collect()
    }

    fn is_on_the_way(&self, index: usize) -> bool {
        self.targets.iter().any(|target| (index..self.nodes[index].end).contains(target))
    }

    fn path(&self, index: usize) -> Path<'a> {
        Path::to_node(self.row.json, self.nodes, index)
    }
}
