//! What a column reads from a date or a timestamp, if the column can hold the value.

use crate::commit::json::scanner;
use crate::model::calendar::{SECONDS_PER_DAY, month_start, new_year};
use crate::model::shape::Form;

/// A time that its column holds.
pub(super) enum Time {
    /// In the column's unit, since 1970. Every server reads the time's form alike.
    Usual(i64),
    Unusual,
}

impl Time {
    /// `units` gives the time in the column's unit, if the time has a usual form.
    #[inline]
    fn of(seconds: i64, units: impl FnOnce() -> Option<i64>) -> Self {
        // Older servers misread some times outside these years.
        let is_usual = (0..new_year(2262) * SECONDS_PER_DAY).contains(&seconds);
        is_usual.then(units).flatten().map_or(Self::Unusual, Self::Usual)
    }
}

pub(super) fn read_date(json: &str, form: Form) -> Option<Time> {
    match (scanner::string(json), form) {
        (Some(text), _) => {
            let (day, []) = date(text.as_bytes())? else { return None };
            Some(Time::of(day * SECONDS_PER_DAY, || matches!(form, Form::Plain).then_some(day)))
        }
        (None, Form::TimeCrate) => {
            let [year, day]: [i64; 2] = serde_json::from_str(json).ok()?;
            ordinal_date(year, day).map(|_| Time::Unusual)
        }
        _ => None,
    }
}

pub(super) fn read_timestamp(json: &str, form: Form, precision: u8) -> Option<Time> {
    // With more than six digits, 64 bits do not span all years.
    let [first, end] =
        if precision > 6 { [1678, 2262] } else { [1, 10_000] }.map(|year| new_year(year) * SECONDS_PER_DAY);
    let seconds = seconds(json, form).filter(|seconds| (first..end).contains(seconds))?;
    Some(Time::of(seconds, || match form {
        Form::UnixSeconds | Form::UnixMillis | Form::UnixMicros => integer(json),
        Form::Plain => Some(seconds * 10_i64.pow(precision.into()) + fraction(json, precision)?),
        _ => None,
    }))
}

/// The fraction of a second in a valid timestamp's JSON, cut to this many digits. It is `None` for a leap second, for
/// more than nine digits, and for a string with escapes.
fn fraction(json: &str, precision: u8) -> Option<i64> {
    let after_minute = json.get(r#""2023-11-14T22:13:"#.len()..).filter(|_| !json.contains('\\'))?;
    let after_second = after_minute.get(2..).filter(|_| !after_minute.starts_with("60"))?;
    let Some(rest) = after_second.strip_prefix('.') else { return Some(0) };
    let digits = &rest[..rest.bytes().take_while(u8::is_ascii_digit).count()];
    let nanos = integer(digits)?.checked_mul(10_i64.pow(9_u32.checked_sub(digits.len() as u32)?))?;
    Some(nanos / 10_i64.pow(9 - u32::from(precision)))
}

fn seconds(value: &str, form: Form) -> Option<i64> {
    match (scanner::string(value), form) {
        (text, Form::UnixSeconds) => integer(text.as_deref().unwrap_or(value)),
        (text, Form::UnixMillis) => Some(integer(text.as_deref().unwrap_or(value))?.div_euclid(1000)),
        (text, Form::UnixMicros) => Some(integer(text.as_deref().unwrap_or(value))?.div_euclid(1_000_000)),
        (text, Form::UnixFractionalSeconds) => {
            let digits = text.as_deref().unwrap_or(value);
            let is_number = digits.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit());
            digits.parse::<f64>().ok().filter(|_| is_number).map(|seconds| seconds.floor() as i64)
        }
        (_, Form::SystemTime) => scanner::member(value, "secs_since_epoch")?.parse().ok(),
        (Some(text), Form::Zoned) => {
            timestamp(text.split('[').next()?.as_bytes(), form).filter(|&seconds| has_exact_offset(&text, seconds))
        }
        (Some(text), _) => timestamp(text.as_bytes(), form),
        (None, Form::TimeCrate) => {
            let parts = serde_json::from_str::<Vec<i64>>(value).ok().filter(|parts| matches!(parts.len(), 6 | 9))?;
            let part = |at: usize| parts.get(at).map_or(0, |part| part % 100);
            let time = (part(2) - part(6)) * 3600 + (part(3) - part(7)) * 60 + part(4) - part(8);
            Some(ordinal_date(parts[0], parts[1])? * SECONDS_PER_DAY + time)
        }
        (None, _) => None,
    }
}

/// `jiff` writes an offset in whole minutes. Until 1972, some zones had other offsets.
#[cfg(feature = "jiff")]
fn has_exact_offset(zoned: &str, seconds: i64) -> bool {
    seconds >= new_year(1973) * SECONDS_PER_DAY
        || !zoned.parse().is_ok_and(|time: jiff::ZonedDateTime| time.offset().seconds() % 60 != 0)
}

#[cfg(not(feature = "jiff"))]
fn has_exact_offset(_: &str, _: i64) -> bool {
    true
}

fn integer(digits: &str) -> Option<i64> {
    digits.parse().ok()
}

/// The days since 1970, for a year and a day of that year that counts from 1.
fn ordinal_date(year: i64, day: i64) -> Option<i64> {
    ((1..10_000).contains(&year) && (1..=month_start(year, 13)).contains(&day)).then(|| new_year(year) + day - 1)
}

/// Parses a date such as `2023-11-14`. Returns its days since 1970, and the text after the date.
fn date(text: &[u8]) -> Option<(i64, &[u8])> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h, ref rest @ ..] = text else { return None };
    let (year, month, day) = (pair(a, b)? * 100 + pair(c, d)?, pair(e, f)? as usize, pair(g, h)?);
    if year == 0 || !(1..=12).contains(&month) {
        return None;
    }
    let (start, end) = (month_start(year, month), month_start(year, month + 1));
    (1..=end - start).contains(&day).then(|| (new_year(year) + start + day - 1, rest))
}

/// The whole seconds since 1970.
fn timestamp(text: &[u8], form: Form) -> Option<i64> {
    let (day, &[b'T' | b' ', a, b, b':', c, d, b':', e, f, ref rest @ ..]) = date(text)? else { return None };
    let (hour, minute, second) = (pair(a, b)?, pair(c, d)?, pair(e, f)?);
    let zone = match rest {
        [b'.', fraction @ ..] => &fraction[fraction.iter().take_while(|byte| byte.is_ascii_digit()).count()..],
        _ => rest,
    };
    let (sign, offset) = match (zone, form) {
        ([] | [b'Z'], _) => (b'+', 0),
        (&[sign, a, b, b':', c, d] | &[sign, a, b, c, d], _) => (sign, pair(a, b)? * 3600 + pair(c, d)? * 60),
        (&[b' ', sign, a, b, b':', c, d, b':', e, f], Form::TimeCrate) => {
            (sign, pair(a, b)? * 3600 + pair(c, d)? * 60 + pair(e, f)?)
        }
        _ => return None,
    };
    let offset = match sign {
        b'+' => offset,
        b'-' => -offset,
        _ => return None,
    };
    (hour < 24 && minute < 60 && second <= 60)
        .then(|| day * SECONDS_PER_DAY + hour * 3600 + minute * 60 + second - offset)
}

fn pair(tens: u8, ones: u8) -> Option<i64> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| i64::from((tens - b'0') * 10 + ones - b'0'))
}
