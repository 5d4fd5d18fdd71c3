//! `cqrs-es` on its own store.

#[expect(dead_code, reason = "its `main`")]
#[path = "../../examples/cqrs.rs"]
mod bank;

use clickhouse_sink::cqrs::{self, SinkQuery};
use clickhouse_sink::postgres::EventTable;
use clickhouse_sink::{ErrorKind, FollowOptions, Sink, SinkOptions, Source};
use cqrs_es::persist::{EventUpcaster, PersistedEventStore, SemanticVersionEventUpcaster};
use cqrs_es::{CqrsFramework, EventStore};
use postgres_es::PostgresEventRepository;
use test_server::Database;

use crate::support::{Store, assert_mentions};

const TABLE: &str = "
    CREATE TABLE events (
        aggregate_type text NOT NULL, aggregate_id text NOT NULL, sequence bigint CHECK (sequence >= 0) NOT NULL,
        event_type text NOT NULL, event_version text NOT NULL, payload json NOT NULL, metadata json NOT NULL,
        PRIMARY KEY (aggregate_type, aggregate_id, sequence))";

async fn balances(db: &Database) -> String {
    let sql = "SELECT aggregate_id, balance_cents FROM $db.bank_account_state_flat ORDER BY 1";
    db.query(sql).await.replace('\t', "=").replace('\n', " ")
}

fn events(store: &Store) -> PersistedEventStore<PostgresEventRepository, bank::Account> {
    PersistedEventStore::new_event_store(PostgresEventRepository::new(store.pool.clone()))
}

fn upcasters() -> Vec<Box<dyn EventUpcaster>> {
    let to_cents = |old: serde_json::Value| serde_json::json!({ "cents": old["euros"].as_i64().unwrap() * 100 });
    vec![Box::new(SemanticVersionEventUpcaster::new("Booked", "1.0", Box::new(to_cents)))]
}

#[tokio::test]
async fn a_follower_needs_no_second_apply_and_takes_over_from_a_query() {
    let (store, db) = (Store::without_tables(), Database::new());
    store.postgres.psql(TABLE);
    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let query = SinkQuery::new(sink.clone(), events(&store), bank::commit_time, |id, error| panic!("{id}: {error}"));
    let application = CqrsFramework::new(events(&store), vec![Box::new(query)], ());
    application.execute_with_metadata("a", 1, bank::metadata().unwrap()).await.unwrap();

    let all = EventTable::new(store.pool.clone(), "events").time_in_metadata("millis");
    let table = all.clone().only("aggregate_type", "account");
    store.postgres.psql(&(table.migration() + &all.migration()));
    application.execute_with_metadata("a", 20, bank::metadata().unwrap()).await.unwrap();
    let found = sink.verify(cqrs::source(all.clone(), upcasters())).await.unwrap();
    assert_eq!((found.is_intact(), found.commits()), (true, 2), "{found}");

    store.postgres.psql(
        r#"INSERT INTO events VALUES ('account', 'old', 1, 'Booked', '0.9', '{"euros": 3}', '{"millis": "1767225600000"}'),
                                     ('customer', 'a', 1, 'Named', '1.0', '{"cents": 9}', '{}')"#,
    );
    let application = CqrsFramework::new(events(&store), Vec::new(), ());
    application.execute_with_metadata("a", 4000, bank::metadata().unwrap()).await.unwrap();
    let follower = sink.follow(cqrs::source(table, upcasters()), FollowOptions::new("accounts")).unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!(balances(&db).await, "a=4021 old=300");
    let error = cqrs::source::<bank::Account, _>(all, Vec::new()).read(None).await.unwrap_err();
    assert_mentions(error, &["several kinds of aggregate", "`EventTable::only(\"aggregate_type\", ..)`"]);
}

#[tokio::test]
async fn a_query_in_the_background_sweeps_the_store_and_then_follows_commands() {
    let (store, db) = (Store::without_tables(), Database::new());
    store.postgres.psql(TABLE);
    let repository = || PostgresEventRepository::new(store.pool.clone());
    let crashed = CqrsFramework::new(events(&store), Vec::new(), ());
    crashed.execute_with_metadata("swept", 1, bank::metadata().unwrap()).await.unwrap();

    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let query = SinkQuery::new(sink, events(&store), bank::commit_time, |id, error| panic!("{id}: {error}"));
    let background = query.clone().in_background(repository(), Vec::new());
    let application = CqrsFramework::new(events(&store), vec![Box::new(background.clone())], ());
    background.caught_up().await.unwrap();
    for cents in [20, 300] {
        application.execute_with_metadata("noted", cents, bank::metadata().unwrap()).await.unwrap();
    }
    background.caught_up().await.unwrap();
    assert_eq!(balances(&db).await, "noted=320 swept=1");

    // This store's streaming task panics, and its stream then ends as if it were complete.
    store.pool.close().await;
    assert_eq!(query.catch_up_all(&repository(), &[]).await.unwrap_err().kind(), ErrorKind::EventStore);
}

/// The command has applied its events to the aggregate, and the store applies them again to make the snapshot.
#[tokio::test]
async fn a_snapshot_store_counts_events_twice_and_the_view_does_not() {
    let (store, db) = (Store::without_tables(), Database::new());
    store.postgres.psql(TABLE);
    store.postgres.psql(
        "CREATE TABLE snapshots (aggregate_type text, aggregate_id text, last_sequence bigint, current_snapshot bigint,
                                 payload json, PRIMARY KEY (aggregate_type, aggregate_id))",
    );
    let with_snapshots = || {
        PersistedEventStore::<_, bank::Account>::new_snapshot_store(PostgresEventRepository::new(store.pool.clone()), 2)
    };
    let application = CqrsFramework::new(with_snapshots(), Vec::new(), ());
    for _ in 0..4 {
        application.execute("a", 100).await.unwrap();
    }
    let held = with_snapshots().load_aggregate("a").await.unwrap().aggregate;
    assert_eq!(serde_json::to_string(&held).unwrap(), r#"{"balance_cents":600}"#);

    store.postgres.psql("ALTER TABLE events ADD COLUMN created_at timestamptz NOT NULL DEFAULT now()");
    let table = EventTable::new(store.pool.clone(), "events").only("aggregate_type", "account").time("created_at");
    table.migrate().await.unwrap();
    let sink = Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let follower = sink.follow(cqrs::source::<bank::Account, _>(table, Vec::new()), FollowOptions::new("accounts"));
    follower.unwrap().caught_up().await.unwrap();
    assert_eq!(balances(&db).await, "a=400");
}
