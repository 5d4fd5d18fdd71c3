//! Old and new writers on one flat view.

use std::time::{Duration, Instant};

use clickhouse_sink::{Catalog, ClickHouseSink, DdlMode, DifferenceKind, Drift, FlatLineage, Plan, Sink};
use serde::Serialize;
use test_server::Database;

use crate::support::*;

/// A release that forgot to raise its revision.
#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order")]
struct WithCoupon {
    customer: String,
    total_cents: u64,
    coupon: Option<String>,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 1, stored)]
struct Second {
    customer: String,
    note: String,
}

/// The shape of `Order` again.
#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 2)]
struct Third {
    customer: String,
    total_cents: u64,
}

#[tokio::test]
async fn a_then_b_then_a_leaves_the_view_of_b() {
    let db = Database::new();
    connect::<Order>(&db).await;
    connect::<WithCoupon>(&db).await;
    let with_b = objects(&db).await;
    let a = connect::<Order>(&db).await;
    a.write(&[commit("a", 1)]).await.unwrap();

    assert_eq!(objects(&db).await, with_b);
    assert_eq!(db.query("SELECT total_cents, coupon FROM $db.sales_order_state_flat").await, "100\t\\N");
    let (a, b) = (Order::FLAT_FINGERPRINT, WithCoupon::FLAT_FINGERPRINT);
    assert_eq!(view_comment(&db).await, format!("clickhouse-sink lineage/1 0:{a} 0:{b}"));
}

#[tokio::test]
async fn a_restart_replaces_nothing() {
    let db = Database::new();
    connect::<Second>(&db).await;
    let before = objects(&db).await;
    connect::<Second>(&db).await.check().await.unwrap();
    assert_eq!(objects(&db).await, before);
}

#[tokio::test]
async fn a_return_to_an_earlier_shape_takes_effect_with_a_higher_revision() {
    let db = Database::new();
    connect::<Order>(&db).await;
    connect::<Second>(&db).await;
    assert_eq!(view_columns(&db).await, "customer, note");
    connect::<Third>(&db).await;
    assert_eq!(view_columns(&db).await, "customer, total_cents");

    let before = objects(&db).await;
    connect::<Second>(&db).await;
    connect::<WithCoupon>(&db).await;
    assert_eq!(objects(&db).await, before);
}

#[tokio::test]
async fn a_hand_written_view_is_never_replaced() {
    let db = Database::new();
    let running = connect::<Order>(&db).await;
    db.query("CREATE OR REPLACE VIEW $db.sales_order_state_flat AS SELECT 42 AS answer").await;

    let error = Sink::<Third>::connect(db.client(), options(&db)).await.unwrap_err();
    assert_eq!(kinds(error.drift().unwrap()), [(DifferenceKind::HandWrittenView, "state_flat")]);
    assert_mentions(error, &["by hand", "DROP VIEW"]);
    running.check().await.unwrap_err();
    running.write(&[commit("a", 1)]).await.unwrap();
    assert_eq!(db.query("SELECT * FROM $db.sales_order_state_flat").await, "42");

    db.query("DROP VIEW $db.sales_order_state_flat").await;
    connect::<Third>(&db).await;
    assert_eq!(db.query("SELECT total_cents FROM $db.sales_order_state_flat").await, "100");
}

#[tokio::test]
async fn a_view_in_a_later_format_is_left() {
    let db = Database::new();
    connect::<Order>(&db).await;
    db.query("CREATE OR REPLACE VIEW $db.sales_order_state_flat AS (SELECT 1) COMMENT 'clickhouse-sink lineage/2 x'")
        .await;
    let before = objects(&db).await;
    connect::<Third>(&db).await;
    assert_eq!(objects(&db).await, before);
}

#[tokio::test]
async fn validate_accepts_a_newer_view_and_names_an_older_one() {
    let db = Database::new();
    connect::<Second>(&db).await;
    let before = objects(&db).await;
    let validate = options(&db).ddl(DdlMode::Validate);
    connect_with::<Order>(&db, validate.clone()).await;
    let error = Sink::<Third>::connect(db.client(), validate).await.unwrap_err();
    assert_eq!(
        kinds(error.drift().unwrap()),
        [(DifferenceKind::OutdatedView, "state_flat"), (DifferenceKind::MissingColumn, "state_flat")]
    );
    assert_eq!(objects(&db).await, before);
}

