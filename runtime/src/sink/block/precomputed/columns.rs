//! Which columns an insert carries, and their bytes.

use std::cell::OnceCell;
use std::collections::HashSet;

use super::items::{Items, Keys, events_of};
use super::values::Values;
use crate::column::insert_mark::mark;
use crate::column::table_column::TableColumn;
use crate::commit::json::scanner;
use crate::commit::row::borrowed_row::Row;
use crate::schema::sink_schema::SinkSchema;
use crate::sink::block::strings::write_column_header;
use crate::view::description::View;
use crate::view::source::Origin;
use crate::view::stored::columns::{StoredLevel, StoredView};

/// Keeps a query id at about 2 kB, as proxies limit the length of a URL.
const MAX_MARKS: usize = 160;

/// The views that read stored columns.
#[derive(Default)]
pub(crate) struct Precomputed {
    of_history: Vec<(View, StoredView)>,
    of_state: Vec<(View, StoredView)>,
}

/// Columns in the `Native` format.
#[derive(Default)]
pub(in crate::sink::block) struct Columns {
    pub(in crate::sink::block) names: HashSet<String>,
    pub(in crate::sink::block) bytes: Vec<u8>,
}

impl Precomputed {
    pub(crate) fn of(schema: &SinkSchema) -> Self {
        let views = schema.views_with_own_rows().filter_map(|view| Some((view.view.clone(), view.stored.clone()?)));
        let (of_history, of_state) = views.partition(|(view, _)| view.reads_history());
        Self { of_history, of_state }
    }

    /// Whether an insert carries stored columns.
    pub(crate) fn has_columns(&self) -> bool {
        !self.of_history.is_empty()
    }

    /// About how many bytes the columns take for a commit without events or elements.
    pub(in crate::sink::block) fn bytes_per_row(&self) -> usize {
        self.of_history.iter().map(|(_, stored)| stored.columns().count() * size_of::<u64>()).sum()
    }

    /// The history's columns.
    pub(in crate::sink::block) fn columns(&self, rows: &[Row<'_>]) -> Columns {
        Columns::of(&self.of_history, rows)
    }

    /// The [marks](crate::column::insert_mark) of the state table's columns whose JSON is usual in every row. The
    /// history has many of those among its `columns`.
    pub(in crate::sink::block) fn marks(&self, rows: &[Row<'_>], columns: &Columns) -> String {
        let is_open = |(_, stored): &&(View, StoredView)| stored.columns().any(|it| !columns.names.contains(&it.name));
        let further = Columns::of(self.of_state.iter().filter(is_open), rows);
        let names = self.of_state.iter().flat_map(|(_, stored)| stored.columns()).map(|column| &column.name);
        let usual = names.filter(|name| columns.names.contains(*name) || further.names.contains(*name));
        usual.take(MAX_MARKS).map(|name| mark(name)).collect()
    }
}

impl Columns {
    fn of<'a>(views: impl IntoIterator<Item = &'a (View, StoredView)>, rows: &[Row<'_>]) -> Self {
        let (mut columns, states, events) = (Self::default(), OnceCell::new(), OnceCell::new());
        for (view, stored) in views {
            let items = match view.source.origin {
                Origin::Event(event) => {
                    Items::events(events.get_or_init(|| events_of(rows)), rows.len(), event, &view.source)
                }
                _ => states.get_or_init(|| Items::states(rows)).clone(),
            };
            items.and_then(|items| columns.add_view(items, view, stored, rows.len()));
        }
        columns
    }

    /// Stops with `None` at a list that has an unusual form.
    fn add_view(&mut self, mut items: Items<'_>, view: &View, stored: &StoredView, commits: usize) -> Option<()> {
        for (source, level) in view.source.levels().iter().zip(&stored.levels) {
            if let (Some((_, field, _)), StoredLevel::Elements { is_unreadable, positions }) = (source.parent(), level)
            {
                let (elements, keys) = items.elements(source.nodes, field)?;
                self.add_passed_check(is_unreadable, commits);
                self.add(positions, &elements.offsets, &[&keys]);
                items = elements;
            }
        }
        let mut columns =
            Vec::from_iter(view.columns().iter().map(|column| Some((Keys::of(column), Values::new(column)))));
        let mut members = Vec::new();
        for &json in &items.json {
            members.clear();
            members.extend(scanner::members(json).into_iter().flatten());
            for column in &mut columns {
                column.take_if(|(keys, values)| {
                    keys.as_ref().and_then(|keys| values.push(keys.find(json, &members)?)).is_none()
                });
            }
        }
        for (column, value) in columns.iter().zip(&stored.values) {
            if let Some((_, values)) = column {
                self.add(value, &items.offsets, &values.parts());
            }
        }
        for (columns, check) in columns.chunks(stored.columns_per_check()).zip(&stored.checks) {
            if columns.iter().all(Option::is_some) {
                self.add_passed_check(check, commits);
            }
        }
        Some(())
    }

    /// A zero byte is both the number 0 and an empty string.
    fn add_passed_check(&mut self, column: &TableColumn, commits: usize) {
        self.add(column, &[], &[&vec![0; commits]]);
    }

    /// `values` has the bytes of one value for each item.
    fn add(&mut self, column: &TableColumn, offsets: &[u8], values: &[&[u8]]) {
        if self.names.insert(column.name.clone()) {
            write_column_header(&mut self.bytes, &column.name, &column.ty);
            self.bytes.extend(offsets);
            values.iter().for_each(|part| self.bytes.extend(*part));
        }
    }
}
