//! Whether a column reads one JSON value as it was meant.

use super::times;
use crate::commit::json::scanner;
use crate::commit::json::writer::significant_digits;
use crate::model::shape::{Form, Variants};
use crate::model::ty::{ColumnType, Scalar, is_wide};

/// Every whole number up to this has a double of its own.
const MAX_EXACT_DOUBLE: f64 = (1u64 << 53) as f64;

/// Whether the column reads the value exactly, and the value is of the column's kind. For
/// [`Form::Tag`], the value is the tag's.
#[inline]
pub(crate) fn is_valid(ty: ColumnType, form: Form, value: &str) -> bool {
    if value == "null" {
        return ty.nullable;
    }
    match (ty.scalar, form) {
        (Scalar::String, Form::Tag(_, variants)) => {
            scanner::string(value).is_some_and(|name| is_variant(variants, &name))
        }
        (Scalar::String, Form::Variant(variants) | Form::FlattenedVariant(variants)) => {
            scanner::string(value).or_else(|| scanner::first_key(value)).is_some_and(|name| is_variant(variants, &name))
        }
        (_, Form::Number) => is_fraction(Scalar::Float64, value),
        (_, Form::TimeDelta) => serde_json::from_str::<(i64, i32)>(value).is_ok(),
        (_, Form::TimeOfDay) if value.starts_with('[') => serde_json::from_str::<(u8, u8, u8, u32)>(value).is_ok(),
        (Scalar::String, _) => value.starts_with('"'),
        (Scalar::Date32, _) => times::is_date(value, form),
        (Scalar::DateTime64(precision), _) => times::is_timestamp(value, form, precision),
        (Scalar::Uuid, _) => scanner::string(value).is_some_and(|text| is_uuid(&text)),
        (Scalar::Float32 | Scalar::Float64 | Scalar::Decimal(_), _) => is_fraction(ty.scalar, value),
        (Scalar::Bool, _) if matches!(value, "true" | "false") => true,
        (scalar, _) => is_in_range(scalar, value) || is_integer_in_another_form(scalar, value),
    }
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
    // Text stays out of errors, and so out of logs, unless it was meant for a date.
    let found = match value.as_bytes().first() {
        Some(b'"') if !matches!(ty.scalar, Scalar::Date32 | Scalar::DateTime64(_)) => "other text".to_owned(),
        Some(b'[') => "a list".to_owned(),
        Some(b'{') => "an object".to_owned(),
        _ => value.chars().take(64).collect(),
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

fn is_variant(variants: Variants, name: &str) -> bool {
    variants.iter().any(|names| names.contains(&name))
}

pub(crate) fn is_uuid(text: &str) -> bool {
    let has_hyphens = text.len() == 36 && [8, 13, 18, 23].iter().all(|&at| text.as_bytes()[at] == b'-');
    (has_hyphens || text.len() == 32) && text.bytes().map(|byte| u8::from(byte.is_ascii_hexdigit())).sum::<u8>() == 32
}

#[inline]
fn is_in_range(scalar: Scalar, digits: &str) -> bool {
    match scalar {
        Scalar::Bool => matches!(digits, "0" | "1"),
        Scalar::Int8 => digits.parse::<i8>().is_ok(),
        Scalar::Int16 => digits.parse::<i16>().is_ok(),
        Scalar::Int32 => digits.parse::<i32>().is_ok(),
        Scalar::Int64 => digits.parse::<i64>().is_ok(),
        Scalar::Int128 => digits.parse::<i128>().is_ok(),
        Scalar::UInt8 => digits.parse::<u8>().is_ok(),
        Scalar::UInt16 => digits.parse::<u16>().is_ok(),
        Scalar::UInt32 => digits.parse::<u32>().is_ok(),
        Scalar::UInt64 => digits.parse::<u64>().is_ok(),
        _ => digits.parse::<u128>().is_ok(),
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
