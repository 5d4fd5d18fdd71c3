//! Which columns an insert carries, and their bytes.

use std::collections::HashSet;

use super::items::{Items, Keys, events_of};
use super::values::Values;
use crate::column::table_column::TableColumn;
use crate::commit::json::scanner;
use crate::commit::row::borrowed_row::Row;
use crate::schema::sink_schema::SinkSchema;
use crate::sink::block::strings::write_column_header;
use crate::view::description::View;
use crate::view::source::Origin;
use crate::view::stored::columns::{StoredLevel, StoredView};

/// The views whose stored columns are in the history.
#[derive(Default)]
pub(crate) struct Precomputed(Vec<(View, StoredView)>);

/// Columns in the `Native` format.
#[derive(Default)]
pub(in crate::sink::block) struct Columns {
    pub(in crate::sink::block) names: HashSet<String>,
    pub(in crate::sink::block) bytes: Vec<u8>,
}

impl Precomputed {
    pub(crate) fn of(schema: &SinkSchema) -> Self {
        let views = schema.views.iter().filter(|view| view.view.reads_history());
        let views = views.filter(|view| schema.first_with_same_rows(view).name == view.name);
        Self(views.filter_map(|view| Some((view.view.clone(), view.stored.clone()?))).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// About how many bytes the columns take for a commit without events or elements.
    pub(in crate::sink::block) fn bytes_per_row(&self) -> usize {
        self.0.iter().map(|(_, stored)| stored.columns().count() * size_of::<u64>()).sum()
    }

    pub(in crate::sink::block) fn columns(&self, rows: &[Row<'_>]) -> Columns {
        let mut columns = Columns::default();
        if !self.is_empty() {
            let (states, events) = (Items::states(rows), events_of(rows));
            for (view, stored) in &self.0 {
                let items = match view.source.origin {
                    Origin::Event(event) => Items::events(&events, rows.len(), event, &view.source),
                    _ => states.clone(),
                };
                items.and_then(|items| columns.add_view(items, view, stored));
            }
        }
        columns
    }
}

impl Columns {
    /// Stops with `None` at a list that has an unusual form.
    fn add_view(&mut self, mut items: Items<'_>, view: &View, stored: &StoredView) -> Option<()> {
        for (source, level) in view.source.levels().iter().zip(&stored.levels) {
            if let (Some((_, field, _)), StoredLevel::Elements { is_unreadable, positions }) = (source.parent(), level)
            {
                let (elements, keys) = items.elements(source.nodes, field)?;
                self.add_passed_check(is_unreadable, &items);
                self.add(positions, &elements, &[&keys]);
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
        for ((column, value), check) in columns.iter().zip(&stored.values).zip(&stored.checks) {
            if let Some((_, values)) = column {
                self.add(value, &items, &values.parts());
                self.add_passed_check(check, &items);
            }
        }
        Some(())
    }

    fn add_passed_check(&mut self, column: &TableColumn, items: &Items<'_>) {
        self.add(column, items, &[&vec![0; items.json.len()]]);
    }

    /// `values` has the bytes of one value for each item.
    fn add(&mut self, column: &TableColumn, items: &Items<'_>, values: &[&[u8]]) {
        if self.names.insert(column.name.clone()) {
            write_column_header(&mut self.bytes, &column.name, &column.ty);
            self.bytes.extend(&items.offsets);
            values.iter().for_each(|part| self.bytes.extend(*part));
        }
    }
}
