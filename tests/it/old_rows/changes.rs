//! Each kind of change, in each kind of view.

use std::collections::{BTreeMap, HashSet};
use std::time::SystemTime;

use chrono::{DateTime, NaiveDate, Utc};
use clickhouse_sink::{SinkEvent, SinkField, UnixSeconds};
use rust_decimal::Decimal;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::*;
use crate::views::create_json_views;

/// Checks that a struct with these fields reads each earlier object as given: as a state, as an element of
/// `rows` and as an event, each from stored columns and from the JSON. The event's result is the last of a case.
macro_rules! assert_reads {
    ($(#[$attribute:meta])* { $($fields:tt)* }, $columns:expr, [$(($json:tt, $state:expr, $event:expr)),* $(,)?]) => {{
        #[derive(Serialize, Deserialize, SinkField, SinkEvent)]
        $(#[$attribute])*
        struct Paid { $($fields)* }

        assert_reads!(@of Paid, $columns, [$(($json, $state, $event)),*])
    }};
    (@of $ty:ident, $columns:expr, [$(($json:tt, $state:expr, $event:expr)),* $(,)?]) => {{
        #[derive(Serialize, ClickHouseSink)]
        #[sink(context = "sales", aggregate = "order", revision = 1, stored = all, history_views, events = $ty)]
        struct Today {
            #[serde(flatten)]
            own: $ty,
            #[sink(rows)]
            lines: Vec<$ty>,
        }

        check::<Today>($columns, &[$((json!($json), $state, $event)),*]).await
    }};
}
pub(super) use assert_reads;

pub(super) async fn check<T: ClickHouseSink>(columns: &str, cases: &[(Value, &str, &str)]) {
    let db = Database::new();
    let commit = |(id, (json, ..)): (usize, &(Value, &str, &str))| {
        let mut keys = json.clone();
        keys["lines"] = json!([json]);
        Commit::new(id.to_string(), 1, time(), &Earlier { keys }).unwrap().event("Paid", 1, json).unwrap()
    };
    // The earlier release writes half of the rows after the upgrade.
    let (commits, earlier) = (Vec::from_iter(cases.iter().enumerate().map(commit)), connect(&db).await);
    let (before, after) = commits.split_at(cases.len() / 2);
    earlier.write(before).await.unwrap();
    connect::<T>(&db).await;
    create_json_views::<T>(&db).await;
    earlier.write(after).await.unwrap();

    for (id, (json, state, event)) in cases.iter().enumerate() {
        for (view, expected) in [("history_flat", state), ("state_flat__lines", state), ("event_paid", event)] {
            assert_eq!(cell_both_ways(&db, view, columns, id).await, *expected, "{json} in {view}");
        }
    }
}

#[tokio::test]
async fn a_number_reads_only_if_the_type_holds_it() {
    assert_reads!({ #[serde(alias = "total")] due: u32 }, "due", [
        ({ "due": 215 }, "215", "215"),
        ({ "total": 0, "inner": { "due": 1 } }, "0", "0"),
        ({ "due": 19.99 }, FAILS, FAILS),
        ({ "due": 20.0 }, FAILS, FAILS),
        ({ "due": 1_u64 << 40 }, FAILS, FAILS),
        ({ "due": -1 }, FAILS, FAILS),
        ({ "due": "7" }, FAILS, FAILS),
        ({ "due": null }, FAILS, FAILS),
        ({ "inner": { "due": 1 }, "a\"due": 1 }, FAILS, FAILS),
        ({}, FAILS, "NULL"),
    ]);
    assert_reads!({ #[sink(as = u32)] due: u32 }, "due", [
        ({ "due": "7" }, "7", "7"),
        ({ "due": 5.0 }, "5", "5"),
        ({ "due": 5.5 }, FAILS, FAILS),
        ({ "due": "x" }, FAILS, FAILS),
    ]);
}

#[tokio::test]
async fn text_reads_only_if_it_is_of_the_type() {
    const NOON: &str = "2024-01-02 12:00:00.000000 NULL NULL 0";
    const EPOCH: &str = "1970-01-01 00:00:00.000000 NULL NULL NULL";
    assert_reads!({
        at: Option<DateTime<Utc>>,
        day: Option<NaiveDate>,
        id: Option<Uuid>,
        #[sink(scale = 2)]
        fee: Option<Decimal>,
    }, "at, day, id, fee", [
        ({ "at": "2024-01-02T13:00:00+01:00", "fee": 0 }, NOON, NOON),
        ({ "at": "1970-01-01T00:00:00Z" }, EPOCH, EPOCH),
        ({ "at": "soon" }, FAILS, FAILS),
        ({ "at": "2024" }, FAILS, FAILS),
        ({ "at": 1_700_000_000 }, FAILS, FAILS),
        ({ "day": "2023-02-31" }, FAILS, FAILS),
        ({ "id": "order-1" }, FAILS, FAILS),
        ({ "fee": "-" }, FAILS, FAILS),
    ]);
    assert_reads!({ at: Option<SystemTime>, #[sink(as = UnixSeconds)] since: Option<i64> }, "at, since", [
        ({ "since": 60 }, "NULL 1970-01-01 00:01:00", "NULL 1970-01-01 00:01:00"),
        ({ "since": 1_700_000_000_000_i64 }, FAILS, FAILS),
        ({ "at": "2024-01-02T03:04:05Z" }, FAILS, FAILS),
    ]);
}

#[derive(Default, Serialize, Deserialize, SinkField)]
enum Plan {
    Free,
    #[default]
    Basic,
}

#[derive(Serialize, Deserialize, SinkField)]
#[serde(default)]
struct Address {
    city: String,
    id: Uuid,
}

impl Default for Address {
    fn default() -> Self {
        Self { city: "Oslo".to_owned(), id: Uuid::from_u128(fastrand::u128(..)) }
    }
}

#[tokio::test]
async fn a_missing_key_reads_its_default() {
    #[derive(Serialize, Deserialize, SinkField, SinkEvent)]
    #[serde(default)]
    struct Paid {
        vat: u8,
        #[serde(default)]
        zero: u8,
        plan: Plan,
        limit: Option<u8>,
        #[sink(column)]
        tags: Vec<String>,
        #[sink(expand)]
        home: Address,
        #[serde(with = "chrono::serde::ts_seconds")]
        #[sink(as = UnixSeconds)]
        since: DateTime<Utc>,
        day: Option<NaiveDate>,
        #[sink(column)]
        roles: HashSet<char>,
        most: Option<f64>,
        wide: u128,
    }

    impl Default for Paid {
        fn default() -> Self {
            let (since, day) =
                (DateTime::from_timestamp(60, 0).unwrap(), DateTime::<Utc>::from(SystemTime::now()).date_naive());
            let (plan, tags, home) = (Plan::default(), vec!["it's?".to_owned()], Address::default());
            let (day, roles, most) = (Some(day), ['w', 'r'].into(), Some(f64::INFINITY));
            Self { vat: 19, zero: 5, plan, limit: Some(3), tags, home, since, day, roles, most, wide: 1 << 64 }
        }
    }

    const DEFAULTS: &str = "19 0 Basic 3 it's? Oslo 1970-01-01 00:01:00";
    const OWN: &str = "0 0 Free NULL  Oslo 1970-01-01 00:01:00";
    assert_reads!(@of Paid, "vat, zero, plan, limit, ifNull(tags[1], ''), home_city, since", [
        ({ "other": 1 }, DEFAULTS, DEFAULTS),
        ({ "vat": 0, "plan": "Free", "limit": null, "tags": [], "home": {} }, OWN, OWN),
        ({ "home": 5 }, FAILS, FAILS),
    ]);
    const UNUSUAL: &str = "['r','w'] inf 18446744073709551616";
    assert_reads!(@of Paid, "roles, most, wide", [({}, UNUSUAL, UNUSUAL)]);
    assert_reads!(@of Paid, "home_id", [({}, FAILS, FAILS)]);
    assert_reads!(@of Paid, "day", [({}, FAILS, FAILS), ({ "day": "2024-01-02" }, "2024-01-02", "2024-01-02")]);
}

#[tokio::test]
async fn a_field_that_moved_fails() {
    #[derive(Serialize, Deserialize, SinkField)]
    struct Home {
        city: String,
    }

    assert_reads!({ #[sink(expand)] home: Home }, "home_city", [
        ({ "city": "Oslo" }, FAILS, FAILS),
        ({ "home": { "town": "Oslo" } }, FAILS, FAILS),
        ({ "home": "Oslo" }, FAILS, FAILS),
        ({ "home": {} }, FAILS, "NULL"),
    ]);
    assert_reads!({ city: String, #[sink(expand)] home: Option<Home> }, "city, home_city", [
        ({ "city": "Bern" }, "Bern NULL", "Bern NULL"),
        ({ "city": 7 }, FAILS, FAILS),
        ({ "city": "Bern", "home": {} }, FAILS, "Bern NULL"),
        ({ "home": { "city": "Oslo", "zip": 1 } }, FAILS, FAILS),
    ]);
}

#[tokio::test]
async fn a_collection_fails_on_a_wrong_element_or_form() {
    assert_reads!({
        #[sink(column)]
        fees: BTreeMap<String, u8>,
        #[sink(column)]
        sizes: Option<Vec<Option<u8>>>,
    }, "fees, sizes", [
        ({ "fees": { "a.0": 1 }, "sizes": [null, 2] }, "{'a.0':1} [NULL,2]", "{'a.0':1} [NULL,2]"),
        ({ "fees": {} }, "{} []", "{} []"),
        ({ "fees": [] }, FAILS, FAILS),
        ({ "fees": { "a": 1.0 } }, FAILS, FAILS),
        ({ "fees": { "a": null } }, FAILS, FAILS),
        ({ "fees": {}, "sizes": [1, 256] }, FAILS, FAILS),
        ({}, FAILS, "{} []"),
    ]);
}

#[tokio::test]
async fn an_unknown_variant_keeps_its_name_and_fails_the_fields() {
    macro_rules! tagged {
        ([$($tagging:tt)*], $closed:tt, $open:tt, $unknown:tt, $lacking:tt) => {{
            #[derive(Serialize, Deserialize, SinkField)]
            #[serde($($tagging)*)]
            enum Status {
                Open { due: u8, #[serde(default)] plan: Plan },
                Closed,
            }

            assert_reads!({ #[sink(expand)] status: Status }, "status_due, status_plan", [
                ({ "status": $closed }, "NULL NULL", "NULL NULL"),
                ({ "status": $open }, "1 Basic", "1 Basic"),
                ({ "status": $unknown }, FAILS, FAILS),
                ({ "status": $lacking }, FAILS, FAILS),
            ]);
            assert_reads!({ status: Status }, "status", [
                ({ "status": $unknown }, "Active", "Active"),
                ({ "status": 1 }, FAILS, FAILS),
            ]);
        }};
    }

    tagged!([], "Closed", { "Open": { "due": 1 } }, { "Active": { "due": 1 } }, { "Open": { "total": 1 } });
    tagged!(
        [tag = "t"],
        { "t": "Closed" }, { "t": "Open", "due": 1 }, { "t": "Active", "due": 1 }, { "t": "Open", "total": 1 }
    );

    #[derive(Serialize, Deserialize, SinkField)]
    #[serde(untagged)]
    enum Untagged {
        Card { last: u8 },
        Bank { iban: String },
        Cash,
    }

    assert_reads!({ #[sink(expand)] by: Untagged }, "by_last", [
        ({ "by": { "iban": "DE" } }, "NULL", "NULL"),
        ({ "by": null }, "NULL", "NULL"),
        ({ "by": { "last": 1.5 } }, FAILS, FAILS),
        ({ "by": { "digits": 1 } }, FAILS, FAILS),
    ]);

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct Payments {
        #[sink(rows)]
        all: Vec<Untagged>,
    }

    assert!(Commit::new("a", 1, time(), &Payments { all: vec![Untagged::Cash] }).is_ok());
}

#[tokio::test]
async fn an_event_that_had_another_variant_name_fails_and_one_without_fields_lacks_them() {
    #[derive(Serialize, SinkEvent)]
    #[expect(dead_code)]
    enum Event {
        #[sink(name = "Paid")]
        Settled {
            #[serde(default)]
            cents: u64,
        },
        Noted(String),
    }

    #[derive(Default, Serialize, SinkEvent)]
    #[serde(default)]
    struct Moved(#[serde(skip)] (), #[sink(rename = "x")] u8, #[sink(rename = "plan")] Plan);

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, stored = all, events = [Event, Moved])]
    struct Today {}

    let cases = [
        ("Paid", json!({ "Paid": { "cents": 500 } }), "cents", FAILS),
        ("Paid", json!({ "Settled": { "removed": {} } }), "cents", "0"),
        ("Paid", json!("Settled"), "cents", "0"),
        ("Noted", json!("Noted"), "Noted", "NULL"),
        ("Noted", json!({ "Noted": "Noted" }), "Noted", "Noted"),
        ("Moved", json!([7]), "x, plan", "7 Basic"),
        ("Moved", json!({ "x": 7 }), "x", FAILS),
    ];
    let db = Database::new();
    let earlier = connect(&db).await;
    connect::<Today>(&db).await;
    create_json_views::<Today>(&db).await;
    for (id, (name, payload, columns, expected)) in cases.into_iter().enumerate() {
        let commit = Commit::new(id.to_string(), 1, time(), &Earlier { keys: json!({}) }).unwrap();
        earlier.write(&[commit.event(name, 1, &payload).unwrap()]).await.unwrap();
        assert_eq!(
            cell_both_ways(&db, &format!("event_{}", name.to_lowercase()), columns, id).await,
            expected,
            "{payload}"
        );
    }
}

#[tokio::test]
async fn rows_fail_without_their_collection() {
    #[derive(Serialize, SinkField)]
    struct Line {
        cents: u64,
    }

    #[derive(Serialize, SinkField)]
    struct Parcel {
        #[sink(rows)]
        lines: BTreeMap<String, Line>,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, stored = all, history_views)]
    #[serde(default)]
    struct Today {
        #[sink(rows)]
        parcels: Vec<Parcel>,
    }

    impl Default for Today {
        fn default() -> Self {
            Self { parcels: vec![Parcel { lines: [("gift".to_owned(), Line { cents: 3 })].into() }] }
        }
    }

    let cases = [
        (json!({}), "1 3"),
        (json!({ "parcels": [] }), "0 0"),
        (json!({ "parcels": [{ "lines": { "a": { "cents": 1 }, "b": { "cents": 20 } } }], "weight": 2.0 }), "2 21"),
        (json!({ "parcels": [{ "lines": { "a": { "cents": 1 }, "b": { "cents": 20.0 } } }] }), FAILS),
        (json!({ "parcels": [{ "items": {} }] }), FAILS),
        (json!({ "parcels": [{ "lines": [] }] }), FAILS),
        (json!({ "parcels": {} }), FAILS),
    ];
    let db = Database::new();
    write_earlier(&db, &cases.clone().map(|case| case.0)).await;
    connect::<Today>(&db).await;
    create_json_views::<Today>(&db).await;
    for view in ["state_flat__parcels__lines", "state_at__parcels__lines(at = 4000000000)"] {
        for (id, (json, expected)) in cases.iter().enumerate() {
            assert_eq!(cell_both_ways(&db, view, "count(), sum(cents)", id).await, *expected, "{json} in {view}");
        }
        assert_eq!(cell_both_ways(&db, view, "count()", 3).await, "2", "only the column of the wrong value fails");
        assert_eq!(cell_both_ways(&db, view, "count()", 4).await, FAILS);
    }
}

