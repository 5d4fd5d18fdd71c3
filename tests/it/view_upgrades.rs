//! Drift, plans and lineage for the views beyond the flat one. Their values are in `views`.

use clickhouse_sink::DifferenceKind::{HandWrittenView, MissingObject, Owner};
use clickhouse_sink::{ClickHouseSink, Commit, DdlMode, FlatLineage, Sink, SinkEvent, SinkField, SinkSchema};
use serde::Serialize;
use test_server::Database;

use crate::support::*;

#[derive(Serialize, SinkField)]
pub struct Line {
    /// It's the `stock` unit?; \
    sku: &'static str,
}

#[derive(Serialize, SinkEvent)]
pub enum Event {
    Paid { cents: u64 },
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 1, history_views, events = Event, comments)]
pub struct Typed {
    /// What the customer owes.
    total_cents: u64,
    coupon: Option<String>,
    #[sink(rows)]
    lines: Vec<Line>,
}

/// Without the coupon, the lines and the events.
#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 2, history_views)]
struct Slimmer {
    total_cents: u64,
}

pub fn typed_commit(id: &str) -> Commit<Typed> {
    let order = Typed { total_cents: 5, coupon: None, lines: vec![Line { sku: "tea" }] };
    Commit::new(id, 1, time(), &order).unwrap().typed_event(&Event::Paid { cents: 5 }).unwrap()
}

/// The sum or count that each view of `Typed` gives for `typed_commit`s.
pub const EACH_VIEW: &str = "SELECT (SELECT sum(total_cents) FROM $db.sales_order_history_flat), \
    sum(total_cents), \
    (SELECT sum(cents) FROM $db.sales_order_event_paid), (SELECT count() FROM $db.sales_order_state_flat__lines) \
    FROM $db.sales_order_state_at(at = '2030-01-01')";

const ALL: &str = "event_paid history_flat history_flat__lines state_at state_at__lines state_flat state_flat__lines";

async fn views(db: &Database) -> String {
    let sql = "SELECT substring(name, 13) FROM system.tables WHERE database = '$db' AND engine = 'View' ORDER BY 1";
    db.query(sql).await.replace('\n', " ")
}

#[tokio::test]
async fn the_options_decide_which_views_there_are() {
    let db = Database::new();
    connect_with::<Typed>(&db, options(&db).history(false)).await;
    assert_eq!(views(&db).await, "state_flat state_flat__lines");
    connect_with::<Typed>(&db, options(&db).history_ttl(36_500 * DAY)).await;
    assert_eq!(views(&db).await, ALL.replace("state_at state_at__lines", "history_holes"));
    connect_with::<Typed>(&db, options(&db).manual_ttl(true)).await;
    assert_mentions(db.try_query(EACH_VIEW, "TSV").await.unwrap_err(), &["may lack commits"]);

    db.query("ALTER TABLE $db.sales_order_state_events REMOVE TTL").await;
    db.query("DROP VIEW $db.sales_order_history_holes").await;
    let sink = connect::<Typed>(&db).await;
    assert_eq!(views(&db).await, ALL);
    sink.write(&[typed_commit("a")]).await.unwrap();
    assert_eq!(db.query(EACH_VIEW).await, "5\t5\t5\t1");
    assert!(sink.plan().await.unwrap().is_empty());

    let under_a_ttl = Sink::<Typed>::plan_for(db.client(), options(&db).history_ttl(DAY)).await.unwrap();
    assert_mentions(under_a_ttl, &["DESTRUCTIVE: `sales_order_state_at` gives wrong answers"]);
}

#[tokio::test]
async fn each_views_sql_serves_a_migration_and_validate_names_a_missing_one() {
    let db = Database::new();
    let schema = SinkSchema::of::<Typed>(&options(&db)).unwrap();
    let views = schema.views().map(|view| schema.view_sql(view, &FlatLineage::default()));
    for sql in ["CREATE DATABASE $db".to_owned()].into_iter().chain(schema.ddl()).chain(views) {
        db.query(&sql).await;
    }
    let validate = options(&db).ddl(DdlMode::Validate);
    assert!(connect_with::<Typed>(&db, validate.clone()).await.plan().await.unwrap().is_empty());

    db.query("DROP VIEW $db.sales_order_state_at").await;
    db.query("CREATE OR REPLACE VIEW $db.sales_order_event_paid AS SELECT 1").await;
    let error = Sink::<Typed>::connect(db.client(), validate).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), [(MissingObject, "state_at"), (HandWrittenView, "event_paid")]);
}

