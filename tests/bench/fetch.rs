//! Reading rows with `fetch_all`, beside the official client's `Row`.

use chrono::{DateTime, Utc};
use clickhouse::Row;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use test_server::Database;
use uuid::Uuid;

use crate::measure::{Goal, medians, report, timed};

const ROWS: usize = 1_000_000;

#[derive(Row, Deserialize)]
#[expect(dead_code, reason = "only the time is of interest")]
struct Plain {
    id: String,
    cents: u64,
    coupon: Option<String>,
    weight: f64,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "only the time is of interest")]
struct Typed {
    id: String,
    customer: Uuid,
    at: DateTime<Utc>,
}

/// What `Row` can read of the same columns without a helper for each.
#[derive(Row, Deserialize)]
#[expect(dead_code, reason = "only the time is of interest")]
struct Raw {
    id: String,
    customer: (u64, u64),
    at: i64,
}

pub async fn run() {
    let db = Database::new();
    db.query("CREATE DATABASE $db").await;
    db.query(&format!(
        "CREATE TABLE $db.rows ENGINE = Memory AS SELECT concat('order-', toString(number)) AS id, number AS cents, \
         if(number % 5 = 0, 'WELCOME', NULL) AS coupon, number / 7 AS weight, generateUUIDv4() AS customer, \
         now64(6, 'UTC') + number AS at FROM numbers({ROWS})"
    ))
    .await;
    println!("The time of `fetch_all` / the official client's `Row`, for {ROWS} rows");
    race::<Plain, Plain>(&db, "text and numbers", "id, cents, coupon, weight").await;
    race::<Typed, Raw>(&db, "a `Uuid` and a `DateTime`, which `Row` reads as integers", "id, customer, at").await;
}

async fn race<Ours: DeserializeOwned, Theirs: clickhouse::RowOwned + clickhouse::RowRead>(
    db: &Database,
    what: &str,
    columns: &str,
) {
    let query = || db.client().query(&format!("SELECT {columns} FROM {}.rows", db.name()));
    let [ours, theirs] = medians(7, async |side| match side {
        0 => timed(async { assert_eq!(clickhouse_sink::fetch_all::<Ours>(query()).await.unwrap().len(), ROWS) }).await,
        _ => timed(async { assert_eq!(query().fetch_all::<Theirs>().await.unwrap().len(), ROWS) }).await,
    })
    .await;
    report(what, ours, theirs, Goal::None);
}
