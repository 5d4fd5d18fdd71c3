//! Requests to the server, each with a time-out and with the settings that the guarantees need.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use clickhouse::Client;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::failure::{UNKNOWN_SETTING, classify, not_clickhouse};
use super::reply;
use super::retry::{SHORT_LIMIT, with_retries};
use super::settings::{self, Setting};
use crate::commit::row::borrowed_row::Row;
use crate::drift::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;
use crate::sink::block::insert::Insert;
use crate::sink::lock::lock;
use crate::sink::random::random_u64;
use crate::sink::stats::Counters;
use crate::sql::writer::{list, literal};

/// The least time-out of a statement that reads or rewrites whole tables.
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// Past this many bytes, a statement may outgrow the server's default limits on its size.
const LONG_QUERY: usize = 50_000;

/// An insert is sent in pieces of this size, so that the server reads one while the client compresses the next.
const PIECE_BYTES: usize = 256 << 10;

/// How much a statement reads or writes. This decides its settings and its time-out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// DDL, or a query of the system tables.
    Schema,
    /// Few enough rows for `request_timeout`.
    SomeRows,
    /// Up to a whole table, with the long time-out.
    WholeTable,
}

/// Whether the materialized views see an insert's rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MaterializedViews {
    Run,
    Skip,
}

/// The user's client, and the tables that its requests are for.
pub(crate) struct Connection {
    pub(crate) schema: SinkSchema,
    pub(crate) stats: Arc<Counters>,
    /// The schema with the followers' table, once the sink has a follower.
    followed: OnceLock<SinkSchema>,
    client: Client,
    server: Mutex<Option<Arc<ServerFacts>>>,
}

/// What an insert needs to know about the server and the account.
struct ServerFacts {
    /// The names of the sink's settings that this server knows. Sending an unknown setting is an error.
    settings: Vec<String>,
    /// The client's role, if that is not the account's default. The official client sends roles only with queries.
    role: Option<String>,
}

impl Connection {
    pub(crate) fn new(mut client: Client, schema: SinkSchema) -> Self {
        // A default database that does not exist yet fails each request. The sink needs none: it qualifies every name.
        if client.database() == Some(schema.database()) {
            client = client.with_database("system");
        }
        let for_replicas = if schema.options().topology.replicated { settings::REPLICATED } else { &[] };
        for (name, value) in settings::ALWAYS.iter().chain(for_replicas) {
            client.set_setting(*name, *value);
        }
        Self { schema, stats: Arc::default(), followed: OnceLock::new(), client, server: Mutex::default() }
    }

    /// A connection to other tables, with the same client and counters.
    pub(crate) fn with_schema(&self, schema: SinkSchema) -> Self {
        Self { stats: Arc::clone(&self.stats), ..Self::new(self.client.clone(), schema) }
    }

    /// Makes later checks and plans include the followers' table.
    pub(crate) fn expect_followers(&self) {
        self.followed.get_or_init(|| self.schema.followed());
    }

    /// The schema that checks and plans compare the server with.
    pub(crate) fn expected(&self) -> &SinkSchema {
        self.followed.get().unwrap_or(&self.schema)
    }

    /// Retries temporary faults for the options' `retry_for`.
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

    /// Runs a query, and returns each row as a tuple or an array.
    pub(crate) async fn query<R: DeserializeOwned>(&self, extent: Extent, sql: &str) -> Result<Vec<R>> {
        reply::rows(&self.fetch(self.client_for(extent).await?, extent, sql).await?)
    }

    /// Whether a query gives any row.
    pub(crate) async fn has_rows(&self, extent: Extent, sql: &str) -> Result<bool> {
        Ok(!self.query::<IgnoredAny>(extent, sql).await?.is_empty())
    }

    /// Runs a statement that changes something.
    pub(crate) async fn execute(&self, extent: Extent, sql: &str) -> Result<()> {
        let reply = self.fetch(self.client_for(extent).await?, extent, sql).await?;
        // DDL on a cluster answers with a row for each server.
        if reply.is_empty() { Ok(()) } else { reply::rows::<IgnoredAny>(&reply).map(drop) }
    }

    pub(crate) async fn has_table(&self, name: &str) -> Result<bool> {
        let sql = format!("EXISTS TABLE {}", self.schema.qualified(name));
        Ok(self.query::<[u8; 1]>(Extent::Schema, &sql).await? == [[1]])
    }

