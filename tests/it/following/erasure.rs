//! `erase` and `erase_tenant`.

use test_server::Database;

use crate::support::*;

/// The aggregates that have a row on disk in any table.
async fn on_disk(db: &Database) -> String {
    let of = |table| format!("SELECT tenant_id || '/' || aggregate_id AS id FROM $db.sales_order_{table}");
    let all = ["state_events", "state", "events"].map(of).join(" UNION ALL ");
    db.query(&format!("SELECT DISTINCT id FROM ({all}) ORDER BY id SETTINGS apply_deleted_mask = 0"))
        .await
        .replace('\n', " ")
}

#[tokio::test]
async fn no_row_is_left_or_comes_back_until_it_is_written_again() {
    let db = Database::new();
    let (sink, other) = (connect::<Order>(&db).await, connect(&db).await);
    let keys = [("it's", "a'"), ("it's", "b"), ("other", "a'")];
    let versions = |(tenant, id)| {
        [1, 2].map(|version| commit_at(id, version, time() + 40 * DAY * version as u32).tenant_id(tenant))
    };
    let commits = keys.map(versions).concat();
    other.write(&commits).await.unwrap();
    db.query("DELETE FROM $db.sales_order_events WHERE aggregate_id = 'a''' AND tenant_id = 'it''s'").await;

    sink.erase("it's", "a'").await.unwrap();
    sink.catch_up().await.unwrap();
    assert_eq!(on_disk(&db).await, "it's/b other/a'");
    sink.erase_tenant("it's").await.unwrap();
    assert_eq!(on_disk(&db).await, "other/a'");
    assert_eq!(sink.drift().await.unwrap().differences(), []);

    // Only the two commits that were not erased are now stored twice. A merge would hide any further duplicate.
    stop_merges(&db).await;
    other.write(&commits).await.unwrap();
    assert_eq!(final_counts(&db).await, [6, 3, 12]);
    let [history, _, events] = counts(&db).await;
    assert_eq!([history, events], [8, 16]);
}

#[tokio::test]
async fn a_history_that_was_turned_off_is_erased_too() {
    let db = Database::new();
    connect(&db).await.write(&commits(0..2)).await.unwrap();
    connect_with::<Order>(&db, options(&db).history(false)).await.erase("", "order-0").await.unwrap();
    assert_eq!(on_disk(&db).await, "/order-1");
}
