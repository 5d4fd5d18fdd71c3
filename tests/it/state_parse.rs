//! The one parse from which the state table computes its stored columns.

use clickhouse_sink::{ClickHouseSink, Commit, DdlMode, Sink, SinkField};
use serde::{Serialize, Serializer};
use test_server::{Database, assert_mentions};

use crate::support::*;
use crate::views::assert_precomputed_as_the_server_would;

#[derive(Default, Serialize, SinkField)]
struct Line {
    cents: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

#[derive(Default, Serialize, SinkField)]
struct Remark {
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stars: Option<u8>,
}

/// A commit accepts a number as text, which is no usual form.
#[derive(Default, Serialize, SinkField)]
#[serde(transparent)]
struct Count(
    #[serde(serialize_with = "odd_as_text")]
    #[sink(as = u64)]
    u64,
);

fn odd_as_text<S: Serializer>(number: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    if number % 2 == 1 { serializer.collect_str(number) } else { serializer.serialize_u64(*number) }
}

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", stored = all)]
struct State {
    customer: &'static str,
    count: Count,
    #[serde(rename = "1st, `null`")]
    #[sink(rename = "first")]
    first: u8,
    #[sink(column)]
    tags: Vec<Option<&'static str>>,
    #[sink(expand)]
    last: Option<Line>,
    #[sink(rows)]
    lines: Vec<Line>,
    #[sink(rows)]
    remarks: Vec<Remark>,
}

fn commit(id: &str, state: &State) -> Commit<State> {
    Commit::new(id, 1, time(), state).unwrap()
}

#[tokio::test]
async fn parsed_columns_have_the_values_of_their_own_expressions() {
    let db = Database::new();
    let full = State {
        customer: "\"é\n",
        count: Count(2),
        first: 3,
        tags: vec![None, Some("")],
        last: Some(Line { cents: u64::MAX, note: Some("5") }),
        lines: vec![Line::default(), Line { cents: 7, note: Some("{}") }],
        remarks: vec![Remark::default(), Remark::default()],
    };
    let unusual = State { count: Count(5), tags: vec![None], ..State::default() };
    let sink = connect(&db).await;
    sink.write(&[commit("a", &full), commit("b", &State::default())]).await.unwrap();
    sink.write(&[commit("c", &full), commit("d", &unusual)]).await.unwrap();
    assert_precomputed_as_the_server_would::<State>(&db).await;
    let sums = "SELECT sum(count), sum(first), (SELECT sum(cents) FROM $db.sales_order_state_flat__lines), \
                (SELECT count() FROM $db.sales_order_state_flat__remarks) FROM $db.sales_order_state_flat";
    assert_eq!(db.query(sums).await, "9\t6\t14\t4");
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", stored)]
struct Two {
    cents: u64,
    customer: &'static str,
}

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", stored)]
struct Three {
    cents: u64,
    customer: &'static str,
    tip: Option<u64>,
}

const EXPRESSIONS: &str = "FROM system.columns WHERE database = '$db' AND table = 'sales_order_state'";

/// How many of the state table's values share a parse, how many parses they have, and how many checks skip `T`'s rows.
async fn shortcuts<T: ClickHouseSink>(db: &Database) -> String {
    let (parse, fingerprint) = ("extract(default_expression, 'parse_[0-9a-f]+')", T::FLAT_FINGERPRINT);
    let skips = format!("countIf(default_expression LIKE '%{fingerprint}%')");
    db.query(&format!("SELECT countIf({parse} != ''), uniqExact({parse}) - 1, {skips} {EXPRESSIONS}")).await
}

#[tokio::test]
async fn a_new_definition_moves_the_columns_that_it_keeps_to_its_own_parse() {
    let db = Database::new();
    let old = connect::<Two>(&db).await;
    let write_old =
        async |id| old.write(&[Commit::new(id, 1, time(), &Two { cents: 5, customer: "x" }).unwrap()]).await;
    write_old("before").await.unwrap();
    assert_eq!(shortcuts::<Two>(&db).await, "2\t1\t2");

    let new = connect::<Three>(&db).await;
    assert_eq!(shortcuts::<Three>(&db).await, "3\t1\t3");
    write_old("beside").await.unwrap();
    drop(connect::<Two>(&db).await);
    assert_eq!(shortcuts::<Three>(&db).await, "3\t1\t3");
    new.write(&[Commit::new("new", 1, time(), &Three { cents: 7, customer: "y", tip: Some(1) }).unwrap()])
        .await
        .unwrap();

    // The earlier parse is no longer needed, and a user's own deletion still works.
    let plan = new.plan().await.unwrap();
    assert_mentions(&plan, &["DROP COLUMN IF EXISTS `parse_"]);
    for step in plan.steps() {
        db.query(&format!("{} SETTINGS mutations_sync = 2", step.sql())).await;
    }
    db.query("DELETE FROM $db.sales_order_state WHERE aggregate_id = 'beside'").await;
    assert_eq!(db.query(&format!("SELECT countIf(name LIKE 'parse%') {EXPRESSIONS}")).await, "1");
    let sums = "SELECT sum(cents), sum(tip), max(customer) FROM $db.sales_order_state_flat";
    assert_eq!(db.query(sums).await, "12\t1\ty");
}

/// The release at commit d253290 skipped a check in an insert whose query id had a mark.
#[tokio::test]
async fn no_check_trusts_a_query_id_once_this_release_has_started() {
    let db = Database::new();
    drop(connect::<Two>(&db).await);
    let check = db.query(&format!("SELECT name {EXPRESSIONS} AND name LIKE 'check_cents%'")).await;
    let trusting = "if(position(initialQueryID(), '_') >= 0, '', '1 ')";
    db.query(&format!("ALTER TABLE $db.sales_order_state MODIFY COLUMN {check} String MATERIALIZED {trusting}")).await;
    let validating = Sink::<Two>::connect(db.client(), options(&db).ddl(DdlMode::Validate)).await.unwrap();
    assert_mentions(validating.plan().await.unwrap(), &["MODIFY COLUMN IF EXISTS check_cents_"]);

    drop(connect::<Two>(&db).await);
    db.query(r#"INSERT INTO $db.sales_order_state_events (aggregate_id, state) SELECT 'a', '{"cents":"x"}'"#).await;
    assert_eq!(crate::old_rows::read(&db, "SELECT cents FROM $db.sales_order_state_flat").await, "FAILS");
}

#[tokio::test]
async fn a_stored_check_that_a_later_definition_keeps_shows_a_default() {
    #[derive(serde::Deserialize, ClickHouseSink)]
    #[serde(default)]
    #[sink(context = "sales", aggregate = "order", stored)]
    struct Sparse {
        cents: u64,
        stars: Option<u64>,
    }

    impl Default for Sparse {
        fn default() -> Self {
            Self { cents: 0, stars: Some(5) }
        }
    }

    impl Serialize for Sparse {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_map([("cents", self.cents)])
        }
    }

    #[derive(Serialize, serde::Deserialize, ClickHouseSink)]
    #[serde(default)]
    #[sink(context = "sales", aggregate = "order", stored)]
    struct Later {
        cents: u64,
        stars: Option<u64>,
        tip: Option<u64>,
    }

    impl Default for Later {
        fn default() -> Self {
            Self { cents: 0, stars: Some(5), tip: None }
        }
    }

    let db = Database::new();
    write(&connect(&db).await, "a", &Sparse::default()).await;
    drop(connect::<Later>(&db).await);
    assert_eq!(db.query("SELECT stars FROM $db.sales_order_state_flat").await, "5");
}
