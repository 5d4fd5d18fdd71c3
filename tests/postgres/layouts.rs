//! The tables of widely used stores, each with two kinds of aggregate. No payload has a tag.

use clickhouse_sink::postgres::EventTable;
use clickhouse_sink::testing::assert_source;
use clickhouse_sink::{ClickHouseSink, Commit, Fold, FollowOptions, Sink, SinkEvent, SinkOptions};
use serde::{Deserialize, Serialize};
use test_server::Database;

use crate::support::Store;

#[derive(Serialize, Deserialize, SinkEvent)]
enum AccountEvent {
    Opened,
    Deposited { cents: u64 },
}

#[derive(Serialize, Deserialize, SinkEvent)]
#[serde(tag = "type")]
enum LoanEvent {
    Opened,
    Repaid { cents: u64 },
}

/// Each state lists its events' amounts.
macro_rules! fold {
    ($state:ident, $aggregate:literal, $event:ident::$variant:ident) => {
        #[derive(Default, Serialize, ClickHouseSink)]
        #[sink(context = "bank", aggregate = $aggregate, events = $event)]
        struct $state {
            amounts: Vec<u64>,
        }

        impl Fold for $state {
            type Event = $event;

            fn apply(&mut self, event: &$event) {
                self.amounts.push(if let $event::$variant { cents } = event { *cents } else { 0 });
            }
        }
    };
}

fold!(Account, "account", AccountEvent::Deposited);
fold!(Loan, "loan", LoanEvent::Repaid);

/// The events that each layout is filled from. Four streams take turns, and each has forty versions.
const EVENTS: &str = "
    CREATE TABLE given AS
    SELECT row_number() OVER (ORDER BY version, number) AS place, kind, number, kind || '-' || number AS stream,
        md5(number::text)::uuid AS uuid, version, gen_random_uuid() AS event_id,
        CASE WHEN version = 1 THEN 'Opened' WHEN kind = 'loan' THEN 'Repaid' ELSE 'Deposited' END AS name,
        CASE WHEN version = 1 THEN '{}' ELSE jsonb_build_object('cents', number * 100 + version) END AS data,
        timestamptz '2026-01-01 00:00:00Z' AS at
    FROM (VALUES ('account', 1), ('loan', 2), ('account', 3), ('loan', 4)) AS streams(kind, number),
        generate_series(1, 40) version;
    CREATE VIEW early AS SELECT * FROM given WHERE version <= 35 ORDER BY place;
    CREATE VIEW late AS SELECT * FROM given WHERE version > 35 ORDER BY place;
    CREATE VIEW named AS SELECT DISTINCT kind, number, stream, uuid FROM given;";

/// `fill` inserts the events of the view `$part`. `table` is the one statement that an application writes for a kind.
async fn check(schema: &str, fill: &str, name: &str, table: impl Fn(EventTable, &str) -> EventTable) {
    let store = Store::without_tables();
    store.postgres.psql(&format!("{EVENTS} {schema}; {}", fill.replace("$part", "early")));
    let [accounts, loans] = ["account", "loan"].map(|kind| table(EventTable::new(store.pool.clone(), name), kind));
    accounts.migrate().await.unwrap();
    loans.migrate().await.unwrap();

    let db = Database::new();
    let sink = Sink::<Account>::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
    let follower = sink.follow(accounts.source(), FollowOptions::new("accounts")).unwrap();
    follower.caught_up().await.unwrap();
    store.postgres.psql(&fill.replace("$part", "late"));
    follower.caught_up().await.unwrap();
    let deposits = db.query("SELECT count(), sum(cents) FROM $db.bank_account_event_deposited").await;
    let given = "SELECT count(*), sum((data->>'cents')::int) FROM given WHERE name = 'Deposited'";
    assert_eq!((deposits, follower.status().mended_commits), (store.postgres.psql(given), 0));

    assert_states(&assert_source(accounts.source::<Account>().cache_bytes(0)).await, [1, 3]);
    assert_states(&assert_source(loans.source::<Loan>()).await, [2, 4]);
}

