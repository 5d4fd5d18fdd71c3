//! `#[derive(SinkEvent)]`, in each of serde's forms.

use clickhouse_sink::testing::assert_event_sample;
use clickhouse_sink::{SinkEvent, SinkField};
use serde::Serialize;
use serde_json::json;

use super::*;

#[derive(Serialize, SinkField, SinkEvent)]
#[sink(name = "Refund", revision = 3)]
pub(super) struct Refunded {
    cents: u64,
}

#[derive(Serialize, SinkField)]
pub(super) struct Line {
    sku: &'static str,
}

/// Each event's own columns, in the order in which the events were added.
async fn read(db: &Database, view: &str, columns: &str) -> Vec<String> {
    rows(db, &format!("SELECT {columns} FROM $db.t_a_event_{view} ORDER BY sequence, {columns}")).await
}

macro_rules! tagging {
    ($module:ident, [$($tagging:tt)*], old = $old:expr $(, $has_tuples:ident)?) => {
        pub(super) mod $module {
            use super::*;

            #[derive(Serialize, SinkEvent, SinkField)]
            #[serde($($tagging)*)]
            pub enum Event {
                #[serde(alias = "Settled")]
                #[sink(name = "OrderPaid", revision = 2)]
                Paid {
                    #[serde(alias = "amount")]
                    cents: u64,
                    payload: f64,
                    #[serde(serialize_with = "clickhouse_sink::secret")]
                    card: &'static str,
                },
                Placed {
                    #[sink(rows)]
                    lines: Vec<Line>,
                    #[sink(column)]
                    tags: Vec<u8>,
                },
                Returned(Refunded),
                Cancelled,
                #[sink(skip)]
                Noted { note: &'static str },
                $(
                    #[doc = stringify!($has_tuples)]
                    Renamed(&'static str),
                    Moved(#[sink(rename = "x")] i8, #[sink(skip)] i8, #[sink(rename = "z")] i8),
                    Stocked(#[sink(rows, rename = "lines")] Vec<Line>),
                )?
            }

            #[derive(Serialize, ClickHouseSink)]
            #[sink(context = "t", aggregate = "a", stored = all, events = [Event, Refunded])]
            pub struct State {}

            #[tokio::test]
            async fn every_kind_of_variant_has_a_view() {
                let events = [
                    Event::Paid { cents: 5, payload: 1e20, card: "4111" },
                    Event::Placed { lines: vec![Line { sku: "a" }, Line { sku: "b" }], tags: vec![1] },
                    Event::Returned(Refunded { cents: 6 }),
                    Event::Cancelled,
                    Event::Noted { note: "x" },
                    $(#[cfg_attr(any(), $has_tuples)] Event::Renamed("name"), Event::Moved(1, 2, 3), Event::Stocked(vec![Line { sku: "c" }]),)?
                ];
                events.iter().for_each(assert_event_sample);
                let commit = events.iter().try_fold(Commit::new("a", 1, time(), &State {}).unwrap(), Commit::typed_event);
                let commit = commit.unwrap().typed_event(&Refunded { cents: 7 }).unwrap().correlation_id("c");
                // What earlier releases stored: an old name and key, and a bare struct that lacks a key.
                let commit = commit.event("Settled", 1, &$old).unwrap().event("OrderPaid", 1, &json!({ "cents": 9 })).unwrap();
                assert!(!commit.to_json_row().contains("4111"));

                let db = Database::new();
                write_with_views(&db, &[commit]).await;
                assert_eq!(
                    read(&db, "order_paid", "event_revision, cents, payload").await,
                    ["2 | 5 | 100000000000000000000", "1 | 8 | 100000000000000000000", "1 | 9 | NULL"]
                );
                assert_eq!(read(&db, "placed", "tags").await, ["[1]"]);
                assert_eq!(read(&db, "placed__lines", "sequence, item_index, sku").await, ["2 | 1 | a", "2 | 2 | b"]);
                assert_eq!(read(&db, "returned", "cents").await, ["6"]);
                assert_eq!(read(&db, "cancelled", "commit_id, sequence, correlation_id").await, ["/a@1 | 4 | c"]);
                assert_eq!(read(&db, "noted", "sequence").await, ["5"]);
                assert_eq!(read(&db, "refund", "event_revision, cents").await, ["3 | 7"]);
                $(
                    let _ = stringify!($has_tuples);
                    assert_eq!(read(&db, "renamed", "Renamed").await, ["name"]);
                    assert_eq!(read(&db, "moved", "x, z").await, ["1 | 3"]);
                    assert_eq!(read(&db, "stocked__lines", "sku").await, ["c"]);
                )?
            }
        }
    };
}

tagging!(external, [], old = json!({ "Settled": { "amount": 8, "payload": 1e20 } }), tuples);
tagging!(internal, [tag = "t"], old = json!({ "t": "Settled", "amount": 8, "payload": 1e20 }));
tagging!(
    adjacent,
    [tag = "t", content = "c"],
    old = json!({ "t": "Settled", "c": { "amount": 8, "payload": 1e20 } }),
    tuples
);

#[tokio::test]
async fn an_event_needs_no_tag_and_may_have_any_name() {
    #[derive(Serialize, SinkEvent)]
    #[serde(rename_all = "snake_case")]
    enum Event<'a> {
        Paid {
            paid: u8,
        },
        #[serde(rename = "it's \"é\"?;")]
        Odd {
            event: u8,
        },
        #[serde(skip_serializing)]
        Retired,
        #[serde(untagged)]
        Bare(&'a str),
    }

    #[derive(Serialize, SinkEvent)]
    struct Tipped(u8);

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all, events = [Event<'static>, Tipped])]
    struct State {}

    assert_eq!(Event::Retired.event_name(), "retired");
    assert_eq!(State::VIEWS[2].event_names(), ["it's \"é\"?;"]);
    let text = String::from("text");
    let mut commit = Commit::new("a", 1, time(), &State {}).unwrap();
    for event in [Event::Paid { paid: 1 }, Event::Odd { event: 2 }, Event::Bare(&text)] {
        commit = commit.typed_event(&event).unwrap();
    }
    let commit = commit.event("paid", 1, &json!({ "paid": 3 })).unwrap().typed_event(&Tipped(4)).unwrap();

    let db = Database::new();
    write_with_views(&db, &[commit]).await;
    assert_eq!(read(&db, "paid", "paid").await, ["1", "3"]);
    assert_eq!(read(&db, "it_s______", "event").await, ["2"]);
    assert_eq!(read(&db, "bare", "bare").await, ["text"]);
    assert_eq!(read(&db, "tipped", "Tipped").await, ["4"]);
}

#[test]
fn a_payload_that_its_view_would_misread_is_refused() {
    #[derive(SinkEvent)]
    #[expect(dead_code)]
    struct ByHand {
        cents: u64,
    }

    impl Serialize for ByHand {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            json!({ "sum": 1 }).serialize(serializer)
        }
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", events = [ByHand, external::Event])]
    struct State {}

    let commit = || Commit::new("a", 1, time(), &State {}).unwrap();
    assert_mentions(commit().typed_event(&ByHand { cents: 1 }).unwrap_err(), &["\"ByHand\"", "`cents` reads a key"]);
    let wrong = json!({ "Paid": { "cents": "12.50" } });
    assert_mentions(commit().event("OrderPaid", 1, &wrong).unwrap_err(), &["\"OrderPaid\"", "`cents`"]);
    assert_mentions(commit().event("Other", 1, &wrong).unwrap().to_json_row(), &["12.50"]);
    assert_mentions(commit().event("ByHand", 1, &ByHand { cents: 1 }).unwrap_err(), &["`cents` reads a key", "alias"]);
}

#[tokio::test]
async fn a_tagged_struct_and_a_bare_list_of_enums_are_events() {
    #[derive(Serialize, SinkField)]
    #[serde(tag = "kind")]
    enum Method {
        Cash,
    }

    #[derive(Serialize, SinkEvent)]
    struct Offered(#[sink(column, rename = "methods")] Vec<Method>);

    #[derive(Serialize, SinkEvent)]
    #[serde(tag = "type")]
    struct Chosen {
        method: Method,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all, events = [Offered, Chosen])]
    struct State {}

    let (offered, chosen) = (Offered(vec![Method::Cash]), Chosen { method: Method::Cash });
    assert_event_sample(&offered);
    assert_event_sample(&chosen);
    let commit = Commit::new("a", 1, time(), &State {}).unwrap().typed_event(&offered).unwrap();
    let db = Database::new();
    write_with_views(&db, &[commit.typed_event(&chosen).unwrap()]).await;
    assert_eq!(read(&db, "offered", "methods").await, ["['Cash']"]);
    assert_eq!(read(&db, "chosen", "method").await, ["Cash"]);
}
