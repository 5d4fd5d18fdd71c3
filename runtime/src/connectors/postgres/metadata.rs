//! Reads an event's metadata, in the forms that stores have it.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// The members of a JSON object, or of an object that was encoded a second time as a JSON string. It is `None` for
/// anything else but NULL, `null` and empty text.
pub(super) fn metadata(json: Option<&str>) -> Option<BTreeMap<String, String>> {
    let Some(json) = json.map(str::trim).filter(|json| !json.is_empty()) else { return Some(BTreeMap::new()) };
    if json.starts_with('"') {
        return metadata(Some(&text(json)?));
    }
    let members: Option<BTreeMap<Text, &RawValue>> = serde_json::from_str(json).ok()?;
    let member = |(Text(key), value): (Text, &RawValue)| match serde_json::from_str(value.get()) {
        Ok(Value::Null) => None,
        Ok(Value::String(text)) => Some((key, text)),
        Ok(parsed) if !has_long_number(value.get()) => Some((key, parsed.to_string())),
        _ => Some((key, text(value.get()).unwrap_or_else(|| value.get().to_owned()))),
    };
    Some(members.into_iter().flatten().filter_map(member).collect())
}

/// Whether the JSON may have a number that parsing would round.
fn has_long_number(json: &str) -> bool {
    json.split(|c: char| !c.is_ascii_digit() && c != '.').any(|digits| digits.len() > f64::DIGITS as usize)
}

fn text(json: &str) -> Option<String> {
    serde_json::from_str(json).ok().map(|Text(text)| text)
}

/// A JSON string, with replacement characters for any half of a surrogate pair. JavaScript leaves such a half where it
/// cuts a string inside an emoji, and `serde_json` reads it only as bytes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Text(String::new()))
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_every_digit() {
        for value in ["123456789012345678901234", "1.234567890123456789", "[0.10000000000000000001]", "-7", "1.5"] {
            assert_eq!(metadata(Some(&format!(r#"{{"n": {value} }}"#))).unwrap()["n"], value);
        }
    }

    #[test]
    fn an_object_keeps_its_members_inside_a_string_and_beside_half_a_surrogate_pair() {
        let members = |json: &str| metadata(Some(json)).map(|members| format!("{members:?}"));
        let plain = r#"{"id": "7", "n": [1, 2], "none": null}"#;
        assert_eq!(members(plain).unwrap(), r#"{"id": "7", "n": "[1,2]"}"#);
        assert_eq!(members(&Value::from(plain).to_string()), members(plain));
        let cut = members(r#"{"id": "7", "agent": "a\ud83d", "b\ud83d": {"c": "\ud83d"}}"#).unwrap();
        assert_eq!(cut.replace('\u{fffd}', ""), r#"{"agent": "a", "b": "{\"c\": \"\\ud83d\"}", "id": "7"}"#);
        assert_eq!(["[1]", "7", r#""text""#, r#"{"id": "#].map(members), [None, None, None, None]);
    }
}
