//! `EventTable::migrate`, beside an application.

use std::time::Duration;

use clickhouse_sink::postgres::sqlx::Executor;
use clickhouse_sink::testing::assert_source;
use tokio::time::sleep;

use crate::account::Account;
use crate::support::{Store, assert_mentions, book, eventually};

async fn count(store: &Store) -> usize {
    assert_source(store.table().source::<Account>()).await.len()
}

#[tokio::test]
async fn it_gives_up_on_a_lock_and_can_be_run_again() {
    let store = Store::unmigrated();
    let mut open = store.pool.begin().await.unwrap();
    book(&mut *open, "slow", 1, 1).await;
    let (table, mut version) = (store.table(), 0);
    // Without its time-out, the migration and each later insert would wait for the open transaction.
    let application = async {
        loop {
            version += 1;
            book(&store.pool, "busy", version, 1).await;
            sleep(Duration::from_millis(100)).await;
        }
    };
    let error =
        tokio::select! { outcome = table.migrate() => outcome.unwrap_err(), () = application => unreachable!() };
    assert!(error.is_transient() && version > 5, "{error} after {version} inserts");
    assert_mentions(error, &["keeps a lock", "call `migrate` again"]);

    open.commit().await.unwrap();
    table.migrate().await.unwrap();
    let mut open = store.pool.begin().await.unwrap();
    open.execute("LOCK TABLE events IN SHARE MODE").await.unwrap();
    table.migrate().await.unwrap();
    assert_eq!(count(&store).await.to_string(), store.postgres.psql("SELECT count(*) FROM events"));
}

#[tokio::test]
async fn partitions_take_writes_while_their_indexes_are_built_and_a_failed_build_is_mended() {
    let store = Store::unmigrated();
    let run = |sql: &str| store.postgres.psql(sql);
    run("ALTER TABLE events RENAME TO a; CREATE TABLE events (LIKE a INCLUDING ALL) PARTITION BY LIST (stream);
         ALTER TABLE events ATTACH PARTITION a FOR VALUES IN ('a');
         CREATE TABLE rest PARTITION OF events DEFAULT PARTITION BY HASH (stream);
         CREATE TABLE \"all of it\" PARTITION OF rest FOR VALUES WITH (MODULUS 1, REMAINDER 0)");
    book(&store.pool, "a", 1, 1).await;
    // A concurrent build waits for this snapshot, which locks nothing of the table.
    let mut old_snapshot = store.pool.begin().await.unwrap();
    old_snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    let building = "FROM pg_stat_progress_create_index WHERE phase = 'waiting for old snapshots'";
    let beside = async {
        eventually("a build is under way", async || run(&format!("SELECT count(*) {building}")) == "1").await;
        book(&store.pool, "a", 2, 1).await;
        book(&store.pool, "b", 1, 1).await;
        run(&format!("SELECT pg_cancel_backend(pid) {building}"));
    };
    let table = store.table();
    tokio::join!(table.migrate(), beside).0.unwrap_err();

    old_snapshot.commit().await.unwrap();
    table.migrate().await.unwrap();
    let indexes =
        "SELECT count(*), bool_and(indisvalid) FROM pg_index WHERE pg_get_indexdef(indexrelid) LIKE '%sink_xid%'";
    assert_eq!((run(indexes), count(&store).await), ("4\tt".to_owned(), 3));
}

#[tokio::test]
async fn it_refuses_to_halt_a_subscriber() {
    let store = Store::unmigrated();
    store.postgres.psql("CREATE PUBLICATION \"all\" FOR ALL TABLES");
    let error = store.table().migrate().await.unwrap_err().to_string();
    assert_mentions(&error, &["[\"all\"]", "`EventTable::position`", "on each subscriber"]);
    assert_eq!(store.postgres.psql("SELECT count(*) FROM pg_attribute WHERE attname = 'sink_xid'"), "0");
    store.postgres.psql(error.split_once('\n').unwrap().1);
    store.table().migrate().await.unwrap();
    book(&store.pool, "a", 1, 1).await;
    assert_eq!(count(&store).await, 1);
}
