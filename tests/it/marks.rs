//! The marks by which an insert spares the state table its checks and most of its parses.

use clickhouse_sink::{ClickHouseSink, Commit, Sink, SinkField};
use serde::{Serialize, Serializer};
use test_server::{Database, Proxy, Server};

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
async fn marked_columns_have_the_values_of_their_own_expressions() {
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

/// A row that no sink would mark shows what the server skips.
#[tokio::test]
async fn a_mark_holds_only_for_its_own_column_and_its_own_insert() {
    let (db, proxy) = (Database::embedded(), Proxy::start(Server::shared()).await);
    let sink = Sink::connect(proxy.client(), options(&db)).await.unwrap();
    let inserts = proxy.break_inserts([]);
    sink.write(&[commit("a", &State { count: Count(1), ..State::default() })]).await.unwrap();
    let headers = inserts.lock().unwrap().pop().unwrap().headers;
    let id = headers.iter().find_map(|header| header.strip_prefix("x-clickhouse-query-id: ")).unwrap();
    // The server still holds a query's id for a moment after its reply.
    let marked = format!("another{id}");

    for (id, query_id) in [("marked", marked.as_str()), ("plain", "")] {
        let state = r#"{"customer":5,"count":"x","last":[3],"lines":[{}]}"#;
        let table = format!("{}.sales_order_state_events", db.name());
        let insert = format!("INSERT INTO {table} (aggregate_id, state) SELECT '{id}', '{state}'");
        db.client().with_setting("query_id", query_id).query_raw(&insert).execute().await.unwrap();
    }
    let read = async |id: &str| {
        let mut cells = Vec::new();
        for (view, value) in [("", "customer"), ("", "count"), ("__lines", "count()"), ("__lines", "sum(cents)")] {
            let filter = format!("tenant_id = '' AND aggregate_id = '{id}'");
            let sql = format!("SELECT {value} FROM $db.sales_order_state_flat{view} WHERE {filter}");
            cells.push(crate::old_rows::read(&db, &sql).await);
        }
        cells
    };
    assert_eq!(read("marked").await, ["5", "FAILS", "0", "0"]);
    assert_eq!(read("plain").await, ["FAILS", "FAILS", "1", "FAILS"]);
}
