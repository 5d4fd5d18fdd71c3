//! Enums as fields and as states, in serde's four taggings.

use clickhouse_sink::{ClickHouseSink, SinkField};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{columns, read_as, read_back};

#[derive(Serialize, SinkField)]
struct Freeze {
    by: String,
    balance: i64,
}

/// The same enum under one tagging, as a state, a field, an expanded field and a flattened one.
macro_rules! tagged {
    ($module:ident, $column:literal, $flattened:literal $(, $($tagging:tt)+)?) => {
        mod $module {
            use super::*;

            #[derive(Serialize, SinkField, ClickHouseSink)]
            #[serde(rename_all = "snake_case", rename_all_fields = "camelCase" $(, $($tagging)+)?)]
            #[sink(context = "bank", aggregate = "account")]
            pub(super) enum Account {
                NotYetOpen,
                Open { balance: i64, is_joint: bool },
                Frozen(Freeze),
                #[serde(rename = "gone", rename_all = "UPPERCASE")]
                Closed { reason: String },
            }

            fn accounts() -> [Account; 4] {
                [
                    Account::NotYetOpen,
                    Account::Open { balance: 0, is_joint: false },
                    Account::Frozen(Freeze { by: "court".into(), balance: -5 }),
                    Account::Closed { reason: "open".into() },
                ]
            }

            const ROWS: [&str; 4] = [
                "not_yet_open | NULL | NULL | NULL | NULL",
                "open | 0 | false | NULL | NULL",
                "frozen | -5 | NULL | court | NULL",
                "gone | NULL | NULL | NULL | open",
            ];

            #[tokio::test]
            async fn as_a_state() {
                assert_eq!(
                    columns::<Account>(),
                    [
                        concat!($column, " LowCardinality(String)"),
                        "balance Nullable(Int64)",
                        "isJoint Nullable(Bool)",
                        "by Nullable(String)",
                        "REASON Nullable(String)"
                    ]
                );
                assert_eq!(read_back(&accounts()).await, ROWS);
            }

            #[tokio::test]
            async fn as_a_field() {
                #[derive(Serialize, ClickHouseSink)]
                #[sink(context = "bank", aggregate = "customer")]
                struct Customer {
                    account: Option<Account>,
                }

                let customers = accounts().map(Some).into_iter().chain([None]).map(|account| Customer { account });
                assert_eq!(columns::<Customer>(), ["account LowCardinality(Nullable(String))"]);
                assert_eq!(
                    read_back(&Vec::from_iter(customers)).await,
                    ["not_yet_open", "open", "frozen", "gone", "NULL"]
                );
            }

            #[tokio::test]
            async fn expanded() {
                #[derive(Serialize, ClickHouseSink)]
                #[sink(context = "bank", aggregate = "customer")]
                struct Customer {
                    #[sink(expand)]
                    account: Account,
                }

                assert_eq!(columns::<Customer>()[..2], ["account LowCardinality(String)", "account_balance Nullable(Int64)"]);
                assert_eq!(read_back(&accounts().map(|account| Customer { account })).await, ROWS);
            }

            #[tokio::test]
            async fn flattened() {
                #[derive(Serialize, ClickHouseSink)]
                #[sink(context = "bank", aggregate = "customer")]
                struct Customer {
                    first: u8,
                    #[serde(flatten)]
                    account: Account,
                }

                assert_eq!(columns::<Customer>()[1], concat!($flattened, " LowCardinality(String)"));
                let customers = accounts().map(|account| Customer { first: 1, account });
                assert_eq!(read_back(&customers).await, ROWS.map(|row| format!("1 | {row}")));
            }
        }
    };
}

tagged!(external, "variant", "account");
tagged!(internal, "kind", "kind", tag = "kind");
tagged!(adjacent, "t", "t", tag = "t", content = "c");

