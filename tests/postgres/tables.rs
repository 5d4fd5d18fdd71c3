//! Tables as applications have them, and tables that cannot be followed.

use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::postgres::EventTable;
use clickhouse_sink::postgres::sqlx::{self, PgPool};
use clickhouse_sink::testing::assert_source;
use clickhouse_sink::{Commit, EventLog, EventPage, EventRange, RecordedEvent, Source};
use test_server::Database;

use crate::account::Account;
use crate::support::{Store, assert_mentions, book, connect, first_error};

const UUID: &str = "('00000000-0000-0000-0000-00000000000' || id)::uuid";
const TIME: &str = "'2026-01-01 01:00:00.123999+01'";

/// Inserts fifty versions of three aggregates before the migration, and fifty after it. `values` may use `id`,
/// `version` and `payload`. Returns the last commit.
async fn follow(store: &Store, table: EventTable, name: &str, values: &str) -> Commit<Account> {
    let insert = |versions| {
        let payload = "jsonb_build_object('cents', version) payload";
        let rows = format!("generate_series(1, 3) id, generate_series({versions}) version, {payload}");
        store.postgres.psql(&format!("INSERT INTO {name} SELECT {values} FROM {rows}"))
    };
    let files = || store.postgres.psql("SELECT sum(relfilenode::int8) FROM pg_class WHERE relkind = 'r'");
    insert("1, 50");
    let before = files();
    sqlx::raw_sql(&table.migration()).execute(&store.pool).await.unwrap();
    store.postgres.psql(&table.migration());
    assert_eq!(files(), before, "the migration has rewritten {name}");
    insert("51, 100");

    let mut commits = assert_source(table.source::<Account>().with_metadata().cache_bytes(300)).await;
    for commit in &commits {
        let last = commit.version();
        let [cents, weighted] = [1, 2].map(|power| (1..=last).map(|version| version.pow(power)).sum::<u64>());
        assert_eq!(commit.state_json(), format!(r#"{{"cents":{cents},"weighted":{weighted},"bookings":{last}}}"#));
        assert_eq!(commit.commit_time(), UNIX_EPOCH + Duration::from_millis(1_767_225_600_123), "{name}");
    }
    assert_eq!(commits.len(), 300, "{name}");
    commits.pop().unwrap()
}

#[tokio::test]
async fn each_type_of_id_payload_and_time_is_read() {
    let store = Store::without_tables();
    for (id_type, id, last_id, payload_type, payload, time_type, time) in [
        ("text", "'a,\"' || id", "a,\"3", "json", "payload::json", "timestamptz", TIME),
        ("uuid", UUID, "00000000-0000-0000-0000-000000000003", "jsonb", "payload", "int8", "1767225600123"),
        ("int8", "id * 5", "15", "text", "payload", "timestamp", "'2026-01-01 00:00:00.123'"),
        ("char(3)", "'a' || id", "a3", "bytea", "payload::text::bytea", "text", "'2026-01-01T00:00:00.123Z'"),
    ] {
        store.postgres.psql(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (org {id_type}, aggregate_id {id_type}, sequence int2, \
             payload {payload_type}, at {time_type}, UNIQUE (org, aggregate_id, sequence))"
        ));
        let table = EventTable::new(store.pool.clone(), "t").tenant("org").time("at");
        let last = follow(&store, table, "t", &format!("{id}, {id}, version, {payload}, {time}")).await;
        assert_eq!(last.commit_id(), format!("{last_id}/{last_id}@100"));
    }
}

#[tokio::test]
async fn the_tables_of_esrs_and_es_entity_are_read() {
    let store = Store::without_tables();
    store.postgres.psql(
        "CREATE TABLE account_events (
             id uuid PRIMARY KEY, aggregate_id uuid NOT NULL, payload jsonb NOT NULL,
             occurred_on timestamptz NOT NULL DEFAULT current_timestamp, sequence_number int NOT NULL DEFAULT 1,
             version int, UNIQUE (aggregate_id, sequence_number));
         CREATE TABLE entity_events (
             id uuid NOT NULL, sequence int NOT NULL, event_type varchar NOT NULL, event jsonb NOT NULL, context jsonb,
             recorded_at timestamptz NOT NULL, UNIQUE (id, sequence))",
    );
    let esrs = EventTable::new(store.pool.clone(), "account_events").version("sequence_number").time("occurred_on");
    let values = format!("gen_random_uuid(), {UUID}, payload, {TIME}, version, NULL");
    assert_eq!(follow(&store, esrs.event_revision("version"), "account_events", &values).await.version(), 100);

    let es_entity = EventTable::new(store.pool.clone(), "entity_events").aggregate_id("id").payload("event");
    let context = r#"'{"correlation_id": "c-1", "user": {"id": 7}, "gone": null}'"#;
    let values = format!("{UUID}, version, 'booked', payload, {context}, {TIME}");
    let last = follow(&store, es_entity.time("recorded_at").metadata("context"), "entity_events", &values).await;
    assert_eq!(
        (last.get_correlation_id(), format!("{:?}", last.headers())),
        ("c-1", r#"{"user": "{\"id\":7}"}"#.into())
    );
}

#[tokio::test]
async fn names_and_values_stay_text_in_a_partitioned_table_of_another_schema() {
    let store = Store::without_tables();
    let name = r#""A.b'"."ev""; DROP --$1\""#;
    store.postgres.psql(&format!(
        r#"CREATE SCHEMA "A.b'"; CREATE TYPE "k""" AS ENUM ('it''s \ $1', 'other');
           CREATE TABLE {name} ("Kind'" "k""", "i""d" text, "order" int, "a b" jsonb, "$2" json) PARTITION BY HASH ("i""d");
           CREATE TABLE even PARTITION OF {name} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE odd PARTITION OF {name} FOR VALUES WITH (MODULUS 2, REMAINDER 1);
           INSERT INTO {name} VALUES ('other', '1', 1, '[]', NULL)"#
    ));
    let table = EventTable::new(store.pool.clone(), r#"ev"; DROP --$1\"#).schema("A.b'").only("Kind'", r"it's \ $1");
    let table = table.aggregate_id("i\"d").version("order").payload("a b").metadata("$2").time_in_metadata("'");
    let values = r#"'it''s \ $1', id, version, payload, '{"''": 1767225600.123}'"#;
    assert_eq!(follow(&store, table, name, values).await.headers()["'"], "1767225600.123");
}

#[tokio::test]
async fn a_table_that_cannot_be_followed_gives_an_error_that_names_the_fix() {
    let store = Store::unmigrated();
    let (table, run) = (|| store.table(), |sql: &str| store.postgres.psql(sql));
    book(&store.pool, "a", 1, 5).await;
    assert_mentions(first_error(table()).await, &["lacks the column", &table().migration()]);
    run(table().migration().split("--").next().unwrap());
    assert_mentions(first_error(table()).await, &["lacks a valid index"]);
    run(&(table().migration() + &table().query("").migration()));

    let plain = EventTable::new(store.pool.clone(), "public.events");
    for (table, parts) in [
        (EventTable::new(store.pool.clone(), "Events"), ["no table \"Events\"", "`schema.table`"]),
        (plain, ["no column \"aggregate_id\"", "`EventTable::aggregate_id` one of [\"created_at\", \"data\""]),
        (table().time("at"), ["no column \"at\"", "`EventTable::time`"]),
        (table().only("kind", "a\0"), ["NUL", "EventTable"]),
        (table().metadata("meta"), ["no column \"meta\"", "`EventTable::metadata`"]),
        (table().tenant("kind"), ["lacks a valid index", "`EventTable::migrate`"]),
        (table().version("stream"), ["has the type text", "a column of integers"]),
        (table().time("seq"), ["version 1 of \"a\" in the tenant \"acme\" has no time", "column \"seq\""]),
        (table().time_in_metadata("time"), ["has no time", "ADD COLUMN created_at"]),
        (table().query("SELECT stream FROM events"), ["the query has no column \"org\"", "`EventTable::tenant`"]),
        (table().query("SELECT kind, org, stream, seq FROM events"), ["the query must give", "sink_xid"]),
        (table().query("SELECT * FROM evnets"), ["PostgreSQL", "evnets"]),
        (table().payload("stream"), ["version 1 of \"a\"", "does not decode"]),
        (table().only("seq", "one"), ["PostgreSQL", "invalid input syntax for type integer"]),
    ] {
        assert_mentions(first_error(table).await, &parts);
    }

    run("CREATE ROLE reader LOGIN; GRANT SELECT ON events TO reader");
    let url = store.postgres.url().replace("postgres@", "reader:hunter2@");
    let as_reader = crate::account::accounts(PgPool::connect_lazy(&url).unwrap());
    assert_eq!(assert_source(as_reader.source::<Account>()).await.len(), 1);
    assert!(!format!("{as_reader:?}").contains("hunter2"));
    run("ALTER TABLE events ENABLE ROW LEVEL SECURITY");
    assert_mentions(first_error(as_reader).await, &["BYPASSRLS"]);

    run("CREATE TABLE part () INHERITS (events); INSERT INTO pg_subscription_rel VALUES (1, 'part'::regclass, 'r')");
    assert_mentions(first_error(table()).await, &["logical replica"]);
    run("DELETE FROM pg_subscription_rel; ALTER TABLE events ADD metadata text DEFAULT 'no JSON, and not needed'");

    let unreadable = table().source::<Account>().with_metadata().read(None).await.unwrap_err();
    assert_mentions(unreadable, &["version 1 of \"a\"", "not a JSON object"]);
    run(r#"UPDATE events SET metadata = to_json('{"request_id": "r-1", "agent": "\ud83d"}'::text)"#);
    assert_eq!(assert_source(table().source::<Account>().with_metadata()).await[0].get_request_id(), "r-1");

    let mut running = table().source::<Account>();
    assert_eq!(running.read(None).await.unwrap().commits().len(), 1);
    run("ALTER TABLE events DROP COLUMN sink_xid");
    assert_mentions(running.read(None).await.unwrap_err(), &["`EventTable::migration()`"]);
}

#[tokio::test]
async fn a_null_in_a_key_is_never_skipped() {
    let store = Store::unmigrated();
    store.postgres.psql(
        "ALTER TABLE events DROP CONSTRAINT events_pkey, ALTER COLUMN org DROP NOT NULL;
         INSERT INTO events (org, stream, seq, data) SELECT nullif(n, 500), 'a', 1, '{\"cents\": 1}'
         FROM generate_series(1, 500) n",
    );
    store.postgres.psql(&store.table().migration());
    assert_mentions(first_error(store.table()).await, &["has a NULL", "\"org\""]);
}

#[tokio::test]
async fn a_recheck_finds_an_edited_a_missing_and_an_extra_stream() {
    let (store, db) = (Store::new(), Database::new());
    let rows =
        "SELECT stream::text, seq, '{\"cents\": 1}' FROM generate_series(1, 3) seq, generate_series(1, 100) stream";
    store.postgres.psql(&format!("INSERT INTO events (stream, seq, data) {rows}"));
    let sink = connect(&db).await;
    store.load(&sink, 0).await.unwrap();
    sink.erase("acme", "50").await.unwrap();
    store
        .postgres
        .psql("UPDATE events SET data = '{\"cents\": 5}' WHERE stream = '1'; DELETE FROM events WHERE stream = '2'");

    let follower = store.follow(&sink, 0);
    assert_mentions(follower.caught_up().await.unwrap_err(), &[r#"("acme", "50")"#]);
    assert_eq!((follower.status().mended_commits, follower.status().extra_aggregates), (3, 1));
    sink.refold(store.table().source(), [("acme", "50"), ("acme", "2")]).await.unwrap();
    follower.caught_up().await.unwrap();
    store.assert_copied(&db, &sink).await;
}

#[tokio::test]
async fn an_erased_id_leaves_the_position() {
    let (store, db) = (Store::new(), Database::new());
    let sink = connect(&db).await;
    let follower = store.follow(&sink, 0);
    let rows = async || db.query("SELECT * FROM $db.bank_account_followers SETTINGS apply_deleted_mask = 0").await;
    for id in ["a", "ann@example.com"] {
        book(&store.pool, id, 1, 5).await;
        follower.caught_up().await.unwrap();
    }
    assert_mentions(db.query("SELECT position FROM $db.bank_account_followers FINAL").await, &["ann@example.com"]);

    store.postgres.psql("DELETE FROM events WHERE stream != 'a'");
    sink.erase("acme", "ann@example.com").await.unwrap();
    follower.caught_up().await.unwrap();
    assert!(!rows().await.contains("example.com"), "{}", rows().await);
    book(&store.pool, "a", 2, 1).await;
    follower.caught_up().await.unwrap();
    store.assert_copied(&db, &sink).await;
}

#[tokio::test]
async fn a_filter_that_matches_nothing_is_the_last_error_until_an_event_comes() {
    for (store, _db, sink) in Store::each_kind().await {
        let follower = store.follow(&sink, 0);
        follower.caught_up().await.unwrap();
        assert!(follower.status().last_error.is_none(), "an empty table is no fault");
        store.postgres.psql("INSERT INTO events (kind, stream, seq) VALUES ('Account', 'a', 1)");
        follower.caught_up().await.unwrap();
        assert_mentions(follower.status().last_error.unwrap(), &["has rows", "`EventTable::only` matches none"]);
        follower.shutdown().await.unwrap();
        let follower = store.follow(&sink, 0);
        follower.caught_up().await.unwrap();
        book(&store.pool, "a", 1, 5).await;
        follower.caught_up().await.unwrap();
        assert!(follower.status().last_error.is_none());
    }
}

#[tokio::test]
async fn bytes_that_are_not_utf_8_reach_the_fold_and_stop_nothing_as_metadata() {
    let store = Store::without_tables();
    store.postgres.psql(
        r"CREATE TABLE t (id serial, aggregate_id text, sequence int, payload bytea, metadata bytea, at date);
          INSERT INTO t VALUES (DEFAULT, 'a', 1, '\x08ff', '\xff', now())",
    );
    let table = EventTable::new(store.pool.clone(), "t").position("id").time("at");
    for mut table in [table.clone(), table.clone().metadata("metadata")] {
        let Ok(EventPage::Last(events, _)) = table.read(None, 10).await else { panic!("no page") };
        assert_eq!((events[0].payload_bytes(), events[0].has_unreadable_metadata), (&[8, 255][..], true));
    }
    assert_mentions(first_error(table).await, &[r#"version 1 of "a""#, "not UTF-8", "`payload_bytes`"]);
}

#[tokio::test]
async fn many_streams_are_loaded_through_a_query_with_or_without_an_index() {
    let store = Store::serial();
    let rows =
        "SELECT stream::text, seq, '{\"cents\": 1}' FROM generate_series(1, 2) seq, generate_series(1, 2000) stream";
    store.postgres.psql(&format!("INSERT INTO events (stream, seq, data) {rows}; ANALYZE events"));
    let ranges = Vec::from_iter((1..=300).map(|stream| EventRange::new("acme", stream.to_string(), 2..=9)));
    for id in ["stream", "stream || ''"] {
        let (query, mut loaded) = (format!("SELECT *, {id} AS name FROM events"), Vec::new());
        let mut table = store.table().query(query).aggregate_id("name");
        table.load(&ranges, |event| loaded.push((event.aggregate_id, event.version))).await.unwrap();
        assert_eq!(loaded, Vec::from_iter((1..=300).map(|stream| (stream.to_string(), 2))));
    }
}

/// So many that one search takes their place.
fn look_ups_of_version_0() -> Vec<EventRange> {
    Vec::from_iter((0..200).map(|id| EventRange::new("acme", id.to_string(), 0..=0)))
}

#[tokio::test]
async fn a_version_0_is_found_after_a_search_that_found_none() {
    for store in [Store::new(), Store::serial()] {
        book(&store.pool, "1", 1, 5).await;
        let (mut table, mut open) = (store.table(), store.pool.begin().await.unwrap());
        book(&mut *open, "2", 0, 5).await;
        book(&store.pool, "3", 1, 5).await;
        let ranges = look_ups_of_version_0();
        let mut zeros = async || {
            let mut ids = Vec::new();
            table.read(None, 1).await.unwrap();
            table.load(&ranges, |event| ids.push(event.aggregate_id)).await.unwrap();
            ids
        };
        assert_eq!(zeros().await, [""; 0]);
        open.commit().await.unwrap();
        assert_eq!([zeros().await, zeros().await], [["2"], ["2"]]);
    }
}

#[tokio::test]
async fn a_version_0_is_found_after_the_sequence_was_set_back() {
    let store = Store::serial();
    for stream in ["1", "2", "3"] {
        book(&store.pool, stream, 1, 5).await;
    }
    let ranges = look_ups_of_version_0();
    let (mut table, mut ids) = (store.table(), Vec::new());
    table.read(None, 1).await.unwrap();
    table.load(&ranges, |event| ids.push(event.aggregate_id)).await.unwrap();
    store.postgres.psql("DELETE FROM events WHERE id > 1; SELECT setval('events_id_seq', 1)");
    book(&store.pool, "4", 0, 5).await;
    table.load(&ranges, |event| ids.push(event.aggregate_id)).await.unwrap();
    assert_eq!(ids, ["4"]);
}

#[tokio::test]
async fn a_version_0_is_found_after_an_edit_of_an_old_row() {
    let store = Store::new();
    store.postgres.psql("CREATE INDEX ON events (sink_xid)");
    book(&store.pool, "1", 1, 5).await;
    // A join can show an old row in the middle of a load. Otherwise an edit counts from the end of the load.
    for (mut table, limit) in [(store.table().query("SELECT * FROM events"), 1), (store.table(), 2)] {
        let ranges = look_ups_of_version_0();
        for (version, expected) in [(1, 0), (0, 1)] {
            table.read(None, limit).await.unwrap();
            store.postgres.psql(&format!("UPDATE events SET seq = {version}"));
            let mut found = 0;
            table.load(&ranges, |_| found += 1).await.unwrap();
            assert_eq!(found, expected);
        }
        store.postgres.psql("UPDATE events SET seq = 1");
    }
}

#[tokio::test]
async fn a_timestamp_keeps_each_microsecond_up_to_the_year_2106() {
    let (store, mut rng) = (Store::new(), fastrand::Rng::with_seed(1));
    let micros = Vec::from_iter((0..2000).map(|_| rng.i64(0..4_291_747_200_000_000)));
    let insert = "INSERT INTO events (stream, seq, data, created_at) SELECT 'a', seq, '{}', \
                  'epoch'::timestamptz + micros * interval '1 us' FROM unnest($1) WITH ORDINALITY t(micros, seq)";
    sqlx::query(insert).bind(&micros).execute(&store.pool).await.unwrap();
    let mut read = Vec::new();
    let keep = |event: RecordedEvent| read.push(event.time.duration_since(UNIX_EPOCH).unwrap().as_micros() as i64);
    store.table().load(&[EventRange::new("acme", "a", 1..=2000)], keep).await.unwrap();
    assert_eq!(read, micros);
}
