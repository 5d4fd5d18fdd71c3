//! `stored = all` and `fixed_commit_times` on tables that have data. The tests of the views and of old rows compare
//! stored columns with the JSON.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, NaiveDate, Utc};
use clickhouse_sink::clickhouse::Compression;
use clickhouse_sink::{
    BatchOptions, ClickHouseSink, Commit, DdlMode, DifferenceKind, Sink, SinkEvent, SinkField, UnixMillis,
};
use rust_decimal::Decimal;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use test_server::{Database, Proxy, Server};
use uuid::Uuid;

use crate::following::{Journal, load};
use crate::old_rows::{Earlier, FAILS, read};
use crate::support::*;
use crate::views::assert_precomputed_as_the_server_would;

#[derive(Serialize, SinkField, SinkEvent)]
struct Paid {
    cents: u64,
}

macro_rules! releases {
    ($($name:ident: $($attributes:meta),*;)*) => {$(
        #[derive(Serialize, ClickHouseSink)]
        #[sink(context = "sales", aggregate = "order", history_views, events = Paid, $($attributes),*)]
        struct $name {
            cents: u64,
            #[sink(rows)]
            lines: [Paid; 2],
        }

        impl $name {
            fn commit(id: &str, month: u32, cents: u64) -> Commit<Self> {
                let state = Self { cents, lines: [Paid { cents }, Paid { cents: 0 }] };
                Commit::new(id, 1, time() + 31 * DAY * month, &state).unwrap().typed_event(&Paid { cents }).unwrap()
            }
        }
    )*};
}

releases! {
    Flat: stored;
    All: stored = all;
    Off: revision = 1;
}

async fn assert_each_view_sums_to(db: &Database, cents: u64) {
    let views = ["state_flat", "state_flat__lines", "history_flat", "history_flat__lines", "event_paid"];
    for view in views.into_iter().chain(["state_at(at = 4000000000)"]) {
        assert_eq!(
            db.query(&format!("SELECT sum(cents) FROM $db.sales_order_{view}")).await,
            cents.to_string(),
            "{view}"
        );
    }
}

/// How many views mention this text.
async fn views_with(db: &Database, text: &str) -> String {
    db.query(&format!(
        "SELECT countIf(engine = 'View' AND as_select LIKE '%{text}%') FROM system.tables WHERE database = '$db'"
    ))
    .await
}

#[tokio::test]
async fn the_switch_goes_on_and_off_beside_other_writers() {
    let db = Database::new();
    let flat = connect(&db).await;
    flat.write(&[Flat::commit("a", 0, 1), Flat::commit("b", 1, 2)]).await.unwrap();
    let validating = connect_with::<All>(&db, options(&db).ddl(DdlMode::Validate)).await;
    validating.write(&[All::commit("c", 0, 4)]).await.unwrap();
    assert_mentions(validating.plan().await.unwrap(), &["ADD COLUMN IF NOT EXISTS list_paid_cents_", "stored = all"]);

    let all = connect(&db).await;
    all.write(&[All::commit("d", 0, 8)]).await.unwrap();
    flat.write(&[Flat::commit("e", 2, 16)]).await.unwrap();
    flat.check().await.unwrap();
    assert_eq!(views_with(&db, "JSON").await, "0");
    assert_mentions(objects(&db).await, &["min_rows_for_wide_part = 65537"]);
    assert_each_view_sums_to(&db, 31).await;

    let plan = all.plan().await.unwrap();
    assert!(matches!(plan.steps(), [a, b] if !a.is_destructive() && !b.is_destructive()), "{plan}");
    for step in plan.steps() {
        db.query(&format!("{} SETTINGS mutations_sync = 1", step.sql())).await;
    }
    assert!(all.plan().await.unwrap().is_empty());
    assert_precomputed_as_the_server_would::<All>(&db).await;

    // The earlier writer has not noticed that the columns which it fills are gone.
    let off = connect(&db).await;
    off.write(&[Off::commit("f", 0, 32)]).await.unwrap();
    run_script(&db, &off.plan().await.unwrap()).await;
    all.write(&[All::commit("g", 0, 64)]).await.unwrap();
    all.check().await.unwrap();
    let stored = "SELECT countIf(default_kind != '') FROM system.columns WHERE database = '$db'";
    assert_eq!(db.query(stored).await, "0");
    assert_each_view_sums_to(&db, 127).await;
}

