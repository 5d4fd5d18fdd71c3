//! What a follower's errors, its log and its row give away.

use clickhouse_sink::Commit;

use super::*;

const SECRET: &str = "4111411141114111";

#[derive(Serialize, Deserialize, SinkEvent)]
enum Event {
    Paid {
        cents: u64,
        #[serde(default, serialize_with = "clickhouse_sink::secret")]
        card: String,
        #[serde(default)]
        #[sink(skip)]
        fees: BTreeMap<String, u8>,
    },
    #[serde(untagged)]
    #[sink(skip)]
    Other(serde_json::Value),
}

#[derive(Serialize, Deserialize, SinkEvent)]
#[serde(tag = "type")]
enum Strict {
    Paid {
        #[serde(serialize_with = "clickhouse_sink::secret")]
        card: String,
        #[serde(default)]
        #[sink(skip)]
        fees: BTreeMap<String, Vec<u8>>,
    },
}

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", events = Strict)]
struct Careless {}

impl Fold for Careless {
    type Event = Strict;

    fn apply(&mut self, Strict::Paid { card, .. }: &Strict) {
        assert!(!card.starts_with("panic"), "the card {card} is bad");
    }

    fn decode(recorded: &RecordedEvent) -> Result<Vec<Strict>, Box<dyn std::error::Error + Send + Sync>> {
        if recorded.payload.starts_with("card") {
            return Err(format!("no upcast for {}", recorded.payload).into());
        }
        Ok(vec![serde_json::from_str(&recorded.payload)?])
    }
}

/// Every row of `_followers`, with its older versions.
async fn followers_on_disk(db: &Database) -> String {
    db.query("SELECT * FROM $db.sales_order_followers SETTINGS apply_deleted_mask = 0").await
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn no_error_log_or_row_quotes_a_payload() {
    let (db, store) = (Database::new(), Store::default());
    let sink = connect::<Careless>(&db).await;
    let refuse = "ADD CONSTRAINT c CHECK toUInt8(JSONExtractKeys(events[1].3, 'fees')[1] || '1') > 0";
    db.query(&format!("ALTER TABLE $db.sales_order_state_events {refuse}")).await;
    let cases = [
        (
            r#"{"type":"Paid","card":SECRET}"#,
            r#"1 of "0" does not decode at `card` (invalid type: integer, expected a string)"#,
        ),
        (
            r#"{"type":"Paid","card":"","fees":{"xSECRET":[1,"SECRET"]}}"#,
            "at `fees.*[1]` (invalid type: string, expected u8)",
        ),
        (r#"{"type":"xSECRET"}"#, "at `type` (unknown variant, expected `Paid`)"),
        ("card SECRET", "(no upcast for * *)"),
        (r#"{"type":"Paid","card":"panic SECRET"}"#, "made the fold panic"),
        (
            r#"{"type":"Paid","card":"","fees":{"xSECRET":[]}}"#,
            "/5@1 was refused: ClickHouse answered with the error code 6",
        ),
    ];
    for (id, (payload, _)) in cases.iter().enumerate() {
        store.append(&id.to_string(), &payload.replace("SECRET", SECRET));
    }
    let (mut shown, log) = logged(async {
        let (follower, mut shown) = (sink.follow(store.source(), quick()).unwrap(), String::new());
        for (id, (_, cause)) in cases.iter().enumerate() {
            let error = follower.reached("", &id.to_string(), 1).await.unwrap_err();
            assert_mentions(&error, &[cause]);
            shown += &format!("{error:?}{:?}", follower.status());
        }
        follower.shutdown().await.unwrap();
        shown + &sink.verify(store.source()).await.unwrap().to_string()
    })
    .await;
    shown.extend([log, followers_on_disk(&db).await]);
    assert!(!shown.contains(SECRET), "{shown}");
}

#[tokio::test]
async fn a_catch_all_variant_takes_only_events_that_are_unknown() {
    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", events = Event)]
    struct Sum {
        cents: u64,
    }

    impl Fold for Sum {
        type Event = Event;

        fn apply(&mut self, event: &Event) {
            if let Event::Paid { cents, .. } = event {
                self.cents += cents;
            }
        }
    }

    let (store, bad) = (Store::default(), format!(r#"{{"Paid":{{"cents":"7","card":"{SECRET}"}}}}"#));
    store.append("a", r#"{"Paid":{"cents":5}}"#);
    store.append("a", r#"{"Viewed":{}}"#);
    let mut source = store.source::<Sum>();
    assert_eq!(source.read(None).await.unwrap().commits()[1].state_json(), r#"{"cents":5}"#);
    store.append("a", &bad);
    assert_mentions(
        source.read(Some("2")).await.unwrap_err(),
        &["version 3", r#"does not decode as the event "Paid""#],
    );

    let swallowed: Event = serde_json::from_str(&bad).unwrap();
    let refusal = Commit::new("a", 1, time(), &Sum::default()).unwrap().typed_event(&swallowed).unwrap_err();
    assert_mentions(refusal, &[r#"names the event "Paid""#]);
}

#[tokio::test]
#[ignore = "slow: `.ci/run` runs it"]
async fn after_an_erasure_no_version_of_the_followers_row_has_the_id() {
    let (db, store) = (Database::new(), Store::of(2, 1));
    let (sink, follower) = start::<First>(&db, &store).await;
    db.query("SYSTEM STOP MERGES $db.sales_order_followers").await;
    let ids = ["ann@example.com", "bob@example.com"];
    for id in ids {
        follower.reached("", id, store.pay(id, 1)).await.unwrap();
    }
    store.append(ids[1], "{}");
    follower.caught_up().await.unwrap_err();
    assert_mentions(followers_on_disk(&db).await, &ids);
    db.query("SYSTEM START MERGES $db.sales_order_followers").await;

    store.delete(|event| ids.contains(&&*event.aggregate_id));
    connect::<First>(&db).await.erase_many(ids.map(|id| ("", id))).await.unwrap();
    follower.caught_up().await.unwrap();
    follower.reached("", "0", store.pay("0", 1)).await.unwrap();
    let rows = followers_on_disk(&db).await;
    assert!(!rows.contains("example.com"), "{rows}");
    assert_eq!((shown(&db).await, sink.verify(store.source()).await.unwrap().is_intact()), (store.expected(1), true));
}
