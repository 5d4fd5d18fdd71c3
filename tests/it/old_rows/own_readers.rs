//! Types that serde reads in a way of their own.

use clickhouse_sink::{SinkEvent, SinkField};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::changes::{assert_reads, check};
use super::*;

fn or_seven<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    Option::deserialize(deserializer).map(|given: Option<u8>| given.or(Some(7)))
}

#[tokio::test]
async fn a_key_may_be_missing_only_where_the_derive_knows_what_serde_reads() {
    #[derive(Deserialize)]
    struct AnyVersion {
        euros: Option<u64>,
        cents: Option<u64>,
    }

    #[derive(Serialize, Deserialize, SinkField, SinkEvent)]
    #[serde(from = "AnyVersion")]
    struct Paid {
        cents: Option<u64>,
        #[sink(nullable)]
        note: Option<String>,
    }

    impl From<AnyVersion> for Paid {
        fn from(AnyVersion { euros, cents }: AnyVersion) -> Self {
            Self { cents: cents.or(euros.map(|euros| euros * 100)), note: None }
        }
    }

    assert_reads!(@of Paid, "cents, note", [
        ({ "euros": 7 }, FAILS, FAILS),
        ({ "cents": 700 }, "700 NULL", "700 NULL"),
        ({ "cents": null, "note": "a" }, "NULL a", "NULL a"),
    ]);
    assert_reads!({
        #[serde(deserialize_with = "or_seven")]
        days: Option<u8>,
        #[serde(default, deserialize_with = "or_seven")]
        weeks: Option<u8>,
    }, "days, weeks", [
        ({ "weeks": 1 }, FAILS, FAILS),
        ({ "days": 1 }, "1 NULL", "1 NULL"),
    ]);
}

#[tokio::test]
async fn an_unknown_variant_reads_as_the_other_variant() {
    #[derive(Serialize, Deserialize, SinkField)]
    #[serde(tag = "t")]
    enum Status {
        #[serde(alias = "Active")]
        Open { due: u8 },
        #[serde(other)]
        Unknown,
    }

    assert_reads!({ #[sink(expand)] status: Status, #[sink(column)] all: Vec<Status> }, "status, status_due, all", [
        ({ "status": { "t": "Active", "due": 1 }, "all": [] }, "Open 1 []", "Open 1 []"),
        (
            { "status": { "t": "Gone", "due": 1 }, "all": [{ "t": "Gone" }, { "t": "Open", "due": 1 }] },
            "Unknown NULL ['Unknown','Open']",
            "Unknown NULL ['Unknown','Open']"
        ),
        ({ "status": 1, "all": [] }, FAILS, FAILS),
    ]);
}

#[tokio::test]
async fn the_view_of_the_other_event_shows_each_event_without_a_view() {
    #[derive(Serialize, Deserialize, SinkEvent)]
    #[serde(tag = "t")]
    enum Event {
        Paid,
        #[serde(other)]
        Unknown,
    }

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, stored = all, events = Event)]
    struct Today {}

    let db = Database::new();
    let commit = Commit::new("0", 1, time(), &Earlier { keys: json!({}) }).unwrap();
    let add = |commit: Commit<_>, name| commit.event(name, 1, &json!({ "t": name })).unwrap();
    connect(&db).await.write(&[["Removed", "Paid", "Unknown"].into_iter().fold(commit, add)]).await.unwrap();
    connect::<Today>(&db).await;
    for (view, sequences) in [("event_paid", "[2]"), ("event_unknown", "[1,3]")] {
        assert_eq!(cell(&db, view, "arraySort(groupArray(sequence))", 0).await, sequences);
    }
}
