//! PgBouncer in transaction mode, and a pool of the table's own.

use clickhouse_sink::FollowOptions;
use clickhouse_sink::postgres::EventTable;
use clickhouse_sink::postgres::sqlx::PgPool;

use crate::support::{Store, assert_mentions, book, connect, first_error};

#[tokio::test]
async fn a_table_is_migrated_and_followed_through_a_pooler() {
    for store in [Store::unmigrated(), Store::serial()] {
        let (pooler, db) = (store.postgres.pooler(), test_server::Database::new());
        let table = EventTable::connect(&pooler.url(), "events").await.unwrap();
        let table = table.tenant("org").aggregate_id("stream").version("seq").time("created_at").payload("data");
        let table = store.position.into_iter().fold(table.only("kind", "account"), EventTable::position);
        book(&store.pool, "a", 1, 1).await;
        table.migrate().await.unwrap();
        let sink = connect(&db).await;
        let follower = sink.follow(table.source().cache_bytes(0), FollowOptions::new("accounts")).unwrap();
        for version in 2..5 {
            book(&store.pool, "a", version, 20).await;
            let (_, found) = tokio::try_join!(follower.caught_up(), sink.verify(table.source())).unwrap();
            assert!(found.is_intact(), "{found}");
        }
        store.assert_copied(&db, &sink).await;
        assert_eq!(follower.status().failures, 0);

        let with_defaults = store.table_in(PgPool::connect_lazy(&pooler.url()).unwrap());
        assert_mentions(first_error(with_defaults).await, &["`EventTable::connect`", "extra_float_digits(None)"]);
    }
}

#[tokio::test]
async fn connecting_fails_at_once_and_shows_no_password() {
    let store = Store::without_tables();
    let url = store.postgres.url().replace("postgres@", "nobody:hunter2@");
    for (url, cause) in [(url.clone(), "nobody"), (url.replace("127.0.0.1:", "127.0.0.1:x"), "invalid port")] {
        let error = EventTable::connect(&url, "events").await.unwrap_err();
        assert!(error.to_string().contains(cause) && !format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}
