//! A store of accounts, and what its views must show.

use std::time::Duration;

use clickhouse_sink::postgres::EventTable;
use clickhouse_sink::postgres::sqlx::{self, PgExecutor, PgPool};
use clickhouse_sink::{FollowOptions, Follower, Sink, SinkOptions, Source};
use test_server::{Database, Postgres};
pub use test_server::{assert_mentions, eventually};

use crate::account::{Account, accounts};

const TABLE: &str = "
    CREATE TABLE events (
        kind text DEFAULT 'account', org text DEFAULT 'acme', stream text, seq int, data jsonb,
        created_at timestamptz DEFAULT now(), PRIMARY KEY (kind, org, stream, seq))";

pub struct Store {
    pub postgres: Postgres,
    pub pool: PgPool,
    /// The serial column, if the table is followed without a migration.
    pub position: Option<&'static str>,
}

impl Store {
    pub fn without_tables() -> Self {
        let postgres = Postgres::start();
        Self { pool: PgPool::connect_lazy(&postgres.url()).unwrap(), postgres, position: None }
    }

    pub fn unmigrated() -> Self {
        let store = Self::without_tables();
        store.postgres.psql(TABLE);
        store
    }

    pub fn new() -> Self {
        let store = Self::unmigrated();
        store.postgres.psql(&store.table().migration());
        store
    }

    pub fn serial() -> Self {
        let store = Self { position: Some("id"), ..Self::unmigrated() };
        store.postgres.psql("ALTER TABLE events ADD id bigserial; CREATE INDEX ON events (id)");
        store
    }

    /// A store with each kind of position, and a sink for it.
    pub async fn each_kind() -> [(Self, Database, Sink<Account>); 2] {
        let with_sink = async |store, db| {
            let sink = connect(&db).await;
            (store, db, sink)
        };
        [with_sink(Self::new(), Database::new()).await, with_sink(Self::serial(), Database::new()).await]
    }

    pub fn table(&self) -> EventTable {
        self.table_in(self.pool.clone())
    }

    pub fn table_in(&self, pool: PgPool) -> EventTable {
        self.position.into_iter().fold(accounts(pool), EventTable::position)
    }

    /// Waits until the pool has dropped its connections to a server that has ended.
    pub async fn reconnect(&self) {
        eventually("the pool is back", async || self.pool.acquire().await.is_ok()).await;
    }

    pub fn follow(&self, sink: &Sink<Account>, generation: u32) -> Follower {
        let options = FollowOptions::new("accounts").generation(generation).poll_interval(Duration::from_millis(50));
        sink.follow(self.table().source(), options).unwrap()
    }

    /// Follows the store until the tables are up to date.
    pub async fn load(&self, sink: &Sink<Account>, generation: u32) -> clickhouse_sink::Result<()> {
        let follower = self.follow(sink, generation);
        follower.caught_up().await?;
        follower.shutdown().await
    }

    /// The views must equal a fold in PostgreSQL's own SQL, and `verify` must agree.
    pub async fn assert_copied(&self, db: &Database, sink: &Sink<Account>) {
        let history = "
            SELECT org, stream COLLATE \"C\", seq, sum(cents) OVER earlier, sum(cents * number) OVER earlier, cents,
                floor(extract(epoch FROM created_at) * 1000)
            FROM (SELECT *, (data->>'cents')::int8 AS cents, rank() OVER (PARTITION BY org, stream ORDER BY seq) AS number
                  FROM events WHERE kind = 'account') events
            WINDOW earlier AS (PARTITION BY org, stream ORDER BY seq) ORDER BY 1, 2, 3";
        let views = "
            SELECT tenant_id, aggregate_id, version, h.cents, weighted, e.cents, toUnixTimestamp64Milli(h.commit_time)
            FROM $db.bank_account_history_flat AS h LEFT JOIN $db.bank_account_event_booked AS e
            USING (tenant_id, aggregate_id, version) ORDER BY 1, 2, 3";
        let expected = self.postgres.psql(history);
        assert_eq!(db.query(views).await, expected);
        let balances = "SELECT org, stream COLLATE \"C\", sum((data->>'cents')::int8) FROM events WHERE kind = 'account' \
                        GROUP BY 1, 2 ORDER BY 1, 2";
        let states = "SELECT tenant_id, aggregate_id, cents FROM $db.bank_account_state_flat ORDER BY 1, 2";
        assert_eq!(db.query(states).await, self.postgres.psql(balances));
        let found = sink.verify(self.table().source()).await.unwrap();
        assert_eq!((found.is_intact(), found.commits()), (true, expected.lines().count() as u64), "{found}");
    }
}

pub async fn connect(db: &Database) -> Sink<Account> {
    Sink::connect(db.client(), SinkOptions::new(db.name())).await.unwrap()
}

pub async fn try_book(database: impl PgExecutor<'_>, stream: &str, version: i32, cents: i64) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO events (stream, seq, data) VALUES ($1, $2, jsonb_build_object('cents', $3))");
    insert.bind(stream).bind(version).bind(cents).execute(database).await.map(drop)
}

pub async fn book(database: impl PgExecutor<'_>, stream: &str, version: i32, cents: i64) {
    try_book(database, stream, version, cents).await.unwrap();
}

/// The lasting error that reading the table ends in.
pub async fn first_error(table: EventTable) -> String {
    let (mut source, mut position) = (table.source::<Account>(), None::<String>);
    loop {
        match source.read(position.as_deref()).await {
            Ok(page) => position = Some(page.position().expect("an error before the end").to_owned()),
            Err(error) if source.is_permanent(&error) => return error.to_string(),
            Err(error) => panic!("{error}"),
        }
    }
}