#[test]
fn a_commit_refuses_what_a_view_of_elements_or_events_would_fail_on() {
    #[derive(Serialize, SinkField)]
    enum Status {
        Open { due: u8 },
    }

    #[derive(Serialize, SinkEvent)]
    struct Paid {
        cents: u64,
        note: String,
        #[sink(expand)]
        status: Status,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", events = Paid)]
    struct State {}

    let commit = Commit::new("a", 1, time(), &State {}).unwrap();
    let paid = Paid { cents: 1, note: String::new(), status: Status::Open { due: 1 } };
    for (key, value) in [
        ("cents", json!(20.0)),
        ("cents", json!("7")),
        ("cents", json!(null)),
        ("note", json!(7)),
        ("status", json!("Gone")),
    ] {
        let mut payload = serde_json::to_value(&paid).unwrap();
        payload[key] = value;
        assert_mentions(commit.clone().event("Paid", 1, &payload).unwrap_err(), &[&format!("`{key}`")]);
    }
}

/// Serde needs `Default` only to deserialize.
#[test]
fn a_default_that_cannot_be_known_still_compiles() {
    #[derive(Serialize, SinkField)]
    struct Cents(u64);

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    #[serde(default)]
    struct State<'a, T> {
        #[serde(default)]
        cents: Cents,
        name: &'a str,
        #[serde(default)]
        any: T,
    }

    let schema = clickhouse_sink::SinkSchema::of::<State<'_, u8>>(&clickhouse_sink::SinkOptions::new("db")).unwrap();
    assert!(!schema.flat_view(&Default::default()).contains("JSONHas"), "no column has a default");
}
