//! A store that is restarted, restored or erased from, while the tables keep its follower's position.

use clickhouse_sink::postgres::EventTable;
use clickhouse_sink::postgres::sqlx::PgPool;
use clickhouse_sink::{EventLog, EventPage, FollowOptions, Sink, Source};
use test_server::{Database, Postgres};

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
    for (stream, version) in [("kept", 1), ("erased", 1), ("erased", 2)] {
        book(&store.pool, stream, version, 5).await;
    }
    let follower = store.follow(&sink, 0);
    follower.caught_up().await.unwrap();
    follower.shutdown().await.unwrap();

    store.postgres.psql("DELETE FROM events WHERE stream = 'erased'; VACUUM (FULL, FREEZE) events");
    sink.erase("acme", "erased").await.unwrap();
    let follower = store.follow(&sink, 0);
    follower.caught_up().await.unwrap();
    store.postgres.restart();
    store.reconnect().await;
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
async fn events_that_get_the_serial_values_of_a_deleted_stream_are_read() {
    for new_events in [1, 3] {
        let (store, db) = (Store::serial(), Database::new());
        let sink = connect(&db).await;
        for (stream, version) in [("kept", 1), ("deleted", 1), ("deleted", 2)] {
            book(&store.pool, stream, version, 5).await;
        }
        let mut source = store.table().source::<Account>();
        let position = source.read(None).await.unwrap().position().unwrap().to_owned();
        store.postgres.psql("DELETE FROM events WHERE stream = 'deleted'; SELECT setval('events_id_seq', 1)");
        for stream in 0..new_events {
            book(&store.pool, &stream.to_string(), 1, 7).await;
        }
        sink.write(source.read(Some(&position)).await.unwrap().commits()).await.unwrap();
        store.assert_copied(&db, &sink).await;
    }
}

#[tokio::test]
async fn refold_refuses_an_id_that_the_store_spells_in_another_way() {
    let (store, db, id) = (Store::new(), Database::new(), "0a0b0c0d-0000-4000-8000-00000000000e");
    book(&store.pool, id, 1, 5).await;
    store.postgres.psql("ALTER TABLE events ALTER stream TYPE uuid USING stream::uuid");
    let refold = connect(&db).await.refold(store.table().source(), [("acme", id.to_uppercase())]).await;
    assert_mentions(refold.unwrap_err(), &[id]);
}

