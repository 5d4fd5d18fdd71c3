//! Looks into JSON text without building a tree. Every value is a slice of that text.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The text of a JSON string, or `None` for any other value.
#[inline]
pub(crate) fn string(value: &str) -> Option<Cow<'_, str>> {
    let text = value.strip_prefix('"')?.strip_suffix('"')?;
    if text.bytes().any(|byte| byte == b'\\') {
        serde_json::from_str(value).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(text))
    }
}

/// Calls `each` with the key and value of every member. Returns whether the value is an object.
#[inline]
pub(super) fn for_each_member<'a>(value: &'a str, each: impl FnMut(Cow<'a, str>, &'a str)) -> bool {
    struct Members<F>(F);

    impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                self.0(string(key.get()).unwrap_or_default(), value.get());
            }
            Ok(())
        }
    }

    value.starts_with('{') && serde_json::Deserializer::from_str(value).deserialize_map(Members(each)).is_ok()
}

/// The elements of a list.
pub(super) fn elements(value: &str) -> Option<impl Iterator<Item = &str>> {
    let elements: Vec<&RawValue> = value.starts_with('[').then(|| serde_json::from_str(value).ok())??;
    Some(elements.into_iter().map(RawValue::get))
}

/// The value under this key of an object.
pub(super) fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    let mut found = None;
    for_each_member(object, |name, value| found = found.or((name == key).then_some(value)));
    found
}

/// The value of an object's first member.
pub(super) fn first_value(object: &str) -> Option<&str> {
    let mut first = None;
    for_each_member(object, |_, value| first = first.or(Some(value)));
    first
}

/// The first key of an object.
pub(super) fn first_key(object: &str) -> Option<Cow<'_, str>> {
    let mut values = serde_json::Deserializer::from_str(object.strip_prefix('{')?).into_iter::<&RawValue>();
    string(values.next()?.ok()?.get())
}

/// Where a value starts in the text that it is a slice of.
pub(super) fn offset(json: &str, value: &str) -> usize {
    value.as_ptr().addr() - json.as_ptr().addr()
}
