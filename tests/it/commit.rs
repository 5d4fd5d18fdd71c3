//! What `Commit` takes and refuses, with no server.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use chrono::{DateTime, NaiveDate, Utc};
use clickhouse_sink::{ClickHouseSink, Commit, Error, ErrorKind, SinkField, UnixSeconds};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::support::*;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "any")]
struct Any<T> {
    #[sink(skip)]
    value: T,
}

/// The state's JSON as the server would get it.
fn json_of<T: ClickHouseSink>(state: &T) -> String {
    let row: Value = serde_json::from_str(&Commit::new("a", 1, time(), state).unwrap().to_json_row()).unwrap();
    row["state"].as_str().unwrap().to_owned()
}

#[track_caller]
fn refusal<T: ClickHouseSink>(state: &T) -> Error {
    let error = Commit::new("a", 1, time(), state).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Commit);
    error
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]))
}

#[test]
fn the_json_is_serdes_but_for_numbers_that_would_be_misread() {
    let plain = Any { value: (1u128, -1i128, 0.1f32, "é\n", Some(()), BTreeMap::from([(u128::MAX, [true])])) };
    assert_eq!(json_of(&plain), serde_json::to_string(&plain).unwrap());
    assert_eq!(
        json_of(&Any { value: (u64::MAX as u128 + 1, i64::MIN as i128 - 1, f32::NAN, f64::NEG_INFINITY) }),
        r#"{"value":["18446744073709551616","-9223372036854775809","nan","-inf"]}"#
    );
}

#[test]
fn commit_time_lies_between_1970_and_2105() {
    let end = UNIX_EPOCH + Duration::from_secs(4_291_747_200);
    let milli = Duration::from_millis(1);
    assert_mentions(commit_at("a", 1, UNIX_EPOCH).to_json_row(), &["1970-01-01 00:00:00.000"]);
    assert_mentions(commit_at("a", 1, end - milli).to_json_row(), &["2105-12-31 23:59:59.999"]);
    for outside in [UNIX_EPOCH - milli, end, end + 1_000_000_000 * DAY] {
        assert_mentions(
            Commit::new("a", 3, outside, &Any { value: 1 }).unwrap_err(),
            &["version 3 of \"a\"", "1970 to 2105"],
        );
    }
}

#[test]
fn every_day_has_the_date_that_chrono_gives_it() {
    for day in (0..49_672).step_by(3) {
        let time = UNIX_EPOCH + day * DAY;
        assert_mentions(
            commit_at("a", 1, time).to_json_row(),
            &[&DateTime::<Utc>::from(time).date_naive().to_string()],
        );
    }
}

#[test]
fn size_and_depth_have_limits() {
    let half = "x".repeat(8 << 20);
    let commit = Commit::new("a", 1, time(), &Any { value: &half }).unwrap();
    assert_mentions(commit.clone().event("Big", 1, &half).unwrap_err(), &["16 MiB"]);
    assert_mentions(refusal(&Any { value: [&half, &half] }), &["16 MiB"]);

    assert_mentions(json_of(&Any { value: nested(511) }), &["[1]"]);
    assert_mentions(refusal(&Any { value: nested(512) }), &["512 levels"]);
    assert_mentions(commit.event("Deep", 1, &nested(513)).unwrap_err(), &["\"Deep\"", "512 levels"]);
}

#[test]
fn serializing_stops_at_the_limit() {
    struct Endless {
        as_text: bool,
    }

    impl std::fmt::Display for Endless {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            loop {
                f.write_str(&"x".repeat(1000))?;
            }
        }
    }

    impl Serialize for Endless {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            if self.as_text {
                serializer.collect_str(self)
            } else {
                serializer.collect_seq(std::iter::repeat("x".repeat(100)))
            }
        }
    }

    for as_text in [false, true] {
        assert_mentions(refusal(&Any { value: Endless { as_text } }), &["16 MiB"]);
        assert_mentions(commit("a", 1).event("E", 1, &Endless { as_text }).unwrap_err(), &["16 MiB"]);
    }
    assert_mentions(commit("a", 1).event("E", Endless { as_text: true }, &1).unwrap_err(), &["16 MiB"]);
}

#[test]
fn a_commit_counts_the_ids_that_each_event_repeats() {
    let error = (0..1000).try_fold(commit(&"x".repeat(1 << 20), 1), |commit, _| commit.event("E", 1, &())).unwrap_err();
    assert_mentions(error, &["each of its 31 events", "64 MiB"]);
}

#[test]
fn a_value_that_cannot_be_serialized_is_refused() {
    struct Failing;

    impl std::fmt::Display for Failing {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            Err(std::fmt::Error)
        }
    }

    impl Serialize for Failing {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_str(self)
        }
    }

    assert_mentions(refusal(&Any { value: BTreeMap::from([((1, 2), 3)]) }), &["key must be a string"]);
    assert_mentions(refusal(&Any { value: Failing }), &["cannot be serialized"]);
    assert_mentions(commit("a", 1).event("Named", Failing, &1).unwrap_err(), &["\"Named\" cannot be serialized"]);
}

