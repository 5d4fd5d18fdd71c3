//! The official client's own inserts, which the sink is measured against.

use clickhouse::{Client, Row};
use clickhouse_sink::ClickHouseSink;
use serde::Serialize;
use serde_json::to_string;

use crate::orders::{Change, Order, TENANT};

/// The batcher's default. Every side sends inserts of this many.
pub const BATCH: usize = 10_000;

/// It skips the check of the schema, and the hashing that deduplication takes.
pub fn bare(client: &Client, database: &str) -> Client {
    let client = client.clone().with_database(database).with_validation(false);
    client.with_setting("async_insert", "0").with_setting("deduplicate_insert", "disable")
}

pub fn tuned(bare: &Client) -> Client {
    bare.clone().with_setting("optimize_on_insert", "0").with_setting("parallel_view_processing", "1")
}

pub async fn insert(client: &Client, rows: &[ReadyRow]) {
    for rows in rows.chunks(BATCH) {
        let mut insert = client.insert::<ReadyRow>("shop_plain_state_events").await.unwrap();
        for row in rows {
            insert.write(row).await.unwrap();
        }
        insert.end().await.unwrap();
    }
}

/// A commit whose JSON is made before the clock starts, without the columns that it leaves empty.
#[derive(Row, Serialize)]
pub struct ReadyRow {
    commit_id: String,
    tenant_id: &'static str,
    aggregate_id: String,
    version: u64,
    commit_time: i64,
    state_fingerprint: String,
    state: String,
    events: Vec<(&'static str, &'static str, String)>,
}

impl ReadyRow {
    pub fn of(Change { id, version, order, added, paid }: &Change) -> Self {
        Self {
            commit_id: format!("{TENANT}/{id}@{version}"),
            tenant_id: TENANT,
            aggregate_id: id.clone(),
            version: *version,
            commit_time: order.placed_at.timestamp_millis(),
            state_fingerprint: Order::FLAT_FINGERPRINT.to_string(),
            state: to_string(order).unwrap(),
            events: vec![("LineAdded", "1", to_string(added).unwrap()), ("Paid", "1", to_string(paid).unwrap())],
        }
    }
}
