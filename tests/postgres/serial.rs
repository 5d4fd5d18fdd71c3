//! A serial column as the position.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clickhouse_sink::postgres::sqlx::{self, Executor, PgPool};
use clickhouse_sink::{EventLog, EventPage};
use fastrand::Rng;
use test_server::Database;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::{Store, assert_mentions, book, connect, eventually, first_error};

/// Inserts a few streams of one event each, with pauses and savepoints, and ends in any way.
async fn transaction(pool: &PgPool, rng: &mut Rng) -> sqlx::Result<()> {
    let (mut connection, name) = (pool.acquire().await?, rng.u64(..));
    let mut steps = vec!["BEGIN".to_owned()];
    for _ in 0..rng.u8(1..4) {
        let insert = format!("INSERT INTO events (stream, seq, data) VALUES ('{}', 1, '{{}}')", rng.u64(..));
        let end = rng.choice(["RELEASE s", "RELEASE s", "ROLLBACK TO s"]).unwrap();
        steps.push(format!("SAVEPOINT s; {insert}; {end}"));
    }
    let end = if rng.u8(..5) == 0 { "ROLLBACK" } else { "COMMIT" };
    match rng.bool() {
        true => steps.extend([format!("PREPARE TRANSACTION '{name}'"), format!("{end} PREPARED '{name}'")]),
        false => steps.push(end.to_owned()),
    }
    for step in steps {
        connection.execute(step.as_str()).await?;
        sleep(Duration::from_millis(rng.u64(..12))).await;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_that_may_only_select_reads_each_event_once_in_any_order_of_commits() {
    let store = Store::serial();
    store.postgres.psql("CREATE ROLE reader LOGIN; GRANT SELECT ON events TO reader; CREATE TABLE other (n serial)");
    let mut elsewhere = store.pool.begin().await.unwrap();
    elsewhere.execute("INSERT INTO other DEFAULT VALUES").await.unwrap();
    let mut table =
        store.table_in(PgPool::connect_lazy(&store.postgres.url().replace("postgres@", "reader@")).unwrap());

    let mut rng = Rng::with_seed(std::env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let is_over = Arc::new(AtomicBool::new(false));
    let write = |(pool, is_over, mut rng): (PgPool, Arc<AtomicBool>, Rng)| async move {
        while !is_over.load(Ordering::Relaxed) {
            transaction(&pool, &mut rng).await.unwrap();
        }
    };
    let writers = JoinSet::from_iter((0..8).map(|_| write((store.pool.clone(), Arc::clone(&is_over), rng.fork()))));
    let (mut writers, mut position, mut read) = (Some(writers), None::<String>, Vec::new());
    let enough = if std::env::var_os("FULL_LENGTH").is_some() { 10_000 } else { 500 };
    loop {
        match table.read(position.as_deref(), rng.usize(1..20)).await.unwrap() {
            EventPage::More(events, end) | EventPage::Last(events, end) => {
                read.extend(events.into_iter().map(|event| event.aggregate_id));
                position = Some(end);
            }
            EventPage::CaughtUp if writers.is_none() => break,
            page => assert!(matches!(page, EventPage::CaughtUp), "{page:?}"),
        }
        if let Some(writers) = writers.take_if(|_| read.len() >= enough) {
            is_over.store(true, Ordering::Relaxed);
            writers.join_all().await;
        }
    }
    assert_eq!(read.join("\n"), store.postgres.psql("SELECT stream FROM events ORDER BY id"));
}

#[tokio::test]
async fn a_transaction_that_has_drawn_a_value_holds_reading_back_also_once_it_is_prepared() {
    let (store, db) = (Store::serial(), Database::new());
    let sink = connect(&db).await;
    book(&store.pool, "early", 1, 7).await;
    let mut slow = store.pool.acquire().await.unwrap();
    slow.execute("BEGIN").await.unwrap();
    book(&mut *slow, "slow", 1, 1).await;
    book(&store.pool, "quick", 1, 20).await;
    let process: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *slow).await.unwrap();

    let follower = store.follow(&sink, 0);
    let error_has = |text: &str| follower.status().last_error.is_some_and(|error| error.to_string().contains(text));
    eventually("the status names the process", async || error_has(&format!("process {process}"))).await;
    slow.execute("PREPARE TRANSACTION 'slow'").await.unwrap();
    eventually("the status says where to look", async || error_has("pg_prepared_xacts")).await;
    assert_eq!(db.query("SELECT commit_id FROM $db.bank_account_events").await, "acme/early@1");

    store.postgres.psql("COMMIT PREPARED 'slow'");
    follower.caught_up().await.unwrap();
    store.assert_copied(&db, &sink).await;
}

#[tokio::test]
async fn a_gap_is_passed_although_some_writer_is_always_open() {
    let store = Store::serial();
    let (mut table, mut first, mut second) =
        (store.table(), store.pool.begin().await.unwrap(), store.pool.begin().await.unwrap());
    book(&mut *first, "rolled back", 1, 1).await;
    book(&store.pool, "a", 1, 1).await;
    assert!(table.read(None, 1).await.unwrap_err().is_transient());
    book(&mut *second, "slow", 1, 1).await;
    first.rollback().await.unwrap();
    assert!(matches!(table.read(None, 1).await.unwrap(), EventPage::More(events, _) if events.len() == 1));
}

#[tokio::test]
async fn a_position_that_could_skip_events_is_refused() {
    let store = Store::serial();
    let run = |sql: &str| store.postgres.psql(sql);
    book(&store.pool, "a", 1, 5).await;
    let unpositioned = crate::account::accounts(store.pool.clone());
    assert_mentions(first_error(unpositioned).await, &["()`: call `EventTable::position(\"id\")`"]);
    let standby = store.postgres.standby();
    let on_standby = store.table_in(PgPool::connect_lazy(&standby.url()).unwrap());
    assert_mentions(first_error(on_standby).await, &["standby", "primary", "`EventTable::migrate`"]);
    for (column, cause) in [("seq", "no sequence as its default"), ("ID", "is not there")] {
        assert_mentions(
            first_error(store.table().position(column)).await,
            &[cause, "[\"id\"]", "`EventTable::migrate`"],
        );
    }

    let mut running = store.table();
    for (change, cause, undo) in [
        ("SEQUENCE events_id_seq CACHE 20", "ALTER SEQUENCE events_id_seq CACHE 1", "SEQUENCE events_id_seq CACHE 1"),
        ("SEQUENCE events_id_seq CYCLE", "cycles", "SEQUENCE events_id_seq NO CYCLE"),
        ("TABLE events ALTER id DROP DEFAULT", "no sequence", "TABLE events ALTER id ADD GENERATED ALWAYS AS IDENTITY"),
    ] {
        running.read(None, 1).await.unwrap();
        run(&format!("ALTER {change}"));
        assert_mentions(running.read(None, 1).await.unwrap_err(), &[cause, "`EventTable::migrate`"]);
        run(&format!("ALTER {undo}"));
    }
    running.read(None, 1).await.unwrap();
    run(
        "CREATE TABLE part () INHERITS (events); CREATE SEQUENCE own; ALTER TABLE part ALTER id SET DEFAULT nextval('own')",
    );
    assert_mentions(first_error(store.table()).await, &["a partition has a default of its own"]);
    run("ALTER TABLE events ADD other int; CREATE SEQUENCE s; ALTER TABLE events ALTER other SET DEFAULT nextval('s')");
    assert_mentions(first_error(store.table().position("other")).await, &["NULL in some rows"]);
}

#[tokio::test]
async fn a_follower_changes_from_one_kind_of_position_to_the_other() {
    let (mut store, db) = (Store::serial(), Database::new());
    let sink = connect(&db).await;
    for (version, position) in [(1, Some("id")), (2, None), (3, Some("id"))] {
        store.position = position;
        store.table().migrate().await.unwrap();
        book(&store.pool, "a", version, 5).await;
        book(&store.pool, &version.to_string(), 1, 5).await;
        store.load(&sink, 0).await.unwrap();
        store.assert_copied(&db, &sink).await;
    }
}
