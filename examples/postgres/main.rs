//! Follows a table of events in PostgreSQL, verifies the copy, mends it, and erases an account.
//!
//! `POSTGRES_URL=postgres://.. cargo run -p postgres-example --example postgres`

use std::error::Error;

use clickhouse_sink::postgres::{EventTable, sqlx};
use clickhouse_sink::{ClickHouseSink, Fold, FollowOptions, Sink, SinkEvent, SinkOptions};
use serde::{Deserialize, Serialize};
use test_server::Database;

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "account", events = Booked)]
struct Account {
    balance_cents: i64,
}

#[derive(Serialize, Deserialize, SinkEvent)]
struct Booked {
    cents: i64,
}

impl Fold for Account {
    type Event = Booked;

    fn apply(&mut self, event: &Booked) {
        self.balance_cents += event.cents;
    }
}

/// The application's table, which stays as it is.
const TABLE: &str = r#"
    CREATE SCHEMA $schema;
    CREATE TABLE $schema.events (
        account text, version int, data jsonb, created_at timestamptz DEFAULT now(), id bigserial PRIMARY KEY,
        UNIQUE (account, version)
    );
    INSERT INTO $schema.events VALUES ('savings', 1, '{"cents": 10000}'), ('checking', 1, '{"cents": 2500}')"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::var("POSTGRES_URL").map_err(|_| "set POSTGRES_URL, or run this with `.ci/services`")?;
    let (pool, database) = (sqlx::PgPool::connect(&url).await?, Database::new());
    let run = async |sql: &str| sqlx::raw_sql(&sql.replace("$schema", database.name())).execute(&pool).await;
    let show = async |title: &str| {
        let sql = "SELECT aggregate_id, version, balance_cents FROM $db.bank_account_state_flat ORDER BY 1";
        database.try_query(sql, "PrettyCompactNoEscapes").await.map(|rows| println!("{title}\n{rows}"))
    };
    run(TABLE).await?;

    let table = EventTable::new(pool.clone(), "events").schema(database.name()).position("id");
    let table = table.aggregate_id("account").version("version").payload("data").time("created_at");

    let sink = Sink::<Account>::connect(database.client(), SinkOptions::new(database.name())).await?;
    let follower = sink.follow(table.source(), FollowOptions::new("accounts"))?;
    run(r#"INSERT INTO $schema.events VALUES ('savings', 2, '{"cents": -1500}')"#).await?;
    follower.caught_up().await?;
    show("Followed").await?;
    follower.shutdown().await?;

    // After damage, or after a correction of `apply`, the next start finds the difference and mends it.
    database.query("DELETE FROM $db.bank_account_events WHERE aggregate_id = 'savings' AND version = 1").await;
    println!("{}\n", sink.verify(table.source()).await?);
    let follower = sink.follow(table.source(), FollowOptions::new("accounts"))?;
    follower.caught_up().await?;
    println!("{}\n", sink.verify(table.source()).await?);

    // Delete from the event store first: it is the source of truth, and the recheck would miss the account.
    run("DELETE FROM $schema.events WHERE account = 'checking'").await?;
    sink.erase("", "checking").await?;
    show("Erased").await?;

    follower.shutdown().await?;
    run("DROP SCHEMA $schema CASCADE").await?;
    Ok(())
}
