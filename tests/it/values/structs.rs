//! Serde's attributes on structs, and ours.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use clickhouse_sink::{ClickHouseSink, Commit, SinkField};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{columns, read_as, read_back};
use crate::support::*;

#[test]
fn columns_have_the_names_that_serde_writes() {
    macro_rules! check {
        ($($rule:literal)*) => {$({
            #[derive(Default, Serialize, ClickHouseSink)]
            #[serde(rename_all = $rule)]
            #[sink(context = "test", aggregate = "names")]
            struct Names {
                crc32c_hash: u8,
                r#type: u8,
                _leading_x_y: u8,
                #[serde(rename = "kept_As-is")]
                renamed: u8,
                #[serde(rename(serialize = "out", deserialize = "in"))]
                both_ways: u8,
            }

            let keys: Vec<_> = Names::FLAT_COLUMNS.iter().map(|column| format!("{:?}:0", column.name())).collect();
            assert_eq!(serde_json::to_string(&Names::default()).unwrap(), format!("{{{}}}", keys.join(",")));
        })*};
    }
    check!("lowercase" "UPPERCASE" "PascalCase" "camelCase" "snake_case" "SCREAMING_SNAKE_CASE");
    check!("kebab-case" "SCREAMING-KEBAB-CASE");
}

#[tokio::test]
async fn fields_named_like_the_tables_columns_read_right() {
    #[derive(Serialize, ClickHouseSink)]
    #[serde(rename_all(serialize = "camelCase"))]
    #[sink(context = "test", aggregate = "names")]
    struct Names {
        state: String,
        id: u8,
        s: u8,
        headers: u8,
        k: u8,
        crc32c_hash: u32,
        r#type: char,
        #[sink(rename = "app_version")]
        version: u8,
    }

    let names = Names { state: "CA".into(), id: 1, s: 2, headers: 3, k: 4, crc32c_hash: 5, r#type: 'x', version: 6 };
    assert_eq!(read_back(&[names]).await, ["CA | 1 | 2 | 3 | 4 | 5 | x | 6"]);
    assert_eq!(columns::<Names>()[5..], ["crc32cHash UInt32", "type String", "app_version UInt8"]);
}

#[test]
fn the_compiler_decides_the_type_not_its_spelling() {
    type Stamp = chrono::DateTime<chrono::Utc>;

    #[derive(Serialize, SinkField)]
    struct Uuid(u8);

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "spelling")]
    struct Aliased {
        at: Stamp,
        id: Uuid,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "spelling")]
    struct Spelled {
        at: chrono::DateTime<chrono::Utc>,
        id: u8,
    }

    assert_eq!(columns::<Aliased>(), ["at DateTime64(6, 'UTC')", "id UInt8"]);
    assert_eq!(Aliased::FLAT_FINGERPRINT, Spelled::FLAT_FINGERPRINT);
}

#[tokio::test]
async fn collections_and_skipped_fields_have_no_column() {
    #[derive(Default, Serialize)]
    struct Unknown {
        huge: u128,
    }

    #[derive(Default, Serialize, SinkField)]
    struct Nested {
        unknown: Vec<Unknown>,
    }

    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "bag")]
    struct Bag {
        list: Vec<Unknown>,
        map: BTreeMap<i128, (u64, [i128; 1])>,
        maybe: Option<Box<[u8]>>,
        value: Value,
        unit: (),
        nested: Nested,
        #[sink(skip)]
        skipped: Unknown,
        #[serde(skip)]
        _never: Unknown,
        #[serde(skip_serializing)]
        _unwritten: u8,
        #[serde(skip_deserializing)]
        last: u64,
    }

    let bag = Bag {
        list: vec![Unknown { huge: u128::MAX }],
        map: [(i128::MIN, (u64::MAX, [i128::MIN]))].into(),
        last: u64::MAX,
        ..Bag::default()
    };
    assert_eq!(columns::<Bag>(), ["last UInt64"]);
    assert_mentions(Commit::new("a", 1, time(), &bag).unwrap().to_json_row(), &["skipped"]);
    assert_eq!(read_back(&[bag]).await, ["18446744073709551615"]);
}

#[tokio::test]
async fn generic_and_borrowing_states_follow_their_arguments() {
    #[derive(Serialize, SinkField)]
    #[serde(transparent)]
    struct Tagged<T, U> {
        value: T,
        #[serde(skip)]
        _unit: U,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "limits")]
    struct Limits<'a, T, Unwritten>
    where
        T: Copy,
    {
        min: Option<T>,
        max: Tagged<T, Unwritten>,
        name: &'a str,
        note: Cow<'a, str>,
        #[serde(skip)]
        _rest: Unwritten,
    }

    assert_eq!(columns::<Limits<'_, i32, ()>>(), ["min Nullable(Int32)", "max Int32", "name String", "note String"]);
    assert_ne!(Limits::<i32, ()>::FLAT_FINGERPRINT, Limits::<i64, ()>::FLAT_FINGERPRINT);

    let name = String::from("borrowed");
    let max = Tagged { value: 9, _unit: () };
    let limits = Limits { min: Some(-1), max, name: &name, note: "n".into(), _rest: () };
    assert_eq!(read_back(&[limits]).await, ["-1 | 9 | borrowed | n"]);
}