fn assert_states<T>(commits: &[Commit<T>], numbers: [u64; 2]) {
    let state = |number: u64, last: u64| {
        let amounts = Vec::from_iter((1..=last).map(|version| if version == 1 { 0 } else { number * 100 + version }));
        serde_json::json!({ "amounts": amounts }).to_string()
    };
    let mut expected = Vec::from_iter(numbers.iter().flat_map(|&number| (1..=40).map(move |last| state(number, last))));
    let mut found = Vec::from_iter(commits.iter().map(Commit::state_json));
    expected.sort();
    found.sort_unstable();
    assert_eq!(found, expected);
    let seconds = |commit: &Commit<T>| commit.commit_time().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
    assert!(commits.iter().all(|commit| seconds(commit) == 1_767_225_600));
}

#[tokio::test]
async fn message_db() {
    let schema = "CREATE SCHEMA message_store; CREATE TABLE message_store.messages (
        global_position bigserial PRIMARY KEY, position bigint NOT NULL, time timestamp NOT NULL,
        stream_name text NOT NULL, type text NOT NULL, data jsonb, metadata jsonb, id uuid NOT NULL,
        UNIQUE (stream_name, position))";
    let fill = "INSERT INTO message_store.messages (position, time, stream_name, type, data, id)
        SELECT version - 1, at AT TIME ZONE 'UTC', stream, name, data, event_id FROM $part";
    check(schema, fill, "message_store.messages", |table, kind| {
        let query = format!("SELECT * FROM message_store.messages WHERE stream_name LIKE '{kind}-%';");
        let table = table.position("global_position").query(query).aggregate_id("stream_name").version("position");
        table.time("time").payload("data").event_name("type")
    })
    .await;
}

/// Marten draws its `seq_id` ahead of the insert, so the column has no default.
#[tokio::test]
async fn marten() {
    let schema = "CREATE TABLE mt_streams (id uuid PRIMARY KEY, type varchar, version bigint, is_archived bool);
        CREATE TABLE mt_events (
            seq_id bigint NOT NULL, id uuid NOT NULL, stream_id uuid, version bigint NOT NULL, data jsonb NOT NULL,
            type varchar(500) NOT NULL, timestamp timestamptz NOT NULL, tenant_id varchar DEFAULT '*DEFAULT*',
            mt_dotnet_type varchar, is_archived bool DEFAULT false, PRIMARY KEY (seq_id, is_archived),
            UNIQUE (stream_id, version, is_archived)) PARTITION BY LIST (is_archived);
        CREATE TABLE mt_events_archived PARTITION OF mt_events FOR VALUES IN (true);
        CREATE TABLE mt_events_default PARTITION OF mt_events DEFAULT;
        INSERT INTO mt_streams SELECT uuid, kind FROM named UNION SELECT md5('tombstones')::uuid, NULL;
        INSERT INTO mt_events VALUES (0, gen_random_uuid(), md5('tombstones')::uuid, 77, '{}', 'tombstone', now())";
    let fill = "INSERT INTO mt_events SELECT place, event_id, uuid, version, data, name, at FROM $part;
        UPDATE mt_events SET is_archived = true WHERE stream_id IN (SELECT uuid FROM named WHERE number > 2)";
    check(schema, fill, "mt_events", |table, kind| {
        let query = "SELECT e.*, s.type AS kind FROM mt_events e JOIN mt_streams s ON s.id = e.stream_id";
        let table = table.query(query).only("kind", kind).aggregate_id("stream_id").version("version");
        table.time("timestamp").payload("data").event_name("type")
    })
    .await;
}

