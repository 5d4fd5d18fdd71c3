//! Finds keys and columns that occur twice, and joins the columns that variants share.

use super::hash_table::{HashTable, SEED, extend_path, hash};
use crate::column::flat_column::{MAX_COLUMNS, SYSTEM_COLUMNS};
use crate::column::node::{Content, Node, ROOT, common_ancestor, write_name};
use crate::sql::writer::{MAX_MESSAGE, SqlWriter, fail};

#[derive(Clone, Copy)]
pub(super) struct Mistake {
    kind: Kind,
    culprit: Option<usize>,
}

#[derive(Clone, Copy)]
enum Kind {
    Invalid(&'static str),
    KeyTwice,
    AliasIsKey,
    UntaggedKey,
    ColumnTwice,
    Disagrees(usize),
    SystemColumn,
    TooMany,
}

impl Mistake {
    /// Whether the error should point at this top-level member of the state or, for `None`, at the state itself. An
    /// invalid attribute is never reported here: `check_shape` reports it, on the field that has the attribute.
    pub(super) const fn is_reported_on(self, member: Option<usize>) -> bool {
        match (self.kind, self.culprit, member) {
            (Kind::Invalid(_), ..) => false,
            (_, Some(culprit), Some(member)) => culprit == member,
            (_, culprit, member) => culprit.is_none() && member.is_none(),
        }
    }

    #[track_caller]
    pub(super) const fn raise(self, nodes: &[Node], index: usize) -> ! {
        let mut message = [0; MAX_MESSAGE];
        let mut out = SqlWriter::new(&mut message);
        self.describe(&mut out, nodes, index);
        let len = out.len();
        fail(&message, len)
    }

    const fn describe(self, out: &mut SqlWriter<'_>, nodes: &[Node], index: usize) {
        const FIX: &str = ": give one of the fields `#[sink(rename = \"..\")]` or `#[sink(skip)]`";
        let key = match nodes[index].key {
            Some((key, _)) => key,
            None => "",
        };
        let (before, after) = match self.kind {
            Kind::KeyTwice => {
                return out.texts(&[
                    "serde writes the key `",
                    key,
                    "` twice: give one of the fields `#[serde(rename = \"..\")]`",
                ]);
            }
            Kind::AliasIsKey => {
                return out.texts(&[
                    "the key `",
                    key,
                    "` is also an alias of another field, whose column would read it: remove that alias",
                ]);
            }
            Kind::UntaggedKey => {
                return out.texts(&[
                    "untagged variants write the key `",
                    key,
                    "` for different columns, and nothing tells them apart: \
                     give the fields the same `#[sink(..)]` attributes, or tag the enum",
                ]);
            }
            Kind::TooMany => {
                return out.text("a state has at most 1000 flat columns: give some fields `#[sink(skip)]`");
            }
            Kind::Invalid(_) => ("the field `", "`: "),
            Kind::ColumnTwice if nodes[index].column.is_none() => ("two `rows` fields have the name `", "`"),
            Kind::ColumnTwice => ("two fields give the column `", "`"),
            Kind::Disagrees(_) => ("variants disagree on the type of the column `", "`, "),
            Kind::SystemColumn => (
                "`",
                "` is a system column of the flat view: \
                 give the field of that name `#[sink(rename = \"..\")]` or `#[sink(skip)]`",
            ),
        };
        out.text(before);
        write_name(out, nodes, index);
        out.text(after);
        match self.kind {
            Kind::Invalid(message) => out.text(message),
            Kind::ColumnTwice => out.text(FIX),
            Kind::Disagrees(other) => {
                if let (Some((theirs, _)), Some((ours, _))) = (nodes[other].column, nodes[index].column) {
                    theirs.write(out, "'");
                    out.text(" or ");
                    ours.write(out, "'");
                }
                out.text(FIX);
            }
            _ => {}
        }
    }
}

/// The keys and columns seen so far. They are told apart by 64-bit hashes in hash tables: comparing
/// the names in pairs would take the const evaluator minutes for a wide state.
pub(super) struct ClashDetector<const N: usize> {
    paths: HashTable<N>,
    names: HashTable<N>,
    culprits: [Option<usize>; N],
    /// How many columns each scope has.
    columns: [usize; N],
    pub(super) mistakes: [Option<Mistake>; N],
}

impl<const N: usize> ClashDetector<N> {
    pub(super) const fn new() -> Self {
        Self {
            paths: HashTable::new(),
            names: HashTable::new(),
            culprits: [None; N],
            columns: [0; N],
            mistakes: [None; N],
        }
    }

    pub(super) const fn invalid(&mut self, index: usize, message: &'static str) {
        self.mistakes[index] = Some(Mistake { kind: Kind::Invalid(message), culprit: None });
    }

