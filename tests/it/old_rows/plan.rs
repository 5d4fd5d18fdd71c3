//! What a user learns before a release, and at its start.

use clickhouse_sink::{Catalog, Plan, SinkField, SinkSchema, Step};
use serde_json::json;

use super::*;

#[derive(Serialize, SinkField)]
struct Line<T> {
    amount: T,
}

macro_rules! release {
    ($name:ident, $revision:literal, { $($fields:tt)* }) => {
        #[derive(Serialize, ClickHouseSink)]
        #[sink(context = "sales", aggregate = "order", revision = $revision, history_views)]
        struct $name { $($fields)* }
    };
}

release!(First, 1, { total: u32, note: String, #[sink(rows)] lines: Vec<Line<f64>> });
release!(Widened, 2, { total: u64, note: String, #[sink(rows)] lines: Vec<Line<f64>>, coupon: Option<String> });
release!(Broken, 2, { total: u8, note: String, #[sink(rows)] lines: Vec<Line<u64>>, vat: u8 });
release!(Renamed, 2, { total: u32, remark: Option<String>, #[sink(rows)] lines: Vec<Line<f64>> });
release!(Aliased, 2, { total: u32, #[serde(alias = "note")] remark: Option<String> });

async fn first_release() -> Database {
    let db = Database::new();
    let sink = connect(&db).await;
    for (id, total) in [("a", 5), ("b", 300), ("c", 400)] {
        write(&sink, id, &First { total, note: String::new(), lines: vec![Line { amount: 20.0 }] }).await;
    }
    db
}

async fn plan_for<T: ClickHouseSink>(db: &Database) -> Plan {
    Sink::<T>::plan_for(db.client(), options(db)).await.unwrap()
}

#[tokio::test]
async fn the_plan_counts_the_rows_that_each_column_would_fail_on() {
    let db = first_release().await;
    let plan = plan_for::<Broken>(&db).await;
    assert!(plan.steps().len() == 6 && plan.steps().iter().all(Step::is_destructive), "{plan}");
    let reason = |view: &str| {
        plan.steps()
            .iter()
            .map(Step::reason)
            .find(|reason| reason.starts_with(&format!("`sales_order_{view}`")))
            .unwrap()
    };
    for view in ["state_flat", "history_flat", "state_at"] {
        assert_mentions(
            reason(view),
            &["`total` fails on 2 of 3 rows, as in the commit /b@1", "`vat` fails on 3 of 3", "alias", "rebuild"],
        );
        assert_mentions(reason(&format!("{view}__lines")), &["`amount` fails on 3 of 3 rows"]);
        assert!(!reason(view).contains("`note`"));
    }

    // After the release, the plan has no step left, and still names the rows.
    let sink = connect::<Broken>(&db).await;
    assert_eq!(read(&db, "SELECT sum(amount) FROM $db.sales_order_state_flat__lines").await, FAILS);
    assert_eq!(read(&db, "SELECT count(note) FROM $db.sales_order_state_flat").await, "3");
    let plan = sink.plan().await.unwrap();
    assert!(plan.is_empty());
    assert_mentions(plan, &["`sales_order_state_flat` cannot read some old rows. `total` fails on 2 of 3"]);
}

#[tokio::test]
async fn a_change_is_safe_only_once_the_rows_were_read() {
    let db = first_release().await;
    let plan = plan_for::<Widened>(&db).await;
    assert!(!plan.steps().iter().any(Step::is_destructive), "{plan}");
    assert_mentions(plan, &["`total` changes from UInt32 to UInt64 (0 rows fail)", "`coupon` is new"]);

    let schema = SinkSchema::of::<Widened>(&options(&db)).unwrap();
    let unread = Plan::new(&schema, &db.query(&Catalog::query(&schema)).await.parse().unwrap());
    assert!(unread.steps()[0].is_destructive());
    assert_mentions(unread, &["`total` changes from UInt32 to UInt64,", "plan_for"]);
}

#[tokio::test]
async fn a_dropped_column_beside_a_nullable_one_may_be_a_rename() {
    let db = first_release().await;
    assert_mentions(
        plan_for::<Renamed>(&db).await,
        &["may be a rename: old rows read `remark` as NULL", "not from `note`"],
    );
    assert!(!plan_for::<Aliased>(&db).await.to_string().contains("rename"));

    let (_, log) = logged(connect::<Renamed>(&db)).await;
    assert_mentions(log, &["WARN", "`remark` is new", "may be a rename"]);
}

#[tokio::test]
async fn the_plan_counts_the_rows_that_lack_a_rows_field() {
    let db = Database::new();
    write_earlier(&db, &[json!({ "total": 1, "note": "" })]).await;
    assert_mentions(
        plan_for::<First>(&db).await,
        &["DESTRUCTIVE: `sales_order_state_flat__lines` is missing. `lines` fails on 1 of 1"],
    );
}
