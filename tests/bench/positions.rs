//! The ways to read a table of events in PostgreSQL: each kind of position, with and without a query.

use clickhouse_sink::postgres::{EventTable, sqlx::PgPool};
use clickhouse_sink::{EventLog, EventPage, Sink, SinkOptions};
use test_server::{Database, Postgres};

use crate::fold::{EVENTS, Order, fill, load, table};
use crate::measure::{Goal, medians, report, timed};

/// The stream's name comes from another table.
fn joined(table: EventTable, name: &str, key: &str) -> EventTable {
    let query = format!("SELECT e.*, s.name FROM {name} e JOIN streams s USING ({key})");
    table.query(query).aggregate_id("name")
}

pub async fn loads() {
    let postgres = Postgres::start();
    fill(&postgres, "after", EVENTS / 10, EVENTS, true);
    fill(&postgres, "before", EVENTS / 10, EVENTS, false);
    postgres.psql(
        "CREATE TABLE streams AS SELECT DISTINCT stream_id, aggregate_id, aggregate_id || '!' AS name FROM after ORDER BY 1;
         ALTER TABLE streams ADD PRIMARY KEY (stream_id), ADD UNIQUE (aggregate_id), ADD UNIQUE (name);
         CREATE INDEX ON after (stream_id, sequence); CREATE INDEX ON before (stream_id, sequence); VACUUM ANALYZE",
    );
    let [after, before] = ["after", "before"].map(|name| table(&postgres.url(), name));
    let serial = after.clone().position("id");
    let sides = [
        ("`sink_xid`", after.clone(), Goal::None),
        ("a serial column", serial.clone(), Goal::AtMost(1.2)),
        ("a serial column and a join", joined(serial.clone(), "after", "stream_id"), Goal::AtMost(1.2)),
        ("`sink_xid` and a join", joined(after, "after", "stream_id"), Goal::AtMost(1.2)),
        ("a serial column and a join by text", joined(serial.clone(), "after", "aggregate_id"), Goal::None),
        ("a serial column, without versions", serial.version("id"), Goal::None),
        ("rows from before the migration", before.clone(), Goal::None),
        ("those rows and a join", joined(before, "before", "stream_id"), Goal::None),
    ];
    for (_, table, _) in &sides {
        table.migrate().await.unwrap();
    }
    let times: [_; 8] = medians(1, async |side| {
        let db = Database::new();
        let sink = Sink::<Order>::connect(db.client(), SinkOptions::new(db.name())).await.unwrap();
        timed(load(&sink, sides[side].1.source())).await
    })
    .await;
    println!("A first load of 1,000,000 events of 100,000 aggregates");
    for ((what, _, goal), time) in sides.into_iter().zip(times).skip(1) {
        report(&format!("{what} / `sink_xid`"), time, times[0], goal);
    }
}

/// Only each table's first row is of the kind that is followed.
pub async fn idle_polls() {
    let postgres = Postgres::start();
    let pool = PgPool::connect(&postgres.url()).await.unwrap();
    let tables = [("small", 100_000), ("large", 10_000_000)].map(|(name, rows)| {
        postgres.psql(&format!(
            "CREATE TABLE {name} (kind int, aggregate_id int, sequence int, payload text, at date, id bigserial);
             INSERT INTO {name} SELECT least(n, 2), n, 1, '{{}}', now() FROM generate_series(1, {rows}) n;
             CREATE INDEX ON {name} (id); CREATE INDEX ON {name} (aggregate_id, sequence)"
        ));
        (name, EventTable::new(pool.clone(), name).time("at").only("kind", 1))
    });
    println!("A poll of an idle table");
    for (what, has_position, has_query) in
        [("`sink_xid`", false, false), ("a serial column", true, false), ("`sink_xid` and a query", false, true)]
    {
        let mut readers = Vec::new();
        for (name, mut table) in tables.clone() {
            table = if has_position { table.position("id") } else { table };
            table = if has_query { table.query(format!("SELECT * FROM {name}")) } else { table };
            table.migrate().await.unwrap();
            let Ok(EventPage::Last(_, end)) = table.read(None, 2048).await else { panic!("no event") };
            readers.push((table, end));
        }
        let [small, large] = medians(301, async |side| {
            let (table, end) = &mut readers[side];
            timed(async { assert!(matches!(table.read(Some(end), 2048).await, Ok(EventPage::CaughtUp))) }).await
        })
        .await;
        report(&format!("{what}: 10,000,000 rows / 100,000 rows"), large, small, Goal::AtMost(1.1));
    }
}
