//! Finds an event in the enums around it. The event is taken out of those enums, so that its payload is the same
//! however it was passed.

use std::borrow::Cow;

use super::scanner;
use crate::column::node::{ROOT, children};
use crate::model::shape::Tagging;
use crate::view::event::{Event, EventType, NestedEvents};

/// What is known of a payload's Rust type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passed {
    /// The payload is a value of the given event type.
    AsThatType,
    /// The payload may also be a value of a type that is nested in the given type.
    AsAnyType,
}

/// What is left of a payload without some enums around it.
pub(crate) struct Inner {
    /// The text that was dropped before it, but for tags.
    pub(crate) before: String,
    pub(crate) json: String,
}

/// The payload without the outer enums of the event with this name. It is `None` if there is nothing to remove.
pub(crate) fn inner_payload(ty: &EventType, name: &str, payload: &str, passed: Passed) -> Option<Inner> {
    let (nested, owner) = ty.nested.iter().find_map(|nested| Some((nested, nested.ty.owner_of(name)?)))?;
    // An inner event that has the variant's name as a key of its own looks like the outer enum.
    let is_inner_already = |content: &str| {
        let has_key = |key: &&str| {
            scanner::member(content, key).is_some() || scanner::string(content).is_some_and(|text| text == *key)
        };
        let may_look_alike = matches!(nested.tagging, Tagging::External) && has_own_key(owner, name, nested.variant);
        passed == Passed::AsAnyType && may_look_alike && !nested.variant.iter().any(has_key)
    };
    let Some(inner) = content(nested, payload).filter(|inner| !is_inner_already(&inner.json)) else {
        return inner_payload(nested.ty, name, payload, passed);
    };
    Some(match inner_payload(nested.ty, name, &inner.json, passed) {
        Some(Inner { before, json }) => Inner { before: inner.before + &before, json },
        None => inner,
    })
}

/// The event that a payload was meant to be, if serde could not read it as that event and has fallen back on catch-all
/// variants. `decoded` has the names of the events that the payload gave, and `stored_name` is the store's name for it.
pub(crate) fn swallowed_event<'a>(
    ty: &'static EventType,
    mut decoded: impl Iterator<Item = &'a str> + Clone,
    stored_name: &str,
    payload: &str,
) -> Option<&'static str> {
    let first = decoded.clone().next()?;
    if !decoded.clone().all(|name| ty.event(name).is_some_and(Event::is_catch_all)) {
        return None;
    }
    // An untagged variant may have a field that is named like another variant.
    let is_own_key = |event: &Event| ty.owner_of(first).is_some_and(|owner| has_own_key(owner, first, event.variant));
    let in_payload = named_event(ty, payload.trim()).filter(|event| !is_own_key(event));
    let named = in_payload.or_else(|| ty.event(stored_name))?;
    decoded.all(|name| !named.names.contains(&name)).then_some(named.names[0])
}

/// The event whose tag the payload has.
pub(crate) fn named_event(ty: &'static EventType, payload: &str) -> Option<&'static Event> {
    let is_named = |event: &&Event| {
        let is_variant = |name: Option<Cow<'_, str>>| name.is_some_and(|name| event.variant.contains(&&*name));
        match event.tagging {
            Tagging::External => {
                let mut members = scanner::members(payload).into_iter().flatten();
                is_variant(scanner::string(payload)) || members.any(|(key, _)| is_variant(Some(key)))
            }
            Tagging::Internal(tag) | Tagging::Adjacent(tag, _) => {
                is_variant(scanner::member(payload, tag).and_then(scanner::string))
            }
            Tagging::Untagged => false,
        }
    };
    let in_nested = |nested: &NestedEvents| match nested.tagging {
        Tagging::Untagged => named_event(nested.ty, payload),
        _ => named_event(nested.ty, &content(nested, payload)?.json),
    };
    ty.events.iter().find(is_named).or_else(|| ty.nested.iter().find_map(in_nested))
}

/// Whether the event of this name has one of these keys outermost in its payload.
fn has_own_key(ty: &EventType, name: &str, keys: &[&str]) -> bool {
    let nodes = ty.layout.tree.nodes;
    let mut events = ty.events.iter().zip(children(nodes, ROOT)).filter(|(event, _)| event.names.contains(&name));
    events.any(|(event, scope)| match event.tagging {
        Tagging::External => event.variant.iter().any(|variant| keys.contains(variant)),
        _ => children(nodes, scope).filter_map(|field| nodes[field].key).any(|(key, _)| keys.contains(&key)),
    })
}

/// What the variant holds, if the payload is that variant.
pub(crate) fn content(NestedEvents { variant, tagging, .. }: &NestedEvents, payload: &str) -> Option<Inner> {
    let slice =
        |json: &str| Inner { before: payload[..scanner::offset(payload, json)].to_owned(), json: json.to_owned() };
    let mut members = Vec::from_iter(scanner::members(payload)?);
    let find = |wanted: &str| members.iter().position(|(key, _)| key == wanted);
    let find_tag =
        |tag| find(tag).filter(|&at| scanner::string(members[at].1).is_some_and(|name| variant.contains(&&*name)));
    match (*tagging, &members[..]) {
        (Tagging::External, [(name, inner)]) if variant.contains(&&**name) => Some(slice(inner)),
        (Tagging::Adjacent(tag, content), _) => find_tag(tag).and(find(content)).map(|at| slice(members[at].1)),
        (Tagging::Internal(tag), _) => {
            members.remove(find_tag(tag)?);
            let others = members.iter().map(|(key, value)| format!("{}:{value}", serde_json::Value::from(&**key)));
            Some(Inner { before: String::new(), json: format!("{{{}}}", Vec::from_iter(others).join(",")) })
        }
        _ => None,
    }
}
