//! The default `decode`, for a store that keeps each event's name apart from its payload.

use clickhouse_sink::{ClickHouseSink, Fold, FoldSource, RecordedEvent, SinkEvent, SinkField, Source};
use serde::{Deserialize, Serialize};

use crate::support::{assert_mentions, time};

#[derive(Debug, Serialize, Deserialize, SinkField)]
struct Note {
    text: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, SinkEvent)]
#[serde(tag = "step")]
enum Shipping {
    Sent { parcels: u8 },
}

/// The event that a name and a payload give, as `Debug` prints it, or the error.
async fn decode<T: Fold>(name: &str, payload: &str) -> String {
    let mut event = RecordedEvent::new("a", 1, time(), payload);
    event.name = name.to_owned();
    match FoldSource::<T, _>::new(vec![event]).read(None).await {
        Ok(page) => {
            serde_json::from_str::<serde_json::Value>(page.commits()[0].state_json()).unwrap()["last"].to_string()
        }
        Err(error) => error.to_string(),
    }
}

macro_rules! each_tagging {
    ($($test:ident: [$($tagging:tt)*] $tagged:literal $own_field:literal $unknown:literal,)*) => {$(
        #[tokio::test]
        async fn $test() {
            #[derive(Debug, Serialize, Deserialize, SinkEvent)]
            #[serde(rename_all = "snake_case", $($tagging)*)]
            enum Event {
                Opened,
                Emptied {},
                #[sink(name = "OrderPaid")]
                #[serde(alias = "settled")]
                Paid { cents: u64 },
                Text(Note),
                Renamed { text: Note },
                #[sink(nested)]
                Shipping(Shipping),
            }

            #[derive(Default, Serialize, ClickHouseSink)]
            #[sink(context = "sales", aggregate = "order", events = Event)]
            struct State {
                last: String,
            }

            impl Fold for State {
                type Event = Event;

                fn apply(&mut self, event: &Event) {
                    self.last = format!("{event:?}").replace('"', "");
                }
            }

            for (name, payload, event) in [
                ("opened", "{}", "Opened"),
                ("opened", r#"{"by": "x"}"#, "Opened"),
                ("emptied", " { } ", "Emptied"),
                ("OrderPaid", r#"{"cents": 5}"#, "Paid { cents: 5 }"),
                ("paid", r#"{"cents": 5}"#, "Paid { cents: 5 }"),
                ("settled", r#"{"cents": 5}"#, "Paid { cents: 5 }"),
                ("text", r#"{"text": "a"}"#, "Text(Note { text: Some(a) })"),
                ("renamed", r#"{"text": {"text": "a"}}"#, "Renamed { text: Note { text: Some(a) } }"),
                ("text", $own_field, "Text(Note { text: Some(a) })"),
                ("Sent", r#"{"parcels": 2}"#, "Shipping(Sent { parcels: 2 })"),
                ("Sent", r#"{"step": "Sent", "parcels": 2}"#, "Shipping(Sent { parcels: 2 })"),
                ("OrderPaid", $tagged, "Paid { cents: 7 }"),
                ("opened", $tagged, "Paid { cents: 7 }"),
                ("", $tagged, "Paid { cents: 7 }"),
            ] {
                assert_eq!(decode::<State>(name, payload).await, format!("{event:?}"), "{name} {payload}");
            }
            assert_mentions(decode::<State>("paid", r#"{"cents": "5"}"#).await, &[r#"as "paid" at `cents`"#, "u64"]);
            for (name, payload) in [("opened", r#""frozen""#), ("opened", "no JSON"), ("text", $unknown)] {
                assert_mentions(decode::<State>(name, payload).await, &["does not decode"]);
            }
            assert_mentions(decode::<State>("Refunded", r#"{"cents": 5}"#).await, &[r#"as "Refunded""#, "`query`"]);
        }
    )*};
}

each_tagging! {
    the_name_stands_for_an_external_tag: []
        r#"{"paid": {"cents": 7}}"# r#"{"text": {"text": "a"}}"# r#"{"text_v1": {"text": "a"}}"#,
    the_name_stands_for_an_internal_tag: [tag = "t"]
        r#"{"cents": 7, "t": "paid"}"# r#"{"t": "text", "text": "a"}"# r#"{"t": "text_v1"}"#,
    the_name_stands_for_an_adjacent_tag: [tag = "t", content = "c"]
        r#"{"t": "paid", "c": {"cents": 7}}"# r#"{"t": "text", "c": {"text": "a"}}"# r#"{"t": "text_v1", "c": {}}"#,
}
