//! Whether a JSON value is a date or a timestamp that this server reads exactly.
//!
//! Servers before 26 clamp dates to the years 1900 to 2299, and subtract a fraction of a second that is before 1970.

use crate::column::scalar::JsonValue;
use crate::model::shape::Form;
use crate::model::ty::{ColumnType, Container, Scalar};
use crate::sql::condition::{all, any, only_if};
use crate::sql::writer::literal;

const CLAMPS: &str = "toYear(toDate32('1800-01-01')) != 1800";
const SUBTRACTS_FRACTIONS: &str =
    "toUnixTimestamp64Milli(parseDateTime64BestEffort('1969-12-31 23:59:59.5', 3, 'UTC')) != -500";

/// RFC 3339, and the forms that `jiff` and `time` write.
const TIMESTAMP: &str = r"^[0-9]{4}-..-..[T ]..:..:..([.][0-9]*)?(Z| ?[+-][0-9:]{4,8})?(\[.*)?$";
const OUTSIDE_1900_TO_2299: &str = "^(0|1[0-8]|2[3-9]|[3-9]|1900-01-01.*[+].*[1-9]|2299-12-31.*-)";

/// Whether every server reads this value of a column, and so the JSON need not be checked for the server's sake.
pub(super) fn suits_any_server(ty: ColumnType, value: &str) -> Option<String> {
    let first = match ty.scalar {
        Scalar::Date32 => "1900-01-02",
        Scalar::DateTime64(_) => "1970-01-01",
        _ => return None,
    };
    let in_range = |time: &str| format!("ifNull({time} BETWEEN '{first}' AND '2261-12-31', 1)");
    Some(match ty.container {
        Container::None => in_range(value),
        Container::Array => format!("arrayAll(t -> {}, {value})", in_range("t")),
        Container::Map => format!("arrayAll(t -> {}, mapValues({value}))", in_range("t")),
    })
}

pub(super) fn is_date(json: JsonValue<'_>, form: Form) -> String {
    let date = json.nullable().sql(form);
    let is_list = format!("[toYear({date}), toDayOfYear({date})] = {}", json.path.extracted("Array(Nullable(UInt16))"));
    any([
        format!("toString({date}) = {}", json.path.extracted("String")),
        only_if(matches!(form, Form::TimeCrate), is_list),
    ])
}

pub(super) fn is_timestamp(json: JsonValue<'_>, form: Form, precision: u8) -> String {
    let integer = json.path.extracted("Nullable(Int64)");
    let is_unix_time = |per_second: u32| {
        let is_whole = format!("toString({integer}) = {}", json.path.extracted("String"));
        all([is_whole, in_range(&format!("floor({integer} / {per_second})"), precision)])
    };
    match form {
        Form::UnixSeconds => is_unix_time(1),
        Form::UnixMillis => is_unix_time(1000),
        Form::UnixMicros => is_unix_time(1_000_000),
        Form::UnixFractionalSeconds => all([
            format!("match({}, '^-{{0,1}}[0-9]')", json.path.extracted("String")),
            in_range(&format!("floor(toUnixTimestamp64Micro({}) / 1000000)", json.nullable().sql(form)), precision),
        ]),
        Form::SystemTime => in_range(
            &format!("JSONExtract({}, 'secs_since_epoch', 'Nullable(Int64)')", json.path.arguments()),
            precision,
        ),
        Form::TimeCrate => {
            let list = json.path.extracted("Array(Int64)");
            let is_list = all([
                format!("length({list}) IN (6, 9)"),
                // The middle of the year, which the server has clamped by the time that it has computed the value.
                in_range(&format!("({list}[1] - 1969.5) * 31556952"), precision),
                in_range(&format!("toFloat64({})", json.sql(form)), precision),
            ]);
            any([is_list, is_timestamp_text(json, form)])
        }
        _ => is_timestamp_text(json, form),
    }
}

fn is_timestamp_text(json: JsonValue<'_>, form: Form) -> String {
    let (text, time) = (json.path.extracted("String"), json.sql(form));
    all([
        format!("match({text}, {}) AND NOT startsWith({text}, '0000')", literal(TIMESTAMP)),
        any([format!("{time} != '1970-01-01'"), format!("isNotNull({})", json.nullable().sql(form))]),
        format!("NOT ({CLAMPS} AND match({text}, '{OUTSIDE_1900_TO_2299}'))"),
        format!("NOT ({SUBTRACTS_FRACTIONS} AND {time} < '1970-01-01' AND match({text}, '[.]0*[1-9]'))"),
    ])
}

/// Whether the column holds a time that is this many seconds after 1970.
fn in_range(seconds: &str, precision: u8) -> String {
    // The years 1678 to 2261, or 1 to 9999.
    let (first, last): (i64, i64) =
        if precision > 6 { (-9_214_560_000, 9_214_646_399) } else { (-62_135_596_800, 253_402_300_799) };
    format!(
        "{seconds} BETWEEN if({CLAMPS}, -2208988800, {first}) AND if({CLAMPS}, {}, {last})",
        last.min(10_413_791_999)
    )
}