#[tokio::test]
async fn emmett() {
    let schema = "CREATE SEQUENCE emt_global_message_position;
        CREATE TABLE emt_streams (stream_id text, partition text DEFAULT 'global', stream_type text, is_archived bool);
        CREATE TABLE emt_messages (
            stream_id text NOT NULL, stream_position bigint NOT NULL, partition text NOT NULL DEFAULT 'global',
            message_data jsonb NOT NULL, message_metadata jsonb, message_type text NOT NULL,
            is_archived bool NOT NULL DEFAULT false, created timestamptz NOT NULL,
            global_position bigint DEFAULT nextval('emt_global_message_position'),
            PRIMARY KEY (stream_id, stream_position, partition, is_archived)) PARTITION BY LIST (partition);
        CREATE TABLE global PARTITION OF emt_messages FOR VALUES IN ('global') PARTITION BY LIST (is_archived);
        CREATE TABLE active PARTITION OF global FOR VALUES IN (false);
        CREATE TABLE archived PARTITION OF global FOR VALUES IN (true);
        INSERT INTO emt_streams (stream_id, stream_type) SELECT stream, kind FROM named";
    let fill = "INSERT INTO emt_messages (stream_id, stream_position, message_data, message_type, is_archived, created)
        SELECT stream, version, data, name, number > 2, at FROM $part";
    check(schema, fill, "emt_messages", |table, kind| {
        let query = "SELECT m.*, s.* FROM emt_messages m JOIN (SELECT stream_id AS id, stream_type, is_archived \
                     FROM emt_streams) s ON s.id = m.stream_id -- both have `is_archived`";
        let table = table.position("global_position").query(query).only("stream_type", kind).tenant("partition");
        let table = table.aggregate_id("stream_id").version("stream_position").time("created");
        table.payload("message_data").event_name("message_type")
    })
    .await;
}

#[tokio::test]
async fn eventuous() {
    let schema = "CREATE TABLE streams (stream_id int PRIMARY KEY, stream_name varchar(1000) UNIQUE, version int);
        CREATE TABLE messages (
            message_id uuid, message_type varchar NOT NULL, stream_id int NOT NULL REFERENCES streams,
            stream_position int NOT NULL, json_data jsonb NOT NULL, json_metadata jsonb, created timestamp NOT NULL,
            global_position bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY, UNIQUE (stream_id, stream_position));
        INSERT INTO streams SELECT number, stream FROM named";
    let fill =
        "INSERT INTO messages SELECT event_id, name, number, version - 1, data, NULL, at AT TIME ZONE 'UTC' FROM $part";
    check(schema, fill, "messages", |table, kind| {
        let query = format!(
            "SELECT m.*, s.stream_name FROM messages m JOIN streams s USING (stream_id) WHERE stream_name LIKE '{kind}-%'"
        );
        let table = table.position("global_position").query(query).aggregate_id("stream_name");
        table.version("stream_position").time("created").payload("json_data").event_name("message_type")
    })
    .await;
}

/// Each event is linked to its own stream, and to the stream `$all`.
#[tokio::test]
async fn commanded() {
    let schema = "CREATE TABLE streams (stream_id bigint PRIMARY KEY, stream_uuid text UNIQUE, stream_version bigint);
        CREATE TABLE events (event_id uuid PRIMARY KEY, event_type text, data bytea, metadata bytea, created_at timestamptz);
        CREATE TABLE stream_events (
            event_id uuid REFERENCES events, stream_id bigint REFERENCES streams, stream_version bigint NOT NULL,
            PRIMARY KEY (event_id, stream_id), UNIQUE (stream_id, stream_version));
        INSERT INTO streams SELECT number, stream FROM named UNION SELECT 0, '$all'";
    let fill = "INSERT INTO events SELECT event_id, 'Elixir.Bank.' || name, data::text::bytea, '{}', at FROM $part;
        INSERT INTO stream_events SELECT event_id, number, version FROM $part UNION SELECT event_id, 0, place FROM $part";
    check(schema, fill, "stream_events", |table, kind| {
        let query = format!(
            "SELECT l.sink_xid, l.stream_version, stream_uuid, data, created_at, split_part(event_type, '.', 3) AS name \
             FROM stream_events l JOIN streams USING (stream_id) JOIN events USING (event_id) \
             WHERE stream_uuid LIKE '{kind}-%'"
        );
        let table = table.query(query).aggregate_id("stream_uuid").version("stream_version");
        table.time("created_at").payload("data").event_name("name")
    })
    .await;
}

