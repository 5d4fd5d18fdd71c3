//! Types that are declared once, other crates' collections and ids, and Unix times.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use clickhouse_sink::{SinkEvent, UnixFractionalSeconds, UnixMicros, fetch_all};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::*;

mod other_crate {
    #[derive(serde::Serialize)]
    pub struct Id(pub &'static str);
}

#[derive(Serialize)]
struct Own(u32);

#[derive(Serialize)]
struct Pair {
    id: &'static str,
}

#[derive(clickhouse_sink::SinkField)]
#[expect(dead_code)]
struct PairColumns {
    id: String,
}

clickhouse_sink::sink_field!(Own as u32, Pair as PairColumns);

#[tokio::test]
async fn a_type_that_is_declared_once_reads_as_with_as_on_each_field() {
    use other_crate::Id;

    #[derive(Serialize, SinkEvent)]
    #[sink(types(Id = String))]
    #[expect(dead_code)]
    enum Event {
        Named(Id),
        Moved { from: Option<Id>, own: Own },
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a", events = Event, types(Id = String))]
    struct Once {
        id: Id,
        maybe: Option<Box<Id>>,
        #[sink(column)]
        map: BTreeMap<u8, Id>,
        #[sink(skip)]
        skipped: Id,
        own: Option<Own>,
        #[sink(expand)]
        pair: Pair,
    }

    let [id, skipped] = ["a", "b"].map(Id);
    let state =
        Once { id, maybe: None, map: [(1, Id("c"))].into(), skipped, own: Some(Own(7)), pair: Pair { id: "d" } };
    assert_eq!(
        columns::<Once>(),
        ["id String", "maybe Nullable(String)", "map Map(String, String)", "own Nullable(UInt32)", "pair_id String"]
    );
    assert_eq!(read_back(&[state]).await, ["a | NULL | {'1':'c'} | 7 | d"]);
    assert_eq!(Vec::from_iter(Once::VIEWS[1..].iter().map(|view| view.columns().len())), [1, 2]);
}

#[tokio::test]
async fn other_crates_types_go_in_and_come_back() {
    #[derive(Debug, PartialEq, Serialize, Deserialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a")]
    struct State {
        #[sink(scale = 20)]
        amount: BigDecimal,
        id: ulid::Ulid,
        name: smol_str::SmolStr,
        #[sink(column)]
        set: IndexSet<u8>,
        #[sink(column)]
        map: IndexMap<String, u8>,
        #[sink(column)]
        small: SmallVec<[u8; 2]>,
        #[sink(column)]
        bytes: bytes::Bytes,
    }

    let state = |amount: &str| State {
        amount: amount.parse().unwrap(),
        id: ulid::Ulid(1),
        name: "a".into(),
        set: [2, 1].into(),
        map: [("z".to_owned(), 1), ("a".to_owned(), 2)].into(),
        small: [3].into_iter().collect(),
        bytes: vec![0, 255].into(),
    };
    let (db, states) =
        (Database::new(), ["123456789012345678901234567890123456789.5", "-1e-20", "1e40", "1.50e-9"].map(state));
    states.iter().for_each(assert_sample);
    assert_eq!(
        read_cells::<_, State>(&db, &states).await[1].join(" | "),
        "-0.00000000000000000001 | 00000000000000000000000001 | a | [2,1] | {'z':1,'a':2} | [3] | [0,255]"
    );
    let sql = format!("SELECT * FROM {}.t_a_state_flat ORDER BY aggregate_id", db.name());
    assert_eq!(fetch_all::<State>(db.client().query(&sql)).await.unwrap(), states);
    assert_mentions(Commit::new("a", 1, time(), &state("1e60")).unwrap_err(), &["`amount`"]);
}

#[tokio::test]
async fn unix_times_have_their_microseconds() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "t", aggregate = "a")]
    struct State {
        #[sink(as = UnixMicros)]
        micros: i64,
        #[sink(as = UnixFractionalSeconds)]
        float: f64,
        #[sink(as = UnixFractionalSeconds)]
        text: Option<&'static str>,
    }

    let states = [
        State { micros: 1_700_000_000_123_456, float: 1_700_000_000.123_457, text: Some("1700000000.9999996") },
        State { micros: -1_000_000, float: 1e-6, text: None },
        State { micros: 0, float: 60.0, text: Some("-1.5") },
    ];
    assert_eq!(
        read_back(&states).await,
        [
            "2023-11-14 22:13:20.123456 | 2023-11-14 22:13:20.123457 | 2023-11-14 22:13:21.000000",
            "1969-12-31 23:59:59.000000 | 1970-01-01 00:00:00.000001 | NULL",
            "1970-01-01 00:00:00.000000 | 1970-01-01 00:01:00.000000 | 1969-12-31 23:59:58.500000",
        ]
    );
    for (float, text) in [(f64::NAN, None), (1e13, None), (0.0, Some("soon"))] {
        assert_mentions(
            Commit::new("a", 1, time(), &State { micros: 0, float, text }).unwrap_err(),
            &["seconds since 1970"],
        );
    }

    let old = |float| crate::old_rows::Earlier { keys: serde_json::json!({ "micros": 0.5, "float": float }) };
    let olds =
        [serde_json::json!("x"), serde_json::json!(""), serde_json::json!(1e300), serde_json::json!(true)].map(old);
    assert_eq!(read_as::<_, State>(&olds).await, ["FAILS | FAILS | NULL"; 4]);
}
