//! A `GROUP BY` over three flat columns of a million states.

use clickhouse_sink::{Sink, SinkOptions};
use test_server::Database;

use crate::measure::{Goal, medians, report, timed};
use crate::orders::Change;
use crate::views::make_rows_old;

const STATES: u64 = 1_000_000;
const TABLES: [&str; 3] = ["shop_plain_state", "shop_stored_state", "by_hand"];
const PLAIN: (&str, &str) = ("shop_plain_state_flat", "");
const STORED: (&str, &str) = ("shop_stored_state_flat", "");

pub async fn run() {
    let db = Database::new();
    let options = SinkOptions::new(db.name()).history(false);
    let changes = Change::many(STATES);
    let plain = Sink::connect(db.client(), options.clone()).await.unwrap();
    let stored = Sink::connect(db.client(), options).await.unwrap();
    db.query(
        "CREATE TABLE $db.by_hand ENGINE = ReplacingMergeTree(version) ORDER BY (tenant_id, aggregate_id) \
         EMPTY AS SELECT * FROM $db.shop_stored_state_flat",
    )
    .await;
    for table in TABLES {
        db.query(&format!("SYSTEM STOP MERGES $db.{table}")).await;
    }
    for changes in changes.chunks(50_000) {
        plain.write(&Vec::from_iter(changes.iter().map(Change::commit))).await.unwrap();
        stored.write(&Vec::from_iter(changes.iter().map(Change::stored_commit))).await.unwrap();
    }
    db.query("INSERT INTO $db.by_hand SELECT * FROM $db.shop_stored_state_flat").await;

    let size = db.query("SELECT round(avg(length(state))) FROM $db.shop_plain_state").await;
    println!("Queries on ClickHouse {}: {STATES} states of {size} bytes", db.query("SELECT version()").await);
    let [parsed, columns] = race(&db, 5, [PLAIN, STORED]).await;
    report("without `stored` / with it, on 20 unmerged parts", parsed, columns, Goal::None);

    for table in TABLES {
        db.query(&format!("SYSTEM START MERGES $db.{table}")).await;
        db.query(&format!("OPTIMIZE TABLE $db.{table} FINAL")).await;
    }
    let [parsed, columns] = race(&db, 9, [PLAIN, STORED]).await;
    report("without `stored` / with it, merged", parsed, columns, Goal::AtLeast(30.0));

    let tuned = ("by_hand FINAL", "SETTINGS do_not_merge_across_partitions_select_final = 1");
    let [columns, by_hand, tuned] = race(&db, 201, [STORED, ("by_hand FINAL", ""), tuned]).await;
    report("`stored` / a hand-written table", columns, by_hand.min(tuned), Goal::AtMost(1.2));

    // Only the table with `stored`, as old rows would make the other side slower.
    make_rows_old(&db, "shop_stored_state").await;
    let [parsed, columns] = race(&db, 9, [PLAIN, STORED]).await;
    report("without `stored` / with it, on rows of an earlier definition", parsed, columns, Goal::AtLeast(30.0));
}

/// Times the query on each source, with its settings; all must give one answer.
async fn race<const N: usize>(db: &Database, rounds: usize, sources: [(&str, &str); N]) -> [std::time::Duration; N] {
    let sql = sources.map(|(source, settings)| {
        format!("SELECT status, country, sum(total_cents) FROM $db.{source} GROUP BY ALL ORDER BY ALL {settings}")
    });
    let answer = db.query(&sql[0]).await;
    assert_eq!(answer.lines().count(), 40);
    medians(rounds, async |side| timed(async { assert_eq!(db.query(&sql[side]).await, answer) }).await).await
}
