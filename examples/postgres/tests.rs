//! The example's source, and `cqrs-es` on its own store, against a real PostgreSQL.

#[expect(dead_code, reason = "its `main`")]
#[path = "../cqrs.rs"]
mod bank;
mod store;

use std::time::Duration;

use clickhouse_sink::cqrs::SinkQuery;
use clickhouse_sink::{ErrorKind, FollowOptions, Sink, SinkOptions};
use cqrs_es::CqrsFramework;
use cqrs_es::persist::PersistedEventStore;
use postgres_es::PostgresEventRepository;
use test_server::Database;
use tokio::time::timeout;

use crate::store::{Booked, Store, append};

async fn balances(db: &Database) -> String {
    let sql = "SELECT aggregate_id, balance_cents FROM $db.bank_account_state_flat ORDER BY 1";
    db.query(sql).await.replace('\t', "=").replace('\n', " ")
}

#[tokio::test]
async fn no_event_is_lost_when_transactions_commit_out_of_the_order_of_their_numbers() {
    let db = Database::new();
    let pool = store::connect(db.name()).await.unwrap();
    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let follower = sink.follow(Store(pool.clone()), FollowOptions::new("accounts")).unwrap();
    follower.caught_up().await.unwrap();

    // The slow transaction gets the event numbers 1 and 3. The transactions that commit at once get 2 and 4.
    let mut slow = pool.begin().await.unwrap();
    append(&mut *slow, "slow", 1, Booked { cents: 1 }).await.unwrap();
    append(&pool, "quick", 1, Booked { cents: 20 }).await.unwrap();
    append(&mut *slow, "slow", 2, Booked { cents: 300 }).await.unwrap();
    append(&pool, "quick", 2, Booked { cents: 4000 }).await.unwrap();
    timeout(Duration::from_secs(1), follower.caught_up()).await.unwrap_err();
    assert_eq!(follower.status().position, None);

    slow.commit().await.unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!(balances(&db).await, "quick=4020 slow=301");
    assert_eq!(db.query("SELECT count() FROM $db.bank_account_events").await, "4");

    let broken = "INSERT INTO account_events (account, version, payload) VALUES ('broken', 1, '[]')";
    sqlx::query(broken).execute(&pool).await.unwrap();
    assert_eq!(follower.caught_up().await.unwrap_err().kind(), ErrorKind::EventStore);
}

#[tokio::test]
async fn cqrs_es_on_its_own_store_is_swept_and_then_followed() {
    let db = Database::new();
    let pool = store::connect(db.name()).await.unwrap();
    let table = "CREATE TABLE events (aggregate_type text, aggregate_id text, sequence bigint, event_type text, \
                 event_version text, payload json, metadata json, PRIMARY KEY (aggregate_type, aggregate_id, sequence))";
    sqlx::query(table).execute(&pool).await.unwrap();
    let repository = || PostgresEventRepository::new(pool.clone());
    let store = || PersistedEventStore::<_, bank::Account>::new_event_store(repository());

    let crashed = CqrsFramework::new(store(), Vec::new(), ());
    crashed.execute_with_metadata("swept", 1, bank::metadata().unwrap()).await.unwrap();

    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let query = SinkQuery::new(sink, store(), bank::commit_time, |id, error| panic!("{id}: {error}"));
    let background = query.clone().in_background(repository(), Vec::new());
    let application = CqrsFramework::new(store(), vec![Box::new(background.clone())], ());
    background.caught_up().await.unwrap();
    for cents in [20, 300] {
        application.execute_with_metadata("noted", cents, bank::metadata().unwrap()).await.unwrap();
    }
    background.caught_up().await.unwrap();
    assert_eq!(balances(&db).await, "noted=320 swept=1");

    // This store's streaming task panics, and its stream then ends as if it were complete.
    pool.close().await;
    assert_eq!(query.catch_up_all(&repository(), &[]).await.unwrap_err().kind(), ErrorKind::EventStore);
}
