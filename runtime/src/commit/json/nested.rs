//! Takes an event out of the enums that it is nested in, so that its payload is the same however it was passed.

use super::scanner;
use crate::model::shape::Tagging;
use crate::view::event::{EventType, NestedEvents};

/// The payload without the outer enums of the event with this name. It is `None` if there is nothing to remove.
pub(crate) fn inner_payload(ty: &EventType, name: &str, payload: &str) -> Option<String> {
    let nested = ty.nested.iter().find(|nested| nested.ty.owner_of(name).is_some())?;
    let inner = content(nested, payload);
    inner_payload(nested.ty, name, inner.as_deref().unwrap_or(payload)).or(inner)
}

/// What the variant holds, if the payload is that variant.
fn content(NestedEvents { variant, tagging, .. }: &NestedEvents, payload: &str) -> Option<String> {
    let has_tag =
        |tag| scanner::member(payload, tag).and_then(scanner::string).is_some_and(|name| variant.contains(&&*name));
    match *tagging {
        Tagging::External => match Vec::from_iter(scanner::members(payload)?.take(2))[..] {
            [(ref name, inner)] if variant.contains(&&**name) => Some(inner.to_owned()),
            _ => None,
        },
        Tagging::Adjacent(tag, content) if has_tag(tag) => scanner::member(payload, content).map(str::to_owned),
        Tagging::Internal(tag) if has_tag(tag) => {
            let others = scanner::members(payload)?.filter(|(key, _)| key != tag);
            let others = others.map(|(key, value)| format!("{}:{value}", serde_json::Value::from(key)));
            Some(format!("{{{}}}", Vec::from_iter(others).join(",")))
        }
        _ => None,
    }
}
