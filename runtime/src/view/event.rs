//! The trait that `#[derive(SinkEvent)]` implements.

use serde::Serialize;

use crate::column::layout::columns::Layout;
use crate::column::node::{Content, Node};
use crate::model::shape::{Member, Tagging};
use crate::sql::writer::same_text;

/// An event, or an enum of events, whose payloads get typed views.
///
/// Use [the derive](macro@crate::SinkEvent); it cannot be implemented by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event type",
    label = "add `#[derive(SinkEvent)]` to this type"
)]
pub trait SinkEvent: Serialize {
    /// The name that the event is stored under: its `#[sink(name = "..")]`, or serde's name for it.
    fn event_name(&self) -> &'static str;

    /// The event's `#[sink(revision = N)]`, or 1.
    fn event_revision(&self) -> u32;

    #[doc(hidden)]
    const __TYPE: &'static EventType;
}

macro_rules! impl_pointers {
    ($($ty:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<E: SinkEvent> SinkEvent for $ty {
            fn event_name(&self) -> &'static str {
                E::event_name(self)
            }

            fn event_revision(&self) -> u32 {
                E::event_revision(self)
            }

            const __TYPE: &'static EventType = E::__TYPE;
        }
    )*};
}

impl_pointers!(&E, Box<E>);

/// What the derive knows of an event type.
pub struct EventType {
    /// Identifies the type, by its path and the line of its derive.
    pub id: &'static str,
    /// The events, in the order of their scopes in the layout.
    pub events: &'static [Event],
    /// Describes each event and its fields.
    pub members: &'static [Member],
    /// The nodes and columns of all the events.
    pub layout: Layout,
    /// The variants with `#[sink(nested)]`.
    pub nested: &'static [NestedEvents],
    /// An upper bound on the number of views that the type and its nested types give.
    pub view_count: usize,
}

/// A variant that holds another event type, whose events stand for the variant.
pub struct NestedEvents {
    /// What serde calls the variant in a payload, then its aliases.
    pub variant: &'static [&'static str],
    /// How a payload marks the variant.
    pub tagging: Tagging,
    /// The type inside the variant.
    pub ty: &'static EventType,
}

impl EventType {
    /// This type or the nested type that has the event of this name.
    pub(crate) fn owner_of(&'static self, name: &str) -> Option<&'static Self> {
        let is_own = self.events.iter().any(|event| event.names.contains(&name));
        is_own.then_some(self).or_else(|| self.nested.iter().find_map(|nested| nested.ty.owner_of(name)))
    }

    /// The event of this name, in this type or in a nested type.
    pub(crate) fn event(&'static self, name: &str) -> Option<&'static Event> {
        self.owner_of(name)?.events.iter().find(|event| event.names.contains(&name))
    }

    /// Whether one of the type's own events can take the payload of another.
    pub(crate) fn has_catch_all(&self) -> bool {
        self.events.len() > 1 && self.events.iter().any(Event::is_catch_all)
    }

    /// Whether `other` is this type, or is nested in this type.
    pub(crate) const fn includes(&self, other: &Self) -> bool {
        let mut nested = self.nested;
        while let [first, rest @ ..] = nested {
            if first.ty.includes(other) {
                return true;
            }
            nested = rest;
        }
        same_text(self.id, other.id)
    }
}

/// A struct, or one variant of an enum.
pub struct Event {
    /// The event's name, then its aliases.
    pub names: &'static [&'static str],
    /// What serde calls the variant in a payload, then its aliases.
    pub variant: &'static [&'static str],
    /// How a payload marks the variant. A struct is untagged.
    pub tagging: Tagging,
    /// Whether the variant has `#[serde(other)]`.
    pub is_other: bool,
    /// Whether the variant has no content.
    pub is_unit: bool,
}

impl Event {
    /// Whether serde can read a payload that does not name this event as this event.
    pub(crate) fn is_catch_all(&self) -> bool {
        self.is_other || matches!(self.tagging, Tagging::Untagged)
    }
}

/// Whether the event that starts this scope is written as a JSON object. If it is, `{"paid": ..}` is the variant `paid`
/// only where that key holds an object. Otherwise the payload is a bare struct with a field of that name.
pub(crate) const fn is_object(nodes: &[Node], scope: usize) -> bool {
    if nodes[scope].end == scope + 1 {
        return false;
    }
    let first = &nodes[scope + 1];
    if first.key.is_some() { !first.is_position } else { matches!(first.content, Content::Fields) }
}
