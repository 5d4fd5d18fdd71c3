//! The constants that hold a state's nodes and columns.
//!
//! A `const` cannot allocate, so the derive says how large their arrays must be: see [`Capacity`].

use std::borrow::Cow;
use std::marker::PhantomData;
use std::mem;

use super::build::{Built, Tree, build};
use crate::column::flat_column::FlatColumn;
use crate::column::node::{Node, ROOT, Source, write_name};
use crate::model::shape::{Member, Role};
use crate::model::ty::{ColumnType, Scalar};
use crate::sql::writer::SqlWriter;

/// A state, described as one member whose own members are its fields or variants.
pub trait Root {
    /// The description.
    const ROOT: &'static Member;
}

/// The sizes of the arrays: `NODES` nodes, and `BYTES` bytes of the names that `expand` joins together.
pub struct Capacity<const NODES: usize, const BYTES: usize>;

/// Lays out the state `T`. It is a trait so that nothing is evaluated until it is used.
pub trait Columns<T: ?Sized> {
    /// The flat columns.
    const COLUMNS: &'static [FlatColumn];
    /// The nodes, with the mistakes that only show once the types are known.
    const TREE: Tree;
}

impl<T: Root + ?Sized, const NODES: usize, const BYTES: usize> Columns<T> for Capacity<NODES, BYTES> {
    const COLUMNS: &'static [FlatColumn] = {
        let (columns, len) = Stages::<T, NODES, BYTES>::COLUMNS;
        columns.split_at(*len).0
    };
    const TREE: Tree = Stages::<T, NODES, BYTES>::BUILT.tree();
}

/// Each stage is a `const` of its own, so that the next can hold `'static` references into it.
struct Stages<T: ?Sized, const NODES: usize, const BYTES: usize>(PhantomData<T>);

impl<T: Root + ?Sized, const NODES: usize, const BYTES: usize> Stages<T, NODES, BYTES> {
    const BUILT: &'static Built<NODES> = &build(T::ROOT);
    const NAMES: &'static [u8; BYTES] = &joined_names(Self::BUILT.tree().nodes);
    const COLUMNS: &'static ([FlatColumn; NODES], usize) = &columns(Self::BUILT.tree(), Self::NAMES);
}

/// Stops the compiler at the first clash that is reported on this nested member of the state or, for
/// `None`, on the state as a whole.
#[track_caller]
pub const fn check_tree(tree: &Tree, member: Option<usize>) {
    let mut index = 0;
    while index < tree.mistakes.len() {
        if let Some(mistake) = tree.mistakes[index]
            && mistake.is_reported_on(member)
        {
            mistake.raise(tree.nodes, index);
        }
        index += 1;
    }
}

/// At least as many nodes as these members and all below them need.
pub const fn count_nodes(mut members: &[Member]) -> usize {
    let mut count = 0;
    while let [member, rest @ ..] = members {
        // An enum's tag takes a second one.
        count += if member.members.is_empty() { 1 } else { 2 + count_nodes(member.members) };
        members = rest;
    }
    count
}

/// At least as many bytes as the joined names below need, under a prefix of this length.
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

const fn starts_column(node: &Node) -> bool {
    node.column.is_some() && !node.shared
}

const fn joined_names<const BYTES: usize>(nodes: &[Node]) -> [u8; BYTES] {
    let mut names = [0; BYTES];
    let mut out = SqlWriter::new(&mut names);
    let mut index = 0;
    while BYTES > 0 && index < nodes.len() {
        if nodes[index].prefix != ROOT && starts_column(&nodes[index]) {
            write_name(&mut out, nodes, index);
        }
        index += 1;
    }
    names
}

const fn columns<const NODES: usize>(
    Tree { nodes, mistakes }: Tree,
    mut names: &'static [u8],
) -> ([FlatColumn; NODES], usize) {
    const UNUSED: FlatColumn = FlatColumn {
        name: Cow::Borrowed(""),
        ty: ColumnType::new(Scalar::Bool),
        source: Source::Derived { nodes: &[], first: ROOT },
    };
    let mut columns = [UNUSED; NODES];
    let mut len = 0;
    let mut index = 0;
    while index < nodes.len() {
        if let Some(mistake) = mistakes[index] {
            mistake.raise(nodes, index);
        }
        let node = &nodes[index];
        if let (Some((ty, _)), false) = (node.column, node.shared) {
            let name = if node.prefix == ROOT { node.name } else { take_name(&mut names, nodes, index) };
            let source = Source::Derived { nodes, first: index };
            // An assignment would drop the old value, which a `const fn` may not do.
            mem::forget(mem::replace(&mut columns[len], FlatColumn { name: Cow::Borrowed(name), ty, source }));
            len += 1;
        }
        index += 1;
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

            <Capacity<16, 64> as Columns<State>>::COLUMNS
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
