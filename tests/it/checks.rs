//! The checks that users run in their own tests. Those that stop the compiler are in `tests/ui`.

use std::panic::{UnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use chrono::{DateTime, Utc};
use clickhouse_sink::testing::{assert_sample, assert_snapshot};
use clickhouse_sink::{AggregateType, ClickHouseSink, SinkField, UnixMillis, assert_distinct_tables};
use rust_decimal::Decimal;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::support::*;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order_line")]
struct OrderLine {}

assert_distinct_tables!(Order, OrderLine);

#[track_caller]
fn failure(check: impl FnOnce() + UnwindSafe) -> String {
    *catch_unwind(check).expect_err("the check passed").downcast().unwrap()
}

fn scratch(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("snapshots-{}", std::process::id())).join(name)
}

#[test]
fn aggregates_that_would_share_a_table_are_named() {
    let cases = [
        (("sales", "order-item"), ("sales", "order_item"), "sales_order_item_state"),
        (("a_b", "c"), ("a", "b_c"), "a_b_c_state"),
        (("sales", "order"), ("sales", "order_state"), "sales_order_state_events"),
        (("Sales", "order"), ("sales", "Order"), "sales_order_state"),
    ];
    let unrelated = AggregateType::new("sales", "order_events");
    for (a, b, table) in cases {
        let [a, b] = [a, b].map(|(context, aggregate)| AggregateType::new(context, aggregate));
        AggregateType::check_distinct([&a, &unrelated]).unwrap();
        for pair in [[&a, &unrelated, &b], [&b, &unrelated, &a]] {
            let error = AggregateType::check_distinct(pair).unwrap_err();
            assert_mentions(error, &[&a.to_string(), &b.to_string(), &format!("`{table}`")]);
        }
    }
}

#[test]
fn a_snapshot_explains_each_change() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct Changed {
        total_cents: i32,
        discount: u8,
        coupon: Option<String>,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1)]
    struct Rekeyed {
        #[sink(rename = "customer")]
        buyer: String,
        total_cents: u64,
    }

    let file = golden_copy("order.snapshot");
    assert_golden::<Order>("order.snapshot");
    assert_mentions(
        failure(|| assert_snapshot::<Changed>(&file)),
        &[
            "removed `customer` String: BREAKS queries",
            "retyped `total_cents` from UInt64 to Int32: may BREAK queries",
            "added `discount` UInt8: FAILS on old rows that lack its key; add `#[serde(alias)]`",
            "added `coupon` Nullable(String): reads NULL on old rows that lack its key; if it is a RENAME, as of `customer`",
            "raise `revision` to 1",
            "CLICKHOUSE_SINK_ACCEPT=1",
        ],
    );
    let message = failure(|| assert_snapshot::<Rekeyed>(&file));
    assert_mentions(&message, &["`customer` reads another key", "the revision is 1, and was 0"]);
    assert!(!message.contains("raise `revision`"));
}

#[test]
fn a_snapshot_sees_a_renamed_variant() {
    macro_rules! state {
        ($state:ident, $method:ident, $case:literal) => {
            #[derive(Serialize, ClickHouseSink)]
            #[sink(context = "sales", aggregate = "payment")]
            struct $state {
                method: $method,
            }

            #[derive(Serialize, SinkField)]
            #[serde(rename_all = $case)]
            #[expect(dead_code)]
            enum $method {
                Cash,
            }
        };
    }
    state!(Old, OldMethod, "PascalCase");
    state!(New, NewMethod, "snake_case");

    let file = golden_copy("payment.snapshot");
    assert_golden::<Old>("payment.snapshot");
    let message = failure(|| assert_snapshot::<New>(&file));
    assert_mentions(&message, &["`method` lost the variant `Cash`", "`method` gained the variant `cash`"]);
    assert!(!message.contains("raise `revision`"));
}

