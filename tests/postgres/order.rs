//! Transactions that commit in any order.

use std::time::Duration;

use clickhouse_sink::postgres::sqlx;
use test_server::Database;
use tokio::time::timeout;

use crate::support::{Store, assert_mentions, book, connect, eventually};

#[tokio::test]
async fn an_open_transaction_holds_reading_back_and_is_named() {
    let (store, db) = (Store::new(), Database::new());
    let sink = connect(&db).await;
    book(&store.pool, "early", 0, 7).await;
    // The slow transaction has the lower id, so its version 2 sorts before version 1.
    let mut slow = store.pool.begin().await.unwrap();
    book(&mut *slow, "slow", 1, 1).await;
    book(&store.pool, "quick", 1, 20).await;
    book(&mut *slow, "quick", 2, 300).await;
    let process: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *slow).await.unwrap();

    let follower = store.follow(&sink, 0);
    tokio::select! {
        outcome = follower.caught_up() => panic!("`caught_up` returned {outcome:?}"),
        () = eventually("the status says so", async || follower.status().last_error.is_some()) => {}
    }
    assert_mentions(follower.status().last_error.unwrap(), &["holds reading back", &format!("process {process}")]);
    assert_eq!(db.query("SELECT commit_id FROM $db.bank_account_events").await, "acme/early@0");

    slow.commit().await.unwrap();
    follower.caught_up().await.unwrap();
    assert!(follower.status().last_error.is_none());
    store.assert_copied(&db, &sink).await;
}

#[tokio::test]
async fn a_version_is_missing_only_once_no_transaction_can_add_it() {
    let (store, db) = (Store::new(), Database::new());
    let sink = connect(&db).await;
    let (mut second, mut first) = (store.pool.begin().await.unwrap(), store.pool.begin().await.unwrap());
    book(&mut *second, "a", 2, 20).await;
    book(&mut *first, "a", 1, 1).await;
    second.commit().await.unwrap();
    let follower = store.follow(&sink, 0);
    timeout(Duration::from_secs(1), follower.caught_up()).await.unwrap_err();
    first.commit().await.unwrap();
    follower.caught_up().await.unwrap();

    book(&store.pool, "a", 4, 4000).await;
    assert_mentions(follower.caught_up().await.unwrap_err(), &["version 4 of \"a\"", "lacks version 3"]);
    book(&store.pool, "a", 3, 300).await;
    store.load(&sink, 0).await.unwrap();
    store.assert_copied(&db, &sink).await;
}
