//! Questions about a time: the parameter of `_state_at`, and a commit that moved.

use clickhouse_sink::SinkEvent;

use super::*;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, timeline, events = Paid)]
pub(super) struct Past {
    pub(super) cents: u64,
}

#[derive(Serialize, SinkEvent)]
pub(super) struct Paid {
    cents: u64,
}

/// Version 1 at 2023-11-14 22:13:20.123, and version 2 an hour later.
pub(super) async fn two_versions() -> (Database, Sink<Past>) {
    let db = Database::new();
    let sink = connect(&db).await;
    let commit = |cents: u64| Commit::new("a", cents, time() + DAY / 24 * (cents as u32 - 1), &Past { cents }).unwrap();
    sink.write(&[commit(1), commit(2)]).await.unwrap();
    (db, sink)
}

pub(super) async fn at(db: &Database, at: &str, zone: &str) -> String {
    let sql =
        format!("SELECT sum(cents) FROM $db.sales_order_state_at(at = {at}) SETTINGS session_timezone = '{zone}'");
    db.try_query(&sql, "TSVRaw").await.unwrap_or_else(|error| error.to_string())
}

#[tokio::test]
async fn a_time_with_a_zone_means_the_same_in_every_session() {
    let (db, _sink) = two_versions().await;
    for zone in ["UTC", "America/Los_Angeles"] {
        for (time, cents) in [
            ("'2023-11-14T22:13:20.122Z'", "0"),
            ("' 2023-11-14t22:13:20.123z '", "1"),
            ("'2023-11-15T00:13:20.123+01:00'", "2"),
            ("1700000000", "0"),
            ("'1700000000.123'", "1"),
            ("1700003600122", "1"),
            ("toUnixTimestamp(now())", "2"),
        ] {
            assert_eq!(at(&db, time, zone).await, cents, "{time} in {zone}");
        }
    }
}

#[tokio::test]
async fn a_time_without_a_zone_needs_a_utc_session() {
    let (db, _sink) = two_versions().await;
    for (time, cents) in [("'2023-11-14 22:13:21'", "1"), ("'2023-11-15'", "2"), ("now()", "2")] {
        assert_eq!(at(&db, time, "UTC").await, cents, "{time}");
        assert_mentions(
            at(&db, time, "America/Los_Angeles").await,
            &["sales_order_state_at got a time without a zone", "RFC 3339"],
        );
    }
    for no_time in ["'yesterday'", "''", "'2023-02-31'", "20231115", "'14.11.2023'"] {
        assert_mentions(at(&db, no_time, "UTC").await, &["cannot read its parameter as a time"]);
    }
}

#[tokio::test]
async fn a_commit_that_a_replay_moved_is_only_at_its_new_time() {
    let db = Database::new();
    let sink = connect(&db).await;
    stop_merges(&db).await;
    for time in [time(), time() + 30 * DAY] {
        let commit = Commit::new("a", 1, time, &Past { cents: 5 }).unwrap().typed_event(&Paid { cents: 5 }).unwrap();
        sink.write(&[commit]).await.unwrap();
    }
    for view in ["history_flat", "event_paid"] {
        let count =
            async |filter| db.query(&format!("SELECT count() FROM $db.sales_order_{view} WHERE {filter}")).await;
        assert_eq!(
            [count("commit_time < '2023-12-01'").await, count("toYYYYMM(commit_time) = 202312").await],
            ["0", "1"]
        );
    }
    assert_eq!(at(&db, "'2023-11-30T00:00:00Z'", "UTC").await, "0");

    // Such a reader gets the view's own setting, or an error.
    let setting = "do_not_merge_across_partitions_select_final";
    let reader = db.client().with_setting(setting, "1").with_setting("readonly", "1");
    match reader.query(&format!("SELECT count() FROM {}.sales_order_history_flat", db.name())).fetch_one::<u64>().await
    {
        Ok(count) => assert_eq!(count, 1),
        Err(error) => assert_mentions(error, &[setting]),
    }
}
