//! From a row of the table to a recorded event.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clickhouse_sink::{Error, ErrorKind, RecordedEvent, Result};
use sqlx::Row;
use sqlx::postgres::PgRow;

use super::failure::{failed, refused};
use super::metadata::metadata;
use super::names::{Names, Time};

/// The Unix times, in seconds, of the years 2001 to 2105. No number is among them in two units.
const LIKELY_SECONDS: std::ops::Range<u128> = 978_307_200..4_291_747_200;
const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Where a row is in the order of reading, and which transaction last wrote the row.
pub(super) fn transactions(row: &PgRow) -> Result<(i64, i64)> {
    let id = |column| text(row, column).map(|id| id.and_then(|id| id.parse().ok()).unwrap_or_default());
    Ok((id(8)?, id(9)?))
}

pub(super) fn event(row: &PgRow, names: &Names, has_timestamp: bool) -> Result<RecordedEvent> {
    let version = row.try_get::<Option<i64>, _>(2).map_err(failed)?;
    let key = (text(row, 0)?, text(row, 1)?, version.and_then(|version| version.try_into().ok()));
    let (Some(tenant_id), Some(aggregate_id), Some(version)) = key else {
        let (table, columns, (tenant_id, aggregate_id, _)) = (names.table(), Vec::from_iter(names.key()), key);
        return Err(refused(format!(
            "an event of {table} has a NULL or a negative version in {columns:?}, at {:?}: give it a value",
            (tenant_id, aggregate_id, version)
        )));
    };
    let mut event = RecordedEvent::new(aggregate_id, version, UNIX_EPOCH, "");
    event.tenant_id = tenant_id.to_owned();
    event.payload = text(row, 4)?.unwrap_or("null").to_owned();
    event.name = text(row, 6)?.unwrap_or_default().to_owned();
    event.revision = text(row, 7)?.unwrap_or_default().to_owned();
    let metadata = metadata(text(row, 5)?);
    (event.has_unreadable_metadata, event.metadata) = (metadata.is_none(), metadata.unwrap_or_default());
    // A column that merely has the default's name may hold anything, as long as nothing reads it.
    if event.has_unreadable_metadata && names.metadata.is_some() {
        let cause = "has metadata that is not a JSON object: name another column with `EventTable::metadata`";
        return Err(refuse(&event, cause));
    }
    let (written, place) = match &names.time {
        Time::Column(name) => (text(row, 3)?, ("column", name)),
        Time::Metadata(key) => (event.metadata.get(key).map(String::as_str), ("metadata key", key)),
    };
    let micros = |text: &str| Some(UNIX_EPOCH + Duration::from_micros(text.parse().ok()?));
    event.time = written.and_then(if has_timestamp { micros } else { time }).ok_or_else(|| {
        refuse(
            &event,
            &format!(
                "has no time from 1970 on in its {} {:?}: with `EventTable::time` or `time_in_metadata`, name a \
             timestamp, RFC 3339 text with an offset, or a Unix time from 2001 on",
                place.0, place.1
            ),
        )
    })?;
    Ok(event)
}

fn refuse(event: &RecordedEvent, cause: &str) -> Error {
    Error::new(ErrorKind::EventStore, format!("{event:?} {cause}"))
}

fn text(row: &PgRow, column: usize) -> Result<Option<&str>> {
    row.try_get(column).map_err(failed)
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
