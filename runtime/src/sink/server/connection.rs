//! Requests to the server, each with a time-out and with the settings that the guarantees need.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use clickhouse::Client;

use super::failure::{UNKNOWN_SETTING, classify};
use super::retry::{SHORT_LIMIT, with_retries};
use super::settings::{self, Setting};
use crate::commit::row::borrowed_row::Row;
use crate::drift::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;
use crate::sink::block::body::uses_lz4;
use crate::sink::block::insert::Insert;
use crate::sink::lock::lock;
use crate::sink::stats::Counters;
use crate::sql::writer::{list, literal};

/// The least time for a statement that reads or rewrites whole tables.
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// Past this many bytes, a statement may outgrow the server's default limits on its size.
const LONG_QUERY: usize = 50_000;

/// Whether the materialized views see an insert's rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MaterializedViews {
    Run,
    Skip,
}

pub(crate) struct Connection {
    pub(crate) schema: SinkSchema,
    pub(crate) stats: Arc<Counters>,
    /// The schema with the followers' table, once the sink has a follower.
    followed: OnceLock<SinkSchema>,
    client: Client,
    uses_lz4: bool,
    server: Mutex<Option<Arc<ServerFacts>>>,
}

/// What an insert needs to know about the server and the account.
struct ServerFacts {
    /// Those of our settings that the server knows. Any other would be an error.
    settings: Vec<String>,
    /// The client's role, if it is not the account's default. The client itself sends it only with queries.
    role: Option<String>,
}

impl Connection {
    pub(crate) fn new(mut client: Client, schema: SinkSchema) -> Self {
        // Every name is qualified, and a default database that is yet to be created fails each request.
        if client.database() == Some(schema.database()) {
            client = client.with_database("system");
        }
        for (name, value) in settings::ALWAYS {
            client.set_setting(*name, *value);
        }
        if schema.options().topology.replicated {
            for (name, value) in settings::REPLICATED {
                client.set_setting(*name, *value);
            }
        }
        let uses_lz4 = uses_lz4(&client);
        Self { schema, stats: Arc::default(), followed: OnceLock::new(), client, uses_lz4, server: Mutex::default() }
    }

    /// A connection to other tables, with the same client and counters.
    pub(crate) fn with_schema(&self, schema: SinkSchema) -> Self {
        Self { stats: Arc::clone(&self.stats), ..Self::new(self.client.clone(), schema) }
    }

    /// From now on, checks and plans include the followers' table.
    pub(crate) fn expect_followers(&self) {
        self.followed.get_or_init(|| self.schema.followed());
    }

    /// All that the server should have.
    pub(crate) fn expected(&self) -> &SinkSchema {
        self.followed.get().unwrap_or(&self.schema)
    }

