//! A view's statement changes while its definition stays.

use clickhouse_sink::DdlMode;
use serde_json::json;

use super::*;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", revision = 1, stored)]
pub struct Stored {
    customer: String,
    total_cents: u64,
}

/// Creates the tables and the view that the first release made for [`Stored`], and a row that lacks `total_cents`.
pub async fn first_release(db: Database) -> Database {
    db.query("CREATE DATABASE $db").await;
    for statement in include_str!("../golden/storage-1.sql").split_terminator(";\n\n") {
        db.query(&statement.replace("`analytics`", "$db")).await;
    }
    let sink = connect_with(&db, options(&db).ddl(DdlMode::None)).await;
    write(&sink, "0", &Earlier { keys: json!({ "customer": "a" }) }).await;
    db
}

pub fn with_ttl(db: &Database) -> clickhouse_sink::SinkOptions {
    options(db).history_ttl(36_500 * DAY)
}

#[tokio::test]
async fn auto_gives_a_released_view_its_checks_and_fills_their_stored_columns() {
    let db = first_release(Database::new()).await;
    let comment = view_comment(&db).await;
    assert_eq!(cell(&db, "state_flat", "total_cents", 0).await, "0");

    let sink = connect_with::<Stored>(&db, with_ttl(&db)).await;
    assert_eq!(cell(&db, "state_flat", "total_cents", 0).await, FAILS);
    assert_eq!(cell(&db, "state_flat", "customer", 0).await, "a");
    assert_eq!(view_comment(&db).await, comment);
    eventually("the checks are back-filled", async || sink.plan().await.unwrap().is_empty()).await;

    let mended = objects(&db).await;
    connect_with::<Stored>(&db, with_ttl(&db)).await;
    assert_eq!(objects(&db).await, mended);
}

#[tokio::test]
async fn validate_logs_an_earlier_statement_and_the_plan_offers_the_new_one() {
    let db = first_release(Database::new()).await;
    let released = objects(&db).await;
    let (sink, log) = logged(connect_with::<Stored>(&db, with_ttl(&db).ddl(DdlMode::Validate))).await;
    assert_mentions(log, &["`sales_order_state_flat` has the statement of an earlier release", "run the plan"]);
    assert_eq!(objects(&db).await, released);

    run_script(&db, &sink.plan().await.unwrap()).await;
    assert_eq!(cell(&db, "state_flat", "total_cents", 0).await, FAILS);
    assert!(sink.drift().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_statement_of_a_later_form_stays() {
    let db = Database::new();
    let sink = connect::<Order>(&db).await;
    let statement = sink.schema().flat_view(&Default::default());
    db.query(&statement.replace("statement/", "statement/1000")).await;
    let later = objects(&db).await;
    assert_mentions(&later, &["statement/1000"]);
    assert!(connect::<Order>(&db).await.plan().await.unwrap().is_empty());
    assert_eq!(objects(&db).await, later);
}

#[tokio::test]
async fn a_default_mends_a_column_without_a_new_definition() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order", revision = 1, stored)]
    struct Mended {
        customer: String,
        #[serde(default)]
        total_cents: u64,
    }

    assert_eq!(Mended::VIEWS_FINGERPRINT, Stored::VIEWS_FINGERPRINT);
    let db = Database::new();
    write_earlier(&db, &[json!({ "customer": "a" })]).await;
    let running = connect::<Stored>(&db).await;
    assert_eq!(cell(&db, "state_flat", "total_cents", 0).await, FAILS);
    connect::<Mended>(&db).await;
    running.check().await.unwrap();
    assert_eq!(cell(&db, "state_flat", "total_cents", 0).await, "0");
}

#[tokio::test]
async fn a_row_that_a_newer_version_replaced_does_not_fail() {
    let db = Database::new();
    let earlier = write_earlier(&db, &[json!({ "total_cents": 1.5 })]).await;
    stop_merges(&db).await;
    let sink = connect::<Stored>(&db).await;
    write(&earlier, "1", &Earlier { keys: json!({ "total_cents": 1.5 }) }).await;
    let today = Stored { customer: String::new(), total_cents: 2 };
    sink.write(&["0", "1"].map(|id| Commit::new(id, 2, time(), &today).unwrap())).await.unwrap();
    assert_eq!(read(&db, "SELECT sum(total_cents) FROM $db.sales_order_state_flat WHERE total_cents > 0").await, "4");
}

#[tokio::test]
async fn the_flat_view_reads_floats_exactly_under_any_profile() {
    #[derive(Serialize, ClickHouseSink)]
    #[sink(context = "sales", aggregate = "order")]
    struct Measured {
        weight: f64,
    }

    let db = Database::new();
    let mut rng = fastrand::Rng::with_seed(3);
    let weights = Vec::from_iter((0..200).map(|_| rng.f64() * 1e-7));
    let commit = |(id, &weight): (usize, _)| Commit::new(format!("{id:03}"), 1, time(), &Measured { weight }).unwrap();
    connect(&db).await.write(&Vec::from_iter(weights.iter().enumerate().map(commit))).await.unwrap();
    let sql = "SELECT weight FROM $db.sales_order_state_flat ORDER BY aggregate_id SETTINGS allow_simdjson = 0";
    assert_eq!(Vec::from_iter(db.query(sql).await.lines().map(|weight| weight.parse::<f64>().unwrap())), weights);

    // Such a reader gets the view's own setting, or an error.
    let reader = db.client().with_setting("allow_simdjson", "0").with_setting("readonly", "1");
    match reader
        .query(&format!("SELECT weight FROM {}.sales_order_state_flat ORDER BY aggregate_id", db.name()))
        .fetch_all::<f64>()
        .await
    {
        Ok(read) => assert_eq!(read, weights),
        Err(error) => assert_mentions(error, &["allow_simdjson"]),
    }
}
