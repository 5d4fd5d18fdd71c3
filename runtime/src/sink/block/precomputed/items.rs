//! Finds the JSON of an insert's states and events, where that JSON has the usual form. Any other form gives `None`.

use std::collections::HashMap;

use crate::commit::check::event::event_content;
use crate::commit::json::scanner;
use crate::commit::row::borrowed_row::Row;
use crate::model::shape::Tagging;
use crate::view::event::Event;

/// The states that an insert's commits have, or their events of one name.
pub(super) struct Items<'a> {
    pub(super) json: Vec<&'a str>,
    /// For events, where each commit's array of them ends.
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

    /// The events of one name. `is_object` says whether the event has fields.
    pub(super) fn events(all: &Events<'a>, commits: usize, event: &Event, is_object: bool) -> Option<Self> {
        let is_own = |name: &[u8]| event.names.iter().any(|own| own.as_bytes() == name);
        let mut own = Vec::from_iter(all.iter().filter(|(name, _)| is_own(name)).flat_map(|(_, events)| events));
        own.sort();
        let mut own = own.into_iter().peekable();
        let mut items = Self { json: Vec::new(), offsets: Vec::with_capacity(commits * size_of::<u64>()) };
        for commit in 0..commits {
            while let Some((.., payload)) = own.next_if(|(index, ..)| *index == commit) {
                items.json.push(content(str::from_utf8(payload).ok()?, event, is_object)?);
            }
            items.offsets.extend((items.json.len() as u64).to_le_bytes());
        }
        Some(items)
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
