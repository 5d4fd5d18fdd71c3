//! An event store in PostgreSQL, as a `Source`.
//!
//! A sequence number is handed out before its transaction commits, so event 8 can appear after event 9. A projector
//! that remembers "after 9" never sees event 8. This source orders events by their transaction's id, and reads only the
//! events of transactions that are older than every running transaction.

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, Page, Source};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgExecutor, PgPool};

const PAGE: i64 = 5000;

pub const SCHEMA: &str = "
    CREATE TABLE account_events (
        number bigserial PRIMARY KEY,
        transaction_id bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
        account text NOT NULL,
        version bigint NOT NULL,
        millis bigint NOT NULL DEFAULT extract(epoch FROM now()) * 1000,
        payload jsonb NOT NULL,
        UNIQUE (account, version)
    );
    CREATE INDEX ON account_events (transaction_id, number)";

#[derive(Default, Serialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "account")]
pub struct Account {
    balance_cents: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Booked {
    pub cents: i64,
}

pub async fn append(database: impl PgExecutor<'_>, account: &str, version: i64, event: Booked) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO account_events (account, version, payload) VALUES ($1, $2, $3)");
    insert.bind(account).bind(version).bind(Json(event)).execute(database).await.map(drop)
}

pub struct Store(pub PgPool);

impl Source<Account> for Store {
    type Error = Box<dyn Error + Send + Sync>;

    /// A position is `<transaction id>/<number>`.
    async fn read(&mut self, after: Option<&str>) -> Result<Page<Account>, Self::Error> {
        let (transaction, number) = after.and_then(|position| position.split_once('/')).unwrap_or(("0", "0"));
        let after: (i64, i64) = (transaction.parse()?, number.parse()?);
        loop {
            let mut events: Vec<(i64, i64, String, bool)> = sqlx::query_as(
                "SELECT transaction_id, number, account,
                        transaction_id < pg_snapshot_xmin(pg_current_snapshot())::text::bigint AS is_settled
                 FROM account_events WHERE (transaction_id, number) > ($1, $2) ORDER BY 1, 2 LIMIT $3",
            )
            .bind(after.0)
            .bind(after.1)
            .bind(PAGE)
            .fetch_all(&self.0)
            .await?;
            if events.is_empty() {
                return Ok(Page::caught_up());
            }
            let is_last = events.len() < PAGE as usize && events.iter().all(|(.., is_settled)| *is_settled);
            events.retain(|(.., is_settled)| *is_settled);
            let Some(&(transaction, number, ..)) = events.last() else {
                // An older transaction is still running, and may yet commit an event that sorts before these events.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (numbers, accounts) = events.into_iter().map(|(_, number, account, _)| (number, account)).unzip();
            let (commits, position) = (self.commits(numbers, accounts).await?, format!("{transaction}/{number}"));
            return Ok(if is_last { Page::last(commits, position) } else { Page::new(commits, position) });
        }
    }

    fn is_permanent(&self, error: &Self::Error) -> bool {
        matches!(error.downcast_ref(), Some(sqlx::Error::ColumnDecode { .. }))
    }
}

impl Store {
    /// Folds all events of these accounts, and makes a commit for each event whose number is in `numbers`.
    async fn commits(
        &self,
        numbers: HashSet<i64>,
        accounts: Vec<String>,
    ) -> Result<Vec<Commit<Account>>, Box<dyn Error + Send + Sync>> {
        let sql = "SELECT number, account, version, millis, payload FROM account_events
                   WHERE account = ANY($1) ORDER BY account, version";
        let events: Vec<(i64, String, i64, i64, Json<Booked>)> =
            sqlx::query_as(sql).bind(accounts).fetch_all(&self.0).await?;

        let (mut states, mut commits) = (HashMap::<String, Account>::new(), Vec::new());
        for (number, id, version, millis, Json(event)) in events {
            let account = states.entry(id.clone()).or_default();
            account.balance_cents += event.cents;
            if numbers.contains(&number) {
                let time = UNIX_EPOCH + Duration::from_millis(millis.try_into()?);
                commits.push(Commit::new(id, version.try_into()?, time, account)?.event("Booked", 1, &event)?);
            }
        }
        Ok(commits)
    }
}

/// A pool for a new schema on the server at `POSTGRES_URL`.
pub async fn connect(schema: &str) -> Result<PgPool, Box<dyn Error>> {
    let url = std::env::var("POSTGRES_URL").map_err(|_| "set POSTGRES_URL, or run this with `.ci/services`")?;
    let pool =
        PgPool::connect_with(url.parse::<sqlx::postgres::PgConnectOptions>()?.options([("search_path", schema)]))
            .await?;
    sqlx::raw_sql(&format!("CREATE SCHEMA {schema}; {SCHEMA}")).execute(&pool).await?;
    Ok(pool)
}
