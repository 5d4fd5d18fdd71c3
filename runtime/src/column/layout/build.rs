//! Walks a state's members and gives each a node.

use super::Tree;
use super::clash::{Ledger, Mistake};
use crate::column::node::{Content, Node, ROOT};
use crate::model::shape::{Kind, Member, Role, Tagging};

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
    let mut builder = Builder { nodes: [Node::BLANK; N], len: 0, ledger: Ledger::new() };
    builder.member(root, Scope { parent: ROOT, prefix: ROOT, nullable: false, blame: None });
    builder.ledger.check_aliases(builder.nodes.split_at(builder.len).0);
    Built { nodes: builder.nodes, mistakes: builder.ledger.mistakes, len: builder.len }
}

struct Builder<const N: usize> {
    nodes: [Node; N],
    len: usize,
    ledger: Ledger<N>,
}

/// What a member takes over from those around it.
#[derive(Clone, Copy)]
struct Scope {
    parent: usize,
    prefix: usize,
    nullable: bool,
    /// Which of the state's own members this is nested in.
    blame: Option<usize>,
}

impl<const N: usize> Builder<N> {
    const fn member(&mut self, member: &Member, scope: Scope) {
        let shape = member.shape.nullable_if(scope.nullable);
        let (keyed, flattened) = match member.role {
            Role::Field | Role::Expand | Role::Variant => (true, false),
            Role::Flatten => (false, self.len != ROOT),
            Role::Content => (false, false),
        };
        let content = match (member.role, shape.kind) {
            (Role::Field, _) | (Role::Content, Kind::Enum(..)) => Content::Value,
            (_, Kind::Struct) => Content::Fields,
            (_, Kind::Enum(Tagging::Untagged, _)) => Content::UntaggedVariants,
            (_, Kind::Enum(..)) => Content::Variants,
            _ => Content::Value,
        };
        let node = Node {
            key: if keyed { Some((member.key, member.aliases)) } else { None },
            name: member.name(),
            column: shape.column(flattened),
            content,
            optional: member.optional || flattened && member.shape.nullable,
            declared: shape.declared,
            ..Node::BLANK
        };
        let index = self.add(node, scope);

        let prefix = if matches!(member.role, Role::Expand) { index } else { scope.prefix };
        let inside = Scope { parent: index, prefix, nullable: shape.nullable, ..scope };
        match (shape.kind, content) {
            (Kind::Misfit(message), _) => self.ledger.misfit(index, message),
            (_, Content::Value) => {}
            (Kind::Enum(tagging, _), _) => self.variants(member.members, tagging, inside),
            _ => self.fields(member.members, inside),
        }
    }

    const fn fields(&mut self, fields: &[Member], scope: Scope) {
        let mut index = 0;
        while index < fields.len() {
            let field = &fields[index];
            let nested = scope.parent == ROOT && !matches!(field.role, Role::Field);
            self.member(field, if nested { Scope { blame: Some(index), ..scope } } else { scope });
            index += 1;
        }
    }

    const fn variants(&mut self, variants: &[Member], tagging: Tagging, scope: Scope) {
        let mut index = 0;
        while index < variants.len() {
            let variant = &variants[index];
            let names = (variant.key, variant.aliases);
            let (key, guard) = match tagging {
                Tagging::External => (Some(names), None),
                Tagging::Internal(tag) => (None, Some((tag, names))),
                Tagging::Adjacent(tag, content) => (Some((content, &[] as &[&str])), Some((tag, names))),
                Tagging::Untagged => (None, None),
            };
            let content = match variant.shape.kind {
                Kind::Struct => Content::Fields,
                _ => Content::Value,
            };
            let blame = if scope.parent == ROOT { Some(index) } else { scope.blame };
            let scope = Scope { blame, nullable: true, ..scope };
            let parent = self.add(Node { key, guard, content, optional: true, ..Node::BLANK }, scope);
            self.fields(variant.members, Scope { parent, ..scope });
            index += 1;
        }
        if let (Some(tag), false) = (tagging.tag(), variants.is_empty()) {
            self.add(Node { key: Some((tag, &[])), ..Node::BLANK }, scope);
        }
    }

    const fn add(&mut self, node: Node, scope: Scope) -> usize {
        let index = self.len;
        let declared = node.declared || self.nodes[scope.parent].declared;
        self.nodes[index] = Node { parent: scope.parent, prefix: scope.prefix, declared, ..node };
        self.len += 1;
        self.ledger.enter(&mut self.nodes, index, scope.blame);
        index
    }
}
