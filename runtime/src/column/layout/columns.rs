//! The constants that hold a state's nodes and columns.
//!
//! A `const` cannot allocate, so the derive says how large their arrays must be: see [`Capacity`].

use std::borrow::Cow;
use std::marker::PhantomData;
use std::mem;

use super::build::{Built, Tree, build};
use crate::column::flat_column::FlatColumn;
use crate::column::node::{Node, ROOT, Source, write_name};
use crate::model::shape::{Kind, Member, Role};
use crate::model::ty::{ColumnType, Scalar};
use crate::sql::writer::SqlWriter;

/// A state or an event type, described as one member whose own members are its fields or variants.
pub trait Root {
    /// The description.
    const ROOT: &'static Member;
}

/// The sizes of the arrays: `NODES` nodes, and `BYTES` bytes for the `<field>_<inner>` names that `expand` builds.
pub struct Capacity<const NODES: usize, const BYTES: usize>;

/// Lays out the state or event type `T`. It is a trait so that nothing is evaluated until it is used.
pub trait Columns<T: ?Sized> {
    /// The nodes, with the mistakes that only show once the types are known.
    const TREE: Tree;
    /// The nodes and the columns.
    const LAYOUT: Layout;
}

impl<T: Root + ?Sized, const NODES: usize, const BYTES: usize> Columns<T> for Capacity<NODES, BYTES> {
    const TREE: Tree = Stages::<T, NODES, BYTES>::BUILT.tree();
    const LAYOUT: Layout = {
        let (columns, len) = Stages::<T, NODES, BYTES>::COLUMNS;
        Layout { tree: Stages::<T, NODES, BYTES>::BUILT.tree(), columns: columns.split_at(*len).0 }
    };
}

/// Each stage is a `const` of its own, so that the next stage can hold `'static` references into it.
struct Stages<T: ?Sized, const NODES: usize, const BYTES: usize>(PhantomData<T>);

impl<T: Root + ?Sized, const NODES: usize, const BYTES: usize> Stages<T, NODES, BYTES> {
    const BUILT: &'static Built<NODES> = &build(T::ROOT);
    const NAMES: &'static [u8; BYTES] = &joined_names(Self::BUILT.tree().nodes);
    const COLUMNS: &'static ([FlatColumn; NODES], usize) = &columns(Self::BUILT.tree().nodes, Self::NAMES);
}

/// A tree, and the columns of all its scopes in the order of the scopes.
#[derive(Clone, Copy)]
pub struct Layout {
    pub(crate) tree: Tree,
    columns: &'static [FlatColumn],
}

impl Layout {
    /// The columns of the state itself. Fails the build if the tree has any mistake.
    #[track_caller]
    pub(crate) const fn flat_columns(&self) -> &'static [FlatColumn] {
        if let Some((index, mistake)) = self.tree.first_mistake(0) {
            mistake.raise(self.tree.nodes, index);
        }
        self.columns_of(ROOT)
    }

    pub(crate) const fn columns_of(&self, scope: usize) -> &'static [FlatColumn] {
        self.columns.split_at(self.count_before(scope + 1)).0.split_at(self.count_before(scope)).1
    }

    /// How many columns are in scopes before this one, by binary search.
    const fn count_before(&self, scope: usize) -> usize {
        let (mut low, mut high) = (0, if scope == ROOT { 0 } else { self.columns.len() });
        while low < high {
            let middle = (low + high) / 2;
            if self.columns[middle].scope() < scope { low = middle + 1 } else { high = middle }
        }
        low
    }
}

/// Fails the build at the first clash that is reported on this top-level member of the state or, for `None`, on the
/// state as a whole.
#[track_caller]
pub const fn check_tree(tree: &Tree, member: Option<usize>) {
    let mut from = 0;
    while let Some((index, mistake)) = tree.first_mistake(from) {
        if mistake.is_reported_on(member) {
            mistake.raise(tree.nodes, index);
        }
        from = index + 1;
    }
}

/// An upper bound on the nodes that these members and their descendants need.
pub const fn count_nodes(mut members: &[Member]) -> usize {
    let mut count = 0;
    while let [member, rest @ ..] = members {
        // A member that has members may be an enum, whose tag takes a second node.
        count += if member.members.is_empty() { 1 } else { 2 + count_nodes(member.members) };
        members = rest;
    }
    count
}

/// An upper bound on the bytes that the prefixed names of these members and their descendants need. `prefix` is the
/// length of the prefix that these members have.
pub const fn count_bytes(mut members: &[Member], prefix: usize) -> usize {
    let mut count = 0;
    while let [member, rest @ ..] = members {
        let len = prefix + member.name().len();
        let inner = if matches!(member.role, Role::Expand) { len + 1 } else { prefix };
        count += if prefix > 0 { len } else { 0 } + count_bytes(member.members, inner);
        members = rest;
    }
    count
}

