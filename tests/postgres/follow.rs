//! A follower in a process of its own, for a test to kill. It ends when its standard input closes.
//!
//! The arguments are PostgreSQL's URL, ClickHouse's URL and the database.

mod account;

use std::time::Duration;

use clickhouse_sink::clickhouse::Client;
use clickhouse_sink::postgres::sqlx::PgPool;
use clickhouse_sink::{FollowOptions, Sink, SinkOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, postgres, clickhouse, database] = &Vec::from_iter(std::env::args())[..] else { return Err("usage".into()) };
    let sink =
        Sink::<account::Account>::connect(Client::default().with_url(clickhouse), SinkOptions::new(database)).await?;
    // The cache holds only some of the accounts.
    let source = account::accounts(PgPool::connect_lazy(postgres)?).source().cache_bytes(2000);
    let follower = sink.follow(source, FollowOptions::new("accounts").poll_interval(Duration::from_millis(50)))?;
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await?;
    follower.caught_up().await?;
    Ok(follower.shutdown().await?)
}