#[tokio::test]
async fn corrections_erasure_and_a_rebuild_reach_the_stored_columns() {
    let db = Database::new();
    let sink = connect_with(&db, options(&db).fixed_commit_times(true)).await;
    let journal = Journal::of(vec![All::commit("a", 0, 1), All::commit("b", 0, 2), All::commit("c", 1, 4)]);
    load(&sink, &journal, 0).await;
    sink.replace(&[All::commit("a", 2, 8)]).await.unwrap();
    sink.erase("", "b").await.unwrap();
    assert_each_view_sums_to(&db, 12).await;
    load(&sink, &journal, 1).await;
    assert_each_view_sums_to(&db, 7).await;

    let column = "SELECT name FROM system.columns WHERE database = '$db' AND name LIKE 'list_paid_cents%'";
    db.query(&format!("ALTER TABLE $db.sales_order_state_events DROP COLUMN {}", db.query(column).await)).await;
    assert_eq!(kinds(&sink.drift().await.unwrap()), [(DifferenceKind::MissingColumn, "state_events")]);
    sink.check().await.unwrap();
    assert_each_view_sums_to(&db, 7).await;
}

#[tokio::test]
async fn with_fixed_times_a_query_reads_its_own_months_and_verify_finds_a_moved_commit() {
    let db = Database::new();
    let commits = Vec::from_iter((0..4).map(|month| All::commit(&month.to_string(), month, 1)));
    connect(&db).await.write(&commits).await.unwrap();
    let one_month = async |view: &str| {
        let filter = "WHERE toDate(commit_time) = '2023-11-14' SETTINGS max_partitions_to_read = 1";
        db.try_query(&format!("SELECT sum(cents) FROM $db.sales_order_{view} {filter}"), "TSV").await.ok()
    };
    assert_eq!(one_month("event_paid").await, None);
    let sink = connect_with(&db, options(&db).fixed_commit_times(true)).await;
    for view in ["event_paid", "history_flat", "history_flat__lines"] {
        assert_eq!(one_month(view).await.as_deref(), Some("1"), "{view}");
    }
    assert!(sink.verify(Journal::of(commits.clone())).await.unwrap().is_intact());

    sink.write(&[All::commit("0", 2, 1), All::commit("1", 1, 1)]).await.unwrap();
    sink.write(&commits[..1]).await.unwrap();
    let found = sink.verify(Journal::of(commits)).await.unwrap();
    assert_eq!(found.different(), 1);
    assert_mentions(found, &["/0@1 ", "has two times", "fixed_commit_times"]);
    connect::<All>(&db).await;
    assert_each_view_sums_to(&db, 4).await;
}

/// The writer without the promise stands for a rollback.
#[tokio::test]
async fn under_views_with_fixed_times_any_writer_finds_and_replaces_a_commit_that_moved_by_a_day() {
    let db = Database::new();
    let earlier = connect::<Flat>(&db).await;
    connect_with::<Off>(&db, options(&db).fixed_commit_times(true)).await;
    assert_mentions(earlier.plan().await.unwrap(), &["`fixed_commit_times`", "raise `revision` above 1"]);

    let state = Flat { cents: 7, lines: [Paid { cents: 7 }, Paid { cents: 0 }] };
    let moved = [Commit::new("a", 1, time() + DAY, &state).unwrap().typed_event(&Paid { cents: 7 }).unwrap()];
    stop_merges(&db).await;
    earlier.write(&[Flat::commit("a", 0, 100)]).await.unwrap();
    earlier.write(&moved).await.unwrap();
    assert_mentions(earlier.verify(Journal::of(moved.to_vec())).await.unwrap(), &["has two times"]);

    // Mutations run again, and the server merges no parts by itself.
    for table in ["state_events", "events"] {
        let alter = format!("ALTER TABLE $db.sales_order_{table}");
        db.query(&format!("{alter} MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1")).await;
        db.query(&format!("SYSTEM START MERGES $db.sales_order_{table}")).await;
    }
    earlier.replace(&moved).await.unwrap();
    for rows in ["event_paid", "history_flat", "events FINAL"] {
        let sql = format!("SELECT count() FROM $db.sales_order_{rows} WHERE commit_time < '2023-11-15'");
        assert_eq!(db.query(&sql).await, "0", "{rows}");
    }
    assert_each_view_sums_to(&db, 7).await;
    assert!(earlier.verify(Journal::of(moved.to_vec())).await.unwrap().is_intact());
}