#[test]
fn a_snapshot_survives_an_editor_and_names_damage() {
    let (text, file) = (fs::read_to_string("it/golden/order.snapshot").unwrap(), scratch("edited"));
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    for end in ["\r\n", "\r"] {
        fs::write(&file, format!("\u{feff}{}{end}", text.replace('\n', end))).unwrap();
        assert_snapshot::<Order>(&file);
    }

    fs::write(&file, text + "<<<<<<< HEAD\n").unwrap();
    assert_mentions(failure(|| assert_snapshot::<Order>(&file)), &["lines that do not belong"]);
    fs::write(&file, b"\xff\xfe").unwrap();
    assert_mentions(failure(|| assert_snapshot::<Order>(&file)), &["cannot read", "edited"]);
}

/// It runs itself again with the variable set, as a test cannot set one safely.
#[test]
fn a_variable_accepts_a_snapshot() {
    if let Some(file) = env::var_os("SNAPSHOT_FILE") {
        return assert_snapshot::<Order>(file);
    }
    let file = scratch("new/order");
    assert_mentions(failure(|| assert_snapshot::<Order>(&file)), &["does not exist", "CLICKHOUSE_SINK_ACCEPT=1"]);

    let mut again = Command::new(env::current_exe().unwrap());
    again.arg("a_variable_accepts_a_snapshot").env("SNAPSHOT_FILE", &file).env("CLICKHOUSE_SINK_ACCEPT", "1");
    assert!(again.output().unwrap().status.success());
    assert_eq!(fs::read(file).unwrap(), fs::read("it/golden/order.snapshot").unwrap());
}

#[test]
fn a_snapshot_remembers_a_retired_key() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1)]
    struct Without {
        customer: String,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 2)]
    struct Returned {
        customer: String,
        #[sink(rename = "total")]
        total_cents: Option<String>,
        #[serde(default)]
        vat: u8,
    }

    if let Some(file) = env::var_os("SNAPSHOT_FILE") {
        return assert_snapshot::<Without>(file);
    }
    let file = golden_copy("order.snapshot");
    let mut again = Command::new(env::current_exe().unwrap());
    again.arg("a_snapshot_remembers_a_retired_key").env("SNAPSHOT_FILE", &file).env("CLICKHOUSE_SINK_ACCEPT", "1");
    assert!(again.output().unwrap().status.success());

    assert_snapshot::<Without>(&file);
    assert_mentions(
        failure(|| assert_snapshot::<Returned>(&file)),
        &[
            "`total` Nullable(String) reads the RETIRED key of `total_cents` UInt64",
            "added `vat` UInt8: reads its default",
        ],
    );
}

#[test]
fn a_sample_catches_a_hand_written_serialize() {
    #[derive(ClickHouseSink)]
    #[sink(context = "test", aggregate = "by_hand")]
    struct ByHand {
        total: u64,
        paid: bool,
    }

    impl Serialize for ByHand {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            json!({ "sum": self.total, "paid": if self.paid { "yes" } else { "no" } }).serialize(serializer)
        }
    }

    assert_mentions(
        failure(|| assert_sample(&ByHand { total: 1, paid: true })),
        &["`total` reads a key that the JSON does not have", "`paid` (Bool)", "the key \"sum\""],
    );
}

#[test]
fn a_sample_catches_a_wrong_as() {
    #[derive(Serialize, SinkField)]
    enum Status {
        Paid,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "declared")]
    struct Declared {
        #[serde(with = "chrono::serde::ts_seconds")]
        #[sink(as = UnixMillis)]
        at: DateTime<Utc>,
        #[sink(as = String)]
        text: Value,
        #[sink(as = Status)]
        status: Value,
        #[sink(scale = 2)]
        price: Decimal,
    }

    let (text, status) = (json!("text"), json!(Status::Paid));
    assert_sample(&Declared { at: DateTime::UNIX_EPOCH, text, status, price: Decimal::new(12_300, 3) });
    let wrong = Declared { at: time().into(), text: json!([1]), status: json!("paid"), price: Decimal::new(12_345, 3) };
    assert_mentions(
        failure(|| assert_sample(&wrong)),
        &["is it `UnixSeconds`?", "`text` (String)", "a variant of its enum", "cuts 12.345 to 2 digits"],
    );
}
