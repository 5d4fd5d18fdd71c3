//! Finds the JSON of a view's rows and columns, where that JSON has the usual form. Any other form gives `None`.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::column::flat_column::FlatColumn;
use crate::column::node::{Node, Source, plain_path};
use crate::commit::check::event::event_content;
use crate::commit::json::scanner;
use crate::commit::row::borrowed_row::Row;
use crate::model::shape::Tagging;
use crate::model::ty::Container;
use crate::sink::block::strings::write_string;
use crate::view::event::{Event, is_object};
use crate::view::source::RowSource;

/// The states, the events or the elements that an insert's commits have.
#[derive(Clone)]
pub(super) struct Items<'a> {
    pub(super) json: Vec<&'a str>,
    /// For each level of arrays, outermost first, where each array ends.
    pub(super) offsets: Vec<u8>,
}

/// An insert's events by their names. Each has the index of its commit, its index in that commit, and its payload.
pub(super) type Events<'a> = HashMap<&'a [u8], Vec<(usize, usize, &'a [u8])>>;

pub(super) fn events_of<'a>(rows: &[Row<'a>]) -> Events<'a> {
    let mut events = Events::new();
    for (commit, row) in rows.iter().enumerate() {
        for (index, [name, _, payload]) in row.events().enumerate() {
            events.entry(name).or_default().push((commit, index, payload));
        }
    }
    events
}

impl<'a> Items<'a> {
    pub(super) fn states(rows: &[Row<'a>]) -> Option<Self> {
        let json = rows.iter().map(|row| str::from_utf8(row.state()).ok()).collect::<Option<_>>()?;
        Some(Self { json, offsets: Vec::new() })
    }

    /// The events of one name. `source` is their view's, or that of a `rows` field inside them.
    pub(super) fn events(all: &Events<'a>, commits: usize, event: &Event, source: &RowSource) -> Option<Self> {
        let is_object = is_object(source.nodes, source.levels().first()?.scope);
        let is_own = |name: &[u8]| event.names.iter().any(|own| own.as_bytes() == name);
        let mut own = Vec::from_iter(all.iter().filter(|(name, _)| is_own(name)).flat_map(|(_, events)| events));
        own.sort();
        let mut own = own.into_iter().peekable();
        let mut items = Self { json: Vec::new(), offsets: Vec::with_capacity(commits * size_of::<u64>()) };
        for commit in 0..commits {
            while let Some((.., payload)) = own.next_if(|(index, ..)| *index == commit) {
                items.json.push(content(str::from_utf8(payload).ok()?, event, is_object)?);
            }
            items.end_array();
        }
        Some(items)
    }

    /// The elements of each item's `rows` field, and their indices or keys in the `Native` format.
    pub(super) fn elements(&self, nodes: &'static [Node], field: usize) -> Option<(Self, Vec<u8>)> {
        let (keys, mut positions) = (Keys::to(nodes, field), Vec::new());
        let mut inner = Self { json: Vec::new(), offsets: self.offsets.clone() };
        for json in &self.json {
            match keys.as_ref()?.find(json, &[])? {
                Found::Nothing => {}
                Found::Value(map) if nodes[field].container() == Container::Map => {
                    for (key, element) in scanner::members(map)? {
                        write_string(&mut positions, key.as_bytes());
                        inner.json.push(element);
                    }
                }
                Found::Value(list) => {
                    for (element, index) in scanner::elements(list)?.zip(1_u32..) {
                        positions.extend(index.to_le_bytes());
                        inner.json.push(element);
                    }
                }
            }
            inner.end_array();
        }
        Some((inner, positions))
    }

    fn end_array(&mut self) {
        self.offsets.extend((self.json.len() as u64).to_le_bytes());
    }
}

/// The event's own JSON. A payload without its variant's name must not look like another variant.
fn content<'a>(payload: &'a str, event: &Event, is_object: bool) -> Option<&'a str> {
    let is_plain_struct = || scanner::members(payload)?.next().map(|(_, first)| !first.starts_with('{'));
    event_content(payload, event, is_object).filter(|content| match event.tagging {
        Tagging::Internal(_) | Tagging::Untagged => true,
        _ if content.len() < payload.len() => true,
        Tagging::External => is_object && is_plain_struct() == Some(true),
        Tagging::Adjacent(..) => false,
    })
}

/// The nodes with a key that lead from an item to a value, if only the fields of structs are on the way.
pub(super) struct Keys(Vec<&'static Node>);

pub(super) enum Found<'a> {
    /// A field on the way is `None`.
    Nothing,
    Value(&'a str),
}

impl Keys {
    pub(super) fn of(column: &FlatColumn) -> Option<Self> {
        let Source::Derived { nodes, first } = column.source else { return None };
        Self::to(nodes, first)
    }

    fn to(nodes: &'static [Node], index: usize) -> Option<Self> {
        plain_path(nodes, index).map(Self)
    }

    /// `members` may have the item's members, which spares a scan of the item.
    #[inline]
    pub(super) fn find<'a>(&self, item: &'a str, mut members: &[(Cow<'a, str>, &'a str)]) -> Option<Found<'a>> {
        let mut json = item;
        for node in &self.0 {
            let (key, aliases) = node.key?;
            let value = match std::mem::take(&mut members) {
                [] => scanner::member(json, key),
                members => members.iter().find_map(|(name, value)| (name == key).then_some(*value)),
            };
            let is_none = match value {
                Some("null") => node.accepts_null,
                Some(value) => {
                    json = value;
                    continue;
                }
                None => !node.is_required() && node.default.is_none() && aliases.is_empty() && json.starts_with('{'),
            };
            return is_none.then_some(Found::Nothing);
        }
        Some(Found::Value(json))
    }
}