#[tokio::test]
async fn flatten_goes_to_any_depth() {
    #[derive(Serialize, SinkField)]
    #[serde(rename_all = "UPPERCASE")]
    struct Origin {
        host: String,
    }

    #[derive(Serialize, SinkField)]
    struct Audit {
        by: String,
        #[serde(flatten)]
        origin: Box<Origin>,
    }

    #[derive(Serialize, SinkField)]
    struct Review {
        stars: u8,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "document")]
    struct Document {
        #[serde(flatten)]
        audit: Audit,
        #[serde(flatten)]
        review: Option<Review>,
        #[serde(flatten)]
        extra: BTreeMap<String, u128>,
    }

    let document = |review| Document {
        audit: Audit { by: "editor".into(), origin: Box::new(Origin { host: "h".into() }) },
        review,
        extra: [("other".to_owned(), u128::MAX)].into(),
    };
    assert_eq!(columns::<Document>(), ["by String", "HOST String", "stars Nullable(UInt8)"]);
    assert_eq!(
        read_back(&[document(Some(Review { stars: 4 })), document(None)]).await,
        ["editor | h | 4", "editor | h | NULL"]
    );
}

#[tokio::test]
async fn expand_gives_a_nested_structs_scalars_columns() {
    #[derive(Serialize, SinkField)]
    struct Point {
        lat: f64,
    }

    #[derive(Serialize, SinkField)]
    struct Address {
        #[sink(low_cardinality)]
        city: String,
        #[sink(expand, rename = "at")]
        point: Point,
        lines: Vec<String>,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "parcel")]
    struct Parcel {
        #[sink(expand)]
        address: Option<Address>,
        #[sink(expand)]
        transit: Duration,
    }

    assert_eq!(
        columns::<Parcel>(),
        [
            "address_city LowCardinality(Nullable(String))",
            "address_at_lat Nullable(Float64)",
            "transit_secs UInt64",
            "transit_nanos UInt32"
        ]
    );
    let address = Address { city: "Oslo".into(), point: Point { lat: 59.9 }, lines: Vec::new() };
    let parcels = [Some(address), None].map(|address| Parcel { address, transit: Duration::from_millis(1500) });
    assert_eq!(read_back(&parcels).await, ["Oslo | 59.9 | 1 | 500000000", "NULL | NULL | 1 | 500000000"]);
}

#[tokio::test]
async fn a_key_that_may_be_left_out_reads_null() {
    fn is_zero(count: &u8) -> bool {
        *count == 0
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "job")]
    struct Job {
        #[serde(skip_serializing_if = "is_zero")]
        retries: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<Option<String>>,
        #[sink(nullable)]
        done: bool,
    }

    assert_eq!(columns::<Job>(), ["retries Nullable(UInt8)", "note Nullable(String)", "done Nullable(Bool)"]);
    let jobs =
        [Job { retries: 0, note: None, done: false }, Job { retries: 2, note: Some(Some("".into())), done: true }];
    assert_eq!(read_back(&jobs).await, ["NULL | NULL | false", "2 |  | true"]);
}

#[tokio::test]
async fn old_rows_read_through_aliases_and_a_missing_key_reads_null_or_the_default_or_fails() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "user")]
    struct Old {
        #[serde(flatten)]
        keys: Value,
    }

    #[derive(Serialize, Deserialize, SinkField)]
    struct Address {
        #[serde(alias = "town")]
        city: String,
    }

    fn three() -> u8 {
        3
    }

    #[derive(Serialize, Deserialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "user")]
    struct New {
        #[serde(alias = "login", alias = "nick")]
        name: Option<String>,
        #[serde(alias = "home")]
        #[sink(expand)]
        address: Address,
        #[serde(default = "three")]
        quota: u8,
        #[serde(default)]
        visits: u8,
        joined: chrono::NaiveDate,
        seen: chrono::DateTime<chrono::Utc>,
    }

    let rows = [
        json!({ "nick": "first", "home": { "town": "Oslo" } }),
        json!({ "login": "second", "address": { "city": "Bern" }, "quota": 0 }),
        json!({ "name": null, "login": "stale" }),
    ];
    assert_eq!(
        read_as::<Old, New>(&rows.map(|keys| Old { keys })).await,
        [
            "first | Oslo | NULL | 0 | FAILS | FAILS",
            "second | Bern | 0 | 0 | FAILS | FAILS",
            "NULL | FAILS | NULL | 0 | FAILS | FAILS"
        ]
    );
}

