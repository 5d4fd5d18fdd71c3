//! The YAML of dbt's sources, and the SQL in it. `.ci/dbt` runs dbt itself.

use clickhouse_sink::{ClickHouseSink, Commit, SinkEvent, SinkField, dbt};
use serde::Serialize;
use test_server::Database;
use yaml_rust2::{Yaml, YamlLoader};

use crate::following::{Journal, load};
use crate::support::*;

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "sales", aggregate = "order", history_views, timeline, events = Paid, comments)]
struct Order {
    #[doc = "\"Net\": {{ 1 + 1 }} # \\n\n- {% raw %}\u{7f}é"]
    cents: u64,
    #[sink(rows)]
    lines: [Paid; 2],
}

#[derive(Serialize, SinkField, SinkEvent)]
struct Paid {
    cents: u64,
}

fn tables(yaml: &str) -> Vec<Yaml> {
    let file = YamlLoader::load_from_str(yaml).unwrap().remove(0);
    file["sources"].clone().into_iter().flat_map(|source| source["tables"].clone()).collect()
}

#[tokio::test]
async fn each_table_has_the_live_columns_a_true_key_and_the_followers_freshness() {
    let db = Database::new();
    let sink = connect::<Order>(&db).await;
    assert!(!dbt::sources(&[sink.schema()]).contains("freshness"));
    let commit = |version| {
        let order = Order { cents: 1, lines: [Paid { cents: 1 }, Paid { cents: 1 }] };
        let commit = Commit::new("a", version, time() + DAY * version as u32, &order).unwrap();
        order.lines.iter().try_fold(commit, Commit::typed_event).unwrap()
    };
    load(&sink, &Journal::of([1, 2].map(commit)), 0).await;

    let tables = tables(&dbt::sources(&[sink.schema(), sink.schema()]));
    assert_eq!(tables.len(), 7);
    for table in &tables {
        let [name, key] = [&table["name"], &table["data_tests"][0]["unique"]["arguments"]["column_name"]];
        let [name, key] = [name, key].map(|text| text.as_str().unwrap());
        let columns = table["columns"].as_vec().unwrap().iter();
        let columns = columns.map(|it| [&it["name"], &it["data_type"]].map(|text| text.as_str().unwrap()).join("\t"));
        let live = format!("SELECT name, type FROM system.columns WHERE database = '$db' AND table = '{name}'");
        assert_eq!(db.query(&live).await, Vec::from_iter(columns).join("\n"));
        assert_eq!(db.query(&format!("SELECT count() = uniqExact({key}) FROM $db.{name}")).await, "1", "{name}");
    }
    let flat = tables.iter().find(|table| table["name"].as_str() == Some("sales_order_state_flat")).unwrap();
    let loaded_at = flat["config"]["loaded_at_query"].as_str().unwrap();
    assert_eq!(db.query(&format!("SELECT ({loaded_at}) > now() - 600")).await, "1");
    assert_eq!(
        flat["columns"][6]["description"].as_str().unwrap().replace("{{ '{' }}", "<"),
        "\"Net\": << 1 + 1 }} # \\n\n- <% raw %}\u{7f}é"
    );
    assert_eq!(
        tables[2]["description"].as_str().unwrap(),
        "One row for each element of lines in each version of each sales/order. \
         The key is tenant_id, aggregate_id, version, item_index."
    );
}

#[test]
fn no_schemas_give_an_empty_list() {
    assert_eq!(YamlLoader::load_from_str(&dbt::sources(&[])).unwrap()[0]["sources"].as_vec(), Some(&Vec::new()));
}