    pub(crate) async fn catalog(&self) -> Result<Catalog> {
        self.catalog_from(&Catalog::query(&self.schema)).await
    }

    /// Runs one of the queries of [`Catalog`].
    pub(crate) async fn catalog_from(&self, sql: &str) -> Result<Catalog> {
        let servers = self.query::<[String; 1]>(Extent::Schema, sql).await?;
        servers.as_flattened().join("\n").parse().map_err(|_| not_clickhouse())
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
            // Both filters pass no row. The table filter applies to what a materialized view reads. The result
            // filter applies to what it returns, and so also stops a view with `SQL SECURITY DEFINER`.
            let history = literal(&format!("{}.{}", schema.database(), schema.local_name(TableKind::History)));
            client.set_setting("additional_table_filters", format!("{{{history}: '0'}}"));
            client.set_setting("additional_result_filter", "0");
        }
        if let Some(role) = &self.server_facts().await?.role {
            client.set_setting("role", role);
        }
        let (table, columns) = (schema.qualified(schema.target()), schema.table_kinds()[0].column_list());
        let mut request = client.insert_formatted_with(format!("INSERT INTO {table} ({columns}) FORMAT Native"));
        let send = async {
            let block = insert.take_block(rows);
            for piece in block.chunks(PIECE_BYTES) {
                request.send(block.slice_ref(piece)).await?;
            }
            drop(block);
            request.end().await
        };
        self.await_reply(send, self.timeout()).await
    }

    /// Asks the server for its settings again, in case the server was upgraded.
    pub(crate) async fn refresh(&self) -> Result<()> {
        *lock(&self.server) = None;
        self.server_facts().await.map(drop)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.schema.options().request_timeout
    }

    /// The client for one request. The server refuses concurrent requests that share a session id or a query id, so
    /// an id that the user's client sets gets a random suffix.
    fn client(&self) -> Client {
        let mut client = self.client.clone();
        for name in ["session_id", "query_id"] {
            if let Some(id) = self.client.get_setting(name) {
                client.set_setting(name, format!("{id}-{:016x}", random_u64()));
            }
        }
        if client.get_setting("session_id").is_some() {
            client = client.with_setting("session_check", "0").with_setting("session_timeout", "1");
        }
        client
    }

    async fn client_for(&self, extent: Extent) -> Result<Client> {
        if extent == Extent::Schema { Ok(self.client()) } else { self.client_with(settings::COPY).await }
    }

    /// The client for one request, with those of `settings` that the server knows.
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
        if let Some(server) = &*lock(&self.server) {
            return Ok(Arc::clone(server));
        }
        let names = list(settings::INSERT.iter().chain(settings::COPY).map(|(name, _)| literal(name)));
        let sql =
            format!("SELECT groupArray(name), arraySort(currentRoles()) FROM system.settings WHERE name IN ({names})");
        let ask = async |client| {
            let rows = reply::rows::<[Vec<String>; 2]>(&self.fetch(client, Extent::Schema, &sql).await?)?;
            rows.into_iter().next().ok_or_else(not_clickhouse)
        };
        let [settings, mut roles] = ask(self.client()).await?;
        if !roles.is_empty() && ask(self.client().with_default_roles()).await?[1] == roles {
            roles.clear();
        }
        if roles.len() > 1 {
            let message = "the client has several roles, and an insert can carry only one: grant them all to a \
                           single role and give that role to `with_roles`, or make them the account's default roles";
            return Err(Error::new(ErrorKind::Options, message));
        }
        Ok(Arc::clone(lock(&self.server).insert(Arc::new(ServerFacts { settings, role: roles.pop() }))))
    }

    async fn fetch(&self, client: Client, extent: Extent, sql: &str) -> Result<Bytes> {
        let mut query = client.query_raw(sql);
        if sql.len() > LONG_QUERY {
            let limit = (sql.len() * 2).to_string();
            query = query.with_setting("max_query_size", &limit).with_setting("max_ast_elements", limit);
        }
        let timeout = if extent == Extent::WholeTable { self.timeout().max(LONG_TIMEOUT) } else { self.timeout() };
        self.await_reply(async { query.fetch_bytes(reply::FORMAT)?.collect().await }, timeout).await
    }

    async fn await_reply<T>(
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