/// How many `rows` fields are among these members and their descendants.
pub const fn count_rows(mut members: &[Member]) -> usize {
    let mut count = 0;
    while let [member, rest @ ..] = members {
        count += matches!(member.shape.kind, Kind::Rows(_)) as usize + count_rows(member.members);
        members = rest;
    }
    count
}

/// An iterator over the first node of each column, scope by scope.
struct ColumnNodes<'a> {
    nodes: &'a [Node],
    scope: usize,
    index: usize,
    has_other_scopes: bool,
}

impl<'a> ColumnNodes<'a> {
    const fn new(nodes: &'a [Node]) -> Self {
        Self { nodes, scope: ROOT, index: ROOT, has_other_scopes: false }
    }

    const fn next(&mut self) -> Option<(usize, ColumnType)> {
        loop {
            while self.index < self.nodes[self.scope].end {
                let node = &self.nodes[self.index];
                self.index += 1;
                if node.scope != self.scope {
                    self.has_other_scopes = true;
                } else if let (Some((ty, _)), false) = (node.column, node.shared) {
                    return Some((self.index - 1, ty));
                }
            }
            if !self.has_other_scopes {
                return None;
            }
            let mut scope = self.scope + 1;
            while scope < self.nodes.len() && self.nodes[scope].scope != scope {
                scope += 1;
            }
            if scope == self.nodes.len() {
                return None;
            }
            (self.scope, self.index) = (scope, scope);
        }
    }
}

const fn joined_names<const BYTES: usize>(nodes: &[Node]) -> [u8; BYTES] {
    let mut names = [0; BYTES];
    let mut out = SqlWriter::new(&mut names);
    let mut column_nodes = ColumnNodes::new(nodes);
    while BYTES > 0
        && let Some((index, _)) = column_nodes.next()
    {
        if nodes[index].prefix != ROOT {
            write_name(&mut out, nodes, index);
        }
    }
    names
}

const fn columns<const NODES: usize>(nodes: &'static [Node], mut names: &'static [u8]) -> ([FlatColumn; NODES], usize) {
    const UNUSED: FlatColumn = FlatColumn {
        name: Cow::Borrowed(""),
        ty: ColumnType::new(Scalar::Bool),
        source: Source::Derived { nodes: &[], first: ROOT },
    };
    let mut columns = [UNUSED; NODES];
    let mut len = 0;
    let mut column_nodes = ColumnNodes::new(nodes);
    while let Some((index, ty)) = column_nodes.next() {
        let node = &nodes[index];
        let name = if node.prefix == ROOT { node.name } else { take_name(&mut names, nodes, index) };
        let source = Source::Derived { nodes, first: index };
        // An assignment would drop the old value, which a `const fn` may not do.
        mem::forget(mem::replace(&mut columns[len], FlatColumn { name: Cow::Borrowed(name), ty, source }));
        len += 1;
    }
    (columns, len)
}

/// Takes the node's name off the front of the joined names.
const fn take_name(names: &mut &'static [u8], nodes: &[Node], index: usize) -> &'static str {
    let mut measure = SqlWriter::new(&mut []);
    write_name(&mut measure, nodes, index);
    let (name, rest) = names.split_at(measure.len());
    *names = rest;
    match str::from_utf8(name) {
        Ok(name) => name,
        Err(_) => unreachable!(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::field::traits::SinkField;
    use crate::model::shape::{Shape, Tagging};

    macro_rules! columns {
        ($shape:expr, $members:expr) => {{
            struct State;

            impl Root for State {
                const ROOT: &'static Member = &Member::new("variant", $shape).nest(Role::Flatten, $members);
            }

            <Capacity<16, 64> as Columns<State>>::LAYOUT.flat_columns()
        }};
    }

    #[test]
    fn an_expanded_option_gives_prefixed_nullable_columns() {
        const CITY: &[Member] = &[Member::new("city", String::SHAPE).aliases(&["town"])];
        let columns =
            columns!(Shape::STRUCT, &[Member::new("home", Shape::STRUCT.nullable_if(true)).nest(Role::Expand, CITY)]);
        assert_eq!(format!("{columns:?}"), r#"[FlatColumn("home_city": Nullable(String))]"#);
        assert_eq!(
            columns[0].expression(),
            "JSONExtract(s.state, 'home', if(JSONHas(s.state, 'home', 'city'), 'city', 'town'), 'Nullable(String)')"
        );
    }

    #[test]
    fn variants_share_a_column() {
        const fn variant(name: &'static str) -> Member {
            Member::new(name, Shape::STRUCT).nest(Role::Variant, const { &[Member::new("n", u8::SHAPE)] })
        }
        let columns = columns!(Shape::variants(Tagging::External, &[&["A"], &["B"]]), &[variant("A"), variant("B")]);
        assert_eq!(Vec::from_iter(columns.iter().map(FlatColumn::name)), ["variant", "n"]);
        assert_eq!(
            columns[1].expression(),
            "coalesce(JSONExtract(s.state, 'A', 'n', 'Nullable(UInt8)'), JSONExtract(s.state, 'B', 'n', 'Nullable(UInt8)'))"
        );
    }
}
