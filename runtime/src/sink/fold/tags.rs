//! The default `decode`, which gives a payload without a tag the tag of the store's name for the event.

use serde::de::{DeserializeOwned, Error as _};
use serde_json::Value;

use super::decoding::split_position;
use super::log::RecordedEvent;
use crate::commit::json::nested::{content, named_event};
use crate::commit::json::scanner;
use crate::model::shape::{Member, Role, Tagging};
use crate::view::event::{EventType, SinkEvent};

pub(super) fn decode<E: SinkEvent + DeserializeOwned>(recorded: &RecordedEvent) -> serde_json::Result<E> {
    let (ty, name, payload) = (E::__TYPE, recorded.name.as_str(), recorded.payload.as_str());
    if payload.is_empty() && !recorded.payload_bytes().is_empty() {
        return Err(serde_json::Error::custom("the payload is not UTF-8, so only `payload_bytes` has it"));
    }
    let is_tagged = |name| has_tag(ty, name, payload);
    let Some(json) = event_called(ty, name).filter(|name| !is_tagged(name)).and_then(|name| tagged(ty, name, payload))
    else {
        return serde_json::from_str(payload);
    };
    serde_json::from_str(&json).map_err(|error| match error.is_data() {
        // A place in this text is no place in the payload.
        true => serde_json::Error::custom(split_position(&error.to_string(), &json).0),
        false => error,
    })
}

/// The name of the event that has this name, this variant or this alias.
fn event_called(ty: &'static EventType, name: &str) -> Option<&'static str> {
    let own = ty.events.iter().find(|event| event.names.contains(&name) || event.variant.contains(&name));
    own.map(|event| event.names[0]).or_else(|| ty.nested.iter().find_map(|nested| event_called(nested.ty, name)))
}

/// Whether the payload of the event with this name has a tag, whether or not that is a known one.
fn has_tag(ty: &'static EventType, name: &str, payload: &str) -> bool {
    let payload = payload.trim();
    let has_own_tag = ty.events.first().is_some_and(|event| match event.tagging {
        Tagging::Internal(tag) | Tagging::Adjacent(tag, _) => scanner::member(payload, tag).is_some(),
        Tagging::Untagged => false,
        Tagging::External => {
            let is_tag = |key: &str| key == name || named_event(ty, payload).is_some();
            let mut keys = scanner::members(payload).into_iter().flatten().map(|(key, _)| key);
            match (keys.next(), keys.next()) {
                (Some(key), None) => is_tag(&key) && !fields_of(ty, name).is_some_and(|it| has_field(it, &key)),
                (None, _) => named_event(ty, payload).is_some_and(|event| event.is_unit),
                _ => false,
            }
        }
    });
    has_own_tag || ty.nested.iter().any(|nested| content(nested, payload).is_some())
}

fn fields_of(ty: &'static EventType, name: &str) -> Option<&'static [Member]> {
    let owner = ty.owner_of(name)?;
    owner.events.iter().zip(owner.members).find(|(event, _)| event.names[0] == name).map(|(_, event)| event.members)
}

fn has_field(fields: &[Member], key: &str) -> bool {
    fields.iter().any(|field| match field.role {
        Role::Content | Role::Flatten => has_field(field.members, key),
        _ => field.key == key,
    })
}

/// The JSON of the event with this name and this content. It is `None` if the event has no tag to add.
fn tagged(ty: &'static EventType, name: &str, content: &str) -> Option<String> {
    if let Some(event) = ty.events.iter().find(|event| event.names[0] == name) {
        // Stores write `{}` for an event without fields, and serde takes no object for a unit variant.
        return with_tag(event.tagging, event.variant[0], if event.is_unit { "null" } else { content });
    }
    let nested = ty.nested.iter().find(|nested| nested.ty.owner_of(name).is_some())?;
    let inner = if has_tag(nested.ty, name, content) { None } else { tagged(nested.ty, name, content) };
    with_tag(nested.tagging, nested.variant[0], inner.as_deref().unwrap_or(content)).or(inner)
}

fn with_tag(tagging: Tagging, variant: &str, content: &str) -> Option<String> {
    let (variant, content) = (Value::from(variant), content.trim());
    Some(match tagging {
        Tagging::External => format!("{{{variant}:{content}}}"),
        Tagging::Adjacent(tag, key) => format!("{{{}:{variant},{}:{content}}}", Value::from(tag), Value::from(key)),
        Tagging::Internal(tag) => {
            let rest = if content == "null" { "}" } else { content.strip_prefix('{')?.trim_start() };
            format!("{{{}:{variant}{}{rest}", Value::from(tag), if rest.starts_with('}') { "" } else { "," })
        }
        Tagging::Untagged => return None,
    })
}
