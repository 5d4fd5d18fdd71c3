//! Takes an event out of the enums that it is nested in, so that its payload is the same however it was passed.

use super::scanner;
use crate::column::node::{ROOT, children};
use crate::model::shape::Tagging;
use crate::view::event::{EventType, NestedEvents};

/// What is known of a payload's Rust type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passed {
    /// The payload is a value of the given event type.
    AsThatType,
    /// The payload may also be a value of a type that is nested in the given type.
    AsAnyType,
}

/// The payload without the outer enums of the event with this name. It is `None` if there is nothing to remove.
pub(crate) fn inner_payload(ty: &EventType, name: &str, payload: &str, passed: Passed) -> Option<String> {
    let (nested, owner) = ty.nested.iter().find_map(|nested| Some((nested, nested.ty.owner_of(name)?)))?;
    // An inner event that has the variant's name as a key of its own looks like the outer enum.
    let is_inner_already = |content: &str| {
        let has_key = |key: &&str| {
            scanner::member(content, key).is_some() || scanner::string(content).is_some_and(|text| text == *key)
        };
        let may_look_alike = matches!(nested.tagging, Tagging::External) && has_own_key(owner, name, nested.variant);
        passed == Passed::AsAnyType && may_look_alike && !nested.variant.iter().any(has_key)
    };
    let inner = content(nested, payload).filter(|content| !is_inner_already(content));
    inner_payload(nested.ty, name, inner.as_deref().unwrap_or(payload), passed).or(inner)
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
fn content(NestedEvents { variant, tagging, .. }: &NestedEvents, payload: &str) -> Option<String> {
    let mut members = Vec::from_iter(scanner::members(payload)?);
    let find = |wanted: &str| members.iter().position(|(key, _)| key == wanted);
    let find_tag =
        |tag| find(tag).filter(|&at| scanner::string(members[at].1).is_some_and(|name| variant.contains(&&*name)));
    match (*tagging, &members[..]) {
        (Tagging::External, [(name, inner)]) if variant.contains(&&**name) => Some((*inner).to_owned()),
        (Tagging::Adjacent(tag, content), _) => find_tag(tag).and(find(content)).map(|at| members[at].1.to_owned()),
        (Tagging::Internal(tag), _) => {
            members.remove(find_tag(tag)?);
            let others = members.iter().map(|(key, value)| format!("{}:{value}", serde_json::Value::from(&**key)));
            Some(format!("{{{}}}", Vec::from_iter(others).join(",")))
        }
        _ => None,
    }
}