#[tokio::test]
async fn dropped_columns_are_named_and_only_a_view_that_stays_right_is_left() {
    let db = Database::new();
    let old = connect::<Typed>(&db).await;
    let plan = Sink::<Slimmer>::plan_for(db.client(), options(&db)).await.unwrap();
    assert_eq!(plan.to_string().matches("drops the columns `coupon`").count(), 3, "{plan}");
    assert!(plan.steps().len() == 7 && plan.steps().iter().all(|step| step.is_destructive()), "{plan}");

    let new = connect::<Slimmer>(&db).await;
    assert_eq!(views(&db).await, "event_paid history_flat state_at state_flat");
    assert!(old.plan().await.unwrap().is_empty());
    run_script(&db, &new.plan().await.unwrap()).await;

    connect::<Typed>(&db).await;
    connect_with::<Typed>(&db, options(&db).ddl(DdlMode::Validate)).await;
    assert_eq!(views(&db).await, "history_flat state_at state_flat", "the outdated writer brings none back");
}

#[tokio::test]
async fn at_one_revision_the_later_start_decides_whether_a_view_of_rows_stays() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct WithLines {
        customer: String,
        total_cents: u64,
        #[sink(rows)]
        lines: Vec<Line>,
    }

    let db = Database::new();
    let (earlier, with_lines) = (connect::<Order>(&db).await, connect::<WithLines>(&db).await);
    earlier.check().await.unwrap();
    assert_eq!(views(&db).await, "state_flat state_flat__lines");

    let later = connect::<Order>(&db).await;
    assert_eq!(views(&db).await, "state_flat");
    with_lines.check().await.unwrap();
    later.check().await.unwrap();
    assert_eq!(views(&db).await, "state_flat");
}

#[tokio::test]
async fn a_comment_reaches_the_view_and_so_does_an_edit() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, history_views, events = Event, comments)]
    struct Edited {
        /// In cents.
        total_cents: u64,
        coupon: Option<String>,
        #[sink(rows)]
        lines: Vec<Line>,
    }

    let db = Database::new();
    let comments = "SELECT comment FROM system.columns \
                    WHERE database = '$db' AND table LIKE '%state_flat%' AND comment != '' ORDER BY table";
    let old = connect::<Typed>(&db).await;
    assert_eq!(db.query(comments).await, "What the customer owes.\nIt's the `stock` unit?; \\");
    assert_eq!(Edited::VIEWS_FINGERPRINT, Typed::VIEWS_FINGERPRINT);
    connect_with::<Edited>(&db, options(&db).ddl(DdlMode::Validate)).await;

    connect::<Edited>(&db).await;
    old.check().await.unwrap();
    assert_mentions(db.query(comments).await, &["In cents.\n"]);
}

#[tokio::test]
async fn another_aggregates_view_is_neither_replaced_nor_offered_for_dropping() {
    #[derive(Serialize, SinkEvent)]
    struct StateFlat {}

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, events = StateFlat)]
    struct Clashing {}

    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order_event")]
    struct Neighbour {}

    let db = Database::new();
    connect::<Neighbour>(&db).await;
    assert!(connect::<Order>(&db).await.plan().await.unwrap().is_empty());
    let error = Sink::<Clashing>::connect(db.client(), options(&db)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), [(Owner, "event_state_flat")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_writers_settle_every_view_on_the_highest_revision() {
    for _ in 0..rounds(2, 50) {
        let db = Database::new();
        let (plain, old, new) = tokio::join!(connect::<Order>(&db), connect::<Typed>(&db), connect::<Slimmer>(&db));
        tokio::try_join!(plain.check(), old.check(), new.check()).unwrap();
        let settled = objects(&db).await;
        tokio::try_join!(plain.check(), old.check(), new.check()).unwrap();
        assert_eq!(objects(&db).await, settled);
        for view in Slimmer::VIEWS {
            let sql = format!("SELECT comment FROM system.tables WHERE database = '$db' AND name = '{}'", view.name());
            assert!(db.query(&sql).await.ends_with(&format!(" 2:{}", view.fingerprint())));
        }
    }
}