#[tokio::test]
async fn a_default_function_on_the_struct_makes_every_field_nullable() {
    #[derive(Serialize, Deserialize, ClickHouseSink)]
    #[serde(default = "Settings::standard", deny_unknown_fields, tag = "kind", rename = "Preferences")]
    #[sink(context = "test", aggregate = "settings")]
    struct Settings {
        volume: u8,
    }

    impl Settings {
        fn standard() -> Self {
            Self { volume: 5 }
        }
    }

    assert_eq!(columns::<Settings>(), ["volume Nullable(UInt8)"]);
    assert_eq!(read_back(&[Settings::standard()]).await, ["5"]);
}

#[tokio::test]
async fn as_says_what_a_function_writes() {
    #[derive(Clone, Serialize, SinkField)]
    #[serde(into = "String")]
    #[sink(as = String, low_cardinality)]
    struct Currency([char; 3]);

    impl From<Currency> for String {
        fn from(currency: Currency) -> Self {
            currency.0.iter().collect()
        }
    }

    type MaybeCount = Option<u128>;

    #[serde_with::serde_as]
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "price")]
    struct Price {
        currency: Currency,
        #[serde_as(as = "serde_with::DisplayFromStr")]
        #[sink(as = u64)]
        cents: u64,
        #[serde_as(as = "Option<serde_with::DisplayFromStr>")]
        #[sink(as = String)]
        count: MaybeCount,
    }

    assert_eq!(columns::<Price>(), ["currency LowCardinality(String)", "cents UInt64", "count Nullable(String)"]);
    let prices = [Some(7), None].map(|count| Price { currency: Currency(['E', 'U', 'R']), cents: u64::MAX, count });
    assert_eq!(read_back(&prices).await, ["EUR | 18446744073709551615 | 7", "EUR | 18446744073709551615 | NULL"]);
}

#[tokio::test]
async fn a_state_may_be_written_as_another_type() {
    #[derive(Clone, Serialize, SinkField)]
    struct Written {
        total: u32,
    }

    #[derive(Clone, Serialize, ClickHouseSink)]
    #[serde(into = "Written")]
    #[sink(context = "test", aggregate = "sum", as = Written)]
    struct Sum(u32, u32);

    impl From<Sum> for Written {
        fn from(Sum(a, b): Sum) -> Self {
            Self { total: a + b }
        }
    }

    #[derive(Serialize, ClickHouseSink)]
    #[serde(transparent)]
    #[sink(context = "test", aggregate = "sum")]
    struct Transparent {
        inner: Written,
    }

    assert_eq!(Sum::FLAT_FINGERPRINT, Transparent::FLAT_FINGERPRINT);
    assert_eq!(read_back(&[Sum(1, 2)]).await, ["3"]);
    assert_eq!(read_back(&[Transparent { inner: Written { total: 4 } }]).await, ["4"]);
}

#[tokio::test]
async fn a_type_may_contain_itself() {
    #[derive(Serialize, SinkField)]
    enum Rule {
        Always,
        Not(Box<Rule>),
        Quoted(Quoted),
        If(Box<Condition>),
        Both { left: Box<Self>, right: Option<Box<Self>> },
    }

    #[derive(Serialize, SinkField)]
    struct Quoted(Box<Rule>);

    #[derive(Serialize, SinkField)]
    enum Condition {
        Holds(Rule),
    }

    #[derive(Serialize, SinkField, ClickHouseSink)]
    #[sink(context = "test", aggregate = "folder")]
    struct Folder {
        #[sink(expand)]
        rule: Rule,
        parent: Option<Box<Folder>>,
        children: Vec<Self>,
    }

    let left = Box::new(Rule::Not(Box::new(Rule::If(Box::new(Condition::Holds(Rule::Always))))));
    let rule = Rule::Both { left, right: Some(Box::new(Rule::Quoted(Quoted(Box::new(Rule::Always))))) };
    let folder = Folder { rule, parent: None, children: Vec::new() };
    assert_eq!(read_back(&[folder]).await, ["Both | NULL | NULL | NULL | Not | Quoted"]);
}

#[tokio::test]
async fn a_state_may_have_no_flat_column() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "empty", stored)]
    struct Empty {}

    assert_eq!(read_back(&[Empty {}]).await, [""]);
}

#[tokio::test]
async fn a_transparent_newtype_is_a_state_with_its_inner_columns() {
    #[derive(Serialize, SinkField)]
    struct Slot {
        day: chrono::Weekday,
        id: uuid::NonNilUuid,
        hours: std::ops::Range<u8>,
        outcome: Result<u8, String>,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[serde(transparent)]
    #[sink(context = "test", aggregate = "booking")]
    struct Booking(Slot);

    let id = uuid::NonNilUuid::new(uuid::Uuid::from_u128(1)).unwrap();
    let booking = Booking(Slot { day: chrono::Weekday::Mon, id, hours: 9..17, outcome: Ok(1) });
    assert_eq!(read_back(&[booking]).await, ["Mon | 00000000-0000-0000-0000-000000000001"]);
}
