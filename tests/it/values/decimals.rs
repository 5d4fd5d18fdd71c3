//! A decimal with digits past its scale.

use std::collections::BTreeMap;

use clickhouse_sink::{SinkEvent, SinkField};
use rust_decimal::Decimal;
use serde::Serialize;
use serde_json::{Value, json};

use super::*;
use crate::old_rows::Earlier;

#[derive(Default, Serialize, SinkField, SinkEvent)]
struct Fee {
    #[sink(scale = 2)]
    amount: Decimal,
}

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", events = Fee)]
struct Fees {
    #[sink(scale = 2)]
    total: Decimal,
    #[sink(scale = 2, column)]
    each: Vec<Option<Decimal>>,
    #[sink(scale = 2, column)]
    by_kind: BTreeMap<&'static str, Decimal>,
    #[sink(rows)]
    lines: Vec<Fee>,
}

fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

#[test]
fn a_commit_is_refused_wherever_the_digits_are() {
    let commit = |state: Fees| Commit::new("a", 1, time(), &state);
    let each_place = |amount: Decimal| {
        [
            commit(Fees { total: amount, ..Fees::default() }),
            commit(Fees { each: vec![None, Some(amount)], ..Fees::default() }),
            commit(Fees { by_kind: [("card", amount)].into(), ..Fees::default() }),
            commit(Fees { lines: vec![Fee { amount }], ..Fees::default() }),
            commit(Fees::default()).unwrap().typed_event(&Fee { amount }),
        ]
    };
    for refused in each_place(decimal("-1.955")) {
        assert_mentions(refused.unwrap_err(), &["would cut off digits", "`scale`", "`#[sink(truncate)]`"]);
    }
    assert!(each_place(decimal("-1.95000")).iter().all(Result::is_ok));
}

#[tokio::test]
async fn an_old_row_fails_unless_the_field_says_to_cut_the_digits() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct Today {
        #[sink(scale = 2)]
        one: Decimal,
        #[sink(scale = 2, column)]
        list: Vec<Decimal>,
        #[sink(scale = 2, column)]
        map: BTreeMap<String, Decimal>,
        #[sink(scale = 2, truncate)]
        cut: Decimal,
    }

    let cases: [(Value, _, _); 8] = [
        (json!("1.25000"), true, "1.25"),
        (json!("-1.259"), false, "-1.25"),
        (json!("0.001"), false, "0"),
        (json!("0.000"), true, "0"),
        (json!("1.255e1"), true, "12.55"),
        (json!("15e-3"), false, "0.01"),
        (json!(1.25), true, "1.25"),
        (json!(1.125), false, "1.12"),
    ];
    let row =
        |(v, ..): &(Value, _, _)| Earlier { keys: json!({ "one": v, "list": ["1", v], "map": { "k": v }, "cut": v }) };
    let expected = cases.each_ref().map(|(_, is_whole, v)| match is_whole {
        true => format!("{v} | [1,{v}] | {{'k':{v}}} | {v}"),
        false => format!("{FAILS} | {FAILS} | {FAILS} | {v}"),
    });
    assert_eq!(read_as::<Earlier, Today>(&cases.each_ref().map(row)).await, expected);
}

/// `truncate` is no part of the fingerprint, so such a row is like one that an earlier release of the crate has
/// accepted.
#[tokio::test]
async fn a_row_with_todays_fingerprint_fails_too() {
    macro_rules! state {
        ($name:ident, $($truncate:ident)?) => {
            #[derive(Serialize, SinkField, SinkEvent)]
            #[serde(rename = "Fee")]
            struct Line {
                #[sink(scale = 2, $($truncate)?)]
                amount: Decimal,
            }

            #[derive(Serialize, ClickHouseSink)]
            #[sink(context = "sales", aggregate = "order", stored = all, history_views, events = Line)]
            struct $name {
                #[sink(scale = 2, $($truncate)?)]
                amount: Decimal,
                #[sink(rows)]
                lines: Vec<Line>,
            }
        };
    }

    let (db, amount) = (Database::new(), decimal("1.259"));
    let sum = async |view| db.try_query(&format!("SELECT sum(amount) FROM $db.sales_order_{view}"), "TSV").await;
    let views = ["state_flat", "history_flat", "state_flat__lines", "event_fee"];
    let cutting = {
        state!(Cutting, truncate);
        let commit = Commit::new("a", 1, time(), &Cutting { amount, lines: vec![Line { amount }] }).unwrap();
        connect(&db).await.write(&[commit.typed_event(&Line { amount }).unwrap()]).await.unwrap();
        Cutting::VIEWS_FINGERPRINT
    };
    for view in views {
        assert_eq!(sum(view).await.unwrap(), "1.25", "{view}");
    }

    state!(Exact,);
    assert_eq!(Exact::VIEWS_FINGERPRINT, cutting);
    connect::<Exact>(&db).await;
    for view in views {
        assert_mentions(sum(view).await.unwrap_err(), &["amount", "digits past its scale", "truncate"]);
    }
}
