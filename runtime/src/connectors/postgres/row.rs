//! From a row of the table to a recorded event.

use std::borrow::Cow;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clickhouse_sink::{Error, RecordedEvent, Result};
use sqlx::Row;
use sqlx::postgres::PgRow;

use super::failure::refused;
use super::metadata::metadata;
use super::names::{Names, Time};
use super::request::{text, value};

/// The Unix times, in seconds, of the years 2001 to 2105. No number is among them in two units.
const LIKELY_SECONDS: std::ops::Range<u128> = 978_307_200..4_291_747_200;
const NANOS_PER_SECOND: u128 = 1_000_000_000;

// The places of a row's columns. A row ends after the last column that its table has.
pub(super) const TENANT: usize = 0;
pub(super) const ID: usize = 1;
pub(super) const VERSION: usize = 2;
pub(super) const TIME: usize = 3;
pub(super) const PAYLOAD: usize = 4;
pub(super) const ORDINAL: usize = 5;
pub(super) const XMIN: usize = 6;
pub(super) const NAME: usize = 7;
pub(super) const METADATA: usize = 8;
pub(super) const REVISION: usize = 9;
pub(super) const COLUMNS: usize = 10;

/// How a row spells its values.
#[derive(Clone, Default)]
pub(super) struct Forms {
    /// Whether the time is given in microseconds, as a timestamp's is.
    pub(super) has_timestamp: bool,
    /// For each column, whether it has bytes as hex digits.
    pub(super) is_hex: [bool; COLUMNS],
}

pub(super) fn event(row: &PgRow, names: &Names, forms: &Forms) -> Result<RecordedEvent> {
    let version = value::<i64>(row, VERSION)?;
    let key = (text(row, TENANT)?, text(row, ID)?, version.and_then(|version| version.try_into().ok()));
    let (Some(tenant_id), Some(aggregate_id), Some(version)) = key else {
        let (table, columns, (tenant_id, aggregate_id, _)) = (names.table(), Vec::from_iter(names.key()), key);
        return Err(refused(format!(
            "an event of {table} has a NULL or a negative version in {columns:?}, at {:?}: give it a value, or leave it \
             out with `EventTable::query`",
            (tenant_id, aggregate_id, version)
        )));
    };
    // The error has the bytes of a value that is not UTF-8.
    let content = |column: usize| {
        let decode = |hex| String::from_utf8(hex::decode(hex).unwrap_or_default()).map_err(|it| it.into_bytes());
        let content = |text| if forms.is_hex[column] { decode(text).map(Cow::Owned) } else { Ok(Cow::Borrowed(text)) };
        let text = if column < row.len() { text(row, column) } else { Ok(None) };
        text.map(|text| text.map(content).transpose())
    };
    let mut event = RecordedEvent::new(aggregate_id, version, UNIX_EPOCH, "");
    event.tenant_id = tenant_id.to_owned();
    match content(PAYLOAD)? {
        Ok(payload) => event.payload = payload.map_or_else(|| "null".to_owned(), Cow::into_owned),
        Err(bytes) => event.set_payload_bytes(bytes),
    }
    for (column, field) in [(NAME, &mut event.name), (REVISION, &mut event.revision)] {
        *field = content(column)?.unwrap_or_default().unwrap_or_default().into_owned();
    }
    let metadata = content(METADATA)?.ok().and_then(|json| metadata(json.as_deref()));
    (event.has_unreadable_metadata, event.metadata) = (metadata.is_none(), metadata.unwrap_or_default());

    let in_column = content(TIME)?.unwrap_or_default();
    let written = match &names.time {
        Time::Column(_) => in_column.as_deref(),
        Time::Metadata(key) => event.metadata.get(key).map(String::as_str),
    };
    let micros = |text: &str| Some(UNIX_EPOCH + Duration::from_micros(text.parse().ok()?));
    event.time =
        written.and_then(if forms.has_timestamp { micros } else { time }).ok_or_else(|| no_time(&event, names))?;
    Ok(event)
}

fn no_time(event: &RecordedEvent, names: &Names) -> Error {
    let (place, otherwise) = match &names.time {
        Time::Column(name) => (format!("column {name:?}"), String::new()),
        Time::Metadata(key) => (
            format!("metadata key {key:?}"),
            format!(
                ". If the store keeps no time, run `ALTER TABLE {} ADD COLUMN created_at timestamptz NOT NULL DEFAULT \
                 now()`, which gives all earlier events the time of that statement, and call `time(\"created_at\")`",
                names.table()
            ),
        ),
    };
    refused(format!(
        "{event:?} has no time from 1970 on in its {place}: with `EventTable::time` or `time_in_metadata`, name a \
         timestamp, RFC 3339 text with an offset, or a Unix time from 2001 on{otherwise}"
    ))
}

/// Reads RFC 3339, or a Unix time in seconds, milliseconds, microseconds or nanoseconds.
fn time(text: &str) -> Option<SystemTime> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let Ok(whole) = whole.parse::<u64>() else {
        let micros = chrono::DateTime::parse_from_rfc3339(text).ok()?.timestamp_micros();
        return Some(UNIX_EPOCH + Duration::from_micros(micros.try_into().ok()?));
    };
    let billionths = u128::from(whole) * NANOS_PER_SECOND + format!("{fraction:0<9.9}").parse::<u128>().ok()?;
    let mut in_each_unit = [1, 1000, 1_000_000, NANOS_PER_SECOND].into_iter().map(|per_second| billionths / per_second);
    let nanos = in_each_unit.find(|nanos| LIKELY_SECONDS.contains(&(nanos / NANOS_PER_SECOND)))?;
    Some(UNIX_EPOCH + Duration::from_nanos(nanos.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_each_form_that_has_one_meaning() {
        for text in [
            "2026-01-01T00:00:00.25Z",
            "2026-01-01 02:00:00.250+02:00",
            "1767225600.25",
            "1767225600250",
            "1767225600250.0",
            "1767225600250000",
            "1767225600250000000",
        ] {
            assert_eq!(time(text), Some(UNIX_EPOCH + Duration::from_millis(1_767_225_600_250)), "{text}");
        }
        for text in ["", "now", "2026-01-01T00:00:00", "1969-12-31T00:00:00Z", "20260101", "-5", "1767225600.x", "1e9"]
        {
            assert_eq!(time(text), None, "{text}");
        }
    }
}
