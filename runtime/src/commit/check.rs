//! Whether a column reads a JSON value as it was meant.

use memchr::memmem;
use serde_json::Value;

use super::locate::{Found, locate, nodes_of};
use super::{json, times};
use crate::column::flat_column::FlatColumn;
use crate::column::node::Node;
use crate::model::shape::{Form, Variants};
use crate::model::ty::is_wide;
use crate::model::ty::{ColumnType, Scalar};

/// Past this many columns, one parse of the state is quicker than a scan for each.
const MAX_SCANS: usize = 16;

/// Checks the columns that the compiler cannot vouch for: dates and timestamps, whose Rust types
/// outrange ClickHouse's, and those declared with `as`.
pub(super) fn check_text(columns: &[FlatColumn], json: &[u8]) -> Result<(), String> {
    let unchecked = columns.iter().flat_map(|column| {
        let is_time = matches!(column.ty.scalar, Scalar::Date32 | Scalar::DateTime64(_));
        nodes_of(column).filter(move |(nodes, index)| is_time || nodes[*index].declared).map(move |at| (column, at))
    });
    let are_few = unchecked.clone().nth(MAX_SCANS).is_none();
    if are_few && unchecked.clone().all(|(_, (nodes, index))| is_valid_everywhere(nodes, index, json)) {
        return Ok(());
    }
    let json = json::read(json)?;
    for (column, (nodes, index)) in unchecked {
        let node = &nodes[index];
        match locate(nodes, index, &json) {
            Found::Value(value) if !reads_as_written(node, value) => check(column, node, value)?,
            Found::Missing if !column.ty.nullable => return Err(missing(column)),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn missing(column: &FlatColumn) -> String {
    format!("the column `{}` reads a key that the JSON does not have", column.name())
}

/// A string column gives any value's JSON, and a variant's column any name, so neither is a reason to refuse
/// a commit. Nor is a flattened enum that is `None`.
fn reads_as_written(node: &Node, value: &Value) -> bool {
    match node.column {
        Some((ty, Form::Plain)) => ty.scalar == Scalar::String && !value.is_null(),
        Some((_, Form::Variant(_))) => value.is_string(),
        Some((ty, Form::Tag(tag, _))) => value[tag].is_string() || ty.nullable && node.key.is_none(),
        Some((ty, Form::FlattenedVariant(_))) => ty.nullable,
        _ => false,
    }
}

/// Spares nearly every commit a parse of its whole state: if every value under a key of this name
/// fits, wherever it stands, then so does the column's.
fn is_valid_everywhere(nodes: &[Node], index: usize, json: &[u8]) -> bool {
    let node = &nodes[index];
    let (Some((key, _)), Some((ty, form))) = (node.key, node.column) else { return false };
    // Inside what `as` describes, the key may not be there at all.
    if nodes[node.parent].declared
        || key.bytes().any(|byte| matches!(byte, 0..0x20 | b'"' | b'\\' | b':'))
        || key.is_empty()
    {
        return false;
    }
    memmem::find_iter(json, key)
        .filter_map(|at| json[at + key.len()..].strip_prefix(b"\":"))
        .all(|rest| json::read(rest).is_ok_and(|value| is_valid(ty, form, &value)))
}

pub(crate) fn check(column: &FlatColumn, node: &Node, value: &Value) -> Result<(), String> {
    let Some((ty, form)) = node.column.filter(|&(ty, form)| !is_valid(ty, form, value)) else { return Ok(()) };
    let wanted = match (ty.scalar, form) {
        (Scalar::DateTime64(7..), _) => "a timestamp from 1678 to 2261, as its precision is over 6",
        (Scalar::DateTime64(_), Form::UnixSeconds) => "whole seconds since 1970, in the years 1 to 9999",
        (Scalar::DateTime64(_), Form::UnixMillis) => "whole milliseconds since 1970, in the years 1 to 9999",
        (Scalar::DateTime64(_), _) => "an RFC 3339 timestamp in the years 1 to 9999",
        (Scalar::Date32, _) => "a date such as 2023-11-14, in the years 1 to 9999",
        (_, Form::Tag(..) | Form::Variant(_) | Form::FlattenedVariant(_)) => "a variant of its enum",
        _ => "a value of that type",
    };
    // Text stays out of errors, and so out of logs, unless it was meant for a date.
    let found = match value {
        Value::String(_) if !matches!(ty.scalar, Scalar::Date32 | Scalar::DateTime64(_)) => "other text".to_owned(),
        Value::Array(_) => "a list that is not one".to_owned(),
        Value::Object(_) => "an object that is not one".to_owned(),
        _ => value.to_string().chars().take(64).collect(),
    };
    Err(format!(
        "the column `{}` ({ty}) reads {wanted}, but the JSON has {found}; \
         change the value, or the field's `#[sink(as = ..)]`, `nullable` or `skip`",
        column.name()
    ))
}

fn is_valid(ty: ColumnType, form: Form, value: &Value) -> bool {
    if value.is_null() {
        return ty.nullable;
    }
    let is_variant = |variants: Variants, name: &str| variants.iter().any(|names| names.contains(&name));
    match (ty.scalar, form) {
        (Scalar::Date32, _) => times::is_date(value, form),
        (Scalar::DateTime64(precision), _) => times::is_timestamp(value, form, precision),
        (_, Form::Tag(tag, variants)) => value[tag].as_str().is_some_and(|name| is_variant(variants, name)),
        (_, Form::Variant(variants) | Form::FlattenedVariant(variants)) => match value {
            Value::String(name) => is_variant(variants, name),
            Value::Object(object) => object.keys().any(|name| is_variant(variants, name)),
            _ => false,
        },
        (Scalar::Bool, _) => value.is_boolean(),
        (Scalar::String, _) => value.is_string(),
        (Scalar::Uuid, _) => value.as_str().is_some_and(is_uuid),
        (scalar, _) => match value {
            Value::Number(number) => is_number(scalar, &number.to_string()),
            Value::String(text) => is_number(scalar, text),
            _ => false,
        },
    }
}

fn is_uuid(text: &str) -> bool {
    let is_hyphen = |at| text.len() == 36 && matches!(at, 8 | 13 | 18 | 23);
    matches!(text.len(), 32 | 36)
        && text
            .bytes()
            .enumerate()
            .all(|(at, byte)| if is_hyphen(at) { byte == b'-' } else { byte.is_ascii_hexdigit() })
}

fn is_number(scalar: Scalar, text: &str) -> bool {
    let double = || text.parse::<f64>().ok();
    match scalar {
        Scalar::Int8 => text.parse::<i8>().is_ok(),
        Scalar::Int16 => text.parse::<i16>().is_ok(),
        Scalar::Int32 => text.parse::<i32>().is_ok(),
        Scalar::Int64 => text.parse::<i64>().is_ok(),
        Scalar::Int128 => text.parse::<i128>().is_ok(),
        Scalar::UInt8 => text.parse::<u8>().is_ok(),
        Scalar::UInt16 => text.parse::<u16>().is_ok(),
        Scalar::UInt32 => text.parse::<u32>().is_ok(),
        Scalar::UInt64 => text.parse::<u64>().is_ok(),
        Scalar::UInt128 => text.parse::<u128>().is_ok(),
        Scalar::Float32 => double().is_some_and(|double| (double as f32).is_finite() == double.is_finite()),
        Scalar::Decimal(scale) => {
            let whole_digits = if is_wide(scale) { 76 } else { 38 } - i32::from(scale);
            double().is_some_and(|double| double.abs() < 10f64.powi(whole_digits))
        }
        _ => double().is_some(),
    }
}
