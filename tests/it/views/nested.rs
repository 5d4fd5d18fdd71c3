//! An enum of event enums, and events whose names are in another script.

use clickhouse_sink::SinkEvent;
use clickhouse_sink::testing::assert_event_sample;
use serde::Serialize;

use super::*;

#[derive(Serialize, SinkEvent)]
enum Pay {
    Pay { cents: u64 },
    Waived,
}

#[derive(Serialize, SinkEvent)]
#[serde(tag = "step")]
enum Ship {
    #[sink(revision = 2)]
    Sent { cents: u64 },
}

#[derive(Serialize, SinkEvent)]
#[serde(tag = "area", content = "event")]
enum Logistics {
    #[sink(nested)]
    Ship(Box<Ship>),
}

macro_rules! outer {
    ($($test:ident: [$($tagging:tt)*],)*) => {$(
        #[tokio::test]
        async fn $test() {
            #[derive(Serialize, SinkEvent)]
            #[serde($($tagging)*)]
            enum Event {
                #[sink(nested)]
                Pay(Pay),
                Tipped { cents: u64 },
                #[sink(nested)]
                Logistics(Logistics),
            }

            #[derive(Serialize, ClickHouseSink)]
            #[sink(context = "t", aggregate = "a", events = Event)]
            struct State {}

            let sent = Event::Logistics(Logistics::Ship(Box::new(Ship::Sent { cents: 4 })));
            check(&State {}, [Event::Pay(Pay::Pay { cents: 1 }), Event::Pay(Pay::Waived), Event::Tipped { cents: 2 }, sent]).await;
        }
    )*};
}

outer! {
    inner_events_have_views_under_an_external_tag: [],
    inner_events_have_views_under_an_internal_tag: [tag = "t"],
    inner_events_have_views_under_an_adjacent_tag: [tag = "t", content = "c"],
    inner_events_have_views_without_a_tag: [untagged],
}

/// Adds each event with its type, as `cqrs-es` does by its name, and one inner event on its own.
async fn check<T: ClickHouseSink>(state: &T, events: [impl SinkEvent; 4]) {
    assert_eq!(names::<T>()[1..], ["tipped", "pay", "waived", "sent"].map(|name| format!("t_a_event_{name}")));
    let mut commit = Commit::new("a", 1, time(), state).unwrap();
    for event in &events {
        assert_event_sample(event);
        commit = commit.typed_event(event).unwrap().event(event.event_name(), event.event_revision(), event).unwrap();
    }
    let db = Database::new();
    let inner = Pay::Pay { cents: 1 };
    write_with_views(&db, &[commit.typed_event(&inner).unwrap().event("Pay", 1, &inner).unwrap()]).await;
    let payloads = db.query("SELECT DISTINCT payload FROM $db.t_a_events WHERE event_name = 'Pay'").await;
    assert_eq!(payloads, r#"{"Pay":{"cents":1}}"#);
    for (view, expected) in [("pay", "4 | 4 | 1"), ("tipped", "2 | 4 | 1"), ("sent", "2 | 8 | 2")] {
        let sql = format!("SELECT count(), sum(cents), max(event_revision) FROM $db.t_a_event_{view}");
        assert_eq!(rows(&db, &sql).await, [expected]);
    }
    assert_eq!(db.query("SELECT count() FROM $db.t_a_event_waived").await, "2");
}

#[tokio::test]
async fn a_view_may_have_another_name_than_its_event() {
    #[derive(Serialize, SinkEvent)]
    #[expect(dead_code)]
    enum Event {
        #[sink(view = "opened")]
        Открыт { cents: u64 },
        #[sink(view = "closed")]
        Закрыт,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", events = Event)]
    struct State {}

    let (db, commit) = (Database::new(), Commit::new("a", 1, time(), &State {}).unwrap());
    write_with_views(&db, &[commit.typed_event(&Event::Открыт { cents: 5 }).unwrap()]).await;
    assert_eq!(db.query("SELECT cents FROM $db.t_a_event_opened").await, "5");
    assert_eq!(db.query("SELECT event_name FROM $db.t_a_events").await, "Открыт");
}

#[test]
fn an_inner_event_with_the_variants_name_as_a_field_keeps_that_field() {
    #[derive(Clone, Copy, Serialize, SinkEvent)]
    struct Moved {
        address: [u8; 1],
    }

    #[derive(Serialize, SinkEvent)]
    #[serde(rename_all = "snake_case")]
    enum Event {
        #[sink(nested)]
        Address(Moved),
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", events = Event)]
    struct State {}

    let (inner, commit) = (Moved { address: [1] }, Commit::new("a", 1, time(), &State {}).unwrap());
    let commit = commit.typed_event(&inner).unwrap().typed_event(&Event::Address(inner)).unwrap();
    let row =
        commit.event("Moved", 1, &inner).unwrap().event("Moved", 1, &Event::Address(inner)).unwrap().to_json_row();
    assert_eq!(row.matches(r#""{\"address\":[1]}""#).count(), 4, "{row}");
}
