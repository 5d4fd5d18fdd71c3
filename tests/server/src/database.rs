//! A database of one's own.

use std::time::Duration;
use std::{env, thread};

use clickhouse::Client;

use crate::Server;

/// A name that no other test has. Nothing is created; whatever was is dropped with this value.
pub struct Database {
    name: String,
    url: String,
    account: (String, String),
    /// Whether the server outlives the test.
    is_shared: bool,
}

impl Database {
    /// On the server at `CLICKHOUSE_URL` or, without it, on the shared embedded one.
    #[expect(clippy::new_without_default, reason = "it may start a server")]
    pub fn new() -> Self {
        let Ok(url) = env::var("CLICKHOUSE_URL") else { return Self::embedded() };
        let user = env::var("CLICKHOUSE_USER").unwrap_or_else(|_| "default".to_owned());
        Self {
            name: unique_name(),
            url,
            account: (user, env::var("CLICKHOUSE_PASSWORD").unwrap_or_default()),
            is_shared: true,
        }
    }

    /// On [the shared embedded server](Server::shared), whatever `CLICKHOUSE_URL` says.
    pub fn embedded() -> Self {
        let mut database = Self::on(Server::shared());
        database.is_shared = true;
        database
    }

    /// On a server that the test controls.
    pub fn on(server: &Server) -> Self {
        let account = ("default".to_owned(), String::new());
        Self { name: unique_name(), url: format!("http://{}", server.address()), account, is_shared: false }
    }

    /// Adds to its name.
    pub fn with_suffix(mut self, suffix: &str) -> Self {
        self.name += suffix;
        self
    }

    /// Gives it a name that a server's configuration can mention. Only for a server of one's own.
    pub fn named(mut self, name: &str) -> Self {
        assert!(!self.is_shared, "a fixed name could be someone's real database");
        name.clone_into(&mut self.name);
        self
    }

    /// Follows its server to the address that it has after a restart, or moves to another shard.
    pub fn move_to(&mut self, server: &Server) {
        self.url = format!("http://{}", server.address());
    }

    /// Its name, unquoted.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A client for its server.
    pub fn client(&self) -> Client {
        Client::default().with_url(&self.url).with_user(&self.account.0).with_password(&self.account.1)
    }

    /// Runs a statement in which `$db` is this database, and gives its rows in this format.
    pub async fn try_query(&self, sql: &str, format: &str) -> clickhouse::error::Result<String> {
        let name: String = self.name.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
        let sql = sql.replace("'$db'", &format!("'{name}'")).replace("$db", &format!("`{name}`"));
        let rows = self.client().query_raw(&sql).fetch_bytes(format)?.collect().await?;
        Ok(String::from_utf8_lossy(&rows).trim_end_matches('\n').to_owned())
    }

    /// Runs a statement in which `$db` is this database, and gives its rows with tabs between the values.
    pub async fn query(&self, sql: &str) -> String {
        self.try_query(sql, "TSVRaw").await.unwrap_or_else(|error| panic!("{error}\nin: {sql:.2000}"))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let drop = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            let drop = self.try_query("DROP DATABASE IF EXISTS $db", "TSVRaw");
            let _ = runtime.block_on(async { tokio::time::timeout(Duration::from_secs(30), drop).await });
        };
        if self.is_shared {
            // On a thread of its own, as the caller's may be running a runtime.
            thread::scope(|scope| std::mem::drop(scope.spawn(drop)));
        }
    }
}

fn unique_name() -> String {
    format!("sink_{:012x}", fastrand::u64(..1 << 48))
}