    /// If the node's name is its key, `is_named_by_key` spares the const evaluator the second hash.
    pub(super) const fn add(
        &mut self,
        nodes: &mut [Node; N],
        index: usize,
        culprit: Option<usize>,
        is_named_by_key: bool,
    ) {
        let node = nodes[index];
        self.culprits[index] = culprit;
        let seed = seed(node.scope);
        let around = if node.scope == index { seed } else { self.paths.hashes[node.parent] };
        let key = if let Some((key, _)) = node.key { Some(hash(seed, key.as_bytes())) } else { None };
        self.paths.hashes[index] = if let Some(key) = key { extend_path(around, key) } else { around };
        let name = match (node.prefix, key) {
            (ROOT, Some(key)) if is_named_by_key => key,
            (ROOT, _) => hash(seed, node.name.as_bytes()),
            (prefix, _) => hash(hash(self.names.hashes[prefix], b"_"), node.name.as_bytes()),
        };
        // The name of a `rows` field's view does not clash with a column's name.
        let is_rows = matches!(node.content, Content::Rows(_));
        self.names.hashes[index] = if is_rows { hash(name, b"\xffrows") } else { name };

        if node.key.is_some() {
            self.add_key(nodes, index);
        }
        if node.column.is_some() || is_rows {
            self.add_column(nodes, index);
        }
    }

    const fn add_key(&mut self, nodes: &[Node; N], index: usize) {
        let mut other = self.paths.insert(index);
        while let Some(earlier) = other {
            match nodes[common_ancestor(nodes, earlier, index)].content {
                Content::Variants if is_in_variant(nodes, earlier, index) => {}
                Content::UntaggedVariants if self.give_same_columns(nodes, earlier, index) => {}
                Content::UntaggedVariants => self.record(Kind::UntaggedKey, index, earlier),
                _ => self.record(Kind::KeyTwice, index, earlier),
            }
            other = self.paths.earlier(earlier);
        }
    }

    /// Finds the aliases that are another field's key. The derive drops an alias that is a sibling field's key, but it
    /// cannot see the keys that flattened fields add.
    pub(super) const fn check_aliases(&mut self, nodes: &[Node]) {
        let mut index = 0;
        while index < nodes.len() {
            if let Some((_, mut aliases)) = nodes[index].key {
                while let [alias, rest @ ..] = aliases {
                    let alias = hash(seed(nodes[index].scope), alias.as_bytes());
                    let mut other = self.paths.latest(extend_path(self.paths.hashes[nodes[index].parent], alias));
                    while let Some(owner) = other {
                        let fork = nodes[common_ancestor(nodes, owner, index)].content;
                        if owner != index && is_read(&nodes[index]) && matches!(fork, Content::Fields) {
                            self.record(Kind::AliasIsKey, owner, index);
                        }
                        other = self.paths.earlier(owner);
                    }
                    aliases = rest;
                }
            }
            index += 1;
        }
    }

    /// Whether two fields give the same columns, or both give no column.
    const fn give_same_columns(&self, nodes: &[Node; N], a: usize, b: usize) -> bool {
        let (a_read, b_read) = (is_read(&nodes[a]), is_read(&nodes[b]));
        a_read == b_read
            && nodes[a].column.is_some() == nodes[b].column.is_some()
            && (!a_read || self.names.hashes[a] == self.names.hashes[b])
    }

    const fn add_column(&mut self, nodes: &mut [Node; N], index: usize) {
        let mut other = self.names.insert(index);
        if let Some(last) = other {
            nodes[last].next = index;
            nodes[index].shared = true;
        } else {
            let scope = nodes[index].scope;
            self.columns[scope] += nodes[index].column.is_some() as usize;
            if is_system(self.names.hashes[index]) {
                self.record(Kind::SystemColumn, index, index);
            } else if self.columns[scope] == MAX_COLUMNS + 1 {
                self.mistakes[index] = Some(Mistake { kind: Kind::TooMany, culprit: None });
            }
        }
        while let Some(earlier) = other {
            let fork = common_ancestor(nodes, earlier, index);
            let exclusive = matches!(nodes[fork].content, Content::Variants | Content::UntaggedVariants);
            if !exclusive || fork == earlier {
                self.record(Kind::ColumnTwice, index, earlier);
            } else if let (Some((theirs, _)), Some((ours, _))) = (nodes[earlier].column, nodes[index].column)
                && !ours.same(theirs)
            {
                self.record(Kind::Disagrees(earlier), index, earlier);
            }
            other = self.names.earlier(earlier);
        }
    }

    const fn record(&mut self, kind: Kind, index: usize, other: usize) {
        if self.mistakes[index].is_none() {
            let culprit = if self.culprits[index].is_some() { self.culprits[index] } else { self.culprits[other] };
            self.mistakes[index] = Some(Mistake { kind, culprit });
        }
    }
}

/// Each scope hashes with a seed of its own, so that its keys and names never clash with another scope's.
const fn seed(scope: usize) -> u64 {
    SEED ^ (scope as u64) << 32u32
}

/// `index` and `earlier` are in the same enum. Returns whether `index` is a variant or is inside a variant. If not, it
/// is the enum's tag, whose key shares an object with the keys of every variant.
const fn is_in_variant(nodes: &[Node], earlier: usize, index: usize) -> bool {
    let is_variant = nodes[index].optional;
    is_variant || nodes[index].parent != common_ancestor(nodes, earlier, index)
}

const fn is_read(node: &Node) -> bool {
    node.column.is_some() || !matches!(node.content, Content::Value)
}

const fn is_system(name: u64) -> bool {
    const fn of(index: usize) -> u64 {
        hash(SEED, SYSTEM_COLUMNS[index].as_bytes())
    }
    const HASHES: [u64; SYSTEM_COLUMNS.len()] = [of(0), of(1), of(2), of(3), of(4), of(5)];
    let [a, b, c, d, e, f] = HASHES;
    name == a || name == b || name == c || name == d || name == e || name == f
}
