//! Finds an event's own JSON in its payload, as the event's view does, and checks that the view can read it.

use super::columns::{Expected, check};
use super::omit::omit_from_copies;
use super::walk::Absence;
use crate::column::node::Node;
use crate::commit::json::copies::{Copies, StateType};
use crate::commit::json::nested::{Inner, Passed, inner_payload, swallowed_event};
use crate::commit::json::{edit, scanner};
use crate::model::omit::Omit;
use crate::model::shape::{Form, Tagging, Wrapper};
use crate::model::ty::{Container, Scalar};
use crate::view::description::View;
use crate::view::event::{Event, EventType, is_object};
use crate::view::source::{Origin, RowSource};

/// Inside how many outer enums to look for an event. Each level scans the payload again.
const OUTER_LEVELS: u8 = 4;

/// What a state says about its events.
pub(crate) struct OfState {
    pub(crate) views: &'static [View],
    pub(crate) event_types: &'static [&'static EventType],
    pub(crate) omits: &'static [Omit],
    pub(crate) type_name: fn() -> &'static str,
}

impl OfState {
    /// The state's type, if its copies have fields to omit.
    #[inline]
    pub(crate) fn type_with_omits(&self, is_in_event: bool) -> Option<StateType> {
        self.omits.first().map(|omit| StateType {
            type_name: (self.type_name)(),
            serde_name: omit.serde_name,
            is_in_event,
        })
    }
}

/// Removes the outer enums of a nested event from the payload at `buffer[start..]`, and refuses an event that a
/// catch-all variant has swallowed. `own_type` is the type of a typed event. The `copies` are numbered anew.
pub(crate) fn unwrap_event(
    buffer: &mut Vec<u8>,
    start: usize,
    of_state: &OfState,
    own_type: Option<&'static EventType>,
    name: &str,
    copies: &mut Copies,
) -> Result<(), String> {
    let (types, passed) = match &own_type {
        Some(ty) => (std::slice::from_ref(ty), Passed::AsThatType),
        None => (of_state.event_types, Passed::AsAnyType),
    };
    for ty in types.iter().filter(|ty| !ty.nested.is_empty() || ty.has_catch_all()) {
        let payload = str::from_utf8(&buffer[start..]).map_err(|error| error.to_string())?;
        if let Some(named) = swallowed_event(ty, [name].into_iter(), "", payload) {
            return Err(format!(
                "the payload names the event {named:?}, and was decoded as a catch-all variant: upcast the payload"
            ));
        }
        if let Some(Inner { before, json }) = inner_payload(ty, name, payload, passed) {
            *copies = copies.after(&before);
            buffer.splice(start.., json.into_bytes());
            break;
        }
    }
    Ok(())
}

/// Checks the payload at `buffer[start..]` against the view that reads events of this name, if there is such a view.
/// Removes the omitted fields from the `copies` of the state in the payload.
pub(crate) fn check_event(
    buffer: &mut Vec<u8>,
    start: usize,
    OfState { views, omits, .. }: &OfState,
    (is_typed, name): (bool, &str),
    copies: &Copies,
) -> Result<(), String> {
    let refused_absence = if is_typed { Absence::Unexpected } else { Absence::Misplaced };
    let view = views.iter().find(|view| view.event_names().contains(&name));
    if view.is_none() && omits.is_empty() {
        return Ok(());
    }
    let payload = str::from_utf8(&buffer[start..]).map_err(|error| error.to_string())?;
    let Some(RowSource { origin: Origin::Event(event), nodes, scope, .. }) = view.map(|view| view.source) else {
        let edits = omit_from_copies(payload, omits, copies, Vec::new());
        edit::apply(buffer, start, edits);
        return Ok(());
    };
    let Some(content) = event_content(payload, event, is_object(nodes, scope)) else { return Ok(()) };
    if refused_absence == Absence::Misplaced
        && matches!(event.tagging, Tagging::External)
        && content != payload
        && scanner::members(payload).is_some_and(|all| all.count() > 1)
    {
        return Err(
            "the payload has the variant's name as a key beside other keys, so the view would take that member for \
                    the event: pass the whole enum"
                .to_owned(),
        );
    }
    // A typed event is refused for any missing key, and its type is known not to be an outer enum.
    if refused_absence == Absence::Misplaced
        && content == payload
        && (Search { event, nodes, scope }).is_hidden(payload)
    {
        return Err(
            "the payload has the event inside another value, where the view does not look: if that is an enum of \
                    events, give its variant `#[sink(nested)]`"
                .to_owned(),
        );
    }
    let before = &payload[..scanner::offset(payload, content)];
    let (start, copies) = (start + before.len(), &copies.after(before));
    let range = start..start + content.len();
    check(buffer, range, &Expected { nodes, root: scope, refused_absence, omits, copies, unseen_omit: None })
}

