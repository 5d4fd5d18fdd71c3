//! `#[sink(column)]`, `#[sink(rows)]` and `#[sink(content)]`.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use clickhouse_sink::{SinkField, UnixSeconds};
use rust_decimal::Decimal;
use serde::Serialize;
use serde_json::{Value, json};

use super::*;

const OWN: &str = "* EXCEPT (commit_id, tenant_id, version, commit_time, deleted)";

#[derive(Clone, Serialize, SinkField)]
pub(super) struct Line {
    /// The article.
    ///
    /// As printed on the box.
    sku: &'static str,
    weight: f64,
}

fn line(sku: &'static str) -> Line {
    Line { sku, weight: 0.5 }
}

#[derive(Serialize, SinkField)]
enum Status {
    #[serde(alias = "Open")]
    Placed,
    Failed(f64),
}

#[tokio::test]
async fn collections_of_scalars_are_arrays_and_maps_also_when_stored() {
    #[derive(Serialize, SinkField)]
    struct Labels(#[sink(column, low_cardinality)] BTreeSet<&'static str>);

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all, history_views)]
    struct State {
        labels: Labels,
        #[sink(column)]
        notes: Option<Vec<Option<&'static str>>>,
        #[sink(column, scale = 2)]
        fees: BTreeMap<u8, Decimal>,
        #[sink(column)]
        statuses: Vec<Status>,
        #[sink(column, as = UnixSeconds)]
        times: [Option<u32>; 1],
        #[sink(column, as = BTreeMap<String, u8>)]
        foreign: Value,
    }

    let db = Database::new();
    let full = State {
        labels: Labels(["b", "a"].into()),
        notes: Some(vec![None, Some("x")]),
        fees: [(1, Decimal::new(157, 2))].into(),
        statuses: vec![Status::Placed, Status::Failed(1e20)],
        times: [Some(86_400)],
        foreign: json!({ "k": 1 }),
    };
    let empty = State {
        labels: Labels([].into()),
        notes: None,
        fees: [].into(),
        statuses: vec![],
        times: [None],
        foreign: json!(null),
    };
    write_states(&db, &[full, empty]).await;
    assert_eq!(
        columns(&State::VIEWS[0]),
        [
            "labels Array(LowCardinality(String))",
            "notes Array(Nullable(String))",
            "fees Map(String, Decimal(38, 2))",
            "statuses Array(LowCardinality(String))",
            "times Array(Nullable(DateTime64(0, 'UTC')))",
            "foreign Map(String, UInt8)"
        ]
    );
    for view in ["state_flat", "history_flat"] {
        assert_eq!(
            rows(&db, &format!("SELECT {OWN} FROM $db.t_a_{view} ORDER BY aggregate_id")).await,
            [
                "0 | ['a','b'] | [NULL,'x'] | {'1':1.57} | ['Placed','Failed'] | ['1970-01-02 00:00:00'] | {'k':1}",
                "1 | [] | [] | {} | [] | [NULL] | {}"
            ]
        );
    }
}

#[derive(Serialize, SinkField)]
#[serde(tag = "kind")]
enum Parcel {
    Box {
        /// Named like the columns that the view reads from.
        item: u8,
        element: u8,
        position: u8,
        #[sink(rows)]
        lines: BTreeMap<&'static str, Line>,
    },
    Letter,
}

#[derive(Serialize, SinkField)]
struct Shipping {
    #[sink(rows)]
    parcels: Option<Vec<Parcel>>,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "t", aggregate = "a", history_views, comments)]
pub(super) struct Shipment {
    /// Who gets it.
    state: &'static str,
    #[sink(expand)]
    shipping: Shipping,
    #[serde(alias = "items")]
    #[sink(rows)]
    lines: Vec<Line>,
}

