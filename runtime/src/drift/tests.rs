//! Drift and plans for a catalog that is built in memory. The integration tests damage real schemas.

use super::catalog::{Catalog, Object, Server};
use super::difference::{DifferenceKind, Drift};
use super::plan::{Plan, Step};
use crate::column::flat_column::FlatColumn;
use crate::model::aggregate::AggregateType;
use crate::model::ty::Scalar;
use crate::schema::options::SinkOptions;
use crate::schema::sink_schema::SinkSchema;

fn schema() -> SinkSchema {
    let columns = [FlatColumn::new("total", Scalar::UInt64)];
    SinkSchema::new(AggregateType::new("sales", "order"), &SinkOptions::new("db"), columns, 0, false).unwrap()
}

fn catalog(objects: impl IntoIterator<Item = (&'static str, Object)>) -> Catalog {
    let mut connected = Server::default();
    connected.objects.extend(objects.into_iter().map(|(name, object)| (format!("sales_order_{name}"), object)));
    Catalog { connected, cluster: Vec::new(), failures: None }
}

#[test]
fn the_plan_for_an_empty_server_creates_each_object_after_those_that_it_reads() {
    let plan = Plan::new(&schema(), &catalog([]));
    let objects = plan.steps().iter().map(|step| step.sql().split(['`', '.']).nth(4).unwrap_or("the database"));
    assert_eq!(
        Vec::from_iter(objects.map(|name| name.trim_start_matches("sales_order_"))),
        ["the database", "state_events", "state", "events", "state_mv", "events_mv", "state_flat"]
    );
    assert!(!plan.steps().iter().any(Step::is_destructive));
}

#[test]
fn another_aggregates_table_is_the_only_difference_and_has_no_fix() {
    let comment = r#"clickhouse-sink storage/1 ["Sales","order"]"#.to_owned();
    let catalog = catalog([("state", Object { comment, ..Object::default() })]);
    let drift = Drift::between(&schema(), &catalog);
    assert_eq!(Vec::from_iter(drift.differences().iter().map(|found| found.kind())), [DifferenceKind::Owner]);
    assert!(Plan::new(&schema(), &catalog).is_empty());
}

#[test]
fn a_reason_cannot_end_the_comment_that_holds_it() {
    let comment = r#"clickhouse-sink storage/1 ["a\nDROP TABLE t;","b"]"#.to_owned();
    let script = Plan::new(&schema(), &catalog([("state", Object { comment, ..Object::default() })])).to_string();
    assert_eq!((script.trim_end().lines().count(), script.contains(';')), (1, false), "{script}");
}

#[test]
fn text_that_is_no_catalog_is_an_error() {
    for text in ["", "Ok.", "[]", "[[]]", r#"[["object"]]"#, r#"[["database"]]"#] {
        assert!(text.parse::<Catalog>().unwrap_err().to_string().contains("`Catalog::query`"));
    }
}