#[tokio::test]
async fn refold_finds_a_stream_by_the_tenant_that_the_fold_gives() {
    let (store, db) = (Store::serial(), Database::new());
    book(&store.pool, "a", 1, 5).await;
    let table = EventTable::new(store.pool.clone(), "events").position("id").aggregate_id("stream").version("seq");
    let source = table.time("created_at").payload("data").source().decorate(|commit, _| commit.tenant_id("acme"));
    let sink = connect(&db).await;
    sink.refold(source, [("acme", "a")]).await.unwrap();
    store.assert_copied(&db, &sink).await;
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

const REBUILD: &[&str] = &["raise `FollowOptions::generation`"];

#[tokio::test]
async fn a_stream_that_was_deleted_before_a_restart_or_a_vacuum_is_no_loss() {
    for (store, db, sink) in Store::each_kind().await {
        for (version, change) in [(1, "a restart"), (2, "VACUUM FULL events")] {
            book(&store.pool, "kept", version, 5).await;
            book(&store.pool, change, 1, 5).await;
            store.load(&sink, 0).await.unwrap();
            store.postgres.psql("DELETE FROM events WHERE stream != 'kept'");
            if version == 1 {
                store.postgres.restart()
            } else {
                _ = store.postgres.psql(change)
            }
            store.reconnect().await;
            store.load(&sink, 0).await.unwrap();
            sink.erase("acme", change).await.unwrap();
        }
        store.assert_copied(&db, &sink).await;
    }
}

#[tokio::test]
async fn a_truncated_table_needs_a_rebuild() {
    for (store, db, sink) in Store::each_kind().await {
        for (generation, streams) in [["a", "b"], ["a", "b"], ["a", "c"]].into_iter().enumerate() {
            store.postgres.psql("TRUNCATE events RESTART IDENTITY");
            for stream in streams {
                book(&store.pool, stream, 1, generation as i64).await;
            }
            if let Some(earlier) = (generation as u32).checked_sub(1) {
                assert_mentions(store.load(&sink, earlier).await.unwrap_err(), REBUILD);
            }
            store.load(&sink, generation as u32).await.unwrap();
        }
        store.assert_copied(&db, &sink).await;
    }
}

#[tokio::test]
async fn commits_that_a_crash_of_one_process_has_lost_need_a_rebuild() {
    for (store, db, sink) in Store::each_kind().await {
        book(&store.pool, "kept", 1, 5).await;
        let lost = async {
            let insert =
                "INSERT INTO events (stream, seq, data) SELECT 'lost', generate_series(1, 3), '{\"cents\": 1}'";
            store.postgres.psql(&format!("SET synchronous_commit = off; {insert}"));
            store.load(&sink, 0).await.unwrap();
        };
        store.postgres.crash_after(lost).await;
        store.reconnect().await;
        for version in [1, 2] {
            book(&store.pool, "new", version, 20).await;
        }
        assert_eq!(store.postgres.psql("SELECT count(*) FROM events"), "3");
        assert_mentions(store.load(&sink, 0).await.unwrap_err(), REBUILD);
        store.load(&sink, 1).await.unwrap();
        store.assert_copied(&db, &sink).await;
    }
}

#[tokio::test]
async fn a_partition_that_was_loaded_first_is_read_and_a_new_empty_one_costs_nothing() {
    for (store, db, sink) in Store::each_kind().await {
        let (run, follower) = (|sql: &str| store.postgres.psql(sql), async || store.load(&sink, 0).await.unwrap());
        run("ALTER TABLE events RENAME TO late;
             CREATE TABLE events (LIKE late INCLUDING ALL) PARTITION BY LIST (stream);
             CREATE TABLE a PARTITION OF events FOR VALUES IN ('a');
             INSERT INTO late (stream, seq, data) VALUES ('late', 1, '{\"cents\": 1}')");
        book(&store.pool, "a", 1, 20).await;
        follower().await;
        run("CREATE TABLE b PARTITION OF events FOR VALUES IN ('b')");
        book(&store.pool, "b", 1, 300).await;
        follower().await;
        assert_eq!(sink.stats().commits, 2);

        let running = store.follow(&sink, 0);
        running.caught_up().await.unwrap();
        run("ALTER TABLE events ATTACH PARTITION late FOR VALUES IN ('late')");
        running.caught_up().await.unwrap();
        store.assert_copied(&db, &sink).await;
        run("TRUNCATE b");
        assert_mentions(running.caught_up().await.unwrap_err(), REBUILD);
    }
}

#[tokio::test]
async fn a_standby_that_lags_behind_the_position_is_waited_for() {
    let (store, db) = (Store::new(), Database::new());
    let (sink, standby) = (connect(&db).await, store.postgres.standby());
    standby.psql("SELECT pg_wal_replay_pause()");
    book(&store.pool, "a", 1, 1).await;
    store.load(&sink, 0).await.unwrap();

    let on_standby = store.table_in(PgPool::connect_lazy(&standby.url()).unwrap());
    let follower = sink.follow(on_standby.source(), FollowOptions::new("accounts")).unwrap();
    eventually("the status says so", async || follower.status().last_error.is_some()).await;
    assert_mentions(follower.status().last_error.unwrap(), &["standby has not come as far"]);
    book(&store.pool, "a", 2, 20).await;
    standby.psql("SELECT pg_wal_replay_resume()");
    follower.reached("acme", "a", 2).await.unwrap();
    store.assert_copied(&db, &sink).await;
}

#[tokio::test]
async fn after_a_clean_stop_a_stream_is_erased_if_the_log_is_whole_and_lost_if_not() {
    let (store, db) = (Store::new(), Database::new());
    let sink = connect(&db).await;
    store.postgres.psql("CREATE ROLE reader LOGIN; GRANT SELECT ON events TO reader");
    book(&store.pool, "kept", 1, 5).await;
    let backup = store.postgres.cold_copy();
    store.postgres.restart();
    store.reconnect().await;
    book(&store.pool, "gone", 1, 5).await;
    store.load(&sink, 0).await.unwrap();
    let position = db.query("SELECT position FROM $db.bank_account_followers FINAL").await;
    let read = async |postgres: &Postgres| {
        let pool = PgPool::connect_lazy(&postgres.url().replace("postgres@", "reader@")).unwrap();
        store.table_in(pool).read(Some(&position), 10).await.unwrap()
    };

    backup.psql("CREATE TABLE busy AS SELECT generate_series(1, 50000); DROP TABLE busy; SELECT txid_current()");
    assert!(matches!(read(&backup).await, EventPage::UnknownPosition));
    store.postgres.psql("DELETE FROM events WHERE stream = 'gone'");
    assert!(matches!(read(&store.postgres.cold_copy()).await, EventPage::Last(events, _) if events.len() == 1));
}