#[tokio::test]
async fn rows_nest_and_follow_each_view_of_the_state() {
    let suffixes = ["", "__shipping_parcels", "__shipping_parcels__lines", "__lines"];
    let expected =
        ["state_flat", "history_flat", "state_at"].map(|view| suffixes.map(|rows| format!("t_a_{view}{rows}")));
    assert_eq!(names::<Shipment>(), expected.concat());

    let db = Database::new();
    let huge = Line { sku: "100000000000000000000\",:", weight: -1e20 };
    let parcels =
        vec![Parcel::Letter, Parcel::Box { item: 7, element: 8, position: 9, lines: [("k", huge.clone())].into() }];
    let full = Shipment { state: "x", shipping: Shipping { parcels: Some(parcels) }, lines: vec![line("tea"), huge] };
    write_states(&db, &[full, Shipment { state: "y", shipping: Shipping { parcels: None }, lines: vec![] }]).await;

    for (view, at) in [("state_flat", ""), ("history_flat", ""), ("state_at", "(at = '2030-01-01 00:00:00')")] {
        let read = async |field| rows(&db, &format!("SELECT {OWN} FROM $db.t_a_{view}{field}{at} ORDER BY 1, 2")).await;
        let huge = "100000000000000000000\",: | -100000000000000000000";
        assert_eq!(read("").await, ["0 | x", "1 | y"]);
        assert_eq!(read("__lines").await, ["0 | 1 | tea | 0.5".to_owned(), format!("0 | 2 | {huge}")]);
        assert_eq!(
            read("__shipping_parcels").await,
            ["0 | 1 | Letter | NULL | NULL | NULL", "0 | 2 | Box | 7 | 8 | 9"]
        );
        assert_eq!(read("__shipping_parcels__lines").await, [format!("0 | 2 | k | {huge}")]);
    }
    let sql = "SELECT shipping_parcels_index, item_key FROM $db.t_a_state_flat__shipping_parcels__lines";
    assert_eq!(rows(&db, sql).await, ["2 | k"]);
}

#[test]
fn doc_comments_are_the_columns_comments() {
    let comments = |view: usize| Vec::from_iter(Shipment::VIEWS[view].columns().iter().map(|column| column.comment()));
    const { assert!(Shipment::COMMENTS && !Order::COMMENTS) };
    assert_eq!(comments(0), [Some("Who gets it.".to_owned())]);
    assert_eq!(comments(3), [Some("The article.\n\nAs printed on the box.".to_owned()), None]);
}