#[tokio::test]
async fn going_back_at_the_same_revision_changes_no_view_and_the_plan_says_why() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct Plain {
        cents: u64,
    }

    let db = Database::new();
    connect::<Plain>(&db).await;
    connect::<All>(&db).await;
    assert_mentions(
        connect::<Plain>(&db).await.plan().await.unwrap(),
        &["a later writer's", "raise `revision` above 0"],
    );
    assert_eq!(views_with(&db, "JSON").await, "0");
}

#[tokio::test]
async fn the_columns_of_earlier_releases_never_stop_a_start() {
    let db = Database::new();
    connect::<Flat>(&db).await;
    let add = format!("ADD COLUMN list_old_0123456789abcdef String MATERIALIZED '{}'", "x".repeat(262_000));
    let add = format!("ALTER TABLE {}.sales_order_state_events {add}", db.name());
    db.client().with_setting("max_query_size", "1000000").query_raw(&add).execute().await.unwrap();
    connect(&db).await.write(&[All::commit("a", 0, 1)]).await.unwrap();
    assert_eq!(views_with(&db, "JSON").await, "0");

    // This release's `ALTER` is itself a long statement.
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, stored = all, events = [Usual, Wide], timeline)]
    struct Next {
        #[sink(rows)]
        usual: Vec<Usual>,
        #[sink(rows)]
        more: Vec<Usual>,
        #[sink(rows)]
        further: Vec<Usual>,
    }
    let schema = connect::<Next>(&db).await.schema().clone();
    assert!(schema.ddl().iter().any(|statement| statement.len() > 50_000));
}

/// It has more columns than share a check.
#[derive(Serialize, SinkEvent)]
struct Wide {
    a: u8,
    b: u8,
    c: u8,
    d: u8,
    e: u8,
    f: u8,
    g: u8,
    h: u8,
    i: f64,
}

#[tokio::test]
async fn an_unreadable_field_of_an_event_fails_only_its_own_column_in_its_own_commit() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", stored = all, events = Wide)]
    struct State {}

    let (db, fields) = (Database::new(), ["a", "b", "c", "d", "e", "f", "g", "h", "i"]);
    connect::<State>(&db).await;
    let commit = |unreadable: &str| {
        let event = |bad| BTreeMap::from(fields.map(|field| (field, if field == bad { json!("x") } else { json!(1) })));
        let commit = Commit::new(unreadable, 1, time(), &Earlier { keys: json!({}) }).unwrap();
        commit.event("Wide", 1, &event("")).unwrap().event("Wide", 1, &event(unreadable)).unwrap()
    };
    connect_with(&db, options(&db).ddl(DdlMode::None)).await.write(&fields.map(commit)).await.unwrap();
    for id in fields {
        let sum = |columns: String| {
            format!(
                "SELECT sum({columns}) FROM $db.sales_order_event_wide WHERE tenant_id = '' AND aggregate_id = '{id}'"
            )
        };
        assert_eq!(read(&db, &sum(id.to_owned())).await, FAILS);
        let others = Vec::from_iter(fields.into_iter().filter(|field| *field != id));
        assert_eq!(read(&db, &sum(others.join(" + "))).await, "16");
    }
}

#[tokio::test]
async fn a_batch_is_larger_unless_its_size_is_given() {
    let db = Database::new();
    let sink = connect(&db).await;
    let options = || BatchOptions::new().max_delay(DAY).queue_bytes(1 << 30);
    for (options, inserts) in [(options(), 1), (options().max_commits(10_000), 3)] {
        let batcher = sink.batcher(options).unwrap();
        let mut lane = batcher.lane();
        for number in 0..10_001 {
            drop(lane.send(All::commit(&number.to_string(), 0, 1)).await.unwrap());
        }
        batcher.shutdown().await.unwrap();
        assert_eq!(sink.stats().inserts, inserts);
    }
}

