//! What a column reads from one JSON value, if it reads the value as it was meant.

use std::borrow::Cow;

use super::times;
use crate::commit::json::scanner;
use crate::commit::json::writer::significant_digits;
use crate::model::shape::{Form, Variants};
use crate::model::ty::{ColumnType, Scalar, is_wide};

/// Every whole number up to this has a double of its own.
const MAX_EXACT_DOUBLE: f64 = (1u64 << 53) as f64;

/// A value that its column reads exactly. All but [`Unusual`](Self::Unusual) are the *usual* forms, which every server
/// reads alike. The check of a commit needs no more than that, so a form that is costly to convert stays text.
#[cfg_attr(not(feature = "client"), expect(dead_code))]
pub(crate) enum Value<'a> {
    Null,
    /// A JSON string, with its quotes.
    String(&'a str),
    /// The current name of a variant.
    Variant(Cow<'a, str>),
    /// An integer or a `bool`; or a decimal, a date or a timestamp, in the unit of its column.
    Integer(i128),
    /// A JSON number.
    Float(&'a str),
    /// 32 hex digits, with or without hyphens.
    Uuid(Cow<'a, str>),
    /// Any other form that the column's SQL converts.
    Unusual,
}

/// `None` unless the column reads the value exactly, and the value is of the column's kind. For [`Form::Tag`], the
/// value is the tag's.
#[inline]
pub(crate) fn read(ty: ColumnType, form: Form, json: &str) -> Option<Value<'_>> {
    if json == "null" {
        return ty.nullable.then_some(Value::Null);
    }
    let unusual = |is_valid: bool| is_valid.then_some(Value::Unusual);
    let usual_if_plain = |value| if matches!(form, Form::Plain) { value } else { Value::Unusual };
    match (ty.scalar, form) {
        (Scalar::String, Form::Tag(_, variants) | Form::Variant(variants)) if json.starts_with('"') => {
            variant(variants, scanner::string(json)?)
        }
        (Scalar::String, Form::Tag(..)) => None,
        (Scalar::String, Form::Variant(variants) | Form::FlattenedVariant(variants)) => {
            unusual(variant(variants, scanner::string(json).or_else(|| scanner::first_key(json))?).is_some())
        }
        (_, Form::Number) => unusual(is_fraction(Scalar::Float64, json)),
        (_, Form::TimeDelta) => unusual(serde_json::from_str::<(i64, i32)>(json).is_ok()),
        (_, Form::TimeOfDay) if json.starts_with('[') => {
            unusual(serde_json::from_str::<(u8, u8, u8, u32)>(json).is_ok())
        }
        (Scalar::String, _) => json.starts_with('"').then(|| usual_if_plain(Value::String(json))),
        (Scalar::Date32, _) => times::read_date(json, form).map(Value::from),
        (Scalar::DateTime64(precision), _) => times::read_timestamp(json, form, precision).map(Value::from),
        (Scalar::Uuid, _) => scanner::string(json).filter(|text| is_uuid(text)).map(Value::Uuid).map(usual_if_plain),
        (Scalar::Float32 | Scalar::Float64, _) if json.starts_with('"') => unusual(is_fraction(ty.scalar, json)),
        (Scalar::Float32 | Scalar::Float64, _) => {
            is_fraction(ty.scalar, json).then(|| usual_if_plain(Value::Float(json)))
        }
        (Scalar::Decimal(scale), _) => match usual_decimal(json, scale) {
            Some(units) => Some(usual_if_plain(Value::Integer(units))),
            None => unusual(is_fraction(ty.scalar, json)),
        },
        (scalar, _) => match usual_integer(scalar, json) {
            Some(number) => Some(usual_if_plain(Value::Integer(number))),
            None => unusual(is_in_range(scalar, json) || is_integer_in_another_form(scalar, json)),
        },
    }
}

impl From<times::Time> for Value<'_> {
    fn from(time: times::Time) -> Self {
        if let times::Time::Usual(units) = time { Self::Integer(units.into()) } else { Self::Unusual }
    }
}

#[inline]
fn variant<'a>(variants: Variants, name: Cow<'a, str>) -> Option<Value<'a>> {
    let names = variants.iter().find(|names| names.contains(&&*name))?;
    Some(if names[0] == name { Value::Variant(name) } else { Value::Unusual })
}