#[tokio::test]
async fn an_idle_writer_takes_back_a_view_that_an_older_one_won() {
    let db = Database::new();
    let old = connect::<Order>(&db).await;
    let _new = connect_with::<Second>(&db, options(&db).check_interval(Duration::from_millis(50))).await;
    db.query(&old.schema().flat_view(&FlatLineage::default())).await;
    eventually("the view is the newer one", async || view_columns(&db).await == "customer, note").await;
}

#[tokio::test]
async fn a_start_outlasts_older_writers_that_keep_replacing_the_view() {
    let db = Database::new();
    let old_view = connect::<Order>(&db).await.schema().flat_view(&FlatLineage::default());
    let start = Instant::now();
    let old_writer = || async {
        while start.elapsed() < Duration::from_secs(2) {
            if let Err(error) = db.try_query(&old_view, "TSVRaw").await {
                assert_mentions(error, &["is currently dropped or renamed"]);
            }
        }
    };
    let (new, ..) = tokio::join!(connect::<Third>(&db), old_writer(), old_writer(), old_writer());
    new.check().await.unwrap();
    assert!(view_comment(&db).await.ends_with(&format!(" 2:{}", Third::FLAT_FINGERPRINT)));
}

#[tokio::test]
async fn a_view_that_is_read_during_its_replacement_counts_as_the_new_view() {
    let db = Database::new();
    let old = connect::<Order>(&db).await;
    let old_comment = view_comment(&db).await;
    connect::<Second>(&db).await;
    // The server can give the old view's comment with the new view's statement.
    let answer = db.query(&Catalog::query(old.schema())).await;
    let [old_comment, new_comment] = [old_comment, view_comment(&db).await].map(|comment| format!("\"{comment}\""));
    let mixed = answer.replace("\\/", "/").replace(&new_comment, &old_comment);
    assert!(mixed.contains(&old_comment));
    let plan = |answer: &str| Plan::new(old.schema(), &answer.parse().unwrap()).to_string();
    assert_eq!(plan(&mixed), plan(&answer));
}

#[tokio::test]
async fn a_view_that_is_read_without_its_statement_is_missing_and_keeps_its_lineage() {
    let db = Database::new();
    let (old, new) = (connect::<Order>(&db).await, connect::<Third>(&db).await);
    let mut facts: Vec<Vec<String>> = serde_json::from_str(&db.query(&Catalog::query(new.schema())).await).unwrap();
    // 24.8 gives no `CREATE` and no `SELECT` for a view that it is replacing.
    let view = facts.iter_mut().find(|fact| fact.starts_with(&["object", "sales_order_state_flat"].map(String::from)));
    view.unwrap()[8..10].fill(String::new());
    let catalog = serde_json::to_string(&facts).unwrap().parse().unwrap();
    assert_eq!(kinds(&Drift::between(new.schema(), &catalog)), [(DifferenceKind::MissingObject, "state_flat")]);
    assert_eq!(kinds(&Drift::between(old.schema(), &catalog)), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: `.ci/run` runs it"]
async fn eight_writers_of_three_revisions_settle_on_the_highest() {
    async fn all_at_once<T: ClickHouseSink + 'static>(db: &Database, writers: usize) -> Vec<Sink<T>> {
        let starts = (0..writers).map(|_| Sink::<T>::connect(db.client(), options(db)));
        tokio::task::JoinSet::from_iter(starts).join_all().await.into_iter().map(Result::unwrap).collect()
    }
    async fn check_all<T: 'static>(sinks: &[Sink<T>]) {
        let checks = sinks.iter().cloned().map(|sink| async move { sink.check().await.unwrap() });
        tokio::task::JoinSet::from_iter(checks).join_all().await;
    }

    for _ in 0..rounds(5, 100) {
        let db = Database::new();
        let (first, third, second) =
            tokio::join!(all_at_once::<Order>(&db, 3), all_at_once::<Third>(&db, 2), all_at_once::<Second>(&db, 3));
        tokio::join!(check_all(&first), check_all(&second), check_all(&third));
        assert!(view_comment(&db).await.ends_with(&format!(" 2:{}", Third::FLAT_FINGERPRINT)));

        let settled = objects(&db).await;
        tokio::join!(check_all(&first), check_all(&second), check_all(&third), all_at_once::<Second>(&db, 1));
        assert_eq!(objects(&db).await, settled);
        first[0].write(&[commit("a", 1)]).await.unwrap();
        assert_eq!(counts(&db).await, [1, 1, 2]);
    }
}