#[test]
fn a_flattened_map_may_not_repeat_a_fields_key() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "extra")]
    struct Extra {
        #[serde(flatten)]
        extra: BTreeMap<&'static str, u64>,
        total: u64,
    }

    assert_mentions(refusal(&Extra { extra: [("total", 0)].into(), total: 5 }), &["\"total\" is written twice"]);
}

#[test]
fn a_value_that_its_column_would_misread_is_refused() {
    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "edges")]
    struct Edges {
        day: NaiveDate,
        #[sink(precision = 9)]
        fine: DateTime<Utc>,
        #[sink(as = UnixSeconds)]
        seconds: i64,
        #[sink(as = u8)]
        small: u32,
        /// The same keys, where no column reads them.
        elsewhere: Value,
    }

    let elsewhere = json!({ "day": "someday", "small": 256, "text": "\"seconds\":null" });
    assert_mentions(json_of(&Edges { elsewhere, ..Edges::default() }), &["someday"]);

    let fine = DateTime::from_timestamp(10_000_000_000, 0).unwrap();
    assert_mentions(refusal(&Edges { day: NaiveDate::MAX, ..Edges::default() }), &["`day`", "1 to 9999"]);
    assert_mentions(refusal(&Edges { fine, ..Edges::default() }), &["`fine`", "1678 to 2261"]);
    assert_mentions(refusal(&Edges { seconds: 1_700_000_000_123, ..Edges::default() }), &["`seconds`", "1 to 9999"]);
    let too_large = refusal(&Edges { small: 256, ..Edges::default() }).to_string();
    assert!(too_large.contains("`small` (UInt8)") && !too_large.contains("256"), "{too_large}");
}

#[test]
fn a_zoned_time_whose_offset_serde_rounds_is_refused() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "person")]
    struct Person {
        born: jiff::ZonedDateTime,
    }

    let born_in = |year| Person { born: jiff::civil::date(year, 1, 1).in_tz("Europe/Paris").unwrap() };
    assert_mentions(refusal(&born_in(1900)), &["`born`", "whole minutes"]);
    assert_mentions(json_of(&born_in(1960)), &["+01:00[Europe/Paris]"]);
}

#[test]
fn json_that_would_read_as_zero_under_as_is_refused() {
    #[derive(Serialize, SinkField)]
    struct Count {
        n: u32,
    }

    #[derive(Serialize, SinkField)]
    enum Status {
        Paid,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "declared")]
    struct Declared {
        #[sink(as = String)]
        text: Value,
        #[sink(as = Status)]
        status: Value,
        #[sink(as = Count, expand)]
        count: Value,
    }

    let fine = || Declared { text: json!([1]), status: json!(Status::Paid), count: json!(Count { n: 1 }) };
    assert_mentions(json_of(&Declared { status: json!("Newer"), ..fine() }), &["Newer"]);
    assert_mentions(refusal(&Declared { text: Value::Null, ..fine() }), &["`text`", "null"]);
    assert_mentions(refusal(&Declared { status: json!(3), ..fine() }), &["`status`", "a variant"]);
    assert_mentions(refusal(&Declared { count: json!({ "n": "abc" }), ..fine() }), &["`count_n` (UInt32)"]);
    assert_mentions(refusal(&Declared { count: json!({ "m": 1 }), ..fine() }), &["`count_n` reads a key"]);
}

#[test]
fn omit_leaves_a_field_out_in_every_kind_of_state() {
    macro_rules! login {
        ($json:literal, $($tagging:tt)*) => {{
            #[derive(Serialize, ClickHouseSink)]
            #[serde(rename_all_fields = "UPPERCASE", $($tagging)*)]
            #[sink(context = "test", aggregate = "login")]
            enum Login {
                Active {
                    #[sink(omit)]
                    secret: String,
                    nested: Value,
                },
            }

            assert_eq!(json_of(&Login::Active { secret: "hunter2".into(), nested: json!({ "SECRET": 1 }) }), $json);
        }};
    }
    login!(r#"{"Active":{"NESTED":{"SECRET":1}}}"#,);
    login!(r#"{"t":"Active","NESTED":{"SECRET":1}}"#, tag = "t");
    login!(r#"{"t":"Active","c":{"NESTED":{"SECRET":1}}}"#, tag = "t", content = "c");
    login!(r#"{"NESTED":{"SECRET":1}}"#, untagged);

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "login")]
    struct WithFlatten {
        #[serde(rename = "pw")]
        #[sink(omit)]
        secret: Option<[u8; 2]>,
        #[serde(flatten)]
        rest: Value,
    }

    assert_eq!(json_of(&WithFlatten { secret: Some([1, 2]), rest: json!({ "a": 1 }) }), r#"{"a":1}"#);
    assert!(WithFlatten::FLAT_COLUMNS.is_empty());
}

#[test]
fn debug_shows_no_state() {
    assert_eq!(format!("{:?}", commit("a", 2).tenant_id("t")), r#"Commit("t/a@2")"#);
}