#[derive(Serialize, SinkField)]
enum Status {
    Open,
}

#[derive(Serialize, SinkField)]
#[serde(tag = "kind")]
enum Method {
    Cash,
}

/// A field of each kind that an insert can bring the stored values of.
#[derive(Serialize, SinkField, SinkEvent)]
struct Usual {
    flag: bool,
    small: i8,
    wide: i128,
    #[serde(skip_serializing_if = "Option::is_none")]
    absent: Option<u32>,
    floats: f32,
    #[sink(low_cardinality)]
    text: Option<&'static str>,
    status: Status,
    method: Method,
    id: Uuid,
    #[sink(scale = 2)]
    fee: Decimal,
    #[sink(scale = 18)]
    rate: Decimal,
    day: NaiveDate,
    at: DateTime<Utc>,
    #[sink(as = UnixMillis)]
    millis: i64,
    #[sink(column)]
    list: Vec<Option<f64>>,
    #[sink(column)]
    map: BTreeMap<u8, String>,
    #[sink(expand)]
    inner: Option<Paid>,
    #[sink(rows)]
    parts: BTreeMap<String, Paid>,
}

#[tokio::test]
async fn an_insert_brings_the_usual_values_and_leaves_others_to_the_server() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", stored = all, events = [Usual, Paid])]
    struct State {}

    let usual = |text: Option<&'static str>, at: &str| Usual {
        flag: text.is_some(),
        small: -128,
        wide: -5,
        absent: None,
        floats: 0.1,
        text,
        status: Status::Open,
        method: Method::Cash,
        id: Uuid::from_u128(0xf123_4567_89ab_cdef_0011_2233_4455_6677),
        fee: Decimal::new(-5, 1),
        rate: Decimal::new(-123_456_789, 3),
        day: NaiveDate::from_ymd_opt(2024, 2, 29).unwrap(),
        at: at.parse().unwrap(),
        millis: 1_700_000_000_123,
        list: vec![Some(1e20), None],
        map: [(1, "\"é".to_owned())].into(),
        inner: text.map(|_| Paid { cents: u64::MAX }),
        parts: text.map(|key| (key.to_owned(), Paid { cents: 1 })).into_iter().collect(),
    };
    let (db, proxy) = (Database::embedded(), Proxy::start(Server::shared()).await);
    let sink = Sink::connect(proxy.client().with_compression(Compression::None), options(&db)).await.unwrap();
    let inserts = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&inserts);
    proxy.decide(move |request| {
        seen.lock().unwrap().extend(request.is_insert().then(|| String::from_utf8_lossy(&request.body).into_owned()));
        None
    });
    for (id, at) in [("usual", "2024-01-02T03:04:05.987654921Z"), ("unusual", "1969-12-31T23:59:59Z")] {
        let events = [usual(Some("a\n"), at), usual(None, "1970-01-01T00:00:00Z")];
        let commit = Commit::new(id, 1, time(), &State {}).unwrap();
        sink.write(&[commit.clone().tenant_id("none"), events.iter().try_fold(commit, Commit::typed_event).unwrap()])
            .await
            .unwrap();
    }
    let twice = RawValue::from_string(r#"{"cents":1,"cents":2}"#.to_owned()).unwrap();
    sink.write(&[Commit::new("twice", 1, time(), &State {}).unwrap().event("Paid", 1, &twice).unwrap()]).await.unwrap();
    assert_precomputed_as_the_server_would::<State>(&db).await;

    let stored = "SELECT name FROM system.columns WHERE database = '$db' AND default_kind != '' ORDER BY name";
    let stored = db.query(stored).await;
    let left = |insert: &String| {
        Vec::from_iter(stored.lines().filter(|name| !insert.contains(name)).map(|name| &name[..name.len() - 17]))
    };
    let left = Vec::from_iter(inserts.lock().unwrap().iter().map(left));
    let always = ["list_event_names", "list_event_revisions"];
    assert_eq!(left[..2], [&always[..], &["check_usual_columns", always[0], always[1], "list_usual_at"]]);
    assert!(left[2].contains(&"list_paid_cents"), "{left:?}");
}
