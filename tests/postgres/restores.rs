//! A store that is restarted, restored or erased from, while the tables keep its follower's position.

use clickhouse_sink::Sink;
use test_server::Database;

use crate::account::Account;
use crate::support::{Store, assert_mentions, book, connect, eventually};

fn use_up_transaction_ids(store: &Store, count: usize) {
    store
        .postgres
        .psql(&format!("DO $$ BEGIN FOR n IN 1..{count} LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$"));
}

/// Follows a store, and restores its dump on a server with lower transaction ids.
async fn moved(sink: &Sink<Account>) -> Store {
    let (old, new) = (Store::new(), Store::without_tables());
    use_up_transaction_ids(&old, 1000);
    book(&old.pool, "b", 1, 1).await;
    book(&old.pool, "b", 2, 20).await;
    old.load(sink, 0).await.unwrap();
    new.postgres.psql(&old.postgres.dump());
    book(&new.pool, "a", 1, 300).await;
    book(&new.pool, "b", 3, 4000).await;
    new
}

#[tokio::test]
async fn ids_that_have_gone_back_stop_the_follower_until_the_named_step_is_run() {
    let db = Database::new();
    let sink = connect(&db).await;
    let store = moved(&sink).await;
    let error = store.load(&sink, 0).await.unwrap_err().to_string();
    assert_mentions(&error, &["the transaction ids have gone back"]);
    store.postgres.psql(error.split_once('\n').unwrap().1);
    store.load(&sink, 0).await.unwrap();
    store.assert_copied(&db, &sink).await;
}

#[tokio::test]
async fn no_event_is_skipped_if_the_new_ids_have_passed_the_old_ones_meanwhile() {
    let db = Database::new();
    let sink = connect(&db).await;
    let store = moved(&sink).await;
    use_up_transaction_ids(&store, 2000);
    store.load(&sink, 0).await.unwrap();
    store.assert_copied(&db, &sink).await;
}

#[tokio::test]
async fn a_backup_that_lacks_events_needs_a_rebuild() {
    let (store, db) = (Store::new(), Database::new());
    let sink = connect(&db).await;
    book(&store.pool, "a", 1, 1).await;
    let backup = store.postgres.dump();
    book(&store.pool, "a", 2, 20).await;
    store.load(&sink, 0).await.unwrap();

    store.postgres.psql("DELETE FROM events WHERE seq = 2");
    assert_mentions(store.load(&sink, 0).await.unwrap_err(), &["raise `FollowOptions::generation`"]);
    store.postgres.psql(&backup);
    assert_mentions(store.load(&sink, 0).await.unwrap_err(), &["raise `FollowOptions::generation`"]);
    book(&store.pool, "a", 2, 300).await;
    assert_mentions(store.load(&sink, 0).await.unwrap_err(), &["raise `FollowOptions::generation`"]);
    store.load(&sink, 1).await.unwrap();
    store.assert_copied(&db, &sink).await;
}

#[tokio::test]
async fn a_restart_a_vacuum_and_an_erasure_are_no_restore() {
    let (store, db) = (Store::new(), Database::new());
    let sink = connect(&db).await;
    let follower = store.follow(&sink, 0);
    for (stream, version) in [("kept", 1), ("erased", 1), ("erased", 2)] {
        book(&store.pool, stream, version, 5).await;
    }
    follower.caught_up().await.unwrap();
    follower.shutdown().await.unwrap();

    store.postgres.psql("DELETE FROM events WHERE stream = 'erased'; VACUUM (FULL, FREEZE) events");
    sink.erase("acme", "erased").await.unwrap();
    let follower = store.follow(&sink, 0);
    follower.caught_up().await.unwrap();
    store.postgres.restart();
    eventually("the pool is back", async || store.pool.acquire().await.is_ok()).await;
    follower.caught_up().await.unwrap();
    // The id begins again, and must not get its erased state.
    for version in [1, 2, 3] {
        book(&store.pool, "erased", version, 100).await;
    }
    follower.caught_up().await.unwrap();
    store.assert_copied(&db, &sink).await;
    assert_eq!(sink.stats().commits, 6 + 1, "the position has named the erased stream, so one batch was read again");
}

#[tokio::test]
async fn a_late_event_of_an_erased_stream_does_not_bring_its_state_back() {
    let (store, db) = (Store::new(), Database::new());
    let sink = connect(&db).await;
    let follower = store.follow(&sink, 0);
    for stream in ["erased", "kept"] {
        book(&store.pool, stream, 1, 5).await;
    }
    follower.caught_up().await.unwrap();
    store.postgres.psql("DELETE FROM events WHERE stream = 'erased'");
    sink.erase("acme", "erased").await.unwrap();
    book(&store.pool, "erased", 2, 100).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &["lacks version 1"]);
    assert_eq!(db.query("SELECT aggregate_id FROM $db.bank_account_state_flat").await, "kept");
}