    /// Retries for as long as the options say.
    pub(crate) async fn with_retries<T, F: Future<Output = Result<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        with_retries(self.schema.options().retry_for, &self.stats, attempt).await
    }

    /// Retries for a few seconds at most, so that a wrong URL does not hold up a start for minutes.
    pub(crate) async fn with_short_retries<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        with_retries(self.schema.options().retry_for.min(SHORT_LIMIT), &self.stats, attempt).await
    }

    pub(crate) async fn catalog(&self) -> Result<Catalog> {
        self.query(&Catalog::query(&self.schema)).await?.parse().map_err(|_| not_clickhouse())
    }

    /// Runs a statement, and returns its rows as `TSVRaw`.
    pub(crate) async fn query(&self, sql: &str) -> Result<String> {
        self.run(self.client(), sql, self.timeout()).await
    }

    /// Runs a statement that copies, compares or deletes rows.
    pub(crate) async fn copy_query(&self, sql: &str, timeout: Duration) -> Result<String> {
        self.run(self.client_with(settings::COPY).await?, sql, timeout).await
    }

    /// Such a statement, over any number of rows.
    pub(crate) async fn long_query(&self, sql: &str) -> Result<String> {
        self.copy_query(sql, self.long_timeout()).await
    }

    /// Such a statement, over few enough rows that the usual time-out applies.
    pub(crate) async fn bounded_query(&self, sql: &str) -> Result<String> {
        self.copy_query(sql, self.timeout()).await
    }

    /// Sends one of the inserts that `rows` were split into.
    pub(crate) async fn insert(
        &self,
        rows: &[Row<'_>],
        insert: &Insert,
        token: &str,
        views: MaterializedViews,
    ) -> Result<()> {
        let schema = &self.schema;
        let mut client = self.client_with(settings::INSERT).await?;
        client.set_setting("insert_deduplication_token", token);
        for (name, value) in settings::for_speed(insert.repeats_aggregates) {
            if client.get_setting(name).is_none() {
                client.set_setting(name, value);
            }
        }
        if views == MaterializedViews::Skip {
            // Each filter passes no row. The first applies to what a materialized view reads, and the second
            // to what it returns, which also stops a view with `SQL SECURITY DEFINER`.
            let history = literal(&format!("{}.{}", schema.database(), schema.local_name(TableKind::History)));
            client.set_setting("additional_table_filters", format!("{{{history}: '0'}}"));
            client.set_setting("additional_result_filter", "0");
        }
        if let Some(role) = &self.server_facts().await?.role {
            client.set_setting("role", role);
        }
        let (table, columns) = (schema.qualified(schema.target()), schema.table_kinds()[0].column_list());
        let request = client.insert_formatted_with(format!("INSERT INTO {table} ({columns}) FORMAT Native"));
        self.finish(insert.take_body(rows).send(request), self.timeout()).await
    }

    /// Makes inserts ready to send, while the server stores earlier ones.
    pub(crate) fn prepare(&self, inserts: impl Iterator<Item = Insert>) -> Vec<Insert> {
        if self.uses_lz4 { inserts.map(Insert::compress).collect() } else { inserts.collect() }
    }

    /// Asks the server about itself again, in case it was upgraded.
    pub(crate) async fn refresh(&self) -> Result<()> {
        *lock(&self.server) = None;
        self.server_facts().await.map(drop)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.schema.options().request_timeout
    }

    pub(crate) fn long_timeout(&self) -> Duration {
        self.timeout().max(LONG_TIMEOUT)
    }

    /// The client for one request. The server refuses concurrent requests with one session or query id, so
    /// where the user's client has one, each request gets its own.
    fn client(&self) -> Client {
        let mut client = self.client.clone();
        for name in ["session_id", "query_id"] {
            if let Some(id) = self.client.get_setting(name) {
                client.set_setting(name, format!("{id}-{:016x}", fastrand::u64(..)));
            }
        }
        if client.get_setting("session_id").is_some() {
            client = client.with_setting("session_check", "0").with_setting("session_timeout", "1");
        }
        client
    }

    async fn client_with(&self, settings: &[Setting]) -> Result<Client> {
        let (server, mut client) = (self.server_facts().await?, self.client());
        for (name, value) in settings.iter().filter(|(name, _)| server.settings.iter().any(|known| known == name)) {
            client.set_setting(*name, *value);
        }
        if let Some(quorum) = self.schema.options().topology.insert_quorum {
            client.set_setting("insert_quorum", quorum.to_string());
        }
        Ok(client)
    }

    async fn server_facts(&self) -> Result<Arc<ServerFacts>> {
        const ROLES: &str = "arraySort(currentRoles())";
        if let Some(server) = &*lock(&self.server) {
            return Ok(Arc::clone(server));
        }
        let names = list(settings::INSERT.iter().chain(settings::COPY).map(|(name, _)| literal(name)));
        let sql =
            format!("SELECT toJSONString([groupArray(name), {ROLES}]) FROM system.settings WHERE name IN ({names})");
        let [settings, mut roles]: [Vec<String>; 2] =
            serde_json::from_str(&self.query(&sql).await?).map_err(|_| not_clickhouse())?;

        if !roles.is_empty() {
            let sql = format!("SELECT {ROLES} = [{}]", list(roles.iter().map(|role| literal(role))));
            if self.run(self.client().with_default_roles(), &sql, self.timeout()).await?.trim() == "1" {
                roles.clear();
            }
        }
        if roles.len() > 1 {
            let message = "the client has several roles, and an insert can carry only one: \
                           grant them to one role and give that to `with_roles`, or make them the account's default";
            return Err(Error::new(ErrorKind::Options, message));
        }
        Ok(Arc::clone(lock(&self.server).insert(Arc::new(ServerFacts { settings, role: roles.pop() }))))
    }

    async fn run(&self, client: Client, sql: &str, timeout: Duration) -> Result<String> {
        let mut query = client.query_raw(sql);
        if sql.len() > LONG_QUERY {
            let limit = (sql.len() * 2).to_string();
            query = query.with_setting("max_query_size", &limit).with_setting("max_ast_elements", limit);
        }
        let rows = self.finish(async { query.fetch_bytes("TSVRaw")?.collect().await }, timeout).await?;
        Ok(String::from_utf8_lossy(&rows).into_owned())
    }

    async fn finish<T>(
        &self,
        request: impl Future<Output = clickhouse::error::Result<T>>,
        timeout: Duration,
    ) -> Result<T> {
        let Ok(outcome) = tokio::time::timeout(timeout, request).await else {
            return Err(Error::new(ErrorKind::Unavailable, format!("ClickHouse did not answer within {timeout:?}")));
        };
        outcome.map_err(classify).inspect_err(|error| {
            if error.code() == Some(UNKNOWN_SETTING) {
                *lock(&self.server) = None;
            }
        })
    }
}

pub(crate) fn not_clickhouse() -> Error {
    let message = "the client's URL answers, but not as ClickHouse does: check that it is the server's HTTP \
                   interface, and that no proxy asks for a login";
    Error::new(ErrorKind::Rejected, message)
}
