//! Converts JSON values to the `Native` format, where every server would read them alike. Any other value gives `None`.

use super::items::Found;
use crate::column::flat_column::FlatColumn;
use crate::commit::check::times;
use crate::commit::check::value::is_uuid;
use crate::commit::json::scanner;
use crate::model::calendar::{SECONDS_PER_DAY, new_year};
use crate::model::shape::{Form, Variants};
use crate::model::ty::{ColumnType, Container, Scalar, is_wide};
use crate::sink::block::strings::write_string;

/// One column's values so far.
pub(super) struct Values {
    ty: ColumnType,
    form: Form,
    /// How many scalars there are.
    count: u64,
    offsets: Vec<u8>,
    keys: Vec<u8>,
    nulls: Vec<u8>,
    scalars: Vec<u8>,
}

impl Values {
    pub(super) fn new(column: &FlatColumn) -> Self {
        let form = column.nodes().find_map(|node| node.column).map_or(Form::Plain, |(_, form)| form);
        let [offsets, keys, nulls, scalars] = Default::default();
        Self { ty: column.ty(), form, count: 0, offsets, keys, nulls, scalars }
    }

    pub(super) fn parts(&self) -> [&[u8]; 4] {
        [&self.offsets, &self.keys, &self.nulls, &self.scalars]
    }

    #[inline]
    pub(super) fn push(&mut self, found: Found<'_>) -> Option<()> {
        match (self.ty.container, found) {
            (Container::None, Found::Nothing) => return self.push_null(),
            (Container::None, Found::Value(value)) => return self.push_scalar(value),
            (_, Found::Nothing) => {}
            (Container::Array, Found::Value(list)) => {
                scanner::elements(list)?.try_for_each(|it| self.push_element(it))?
            }
            (Container::Map, Found::Value(map)) => scanner::members(map)?.try_for_each(|(key, value)| {
                write_string(&mut self.keys, key.as_bytes());
                self.push_element(value)
            })?,
        }
        self.offsets.extend(self.count.to_le_bytes());
        Some(())
    }

    fn push_element(&mut self, value: &str) -> Option<()> {
        self.count += 1;
        if value == "null" { self.push_null() } else { self.push_scalar(value) }
    }

    fn push_null(&mut self) -> Option<()> {
        self.nulls.push(1);
        // An empty string takes one byte.
        self.scalars.extend(&[0; 32][..width(self.ty.scalar)]);
        self.ty.nullable.then_some(())
    }

    #[inline]
    fn push_scalar(&mut self, value: &str) -> Option<()> {
        self.nulls.extend(self.ty.nullable.then_some(0));
        let text = match (self.ty.scalar, self.form) {
            (Scalar::String, Form::Plain) => scanner::string(value)?,
            (_, Form::Variant(variants)) => scanner::string(value).filter(|name| is_current(variants, name))?,
            (_, Form::Tag(tag, variants)) => {
                scanner::string(scanner::member(value, tag)?).filter(|name| is_current(variants, name))?
            }
            (scalar, form) => {
                let number = number(scalar, form, value)?;
                let bytes = [number, number >> 127].map(i128::to_le_bytes);
                self.scalars.extend(&bytes.as_flattened()[..width(scalar)]);
                return Some(());
            }
        };
        write_string(&mut self.scalars, text.as_bytes());
        Some(())
    }
}

fn is_current(variants: Variants, name: &str) -> bool {
    variants.iter().any(|names| names[0] == name)
}

fn width(scalar: Scalar) -> usize {
    match scalar {
        Scalar::Bool | Scalar::Int8 | Scalar::UInt8 | Scalar::String => 1,
        Scalar::Int16 | Scalar::UInt16 => 2,
        Scalar::Int32 | Scalar::UInt32 | Scalar::Float32 | Scalar::Date32 => 4,
        Scalar::Int64 | Scalar::UInt64 | Scalar::Float64 | Scalar::DateTime64(_) => 8,
        Scalar::Decimal(scale) if is_wide(scale) => 32,
        Scalar::Int128 | Scalar::UInt128 | Scalar::Uuid | Scalar::Decimal(_) => 16,
    }
}

