//! Finds and reads each column's value in the JSON, as its SQL does on the server. The check of a commit and the stored
//! columns of an insert both go by this walk.

use std::borrow::Cow;

use super::value::{Value, read};
use crate::column::node::{Content, Names, Node, ROOT, are_events, children};
use crate::commit::json::scanner;
use crate::model::shape::{Form, Wrapper};
use crate::model::ty::Container;

/// What the walk finds. A `node` is an index into the nodes.
pub(crate) enum Finding<'a> {
    /// The value that a column reads. For an enum with a tag, it is the tag's value.
    Value {
        node: usize,
        json: &'a str,
        /// `None` if the column would misread the JSON.
        value: Option<Value<'a>>,
        /// The value may belong to an untagged variant without columns, which can have any keys.
        is_ambiguous: bool,
    },
    /// The next element of a collection starts. In a map, it has a key.
    #[cfg_attr(not(feature = "client"), expect(dead_code))]
    Element { node: usize, key: Option<Cow<'a, str>> },
    /// The JSON at this node is not in the form that today's type writes, although the columns below may read it. It
    /// has an alias, lacks a key that has a default, or is `null` or no object where that is not expected.
    #[cfg_attr(not(feature = "client"), expect(dead_code))]
    Unusual { node: usize },
    /// The JSON has no value for a column, or for a `rows` field.
    Missing { node: usize, absence: Absence },
    /// A member of an object whose fields are known.
    Member {
        key: Cow<'a, str>,
        value: &'a str,
        /// How many objects are around the object that has this member.
        depth: u8,
        field: Field,
    },
    /// A value that should be an object of fields, and is not.
    NotAnObject { depth: u8 },
}

/// How sure it is that a missing value is a mistake.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Absence {
    /// Serde may leave the value out.
    Allowed,
    /// A derived `Serialize` always writes the value.
    Unexpected,
    /// The value seems to be there, under another key or in another form.
    Misplaced,
}

/// Whether a member belongs to a field.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Field {
    Known,
    /// The member may belong to a flattened map.
    Possible,
    Unknown,
}

/// Reports what the JSON has for the node `root` and each node below it.
pub(crate) fn walk<'a>(nodes: &'static [Node], root: usize, json: &'a str, report: impl FnMut(Finding<'a>)) {
    let mut walker =
        Walker { nodes, members: Vec::with_capacity(20), missing: Vec::new(), scope: Scope::default(), report };
    walker
        .in_new_scope(|walker| walker.visit(root, json, Within { depth: 0, is_optional: false, is_ambiguous: false }));
}

/// Whether two names differ only in case and punctuation.
pub(crate) fn look_alike(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}

struct Walker<'a, F> {
    nodes: &'static [Node],
    /// The members of the objects that the walk is inside, outermost first.
    members: Vec<Member<'a>>,
    /// The nodes whose keys those objects lack.
    missing: Vec<(usize, Absence)>,
    scope: Scope,
    report: F,
}

/// What the walk has found so far in the state, the event or the element that it is in.
#[derive(Default)]
struct Scope {
    has_unknown_key: bool,
    /// A node whose key is required and missing.
    lacks: Option<usize>,
}

struct Member<'a> {
    key: Cow<'a, str>,
    value: &'a str,
    is_known: bool,
}

/// The value that a node shares with its descendants that have no key.
struct Object<'a> {
    value: &'a str,
    is_object: bool,
    /// Where its members start in [`Walker::members`].
    start: usize,
    /// Where the search for a key starts. Serde writes fields in order, so the key is usually there.
    cursor: usize,
    /// The object may have keys that no node names.
    is_open: bool,
}

/// What a node inherits from the nodes around it.
#[derive(Clone, Copy)]
struct Within {
    depth: u8,
    /// In an untagged variant or a flattened `Option`, whose keys may all be absent.
    is_optional: bool,
    is_ambiguous: bool,
}

