//! What older servers would misread. A view reads it right, or fails.

use chrono::{DateTime, NaiveDate, Utc};
use clickhouse_sink::ClickHouseSink;
use serde::Serialize;
use test_server::Database;
use uuid::Uuid;

use super::{is_older, read_as, read_back};

async fn either<T>(older: T, latest: T) -> T {
    if is_older(&Database::new()).await { older } else { latest }
}

#[tokio::test]
async fn far_dates_and_fractions_before_1970() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "dated")]
    struct Dated {
        day: NaiveDate,
        at: DateTime<Utc>,
    }

    let written = ["1850-06-15T12:00:00Z", "2400-06-15T12:00:00Z", "1960-06-15T12:00:00Z", "1960-06-15T12:00:00.25Z"];
    let states = written.map(|text| text.parse().map(|at: DateTime<Utc>| Dated { at, day: at.date_naive() }).unwrap());
    let older = ["FAILS | FAILS", "FAILS | FAILS", "1960-06-15 | 1960-06-15 12:00:00.000000", "1960-06-15 | FAILS"];
    let latest = [
        "1850-06-15 | 1850-06-15 12:00:00.000000",
        "2400-06-15 | 2400-06-15 12:00:00.000000",
        "1960-06-15 | 1960-06-15 12:00:00.000000",
        "1960-06-15 | 1960-06-15 12:00:00.250000",
    ];
    assert_eq!(read_back(&states).await, either(older, latest).await);
}

#[tokio::test]
async fn old_text_that_is_no_uuid() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "keyed")]
    struct Keyed<T> {
        key: T,
    }

    let states = ["not a UUID", "zzzzzzzz-zzzz-zzzz-zzzz-zzzzzzzzzzzz"].map(|key| Keyed { key });
    assert_eq!(read_as::<_, Keyed<Option<Uuid>>>(&states).await, ["FAILS", "FAILS"]);
}
