//! Which payloads `Commit::event` takes for an event that has a view, and what the view then reads.

use clickhouse_sink::testing::assert_event_sample;
use clickhouse_sink::{ErrorKind, SinkEvent, SinkField};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::*;

#[derive(Default, Serialize, SinkField)]
#[serde(default)]
struct Address {
    city: String,
}

#[derive(Serialize, SinkField)]
enum Status {
    Active,
}

#[derive(Serialize, SinkField)]
#[serde(tag = "kind")]
enum Method {
    Cash,
}

/// The payload inside an outer enum, in each of serde's forms that nests it.
fn in_outer_enums(payload: &Value) -> [Value; 3] {
    [json!({ "Member": payload }), json!({ "t": "Member", "c": payload }), json!({ "Club": { "Member": payload } })]
}

macro_rules! tagging {
    ($module:ident, [$($tagging:tt)*] $(, $has_content:ident)?) => {
        mod $module {
            use super::*;

            #[derive(Serialize, SinkEvent)]
            #[serde($($tagging)*)]
            enum Event {
                Joined { fee_cents: u64 },
                Noted { note: Option<&'static str> },
                $(
                    #[doc = stringify!($has_content)]
                    Renamed(&'static str),
                    AddressSet(Option<Address>),
                    StatusSet(Status),
                    MethodSet(Method),
                    EmailSet(#[sink(as = String)] char),
                )?
            }

            #[derive(Serialize, ClickHouseSink)]
            #[sink(context = "t", aggregate = "a", stored = all, events = Event)]
            struct State {}

            fn commit() -> Commit<State> {
                Commit::new("a", 1, time(), &State {}).unwrap()
            }

            #[test]
            fn json_as_text_and_an_event_in_an_outer_enum_are_refused() {
                let events = [
                    Event::Joined { fee_cents: 4 },
                    Event::Noted { note: Some("x") },
                    $(
                        #[cfg_attr(any(), $has_content)]
                        Event::Renamed("x"),
                        Event::AddressSet(Some(Address::default())),
                        Event::StatusSet(Status::Active),
                        Event::MethodSet(Method::Cash),
                        Event::EmailSet('@'),
                    )?
                ];
                for event in events {
                    let (name, payload) = (event.event_name(), json!(event));
                    let as_text = [json!(payload.to_string()), json!(payload.to_string().into_bytes())];
                    // A column of text takes a list as it is written.
                    let as_text = &as_text[..if matches!(name, "Renamed" | "EmailSet") { 1 } else { 2 }];
                    for unreadable in as_text.iter().chain(&in_outer_enums(&payload)) {
                        let error = commit().event(name, 1, unreadable).expect_err(&unreadable.to_string());
                        assert_eq!(error.kind(), ErrorKind::Commit);
                        assert_mentions(error, &[name, "serde_json::from_str::<serde_json::Value>(text)"]);
                    }
                    let raw = RawValue::from_string(format!("{payload:#}")).unwrap();
                    drop(commit().event(name, 1, &payload).unwrap().event(name, 1, &raw).unwrap());
                }
            }

            $(
                #[doc = stringify!($has_content)]
                #[tokio::test]
                async fn a_variant_that_holds_none_is_a_row_of_nulls() {
                    let events = [Some(Address { city: "Oslo".into() }), None].map(Event::AddressSet);
                    events.iter().for_each(assert_event_sample);
                    let commit = events.iter().try_fold(commit(), Commit::typed_event).unwrap();
                    let commit = commit.event("AddressSet", 1, &events[1]).unwrap();
                    let commit = commit.event("AddressSet", 1, &()).unwrap();
                    let db = Database::new();
                    write_with_views(&db, &[commit]).await;
                    let cities = rows(&db, "SELECT city FROM $db.t_a_event_address_set ORDER BY sequence").await;
                    assert_eq!(cities, ["Oslo", "NULL", "NULL", "NULL"]);
                }
            )?
        }
    };
}

tagging!(external, [], content);
tagging!(internal, [tag = "t"]);
tagging!(adjacent, [tag = "t", content = "c"], content);

#[tokio::test]
async fn an_old_payload_may_lack_a_field_unless_an_unknown_key_may_be_that_field() {
    #[derive(Serialize, SinkEvent)]
    #[expect(dead_code)]
    enum Event {
        Paid {
            cents: u64,
            #[serde(default)]
            tip: u64,
            note: Option<String>,
            #[sink(column)]
            tags: Option<Vec<u8>>,
            #[serde(default)]
            #[sink(expand)]
            home: Address,
        },
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all, events = Event)]
    struct State {}

    let mut commit = Commit::new("a", 1, time(), &State {}).unwrap();
    for renamed in [json!({ "amount": 5 }), json!({ "Paid": { "amount": 5 } }), json!({ "Paid": 5 }), json!(5)] {
        assert_mentions(commit.clone().event("Paid", 1, &renamed).unwrap_err(), &["`cents`"]);
    }
    let ambiguous = json!({ "Paid": { "cents": 1 }, "cents": 2 });
    assert_mentions(commit.clone().event("Paid", 1, &ambiguous).unwrap_err(), &["pass the whole enum"]);
    let old = [
        json!("Paid"),
        json!({ "Paid": { "tip": 1 } }),
        json!({ "cents": 2, "removed": { "tip": 9 } }),
        json!({ "cents": 3, "home": { "removed": 9 } }),
    ];
    for payload in old {
        commit = commit.event("Paid", 1, &payload).unwrap();
    }
    let db = Database::new();
    write_with_views(&db, &[commit]).await;
    let read = rows(&db, "SELECT cents, tip FROM $db.t_a_event_paid ORDER BY sequence").await;
    assert_eq!(read, ["NULL | 0", "NULL | 1", "2 | 0", "3 | 0"]);
}

#[tokio::test]
async fn a_struct_event_and_a_state_may_hold_none() {
    #[derive(Serialize, SinkEvent)]
    struct Moved(Option<Box<Address>>);

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all, events = Moved)]
    enum State {
        Active(Option<Address>),
    }

    let commit = Commit::new("a", 1, time(), &State::Active(None)).unwrap().typed_event(&Moved(None)).unwrap();
    let db = Database::new();
    write_with_views(&db, &[commit]).await;
    assert_eq!(rows(&db, "SELECT variant, city FROM $db.t_a_state_flat").await, ["Active | NULL"]);
    assert_eq!(rows(&db, "SELECT city FROM $db.t_a_event_moved").await, ["NULL"]);
}