#[tokio::test]
async fn rails_event_store() {
    let schema = "CREATE TABLE event_store_events (
            id bigserial PRIMARY KEY, event_id uuid UNIQUE, event_type varchar, metadata jsonb, data jsonb,
            created_at timestamp(6), valid_at timestamp(6));
        CREATE TABLE event_store_events_in_streams (
            id bigserial PRIMARY KEY, stream varchar NOT NULL, position int, event_id uuid NOT NULL,
            UNIQUE (stream, position))";
    let fill = "INSERT INTO event_store_events (event_id, event_type, data, created_at)
        SELECT event_id, name, data, at AT TIME ZONE 'UTC' FROM $part;
        INSERT INTO event_store_events_in_streams (stream, position, event_id)
        SELECT kind || '$' || number, version - 1, event_id FROM $part UNION ALL SELECT 'by_day', NULL, event_id FROM $part";
    check(schema, fill, "event_store_events_in_streams", |table, kind| {
        let query = format!(
            "SELECT l.*, event_type, data, created_at FROM event_store_events_in_streams l \
             JOIN event_store_events USING (event_id) WHERE stream LIKE '{kind}$%'"
        );
        table.position("id").query(query).aggregate_id("stream").version("position").time("created_at").payload("data")
    })
    .await;
}

#[tokio::test]
async fn axon() {
    let schema = "CREATE TABLE domain_event_entry (
        global_index bigint PRIMARY KEY, event_identifier varchar UNIQUE, meta_data oid, payload oid NOT NULL,
        payload_revision varchar, payload_type varchar NOT NULL, time_stamp varchar NOT NULL,
        aggregate_identifier varchar NOT NULL, sequence_number bigint NOT NULL, type varchar,
        UNIQUE (aggregate_identifier, sequence_number))";
    let fill = "INSERT INTO domain_event_entry SELECT place, event_id, lo_from_bytea(0, '{}'),
        lo_from_bytea(0, data::text::bytea), NULL, 'com.example.' || name, '2026-01-01T00:00:00.000Z', uuid, version - 1, kind
        FROM $part";
    check(schema, fill, "domain_event_entry", |table, kind| {
        let query = "SELECT *, split_part(payload_type, '.', 3) AS name FROM domain_event_entry";
        let table = table.query(query).only("type", kind).aggregate_id("aggregate_identifier");
        table.version("sequence_number").time("time_stamp").metadata("meta_data").event_name("name")
    })
    .await;
}

#[tokio::test]
async fn pyeventsourcing() {
    let schema = "CREATE TABLE stored_events (
        originator_id uuid, originator_version bigint, topic text, state bytea, notification_id bigserial UNIQUE,
        PRIMARY KEY (originator_id, originator_version))";
    let fill = r#"INSERT INTO stored_events SELECT uuid, version, 'bank:' || kind || '.' || name,
        (data || '{"timestamp": {"_type_": "datetime_iso", "_data_": "2026-01-01T00:00:00.5+00:00"}}')::text::bytea
        FROM $part"#;
    check(schema, fill, "stored_events", |table, kind| {
        let query = format!(
            "SELECT *, convert_from(state, 'UTF8')::json #>> '{{timestamp,_data_}}' AS at, \
             split_part(topic, '.', 2) AS name FROM stored_events WHERE topic LIKE 'bank:{kind}.%'"
        );
        let table = table.position("notification_id").query(query).aggregate_id("originator_id");
        table.version("originator_version").time("at").payload("state").event_name("name")
    })
    .await;
}

#[tokio::test]
async fn disintegrate() {
    let schema = "CREATE SEQUENCE seq_event_event_id; CREATE TABLE event (
        event_id bigint PRIMARY KEY DEFAULT nextval('seq_event_event_id'), event_type varchar(255), payload bytea,
        inserted_at timestamp, account_id text, loan_id text);
        CREATE INDEX ON event USING hash (account_id); CREATE INDEX ON event USING hash (loan_id)";
    let fill = "INSERT INTO event (event_type, payload, inserted_at, account_id, loan_id)
        SELECT name, data::text::bytea, at AT TIME ZONE 'UTC', CASE kind WHEN 'account' THEN stream END,
            CASE kind WHEN 'loan' THEN stream END FROM $part";
    check(schema, fill, "event", |table, kind| {
        let table = table.position("event_id").query(format!("SELECT * FROM event WHERE {kind}_id IS NOT NULL"));
        table.aggregate_id(format!("{kind}_id")).version("event_id").time("inserted_at")
    })
    .await;
}
