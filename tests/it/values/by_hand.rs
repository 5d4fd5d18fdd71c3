//! Types whose JSON is not what the derive saw: each value reads right, or its commit is refused.

use clickhouse_sink::{ClickHouseSink, Commit, SinkField};
use rust_decimal::Decimal;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::*;

#[derive(SinkField)]
#[expect(dead_code)]
enum Status {
    Paid,
}

#[derive(SinkField)]
#[serde(tag = "kind")]
#[expect(dead_code)]
enum Method {
    GiftCard { code: String },
}

#[derive(SinkField)]
#[expect(dead_code)]
struct Address {
    city: String,
}

/// Writes `json`, whatever its other fields are.
#[derive(Default, ClickHouseSink)]
#[sink(context = "test", aggregate = "by_hand")]
#[expect(dead_code)]
struct ByHand {
    count: u8,
    paid: bool,
    status: Option<Status>,
    coupon_code: Option<String>,
    #[sink(expand)]
    method: Option<Method>,
    #[sink(expand)]
    address: Option<Address>,
    #[serde(skip)]
    json: Value,
}

impl Serialize for ByHand {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

fn with(key: &str, value: Value) -> ByHand {
    let mut json = json!({ "count": 1, "paid": true });
    json[key] = value;
    ByHand { json, ..ByHand::default() }
}

#[tokio::test]
async fn other_spellings_that_read_right_are_accepted() {
    let states = [
        with("count", json!("7")),
        with("count", json!(5.0)),
        with("count", json!("1e2")),
        with("paid", json!(0)),
        with("status", json!("paid")),
        with("coupon_code", json!(7)),
        with("method", json!({ "kind": "Newer" })),
        with("extra", json!(1)),
    ];
    let rows = read_as::<ByHand, ByHand>(&states).await;
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.replace(" | NULL", ""))),
        [
            "7 | true",
            "5 | true",
            "100 | true",
            "1 | false",
            "1 | true | paid",
            "1 | true | 7",
            "1 | true | Newer",
            "1 | true"
        ]
    );
}

#[test]
fn a_value_that_would_read_wrong_is_refused() {
    let cases = [
        (with("count", json!("SKU-7")), "`count` (UInt8)"),
        (with("count", json!(5.5)), "`count` (UInt8)"),
        (with("count", json!(-1)), "`count` (UInt8)"),
        (with("count", Value::Null), "`count` (UInt8)"),
        (with("paid", json!("true")), "`paid` (Bool)"),
        (with("status", json!(2)), "a variant of its enum"),
        (with("couponCode", json!("x")), "`coupon_code` reads a key"),
        (with("method", json!("GiftCard")), "`method`"),
        (with("method", json!({ "type": "GiftCard" })), "`method` reads a key"),
        (with("method", json!({ "kind": "gift_card", "code": "x" })), "a variant of its enum"),
        (with("method", json!({ "kind": "GiftCard", "Code": "x" })), "`method_code` reads a key"),
        (with("address", json!("Berlin")), "`address_city` reads a key"),
        (ByHand { json: json!({ "paid": true }), ..ByHand::default() }, "`count` reads a key"),
        (ByHand { json: json!([1, true]), ..ByHand::default() }, "`count` reads a key"),
    ];
    for (state, message) in cases {
        let error = Commit::new("a", 1, time(), &state).expect_err(&state.json.to_string());
        assert!(std::error::Error::source(&error).is_some());
        assert_mentions(error, &[message]);
    }
}

#[tokio::test]
async fn a_map_may_have_the_keys_of_another_variant() {
    #[derive(Serialize, ClickHouseSink)]
    #[serde(untagged)]
    #[sink(context = "test", aggregate = "untagged")]
    enum State {
        Known { count: u8 },
        Other(Value),
    }

    let states =
        [State::Known { count: 1 }, State::Other(json!({ "count": "many" })), State::Other(json!({ "Count": 1 }))];
    assert_eq!(read_as::<State, State>(&states).await, ["1", "NULL", "NULL"]);
}

#[tokio::test]
async fn a_decimal_that_is_written_as_a_float_keeps_its_cents() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "price")]
    struct Price {
        #[serde(with = "rust_decimal::serde::float")]
        #[sink(as = Decimal, scale = 2)]
        price: Decimal,
    }

    let mut rng = fastrand::Rng::with_seed(3);
    let cents = [157].into_iter().chain((0..2000).map(|_| rng.i64(-9_999_999_999..10_000_000_000) >> rng.u8(..30)));
    let prices = Vec::from_iter(
        cents.map(|cents| Price { price: Decimal::from_i128_with_scale(i128::from(cents) * 10i128.pow(16), 18) }),
    );
    assert_eq!(json!(prices[0]).to_string(), r#"{"price":1.5699999999999998}"#);
    let expected = Vec::from_iter(prices.iter().map(|state| state.price.normalize().to_string()));
    assert_eq!(read_back(&prices).await, expected);

    let too_long = Price { price: "12345678901234567.89".parse().unwrap() };
    assert_mentions(Commit::new("a", 1, time(), &too_long).unwrap_err(), &["`price`", "as a string"]);
}
