//! Which columns an insert carries, and their bytes.

use std::cell::OnceCell;
use std::collections::HashSet;

use super::items::{Items, events_of};
use super::tree::Tree;
use crate::column::flat_column::FlatColumn;
use crate::column::node::{Node, ROOT, Source};
use crate::column::table_column::TableColumn;
use crate::commit::row::borrowed_row::Row;
use crate::schema::sink_schema::SinkSchema;
use crate::sink::block::strings::write_column_header;
use crate::view::description::View;
use crate::view::event::{Event, is_object};
use crate::view::source::{Origin, RowSource};
use crate::view::stored::columns::{StoredLevel, StoredView};

/// The views that read the history's stored columns.
#[derive(Default)]
pub(crate) struct Precomputed(Vec<Group>);

/// The views of the state or of one event, which share a walk of the JSON.
struct Group {
    /// `None` for the state.
    event: Option<&'static Event>,
    nodes: &'static [Node],
    /// The node of the state or the event.
    root: usize,
    views: Vec<(View, StoredView)>,
    /// The nodes of the views' columns and `rows` fields.
    wanted: HashSet<usize>,
}

/// Columns in the `Native` format.
#[derive(Default)]
pub(in crate::sink::block) struct Columns {
    /// The history's columns that the bytes have.
    pub(in crate::sink::block) names: HashSet<String>,
    pub(in crate::sink::block) bytes: Vec<u8>,
}

impl Precomputed {
    pub(crate) fn of(schema: &SinkSchema) -> Self {
        let mut groups = Vec::<Group>::new();
        let of_history = schema.views_with_own_rows().filter(|it| it.view.reads_history());
        for (view, stored) in of_history.filter_map(|it| Some((&it.view, it.stored.clone()?))) {
            let event = if let Origin::Event(event) = view.source.origin { Some(event) } else { None };
            let names = |event: Option<&Event>| event.map(|event| event.names);
            let index = groups.iter().position(|group| names(group.event) == names(event)).unwrap_or_else(|| {
                let root = if event.is_some() { view.source.levels()[0].scope } else { ROOT };
                groups.push(Group { event, nodes: &[], root, views: Vec::new(), wanted: HashSet::new() });
                groups.len() - 1
            });
            groups[index].add(view, stored);
        }
        Self(groups)
    }

    /// Whether an insert carries stored columns.
    pub(crate) fn has_columns(&self) -> bool {
        !self.0.is_empty()
    }

    /// About how many bytes the columns take for a commit without events or elements.
    pub(in crate::sink::block) fn bytes_per_row(&self) -> usize {
        self.0
            .iter()
            .flat_map(|group| &group.views)
            .map(|(_, stored)| stored.columns().count() * size_of::<u64>())
            .sum()
    }

    pub(in crate::sink::block) fn columns(&self, rows: &[Row<'_>]) -> Columns {
        let (mut columns, events) = (Columns::default(), OnceCell::new());
        for Group { event, nodes, root, views, wanted } in self.0.iter().filter(|group| !group.wanted.is_empty()) {
            let items = match event {
                Some(event) => {
                    Items::events(events.get_or_init(|| events_of(rows)), rows.len(), event, is_object(nodes, *root))
                }
                None => Items::states(rows),
            };
            let Some(items) = items else { continue };
            let tree = Tree::of(nodes, *root, items, |node| wanted.contains(&node));
            for (view, stored) in views {
                columns.add_usual(&tree, view, stored, rows.len());
            }
        }
        columns
    }
}

impl Group {
    fn add(&mut self, view: &View, stored: StoredView) {
        let of_columns = view.columns().iter().filter_map(node_of);
        for (nodes, index) in of_columns.chain(view.source.levels().iter().filter_map(list_node)) {
            self.nodes = nodes;
            self.wanted.insert(index);
        }
        self.views.push((view.clone(), stored));
    }
}

impl Columns {
    fn add(&mut self, column: &TableColumn, parts: &[&[u8]]) {
        if self.names.insert(column.name.clone()) {
            write_column_header(&mut self.bytes, &column.name, &column.ty);
            parts.iter().for_each(|part| self.bytes.extend(*part));
        }
    }

    /// Adds each stored column of the view whose JSON is usual.
    fn add_usual(&mut self, tree: &Tree, view: &View, stored: &StoredView, commits: usize) {
        // A zero byte is both the number 0 and an empty string.
        let passed_check: &[&[u8]] = &[&vec![0; commits]];
        // For each level of arrays, outermost first, where each array ends.
        let mut offsets = vec![&tree.offsets[..]];
        for (source, level) in view.source.levels().iter().zip(&stored.levels) {
            let StoredLevel::Elements { is_unreadable, positions } = level else { continue };
            let Some(list) = list_node(source).and_then(|(_, node)| tree.values(node)) else { return };
            offsets.push(&list.offsets);
            self.add(is_unreadable, passed_check);
            self.add(positions, &[&offsets[..], &[&list.positions]].concat());
        }
        let values = Vec::from_iter(view.columns().iter().map(|column| tree.values(node_of(column)?.1)));
        for (values, column) in values.iter().zip(&stored.values) {
            values.inspect(|values| self.add(column, &[&offsets[..], &values.parts()].concat()));
        }
        for (values, check) in values.chunks(stored.columns_per_check()).zip(&stored.checks) {
            if values.iter().all(Option::is_some) {
                self.add(check, passed_check);
            }
        }
    }
}

/// The nodes of a column's type, and the column's index among them. A column that was made at run time has none.
fn node_of(column: &FlatColumn) -> Option<(&'static [Node], usize)> {
    if let Source::Derived { nodes, first } = column.source { Some((nodes, first)) } else { None }
}

/// Like [`node_of`], for the `rows` field whose elements are this source's rows, if they are elements.
fn list_node(source: &RowSource) -> Option<(&'static [Node], usize)> {
    source.parent().map(|(_, field, _)| (source.nodes, field))
}
