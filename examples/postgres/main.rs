//! Follows an event store in PostgreSQL, rebuilds the tables, and erases an account.
//!
//! `POSTGRES_URL=postgres://.. cargo run -p postgres-example --example postgres`

mod store;

use std::error::Error;

use clickhouse_sink::{FollowOptions, Sink, SinkOptions};
use test_server::Database;

use crate::store::{Account, Booked, Store, append};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let database = Database::new();
    let pool = store::connect(database.name()).await?;
    let sink = Sink::<Account>::connect(database.client(), SinkOptions::new(database.name())).await?;
    let show = async |title: &str| {
        let sql = "SELECT aggregate_id, version, balance_cents FROM $db.bank_account_state_flat ORDER BY 1";
        database.try_query(sql, "PrettyCompactNoEscapes").await.map(|rows| println!("{title}\n{rows}"))
    };

    let follower = sink.follow(Store(pool.clone()), FollowOptions::new("accounts"))?;
    for (account, version, cents) in [("savings", 1, 10_000), ("checking", 1, 2500), ("savings", 2, -1500)] {
        append(&pool, account, version, Booked { cents }).await?;
        follower.wake(); // A command does not wait for ClickHouse.
    }
    follower.caught_up().await?;
    show("Followed").await?;
    follower.shutdown().await?;

    // The next release has corrected its projection, and raises the generation.
    let follower = sink.follow(Store(pool.clone()), FollowOptions::new("accounts").generation(1))?;
    follower.caught_up().await?;
    show("Rebuilt").await?;

    // Delete from the event store first: it is the source of truth, and a rebuild would copy the account back.
    sqlx::query("DELETE FROM account_events WHERE account = 'checking'").execute(&pool).await?;
    sink.erase("", "checking").await?;
    show("Erased").await?;

    follower.shutdown().await?;
    sqlx::raw_sql(&format!("DROP SCHEMA {} CASCADE", database.name())).execute(&pool).await?;
    Ok(())
}