/// `true` or `false` for a `bool`, and otherwise a JSON integer of at most 64 bits that the column holds.
#[inline]
fn usual_integer(scalar: Scalar, json: &str) -> Option<i128> {
    Some(match scalar {
        Scalar::Bool => json.parse::<bool>().ok()?.into(),
        Scalar::Int8 => json.parse::<i8>().ok()?.into(),
        Scalar::Int16 => json.parse::<i16>().ok()?.into(),
        Scalar::Int32 => json.parse::<i32>().ok()?.into(),
        Scalar::Int64 | Scalar::Int128 => json.parse::<i64>().ok()?.into(),
        Scalar::UInt8 => json.parse::<u8>().ok()?.into(),
        Scalar::UInt16 => json.parse::<u16>().ok()?.into(),
        Scalar::UInt32 => json.parse::<u32>().ok()?.into(),
        _ => json.parse::<u64>().ok()?.into(),
    })
}

/// A string such as `"-12.50"`, with no digit past the scale, in units of the scale's last digit.
#[inline]
fn usual_decimal(json: &str, scale: u8) -> Option<i128> {
    let text = json.strip_prefix('"')?.strip_suffix('"')?;
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if !(1..=29).contains(&whole.len()) || digits.ends_with('.') {
        return None;
    }
    let append = |number: i128, digit: char| number.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
    let unit = 10_i128.checked_pow(usize::from(scale).checked_sub(fraction.len())? as u32)?;
    let units = whole.chars().chain(fraction.chars()).try_fold(0, append)?.checked_mul(unit)?;
    // Close to the end of the column's range, the rule for any other form decides.
    (is_wide(scale) || units < 10_i128.pow(37)).then_some(if digits.len() < text.len() { -units } else { units })
}

