//! The default `decode`, which gives a payload without a tag the tag of the store's name for the event.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde_json::Value;

use super::decoding::split_position;
use super::log::RecordedEvent;
use crate::commit::json::nested::{content, named_event};
use crate::commit::json::scanner;
use crate::model::shape::{Member, Role, Tagging};
use crate::view::event::{EventType, NestedEvents, SinkEvent};

/// Whether a payload has a tag, be that a known one or not.
#[derive(PartialEq)]
enum Tag {
    Present,
    /// Its only key names both the event's variant and one of the event's fields.
    OrField,
    Missing,
}

pub(super) fn decode<E: SinkEvent + DeserializeOwned>(recorded: &RecordedEvent) -> serde_json::Result<E> {
    let (ty, name, payload) = (E::__TYPE, recorded.name.as_str(), recorded.payload.as_str());
    if payload.is_empty() && !recorded.payload_bytes().is_empty() {
        return Err(serde_json::Error::custom("the payload is not UTF-8, so only `payload_bytes` has it"));
    }
    let Some(name) = event_called(ty, name) else { return serde_json::from_str(payload) };
    let as_it_is = match tag(ty, name, payload) {
        Tag::Present => return serde_json::from_str(payload),
        Tag::OrField => serde_json::from_str(payload).ok(),
        Tag::Missing => None,
    };
    let Some(json) = tagged(ty, name, payload).filter(|_| as_it_is.is_none()) else {
        return as_it_is.map_or_else(|| serde_json::from_str(payload), Ok);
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

/// For the payload of the event with this name.
fn tag(ty: &'static EventType, name: &str, payload: &str) -> Tag {
    let payload = payload.trim();
    let own =
        ty.owner_of(name).and_then(|it| it.events.iter().zip(it.members).find(|(event, _)| event.names[0] == name));
    let Some((event, Member { members: fields, .. })) = own else { return Tag::Present };
    let mut members = scanner::members(payload).into_iter().flatten();
    let lone = members.next().filter(|_| members.next().is_none());
    let is_outer_tag = |nested: &NestedEvents| content(nested, payload).is_some();
    let has_tag = match (ty.events.first().map(|first| first.tagging), lone) {
        (Some(Tagging::Internal(tag) | Tagging::Adjacent(tag, _)), _) => scanner::member(payload, tag).is_some(),
        (_, Some((key, _))) if has_field(fields, &key) => {
            return if event.variant.contains(&&*key) { Tag::OrField } else { Tag::Missing };
        }
        (Some(Tagging::External), Some((key, value))) => {
            // A variant that is unknown today is still spelled like the others.
            let is_capital = |name: &str| name.starts_with(char::is_uppercase);
            named_event(ty, payload).is_some()
                || value.starts_with('{') && is_capital(&key) == is_capital(event.variant[0])
        }
        (Some(Tagging::External), None) => {
            payload.starts_with('"') && named_event(ty, payload).is_some_and(|it| it.is_unit)
        }
        (Some(Tagging::Untagged) | None, _) => false,
    };
    if has_tag || ty.nested.iter().any(is_outer_tag) { Tag::Present } else { Tag::Missing }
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
        let is_empty = event.is_unit && serde_json::from_str::<BTreeMap<String, IgnoredAny>>(content).is_ok();
        return with_tag(event.tagging, event.variant[0], if is_empty { "null" } else { content });
    }
    let nested = ty.nested.iter().find(|nested| nested.ty.owner_of(name).is_some())?;
    let inner = if tag(nested.ty, name, content) == Tag::Present { None } else { tagged(nested.ty, name, content) };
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