/// The event's own JSON, as its view takes it out of the payload. It is `None` if the payload names the event and has
/// no content, as when the variant holds `None`, or had no fields in an earlier release.
pub(crate) fn event_content<'a>(payload: &'a str, event: &Event, is_object: bool) -> Option<&'a str> {
    let is_variant = |name: &str| event.variant.contains(&name);
    match event.tagging {
        Tagging::External if is_object => {
            let contents = || event.variant.iter().filter_map(|name| scanner::member(payload, name));
            let is_empty = || {
                scanner::string(payload).is_some_and(|name| is_variant(&name))
                    || contents().eq(["null"]) && scanner::members(payload).is_some_and(|all| all.count() == 1)
            };
            contents().find(|content| content.starts_with('{')).or_else(|| (!is_empty()).then_some(payload))
        }
        Tagging::External => event.variant.iter().find_map(|name| scanner::member(payload, name)).or(Some(payload)),
        Tagging::Adjacent(tag, content) => match scanner::member(payload, tag).and_then(scanner::string) {
            Some(name) if is_variant(&name) => scanner::member(payload, content),
            _ => Some(payload),
        },
        Tagging::Internal(_) | Tagging::Untagged => Some(payload),
    }
}

/// Looks for an event under an outer enum, or as JSON in a string. The check of the columns cannot notice that if every
/// field may be missing, or if the only column takes any value as text.
struct Search<'a> {
    event: &'a Event,
    nodes: &'a [Node],
    scope: usize,
}

impl Search<'_> {
    /// Whether a payload that the view takes as it is has the event further in.
    fn is_hidden(&self, payload: &str) -> bool {
        if let Some(text) = scanner::string(payload) {
            return self.names_the_event(&text);
        }
        let Some(members) = scanner::members(payload) else { return false };
        match self.fields().next() {
            None => false,
            Some(Node { key: None, column: Some((ty, Form::Plain)), wrapper: Wrapper::None, declared, .. })
                if (ty.scalar, ty.container) == (Scalar::String, Container::None) =>
            {
                // With `as = String`, the event's own value may be an object.
                !declared || self.is_within(payload, OUTER_LEVELS)
            }
            Some(_) => {
                // A flattened map may have any key, with any value.
                let is_open = |node: &Node| node.key.is_none() && !node.is_read();
                let is_known = |key: &str| self.fields().any(|node| is_open(node) || has_key(node, key));
                let mut unknown = members.filter(|(key, _)| !is_known(key));
                !self.has_read_key(payload) && unknown.any(|(_, value)| self.is_within(value, OUTER_LEVELS))
            }
        }
    }

    /// Whether the JSON is the event, or has the event in objects at most this many levels down.
    fn is_within(&self, json: &str, levels: u8) -> bool {
        let mut inner = scanner::members(json).into_iter().flatten();
        self.names_the_event(json)
            || self.has_read_key(json)
            || levels > 0 && inner.any(|(_, value)| self.is_within(value, levels - 1))
    }

    /// Whether the JSON is an object with the event's name as a key, or as the value of its tag.
    fn names_the_event(&self, json: &str) -> bool {
        let is_variant = |name: &str| self.event.variant.contains(&name);
        match self.event.tagging.tag() {
            Some(tag) => scanner::member(json, tag).and_then(scanner::string).is_some_and(|name| is_variant(&name)),
            None => scanner::members(json).into_iter().flatten().any(|(key, _)| is_variant(&key)),
        }
    }

    /// Whether the JSON is an object with a key that one of the view's columns reads.
    fn has_read_key(&self, json: &str) -> bool {
        let mut members = scanner::members(json).into_iter().flatten();
        members.any(|(key, _)| self.fields().any(|node| node.is_read() && has_key(node, &key)))
    }

    fn fields(&self) -> impl Iterator<Item = &Node> {
        self.nodes[self.scope + 1..self.nodes[self.scope].end].iter().filter(|node| node.scope == self.scope)
    }
}

/// Whether this is the node's key or an alias or, for an enum without a key of its own, the enum's tag.
fn has_key(node: &Node, key: &str) -> bool {
    match (node.key, node.column) {
        (Some((name, aliases)), _) => name == key || aliases.contains(&key),
        (None, Some((_, Form::Tag(tag, _)))) => tag == key,
        (None, _) => false,
    }
}
