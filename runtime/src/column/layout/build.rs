//! Walks a state's members and gives each a node.

use super::clash::{ClashDetector, Mistake};
use crate::column::node::{Content, Node, ROOT, are_events};
use crate::model::shape::{Kind, Member, Role, Tagging};

/// The nodes of a state or an event type, and the mistake that was found at each node, if any.
#[derive(Clone, Copy)]
pub struct Tree {
    pub(crate) nodes: &'static [Node],
    mistakes: &'static [Option<Mistake>],
}

impl Tree {
    /// The first mistake at or after this node.
    pub(super) const fn first_mistake(&self, mut index: usize) -> Option<(usize, Mistake)> {
        let end = self.mistakes.len();
        while index < end {
            if let Some(mistake) = self.mistakes[index] {
                return Some((index, mistake));
            }
            index += 1;
        }
        None
    }
}

/// The arrays that a [`Tree`] points into.
pub(super) struct Built<const N: usize> {
    nodes: [Node; N],
    mistakes: [Option<Mistake>; N],
    len: usize,
}

impl<const N: usize> Built<N> {
    pub(super) const fn tree(&'static self) -> Tree {
        Tree { nodes: self.nodes.split_at(self.len).0, mistakes: &self.mistakes }
    }
}

pub(super) const fn build<const N: usize>(root: &Member) -> Built<N> {
    let mut builder = Builder { nodes: [Node::BLANK; N], len: 0, clashes: ClashDetector::new() };
    builder.member(root, Inherited { parent: ROOT, scope: ROOT, prefix: ROOT, nullable: false, culprit: None });
    builder.clashes.check_aliases(builder.nodes.split_at(builder.len).0);
    Built { nodes: builder.nodes, mistakes: builder.clashes.mistakes, len: builder.len }
}

struct Builder<const N: usize> {
    nodes: [Node; N],
    len: usize,
    clashes: ClashDetector<N>,
}

/// What a member inherits from the members around it.
#[derive(Clone, Copy)]
struct Inherited {
    parent: usize,
    scope: usize,
    prefix: usize,
    nullable: bool,
    /// The index of the state's top-level member that this member is nested in. An error points at that top-level
    /// member.
    culprit: Option<usize>,
}

impl<const N: usize> Builder<N> {
    const fn member(&mut self, member: &Member, outer: Inherited) {
        let shape = member.shape.nullable_if(outer.nullable);
        let (keyed, flattened) = match member.role {
            Role::Field | Role::Expand | Role::Variant => (true, false),
            Role::Flatten => (false, self.len != outer.scope),
            Role::Content => (false, false),
        };
        let content = match (member.role, shape.kind) {
            (_, Kind::Rows(container)) => Content::Rows(container),
            (_, Kind::Events) => Content::Events,
            (Role::Field, _) | (Role::Content, Kind::Enum(..)) => Content::Value,
            (_, Kind::Struct) => Content::Fields,
            (_, Kind::Enum(Tagging::Untagged, _)) => Content::UntaggedVariants,
            (_, Kind::Enum(..)) => Content::Variants,
            _ => Content::Value,
        };
        let node = Node {
            key: if keyed { Some((member.key, member.aliases)) } else { None },
            is_position: member.is_position,
            wrapper: shape.wrapper,
            name: member.name(),
            doc: member.doc,
            column: shape.column(flattened),
            content,
            optional: member.optional || flattened && member.shape.nullable,
            accepts_null: member.shape.is_optional(),
            default: member.default,
            declared: shape.declared,
            truncates: shape.truncates,
            has_own_reader: shape.has_own_reader,
            needs_key: match member.needs_key {
                Some(needs_key) => needs_key,
                None => self.nodes[outer.parent].has_own_reader || shape.converts_none && member.default.is_none(),
            },
            other: shape.other,
            ..Node::BLANK
        };
        let index = self.add(node, outer, member.rename.is_none());

        let prefix = if matches!(member.role, Role::Expand) { index } else { outer.prefix };
        let inside = Inherited { parent: index, prefix, nullable: shape.nullable, ..outer };
        match (shape.kind, content) {
            (Kind::Invalid(message), _) => self.clashes.invalid(index, message),
            (_, Content::Value) => {}
            (_, Content::Rows(_)) => {
                // Stored events are never rewritten and may lack a key, so every column inside an event is Nullable.
                let nullable = are_events(&self.nodes);
                self.member(&member.members[0], Inherited { scope: self.len, prefix: ROOT, nullable, ..inside });
            }
            (_, Content::Events) => self.events(member.members),
            (Kind::Enum(tagging, _), _) => self.variants(member.members, tagging, inside),
            _ => self.fields(member.members, inside),
        }
        self.nodes[index].end = self.len;
    }

    const fn fields(&mut self, fields: &[Member], outer: Inherited) {
        let mut index = 0;
        while index < fields.len() {
            let field = &fields[index];
            let nested = outer.parent == ROOT && (!matches!(field.role, Role::Field) || !field.members.is_empty());
            self.member(field, if nested { Inherited { culprit: Some(index), ..outer } } else { outer });
            index += 1;
        }
    }

    const fn events(&mut self, events: &[Member]) {
        let mut index = 0;
        while index < events.len() {
            let (event, scope) = (&events[index], self.len);
            let outer = Inherited { parent: ROOT, scope, prefix: ROOT, nullable: true, culprit: Some(index) };
            let content = if let Kind::Struct = event.shape.kind { Content::Fields } else { Content::Value };
            let has_own_reader = event.shape.has_own_reader;
            self.add(Node { name: event.key, content, has_own_reader, ..Node::BLANK }, outer, false);
            self.fields(event.members, Inherited { parent: scope, ..outer });
            self.nodes[scope].end = self.len;
            index += 1;
        }
    }

    const fn variants(&mut self, variants: &[Member], tagging: Tagging, outer: Inherited) {
        let mut index = 0;
        while index < variants.len() {
            let variant = &variants[index];
            let names = (variant.key, variant.aliases);
            let (key, tag) = match tagging {
                Tagging::External => (Some(names), None),
                Tagging::Internal(tag) => (None, Some((tag, names))),
                Tagging::Adjacent(tag, content) => (Some((content, &[] as &[&str])), Some((tag, names))),
                Tagging::Untagged => (None, None),
            };
            let content = match variant.shape.kind {
                Kind::Struct => Content::Fields,
                _ => Content::Value,
            };
            let culprit = if outer.parent == ROOT { Some(index) } else { outer.culprit };
            let outer = Inherited { culprit, nullable: true, ..outer };
            let has_own_reader = variant.shape.has_own_reader;
            let parent =
                self.add(Node { key, tag, content, optional: true, has_own_reader, ..Node::BLANK }, outer, false);
            self.fields(variant.members, Inherited { parent, ..outer });
            self.nodes[parent].end = self.len;
            index += 1;
        }
        if let (Some(tag), false) = (tagging.tag(), variants.is_empty()) {
            self.add(Node { key: Some((tag, &[])), ..Node::BLANK }, outer, false);
        }
    }

    const fn add(&mut self, node: Node, outer: Inherited, is_named_by_key: bool) -> usize {
        let index = self.len;
        let parent = &self.nodes[outer.parent];
        self.nodes[index] = Node {
            parent: outer.parent,
            end: index + 1,
            scope: outer.scope,
            prefix: outer.prefix,
            declared: node.declared || parent.declared,
            has_own_reader: node.has_own_reader || parent.has_own_reader,
            ..node
        };
        self.len += 1;
        self.clashes.add(&mut self.nodes, index, outer.culprit, is_named_by_key);
        index
    }
}
