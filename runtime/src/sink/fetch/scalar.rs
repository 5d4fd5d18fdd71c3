//! Gives a number, a text or a time to serde, in the form that the Rust type asks for.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::misfit::Misfit;
use super::spelling::{Spelling, digits_of_unit};
use crate::model::instant::Instant;

pub(super) const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// What the Rust type asks for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Any,
    Bool,
    Integer,
    Float,
    Text,
    Tuple(usize),
    /// With the struct's name and fields.
    Struct(&'static str, &'static [&'static str]),
    Enum,
}

/// Serde's narrow integers accept no 128-bit integer, however small.
#[inline]
pub(super) fn visit_integer<'de, V: Visitor<'de>>(number: i128, visitor: V) -> Result<V::Value, Misfit> {
    match (u64::try_from(number), i64::try_from(number)) {
        (Ok(number), _) => visitor.visit_u64(number),
        (_, Ok(number)) => visitor.visit_i64(number),
        _ => visitor.visit_i128(number),
    }
}

/// Text that the type may want as a number.
pub(super) fn visit_digits<'de, V: Visitor<'de>>(text: &str, wanted: Wanted, visitor: V) -> Result<V::Value, Misfit> {
    let whole = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    let whole = whole.map_or(text, |(whole, _)| whole);
    match wanted {
        Wanted::Integer => match (whole.parse(), whole.parse()) {
            (Ok(number), _) => visit_integer(number, visitor),
            (_, Ok(number)) => visitor.visit_u128(number),
            _ => visitor.visit_str(text),
        },
        Wanted::Float => visitor.visit_f64(text.parse().map_err(Misfit::custom)?),
        Wanted::Bool => visitor.visit_bool(text.parse().map_err(Misfit::custom)?),
        _ => visitor.visit_str(text),
    }
}

#[inline]
pub(super) fn visit_text<'de, V: Visitor<'de>>(text: &str, wanted: Wanted, visitor: V) -> Result<V::Value, Misfit> {
    match wanted {
        Wanted::Enum => visitor.visit_enum(text.into_deserializer()),
        Wanted::Struct(_, &[tag, content]) => {
            visitor.visit_map(MapDeserializer::new([(tag, Adjacent::Tag(text)), (content, Adjacent::Unit)].into_iter()))
        }
        // A `time::Time`, from `22:13:20.5`.
        Wanted::Tuple(4) => {
            let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
            let nanos = format!("{fraction:0<9}");
            let parts = clock.split(':').chain([&*nanos]).map(str::parse).collect::<Result<Vec<_>, _>>();
            visit_list(parts.map_err(Misfit::custom)?, visitor)
        }
        _ => visitor.visit_str(text),
    }
}

/// A member of an adjacently tagged enum whose variant has no fields. No other struct can read both members.
enum Adjacent<'a> {
    Tag(&'a str),
    Unit,
}

impl<'de> Deserializer<'de> for Adjacent<'_> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if let Self::Unit = self { visitor.visit_unit() } else { self.deserialize_option(visitor) }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Misfit> {
        if let Self::Tag(name) = self {
            visit_text(name, Wanted::Enum, visitor)
        } else {
            self.deserialize_option(visitor)
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Misfit> {
        Err(Misfit::custom("it is text, and the type has fields"))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Misfit> for Adjacent<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Text as it is, as the name of an internally tagged enum's variant, or as a `serde_json::Number`.
pub(super) fn visit_any_text<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Misfit> {
    match Spelling::of::<V>() {
        Spelling::Tag => SeqDeserializer::new([text].into_iter()).deserialize_any(visitor),
        Spelling::Number => text
            .parse::<serde_json::Number>()
            .and_then(|number| number.deserialize_any(visitor))
            .map_err(Misfit::custom),
        _ => visitor.visit_str(text),
    }
}

pub(super) fn visit_timestamp<'de, V: Visitor<'de>>(
    ticks: i128,
    precision: u8,
    wanted: Wanted,
    visitor: V,
) -> Result<V::Value, Misfit> {
    let time = instant(ticks, precision)?;
    // The `time` crate's list of numbers, whose offset is zero.
    let parts = |count| time.parts().into_iter().chain([0; 3]).take(count);
    match wanted {
        Wanted::Integer => {
            let digits = digits_of_unit::<V>().unwrap_or(precision);
            let nanos = i128::from(time.seconds) * NANOS_PER_SECOND + i128::from(time.nanos);
            visit_integer(nanos.div_euclid(10_i128.pow(9_u32.saturating_sub(digits.into()))), visitor)
        }
        Wanted::Float => visitor.visit_f64(ticks as f64 / 10_f64.powi(precision.into())),
        Wanted::Tuple(count @ (6 | 9)) => visit_list(parts(count), visitor),
        Wanted::Struct("SystemTime", _) => visit_list([time.seconds, time.nanos.into()], visitor),
        _ => match Spelling::of::<V>() {
            Spelling::Civil => visitor.visit_string(time.to_string()),
            Spelling::Zoned => visitor.visit_string(format!("{time}+00:00[UTC]")),
            Spelling::Parts(count) if wanted == Wanted::Any => visit_list(parts(count), visitor),
            _ => visitor.visit_string(format!("{time}Z")),
        },
    }
}

pub(super) fn instant(ticks: i128, precision: u8) -> Result<Instant, Misfit> {
    let nanos = ticks * 10_i128.pow(9 - u32::from(precision));
    Instant::new(nanos.div_euclid(NANOS_PER_SECOND) as i64, nanos.rem_euclid(NANOS_PER_SECOND) as u32)
        .ok_or_else(|| Misfit::custom("it is outside the years 1 to 9999"))
}

pub(super) fn visit_list<'de, V: Visitor<'de>>(
    parts: impl IntoIterator<Item = i64>,
    visitor: V,
) -> Result<V::Value, Misfit> {
    SeqDeserializer::new(parts.into_iter()).deserialize_any(visitor)
}
