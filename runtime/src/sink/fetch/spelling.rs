//! How a Rust type spells a value that has several equal spellings.
//!
//! `DateTime<Utc>` needs a `Z` that `NaiveDateTime` refuses, and serde says only that both want a string. But the type
//! that a visitor makes has a name, and the few types that need another spelling than the usual one are known by it.

use std::any::type_name;

use serde::de::Visitor;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    /// RFC 3339 in UTC for a timestamp, hyphens in a UUID, and any text as it is.
    Usual,
    /// A timestamp without a zone.
    Civil,
    /// A timestamp with the zone's name in brackets.
    Zoned,
    /// The `time` crate's list of this many numbers.
    Parts(usize),
    /// A UUID without hyphens.
    Simple,
    /// Text as a `serde_json::Number`.
    Number,
    /// Text as the tag of an internally tagged enum.
    Tag,
}

impl Spelling {
    #[inline]
    pub(super) fn of<'de, V: Visitor<'de>>() -> Self {
        // The modules between the crate and the type are private, and may change.
        let value = type_name::<V::Value>();
        let is = |library: &str, name: &str| value.starts_with(library) && value.ends_with(name);
        if is("chrono::", "::NaiveDateTime") || is("jiff::civil::", "") {
            Self::Civil
        } else if is("jiff::", "::ZonedDateTime") || is("jiff::", "::Zoned") {
            Self::Zoned
        } else if is("time::", "DateTime") {
            Self::Parts(if is("time::", "::OffsetDateTime") { 9 } else { 6 })
        } else if is("uuid::", "::Simple") {
            Self::Simple
        } else if is("serde_json::", "::Number") {
            Self::Number
        } else if value.starts_with('(') && type_name::<V>().contains("::TaggedContentVisitor<") {
            Self::Tag
        } else {
            Self::Usual
        }
    }
}

/// For an adapter of `chrono` such as `ts_seconds`, the digits after the point in its unit.
pub(super) fn digits_of_unit<'de, V: Visitor<'de>>() -> Option<u8> {
    let visitor = type_name::<V>().strip_prefix("chrono::")?;
    let units = [("Nano", 9), ("Micro", 6), ("Milli", 3), ("Seconds", 0)];
    units.into_iter().find(|(unit, _)| visitor.contains(unit)).map(|(_, digits)| digits)
}