/// The integer whose lowest bytes the server stores for a value of a fixed width.
#[inline]
fn number(scalar: Scalar, form: Form, value: &str) -> Option<i128> {
    // In an element, the server reads -0.0 as 0.
    let is_usual_float = |float: &f64| value.contains(['.', 'e']) && !(*float == 0.0 && float.is_sign_negative());
    let float = || value.parse::<f64>().ok().filter(is_usual_float);
    // Older servers misread some times outside these years.
    let is_usual = |seconds: &i64| (0..new_year(2262) * SECONDS_PER_DAY).contains(seconds);
    Some(match (scalar, form) {
        (_, Form::UnixSeconds) => value.parse().ok().filter(is_usual)?.into(),
        (_, Form::UnixMillis) => value.parse::<i64>().ok().filter(|millis| is_usual(&millis.div_euclid(1000)))?.into(),
        (_, Form::UnixMicros) => {
            value.parse::<i64>().ok().filter(|micros| is_usual(&micros.div_euclid(1_000_000)))?.into()
        }
        (Scalar::Bool, Form::Plain) => value.parse::<bool>().ok()?.into(),
        (Scalar::Int8, Form::Plain) => value.parse::<i8>().ok()?.into(),
        (Scalar::Int16, Form::Plain) => value.parse::<i16>().ok()?.into(),
        (Scalar::Int32, Form::Plain) => value.parse::<i32>().ok()?.into(),
        (Scalar::Int64 | Scalar::Int128, Form::Plain) => value.parse::<i64>().ok()?.into(),
        (Scalar::UInt8, Form::Plain) => value.parse::<u8>().ok()?.into(),
        (Scalar::UInt16, Form::Plain) => value.parse::<u16>().ok()?.into(),
        (Scalar::UInt32, Form::Plain) => value.parse::<u32>().ok()?.into(),
        (Scalar::UInt64 | Scalar::UInt128, Form::Plain) => value.parse::<u64>().ok()?.into(),
        (Scalar::Float32, Form::Plain) => Some(float()? as f32).filter(|float| float.is_finite())?.to_bits().into(),
        (Scalar::Float64, Form::Plain) => float().filter(|float| float.is_finite())?.to_bits().into(),
        (Scalar::Decimal(scale), Form::Plain) => {
            let text = scanner::string(value).filter(|text| text.ends_with(|last: char| last.is_ascii_digit()))?;
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            let is_exact = fraction.len() <= scale.into() && fraction.bytes().all(|byte| byte.is_ascii_digit());
            let whole_digits = whole.strip_prefix('-').unwrap_or(whole);
            let is_plain = whole_digits.starts_with(|first: char| first.is_ascii_digit()) && whole_digits.len() <= 29;
            (is_exact && is_plain).then(|| scaled(whole.parse().ok()?, whole.starts_with('-'), fraction, scale))??
        }
        (Scalar::Uuid, Form::Plain) => {
            let text = scanner::string(value).filter(|text| is_uuid(text))?;
            let bits = text.chars().filter_map(|c| c.to_digit(16)).fold(0, |bits, digit| bits << 4 | u128::from(digit));
            bits.rotate_left(64).cast_signed()
        }
        (Scalar::Date32, Form::Plain) => match times::date(scanner::string(value)?.as_bytes())? {
            (day, []) if is_usual(&(day * SECONDS_PER_DAY)) => day.into(),
            _ => return None,
        },
        (Scalar::DateTime64(precision), Form::Plain) => {
            let text = scanner::string(value).filter(|text| text.get(17..19) != Some("60"))?;
            let seconds = times::timestamp(text.as_bytes(), form).filter(is_usual)?;
            let fraction = text[19..]
                .strip_prefix('.')
                .map_or("0", |rest| &rest[..rest.bytes().take_while(u8::is_ascii_digit).count()]);
            scaled(seconds.into(), false, Some(fraction).filter(|digits| (1..=9).contains(&digits.len()))?, precision)?
        }
        _ => return None,
    })
}

/// The number `<whole>.<fraction>` in units of its last digit, if it has `scale` digits after the point.
fn scaled(whole: i128, is_negative: bool, fraction: &str, scale: u8) -> Option<i128> {
    let digits = fraction.bytes().map(|byte| i128::from(byte - b'0')).chain(std::iter::repeat(0));
    let sign = if is_negative { -1 } else { 1 };
    digits.take(scale.into()).try_fold(whole, |number, digit| number.checked_mul(10)?.checked_add(sign * digit))
}