#[test]
fn a_struct_event_keeps_its_default_and_any_json_in_its_own_fields() {
    #[derive(Default, Serialize, SinkEvent)]
    #[serde(default)]
    struct Paid {
        cents: u64,
        tip: u64,
    }

    #[derive(Serialize, SinkEvent)]
    struct Updated {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        details: Value,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", events = [Paid, Updated])]
    struct State {}

    let updated = Updated { note: None, details: json!({ "note": "x", "Updated": {} }) };
    let commit = Commit::new("a", 1, time(), &State {}).unwrap();
    let commit = commit.event("Paid", 1, &json!({ "cents": 1, "removed": 2 })).unwrap();
    let commit = commit.typed_event(&updated).unwrap().event("Updated", 1, &updated).unwrap();
    assert_mentions(
        commit.event("Paid", 1, &json!({ "Paid": Paid::default() })).unwrap_err(),
        &["inside another value"],
    );
}

#[tokio::test]
async fn a_variants_name_and_its_alias_may_be_spelled_with_escapes() {
    #[derive(Serialize, SinkEvent)]
    #[expect(dead_code)]
    enum Event {
        #[serde(alias = "Payé")]
        Paid { note: Option<String> },
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all, events = Event)]
    struct State {}

    let mut commit = Commit::new("a", 1, time(), &State {}).unwrap();
    for key in ["Payé", r"Pay\u00e9", r"P\u0061id"] {
        let payload = RawValue::from_string(format!(r#"{{ "{key}": {{ "note": "Payé" }} }}"#)).unwrap();
        commit = commit.event("Payé", 1, &payload).unwrap();
    }
    let db = Database::new();
    write_with_views(&db, &[commit]).await;
    assert_eq!(rows(&db, "SELECT note FROM $db.t_a_event_paid").await, ["Payé"; 3]);
}

#[tokio::test]
async fn a_declared_field_of_an_event_or_an_element_reads_each_form_that_a_commit_accepts() {
    #[derive(Serialize, SinkField, SinkEvent)]
    struct Loose {
        #[sink(as = bool)]
        flag: Value,
        #[sink(as = u8)]
        count: Value,
        #[sink(as = f64)]
        share: Value,
        #[sink(as = rust_decimal::Decimal, scale = 2)]
        price: Value,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all, events = Loose)]
    struct State {
        #[sink(rows)]
        items: Vec<Loose>,
    }

    let forms = json!([true, false, 1, 0, 1.0, "1", "0", "1.0", "1e0"]);
    let forms = forms.as_array().unwrap();
    let items = Vec::from_iter(forms.iter().map(|form| {
        let number = if form.is_boolean() { json!(u8::from(form == true)) } else { form.clone() };
        Loose { flag: form.clone(), count: form.clone(), share: number.clone(), price: number }
    }));
    let state = State { items };
    let commit = state.items.iter().try_fold(Commit::new("a", 1, time(), &state).unwrap(), Commit::typed_event);
    let db = Database::new();
    write_with_views(&db, &[commit.unwrap()]).await;
    for (view, order) in [("event_loose", "sequence"), ("state_flat__items", "item_index")] {
        for column in ["flag", "count", "share", "price"] {
            let read = rows(&db, &format!("SELECT toFloat64({column}) FROM $db.t_a_{view} ORDER BY {order}")).await;
            assert_eq!(read.concat(), "101011011", "{column} of {view}");
        }
    }
}