#[tokio::test]
async fn an_untagged_enum_has_no_column_for_its_variant() {
    #[derive(Serialize, SinkField, ClickHouseSink)]
    #[serde(untagged)]
    #[sink(context = "pay", aggregate = "method")]
    enum Method {
        Card { last_four: u16, holder: String },
        Bank { iban: String, holder: String },
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "pay", aggregate = "payment")]
    struct Payment {
        method: Method,
    }

    assert!(Payment::FLAT_COLUMNS.is_empty());
    assert_eq!(columns::<Method>(), ["last_four Nullable(UInt16)", "holder Nullable(String)", "iban Nullable(String)"]);
    let methods =
        [Method::Card { last_four: 42, holder: "a".into() }, Method::Bank { iban: "DE".into(), holder: "b".into() }];
    assert_eq!(read_back(&methods).await, ["42 | a | NULL", "NULL | b | DE"]);
}

#[tokio::test]
async fn a_variant_does_not_read_anothers_key() {
    #[derive(Serialize, ClickHouseSink)]
    #[serde(tag = "type")]
    #[sink(context = "test", aggregate = "payment", rename = "stage")]
    enum Payment {
        Paid {
            amount: u64,
        },
        Disputed {
            #[sink(rename = "claimed")]
            amount: String,
        },
        #[sink(skip)]
        Refunded {
            amount: u64,
        },
        #[serde(skip)]
        _Draft,
    }

    assert_eq!(columns::<Payment>()[0], "stage LowCardinality(String)");
    let payments =
        [Payment::Paid { amount: 1 }, Payment::Disputed { amount: "2".into() }, Payment::Refunded { amount: 3 }];
    assert_eq!(read_back(&payments).await, ["Paid | 1 | NULL", "Disputed | NULL | 2", "Refunded | NULL | NULL"]);
}

#[tokio::test]
async fn a_variant_that_holds_one_scalar_names_its_column() {
    #[derive(Serialize, SinkField)]
    enum Reason {
        Fraud,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "quote")]
    enum Quote {
        Priced(u64),
        Refused(#[sink(rename = "why")] Reason),
        #[serde(rename = "\"Range/\\")]
        Range(u64, f64),
        Listed(Vec<u8>),
    }

    assert_eq!(columns::<Quote>()[1..], ["Priced Nullable(UInt64)", "why LowCardinality(Nullable(String))"]);
    assert_eq!(
        read_back(&[Quote::Priced(7), Quote::Refused(Reason::Fraud), Quote::Range(1, 1e20), Quote::Listed(vec![1])])
            .await,
        ["Priced | 7 | NULL", "Refused | NULL | Fraud", "\"Range/\\ | NULL | NULL", "Listed | NULL | NULL"]
    );
}

#[tokio::test]
async fn other_writers_variants_read_by_name() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "order")]
    struct Other {
        #[serde(flatten)]
        keys: Value,
    }

    #[derive(Serialize, Deserialize, SinkField)]
    enum Status {
        #[serde(alias = "Settled")]
        Paid,
        #[serde(alias = "Broken")]
        Failed { reason: String },
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "test", aggregate = "order")]
    struct Current {
        #[sink(expand)]
        status: Status,
        previous: Option<Status>,
    }

    let rows = [
        json!({ "status": "Settled", "previous": "Settled" }),
        json!({ "status": { "Broken": { "reason": "old" } }, "previous": { "Failed": { "reason": "" } } }),
        json!({ "status": "FromTheFuture", "previous": { "Later": 1 } }),
        json!({}),
    ];
    assert_eq!(
        read_as::<Other, Current>(&rows.map(|keys| Other { keys })).await,
        ["Paid | NULL | Paid", "Failed | old | Failed", "FromTheFuture | FAILS | Later", "FAILS | FAILS | NULL"]
    );
}

#[derive(Serialize, Deserialize, SinkField)]
enum Stage {
    #[serde(alias = "Old")]
    New {
        #[serde(alias = "was")]
        shared: u8,
    },
    Done {
        shared: u8,
    },
}

/// Each way in which a column finds its value, for the golden file.
#[derive(Serialize, ClickHouseSink)]
#[sink(context = "test", aggregate = "shapes")]
pub struct Shapes {
    #[sink(expand)]
    external: external::Account,
    #[sink(expand)]
    internal: Option<internal::Account>,
    #[sink(expand)]
    adjacent: adjacent::Account,
    #[sink(expand)]
    aliased: Stage,
    #[serde(flatten)]
    flattened: Option<Stage>,
    #[serde(rename = "odd`'\\?;\n")]
    odd: u8,
}