#[tokio::test]
async fn variants_share_collections() {
    macro_rules! check {
        ($($tagging:tt)*) => {{
            #[derive(Serialize, ClickHouseSink)]
            #[serde($($tagging)*)]
            #[sink(context = "t", aggregate = "a", stored = all)]
            enum Cart {
                Open { #[sink(rows)] lines: Vec<Line>, #[sink(column)] tags: Vec<u8>, #[sink(column)] fees: BTreeMap<u8, u8> },
                Paid { #[sink(column)] tags: Vec<u8>, #[sink(rows)] lines: Vec<Line>, #[sink(column)] fees: BTreeMap<u8, u8> },
                Closed {},
            }

            let db = Database::new();
            let open = Cart::Open { lines: vec![line("a")], tags: vec![1], fees: [(1, 2)].into() };
            write_states(&db, &[open, Cart::Paid { lines: vec![line("b")], tags: vec![2], fees: [].into() }, Cart::Closed {}]).await;
            assert_eq!(names::<Cart>(), ["t_a_state_flat", "t_a_state_flat__lines"]);
            let flat = rows(&db, "SELECT tags, fees FROM $db.t_a_state_flat ORDER BY aggregate_id").await;
            assert_eq!(flat, ["[1] | {'1':2}", "[2] | {}", "[] | {}"]);
            assert_eq!(rows(&db, "SELECT aggregate_id, sku FROM $db.t_a_state_flat__lines ORDER BY 1").await, ["0 | a", "1 | b"]);
        }};
    }
    check!();
    check!(tag = "t");
    check!(tag = "t", content = "c");
    check!(untagged);
}

#[test]
fn each_element_is_checked_when_the_commit_is_made() {
    #[derive(Default, Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all)]
    struct State {
        #[sink(column, as = Vec<u8>)]
        counts: Value,
        #[sink(rows, as = BTreeMap<String, Line>)]
        lines: Value,
    }

    let refusal = |state: State| Commit::new("a", 1, time(), &state).unwrap_err();
    assert_mentions(refusal(State { counts: json!([1, 256]), ..State::default() }), &["`counts`", "another number"]);
    assert_mentions(refusal(State { counts: json!({ "a": 1 }), ..State::default() }), &["`counts`", "another form"]);
    assert_mentions(refusal(State { lines: json!([line("a")]), ..State::default() }), &["`rows` field `lines`"]);
    assert_mentions(
        refusal(State { lines: json!({ "a": { "sku": "a" } }), ..State::default() }),
        &["`weight` reads a key"],
    );
    assert_mentions(refusal(State { lines: json!({ "a": null }), ..State::default() }), &["`sku` reads a key"]);
}

#[tokio::test]
async fn content_reads_the_value_inside_an_enum() {
    macro_rules! id {
        ($name:ident, $($tagging:tt)*) => {
            #[derive(Serialize, SinkField)]
            #[serde($($tagging)*)]
            #[sink(content)]
            enum $name {
                Short(String),
                Long(String),
            }
        };
    }
    id!(External,);
    id!(Adjacent, tag = "t", content = "c");
    id!(Untagged, untagged);

    #[derive(Serialize, SinkField)]
    #[sink(content, scale = 2)]
    enum Price {
        Net(Decimal),
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", stored = all)]
    struct State {
        external: Option<External>,
        adjacent: Adjacent,
        untagged: Untagged,
        #[sink(column)]
        all: Vec<External>,
        price: Price,
    }

    let db = Database::new();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(str::to_owned);
    let price = || Price::Net(Decimal::new(157, 2));
    let states = [
        State {
            external: Some(External::Long(a.clone())),
            adjacent: Adjacent::Short(b),
            untagged: Untagged::Long(c),
            all: vec![External::Short(d)],
            price: price(),
        },
        State {
            external: None,
            adjacent: Adjacent::Long(a.clone()),
            untagged: Untagged::Short(a),
            all: vec![],
            price: price(),
        },
    ];
    write_states(&db, &states).await;
    assert_eq!(
        rows(&db, &format!("SELECT {OWN} FROM $db.t_a_state_flat ORDER BY 1")).await,
        ["0 | a | b | c | ['d'] | 1.57", "1 | NULL | a | a | [] | 1.57"]
    );
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "t", aggregate = "a")]
pub(super) struct MoreTypes {
    url: url::Url,
    delta: TimeDelta,
    no_delta: Option<TimeDelta>,
    time: time::Time,
    no_time: Option<time::Time>,
    number: serde_json::Number,
    raw: Box<serde_json::value::RawValue>,
}

#[tokio::test]
async fn durations_times_of_day_urls_and_numbers_read_back() {
    let state = |delta, nanos, number: &str| MoreTypes {
        url: "https://example.com/a?b".parse().unwrap(),
        delta,
        no_delta: None,
        time: time::Time::from_hms_nano(1, 2, 30, nanos).unwrap(),
        no_time: None,
        number: number.parse().unwrap(),
        raw: serde_json::value::to_raw_value(&1).unwrap(),
    };
    let db = Database::new();
    let states = [
        state(TimeDelta::nanoseconds(-1_500_000_001), 0, "18446744073709551615"),
        state(TimeDelta::MAX, 50_000_000, "-0.1"),
        state(TimeDelta::zero(), 100, "7"),
    ];
    write_states(&db, &states).await;
    assert_eq!(
        rows(&db, &format!("SELECT {OWN} FROM $db.t_a_state_flat ORDER BY 1")).await,
        [
            "0 | https://example.com/a?b | -1.500000001 | NULL | 01:02:30.0 | NULL | 18446744073709551615",
            "1 | https://example.com/a?b | 9223372036854775.807 | NULL | 01:02:30.05 | NULL | -0.1",
            "2 | https://example.com/a?b | 0 | NULL | 01:02:30.0000001 | NULL | 7"
        ]
    );
}