/// Whether a valid value has the form that serde gives the column's own type, and not just a form that the server can
/// convert.
#[inline]
pub(crate) fn has_own_form(scalar: Scalar, value: &str) -> bool {
    let is_number = || value.starts_with(|c| matches!(c, '0'..='9' | '-'));
    match scalar {
        Scalar::Bool => matches!(value, "true" | "false"),
        Scalar::Float32 | Scalar::Float64 => is_number() || matches!(value, r#""nan""# | r#""inf""# | r#""-inf""#),
        // An integer past 64 bits is stored as a string.
        Scalar::Int128 | Scalar::UInt128 if value.len() > 21 => is_in_range(scalar, value.trim_matches('"')),
        _ => !scalar.is_integer() || is_in_range(scalar, value),
    }
}

/// Says what the column expects and what the JSON has.
#[cold]
pub(crate) fn describe_invalid(column: &str, ty: ColumnType, form: Form, value: &str) -> String {
    let wanted = match (ty.scalar, form) {
        (Scalar::DateTime64(..7), Form::Zoned) => "a time in the years 1 to 9999, with an offset of whole minutes",
        (Scalar::DateTime64(7..), _) => "a timestamp from 1678 to 2261, as its precision is over 6",
        (Scalar::DateTime64(_), Form::UnixSeconds) => "whole seconds since 1970, in the years 1 to 9999",
        (Scalar::DateTime64(_), Form::UnixMillis) => "whole milliseconds since 1970, in the years 1 to 9999",
        (Scalar::DateTime64(_), Form::UnixMicros) => "whole microseconds since 1970, in the years 1 to 9999",
        (Scalar::DateTime64(_), Form::UnixFractionalSeconds) => "seconds since 1970, in the years 1 to 9999",
        (Scalar::DateTime64(_), _) => "an RFC 3339 timestamp in the years 1 to 9999",
        (Scalar::Date32, _) => "a date such as 2023-11-14, in the years 1 to 9999",
        (_, Form::Tag(..) | Form::Variant(_) | Form::FlattenedVariant(_)) => "a variant of its enum",
        _ => "a value of that type",
    };
    // The value stays out of errors, and so out of logs.
    let found = match value.as_bytes().first() {
        Some(b'"') => "other text",
        Some(b'[') => "a list",
        Some(b'{') => "an object",
        Some(b'n') => "null",
        Some(b't' | b'f') => "a boolean",
        _ => "another number",
    };
    format!(
        "the column `{column}` ({ty}) reads {wanted}, but the JSON has {found}; \
         change the value, or the field's `#[sink(as = ..)]`, `nullable` or `skip`"
    )
}

/// What becomes of a decimal's value.
#[derive(Debug, PartialEq)]
pub(crate) enum Rounding {
    Keep,
    /// The value is this number, plus the error of its conversion to a float.
    Replace(String),
    /// The float has too few digits to tell what the decimal was.
    Refuse,
}

/// Finds the decimal behind a float such as 1.5699999999999998, which a scale of 2 would cut to 1.56.
#[inline]
pub(crate) fn round_decimal(value: &str, scale: u8) -> Rounding {
    // A double keeps any 15 digits.
    if value.len() <= 16 || value.starts_with('"') || !value.contains(['.', 'e', 'E']) {
        return Rounding::Keep;
    }
    let (Ok(float), 16..) = (value.parse::<f64>(), significant_digits(value).len()) else { return Rounding::Keep };
    let ulp = float.abs().next_up() - float.abs();
    let if_close = |text: String| text.parse::<f64>().ok().filter(|near| (near - float).abs() <= 4.0 * ulp);
    let replace = |near: f64| Rounding::Replace(format!("{near:?}"));
    if ulp < 10f64.powi(-i32::from(scale)) {
        if_close(format!("{float:.*}", usize::from(scale))).map_or(Rounding::Keep, replace)
    } else {
        // The float is coarser than the column. A number of 13 digits is seldom this close by chance.
        if_close(format!("{float:.12e}")).map_or(Rounding::Refuse, replace)
    }
}

/// Whether a valid decimal has a digit other than zero past this scale.
pub(super) fn has_digits_past(scale: u8, value: &str) -> bool {
    let string = scanner::string(value);
    let text = string.as_deref().unwrap_or(value);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let Some(last) = mantissa.rfind(|digit| matches!(digit, '1'..='9')) else { return false };
    let point = mantissa.find('.').unwrap_or(mantissa.len());
    let place = last as i64 - point as i64 + i64::from(last < point);
    exponent.parse().map_or(true, |exponent| place.saturating_sub(exponent) > scale.into())
}

fn is_uuid(text: &str) -> bool {
    let has_hyphens = text.len() == 36 && [8, 13, 18, 23].iter().all(|&at| text.as_bytes()[at] == b'-');
    (has_hyphens || text.len() == 32) && text.bytes().map(|byte| u8::from(byte.is_ascii_hexdigit())).sum::<u8>() == 32
}

#[inline]
fn is_in_range(scalar: Scalar, digits: &str) -> bool {
    match scalar {
        Scalar::Bool => matches!(digits, "0" | "1"),
        Scalar::Int128 => digits.parse::<i128>().is_ok(),
        Scalar::UInt128 => digits.parse::<u128>().is_ok(),
        _ => usual_integer(scalar, digits).is_some(),
    }
}

/// The server also reads `"7"`, `5.0`, `"1e2"` and `true` as integers.
fn is_integer_in_another_form(scalar: Scalar, value: &str) -> bool {
    let string = scanner::string(value);
    let text = string.as_deref().unwrap_or(value);
    let is_whole = |float: f64| {
        // The server reads such a string through a double, which would lose the last digits of a large number.
        let is_exact = string.is_none() && text.contains(['.', 'e', 'E']) || float.abs() < MAX_EXACT_DOUBLE;
        float.fract() == 0.0 && is_exact && is_in_range(scalar, &format!("{:.0}", float + 0.0))
    };
    matches!(value, "true" | "false") || is_in_range(scalar, text) || text.parse().is_ok_and(is_whole)
}

fn is_fraction(scalar: Scalar, value: &str) -> bool {
    if scalar == Scalar::Float64 && value.starts_with(|c| matches!(c, '0'..='9' | '-')) {
        return true;
    }
    let Ok(float) = scanner::string(value).as_deref().unwrap_or(value).parse::<f64>() else { return false };
    match scalar {
        Scalar::Float32 => (float as f32).is_finite() == float.is_finite(),
        Scalar::Decimal(scale) => float.abs() < 10f64.powi(if is_wide(scale) { 76 } else { 38 } - i32::from(scale)),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_becomes_the_decimal_that_it_came_from() {
        let replace = |text: &str| Rounding::Replace(text.to_owned());
        assert_eq!(round_decimal("1.5699999999999998", 2), replace("1.57"));
        assert_eq!(round_decimal("-1.5699999999999998", 18), replace("-1.57"));
        assert_eq!(round_decimal("0.3333333333333333", 2), Rounding::Keep);
        assert_eq!(round_decimal("0.3333333333333333", 18), Rounding::Refuse);
        assert_eq!(round_decimal("1.2345678901234568e16", 2), Rounding::Refuse);
        assert_eq!(round_decimal("12345678901234568", 2), Rounding::Keep);
        assert_eq!(round_decimal("\"1.5699999999999998\"", 2), Rounding::Keep);
    }
}