impl<'a, F: FnMut(Finding<'a>)> Walker<'a, F> {
    /// Serde cannot do without a required key, so any unknown key in the same scope may be that key's old name.
    fn in_new_scope(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = std::mem::take(&mut self.scope);
        visit(self);
        if let Scope { has_unknown_key: true, lacks: Some(node) } = std::mem::replace(&mut self.scope, outer) {
            self.report_missing(node, Absence::Misplaced);
        }
    }

    /// Visits a node that has a value of its own.
    #[inline]
    fn visit(&mut self, index: usize, value: &'a str, within: Within) {
        if value == "null" {
            self.visit_null(index, within);
        }
        match self.nodes[index].container() {
            Container::None => self.visit_one(index, value, within),
            container => self.visit_elements(index, container, value, within),
        }
    }

    /// A Nullable column does not make `null` a value of a field that is no `Option`. A payload may always be `null`.
    fn visit_null(&mut self, index: usize, within: Within) {
        let node = &self.nodes[index];
        if !node.accepts_null || node.key.is_none() {
            (self.report)(Finding::Unusual { node: index });
        }
        // An untagged enum writes a unit variant as `null`.
        let accepts_null = || node.accepts_null || node.optional || matches!(node.content, Content::UntaggedVariants);
        if node.is_strict() && !accepts_null() && within.depth > 0 && !within.is_ambiguous {
            self.report_missing(index, Absence::Misplaced);
        }
    }

    fn visit_elements(&mut self, index: usize, container: Container, value: &'a str, within: Within) {
        let element = if let Content::Rows(_) = self.nodes[index].content { index + 1 } else { index };
        let inside = Within { depth: u8::MAX, ..within };
        let mut visit = |key, value| {
            (self.report)(Finding::Element { node: index, key });
            match element == index {
                true => self.visit_one(element, value, inside),
                false => self.in_new_scope(|walker| walker.visit(element, value, inside)),
            }
        };
        let is_collection = match container {
            Container::Map => {
                scanner::members(value).map(|members| members.for_each(|(key, value)| visit(Some(key), value)))
            }
            _ => scanner::elements(value).map(|elements| elements.for_each(|value| visit(None, value))),
        }
        .is_some();
        if !is_collection && value != "null" && !within.is_ambiguous {
            (self.report)(Finding::Missing { node: index, absence: Absence::Misplaced });
        }
    }

    #[inline]
    fn visit_one(&mut self, index: usize, value: &'a str, within: Within) {
        let node = &self.nodes[index];
        match (node.content, node.column) {
            (Content::Value, None) => {}
            (Content::Value, Some((_, form))) if !matches!(form, Form::Tag(..)) => self.found(index, value, within),
            _ => self.visit_object(index, value, Within { is_optional: false, ..within }),
        }
    }

    fn visit_object(&mut self, index: usize, value: &'a str, within: Within) {
        let (start, first_missing) = (self.members.len(), self.missing.len());
        let member = |(key, value)| Member { key, value, is_known: false };
        let is_tuple = self.nodes.get(index + 1).is_some_and(|first| first.is_position && first.parent == index);
        let is_object = if is_tuple {
            // A tuple is read as an object whose keys are the positions.
            let positions = (1_usize..).map(|position| position.to_string().into());
            scanner::elements(value).map(|elements| self.members.extend(positions.zip(elements).map(member)))
        } else {
            scanner::members(value).map(|members| self.members.extend(members.map(member)))
        }
        .is_some();
        if !is_object {
            (self.report)(Finding::NotAnObject { depth: within.depth });
        }
        let mut object = Object { value, is_object, start, cursor: start, is_open: false };
        self.visit_in(index, &mut object, within);

        for at in first_missing..self.missing.len() {
            let (node, absence) = self.missing[at];
            let key = self.nodes[node].key.map_or("", |(key, _)| key);
            let is_required = self.nodes[node].is_required() && absence == Absence::Unexpected;
            let may_be_it = |member: &Member<'_>| !member.is_known && look_alike(&member.key, key);
            // Only an event may lack a required key. In a state's own columns, such a key is accepted as NULL or empty.
            let is_in_element = self.nodes[node].scope != ROOT && !are_events(self.nodes);
            let is_misplaced =
                is_required && is_in_element || !object.is_open && self.members[start..].iter().any(may_be_it);
            self.report_missing(node, if is_misplaced { Absence::Misplaced } else { absence });
            if is_required && self.nodes[node].is_read() {
                self.scope.lacks = Some(node);
            }
        }
        self.missing.truncate(first_missing);
        let other = if object.is_open { Field::Possible } else { Field::Unknown };
        for Member { key, value, is_known } in self.members.drain(start..) {
            let field = if is_known { Field::Known } else { other };
            self.scope.has_unknown_key |= field == Field::Unknown;
            (self.report)(Finding::Member { key, value, depth: within.depth, field });
        }
    }

    /// Visits a node whose value is `object`.
    fn visit_in(&mut self, index: usize, object: &mut Object<'a>, mut within: Within) {
        let nodes = self.nodes;
        let node = &nodes[index];
        within.is_optional |= node.optional && node.key.is_none() && node.tag.is_none();
        self.visit_column(index, object, within);
        match node.content {
            Content::Value => object.is_open = true,
            Content::UntaggedVariants => {
                let takes_any_key = |node: &Node| node.key.is_none() && matches!(node.content, Content::Value);
                within.is_ambiguous |= nodes[index..node.end].iter().any(takes_any_key);
            }
            _ => {}
        }
        for child in children(nodes, index) {
            if nodes[child].tag.is_some_and(|(tag, names)| !self.has_tag(object, tag, names)) {
                continue;
            }
            let Some(names) = nodes[child].key else {
                if nodes[child].container() == Container::None {
                    self.visit_in(child, object, within);
                } else {
                    // A variant that holds nothing but a collection.
                    object.is_open = true;
                    self.visit(child, object.value, within);
                }
                continue;
            };
            if let Some(value) = self.take(object, names.0).or_else(|| self.take_alias(child, object, names.1)) {
                self.visit(child, value, Within { depth: within.depth.saturating_add(1), ..within });
            } else if matches!(node.content, Content::Fields) {
                let absence = match object.value {
                    _ if within.is_optional => Absence::Allowed,
                    "null" => Absence::Allowed,
                    _ if !object.is_object => Absence::Misplaced,
                    _ if nodes[child].optional => Absence::Allowed,
                    _ => Absence::Unexpected,
                };
                self.missing.push((child, absence));
            }
        }
    }

    fn visit_column(&mut self, index: usize, object: &mut Object<'a>, within: Within) {
        let node = &self.nodes[index];
        let Some((_, form)) = node.column else { return };
        let absence = match form {
            _ if object.value == "null" => return self.found(index, object.value, within),
            Form::Tag(tag, _) => match self.take(object, tag) {
                Some(name) => return self.found(index, name, within),
                None if (node.key.is_some() || !object.is_object) && !within.is_ambiguous => Absence::Misplaced,
                None => Absence::Unexpected,
            },
            Form::FlattenedVariant(variants) if object.is_object => {
                let is_variant = |member: &Member<'_>| variants.iter().any(|names| names.contains(&&*member.key));
                if self.members[object.start..].iter().any(is_variant) {
                    return;
                }
                Absence::Unexpected
            }
            _ => return self.found(index, object.value, within),
        };
        self.report_missing(index, if within.is_optional { Absence::Allowed } else { absence });
    }

    #[inline]
    fn found(&mut self, node: usize, value: &'a str, within: Within) {
        let content = match self.nodes[node].wrapper {
            Wrapper::None => Some(value),
            _ if value == "null" => Some(value),
            Wrapper::AnyKey => {
                scanner::members(value).and_then(|mut members| members.next()).map(|(_, content)| content)
            }
            Wrapper::Key(key) => scanner::member(value, key),
        };
        (self.report)(match content {
            Some(json) => {
                let value = self.nodes[node].column.and_then(|(ty, form)| read(ty, form, json));
                Finding::Value { node, json, value, is_ambiguous: within.is_ambiguous }
            }
            None => Finding::Missing { node, absence: Absence::Misplaced },
        });
    }

    /// Reports one column or `rows` field at or below the node. It prefers a column that would read zero.
    fn report_missing(&mut self, index: usize, absence: Absence) {
        let nodes = self.nodes;
        let is_read = |node: &Node| node.column.is_some() || matches!(node.content, Content::Rows(_));
        let read = (index..nodes[index].end).filter(|&at| nodes[at].scope == nodes[index].scope && is_read(&nodes[at]));
        if let Some(node) = read.min_by_key(|&at| !nodes[at].reads_zero_if_missing()) {
            (self.report)(Finding::Missing { node, absence });
        }
    }

    fn has_tag(&mut self, object: &mut Object<'a>, tag: &str, names: Names) -> bool {
        self.take(object, tag)
            .and_then(scanner::string)
            .is_some_and(|value| value == names.0 || names.1.contains(&&*value))
    }

    /// For a node whose own key the object lacks, the value under one of these aliases.
    fn take_alias(&mut self, index: usize, object: &mut Object<'a>, aliases: &[&str]) -> Option<&'a str> {
        let node = &self.nodes[index];
        let is_none = object.is_object && !node.is_required() && node.default.is_none() && aliases.is_empty();
        if !is_none && object.value != "null" {
            (self.report)(Finding::Unusual { node: index });
        }
        aliases.iter().find_map(|alias| self.take(object, alias))
    }

    /// The value under a key, whose member then counts as known.
    #[inline]
    fn take(&mut self, object: &mut Object<'a>, key: &str) -> Option<&'a str> {
        let has_key = |at: &usize| self.members[*at].key == key;
        let at = (object.cursor..self.members.len())
            .find(has_key)
            .or_else(|| (object.start..object.cursor).find(has_key))?;
        object.cursor = at + 1;
        self.members[at].is_known = true;
        Some(self.members[at].value)
    }
}
