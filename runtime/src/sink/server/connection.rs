//! Requests to the server, each with a time-out and with the settings that the guarantees need.

use std::collections::HashSet;
use std::mem::{replace, take};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use clickhouse::Client;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::facts::ServerFacts;
use super::failure::{ACCESS_DENIED, UNKNOWN_SETTING, classify, is_for_stopped_replicas, not_clickhouse};
use super::replicas::{Reach, Replicas, cluster_outcome};
use super::reply;
use super::retry::{SHORT_LIMIT, with_retries};
use super::settings::{self, Setting};
use crate::drift::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::sink_schema::SinkSchema;
use crate::sink::block::native::Format;
use crate::sink::lock::lock;
use crate::sink::random::random_u64;
use crate::sink::stats::Counters;
use crate::sql::writer::literal;

/// The least time-out of a statement that reads or rewrites whole tables.
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// Past this many bytes, a statement may outgrow the server's default limits on its size.
const LONG_QUERY: usize = 50_000;
/// The least `max_query_size` for such a statement, and for an `ALTER` of a table with stored columns.
const MAX_QUERY: usize = 16 << 20;

/// How many seconds the attempts of a statement `ON CLUSTER` wait while one of the servers is down. Each attempt waits
/// that long in full, so the first is short.
const WAITS_WITH_STOPPED_SERVER: [&str; 6] = ["2", "8", "32", "128", "512", "2048"];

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

/// The user's client, and the tables that its requests are for.
pub(crate) struct Connection {
    pub(crate) schema: SinkSchema,
    pub(crate) stats: Arc<Counters>,
    pub(crate) replicas: Replicas,
    /// Each running follower holds a clone.
    pub(crate) followers: Arc<()>,
    /// The schema with the followers' table, once the sink has a follower.
    followed: OnceLock<SinkSchema>,
    pub(crate) format: Arc<Format>,
    /// When an insert last asked for the target's columns, and their names.
    pub(super) stored_columns: Mutex<Option<(Instant, Arc<HashSet<String>>)>>,
    client: Client,
    server: Mutex<Option<Arc<ServerFacts>>>,
}

impl Connection {
    pub(crate) fn new(client: Client, schema: SinkSchema) -> Self {
        let (stats, format) = (Arc::new(Counters::of(&schema)), Arc::new(Format::of(&schema)));
        Self::with_parts(client, schema, stats, format)
    }

    fn with_parts(mut client: Client, schema: SinkSchema, stats: Arc<Counters>, format: Arc<Format>) -> Self {
        // A default database that does not exist yet fails each request. The sink needs none: it qualifies every name.
        if client.database() == Some(schema.database()) {
            client = client.with_database("system");
        }
        let is_replicated = schema.options().topology.replicated;
        let for_replicas = if is_replicated { settings::REPLICATED } else { &[] };
        for (name, value) in settings::ALWAYS.iter().chain(for_replicas) {
            client.set_setting(*name, *value);
        }
        let replicas = Replicas::new(is_replicated);
        Self {
            format,
            stored_columns: Mutex::default(),
            schema,
            stats,
            replicas,
            followers: Arc::default(),
            followed: OnceLock::new(),
            client,
            server: Mutex::default(),
        }
    }

    /// A connection to tables that are copies of these tables, with the same client and counters.
    pub(crate) fn with_schema(&self, schema: SinkSchema) -> Self {
        Self::with_parts(self.client.clone(), schema, Arc::clone(&self.stats), Arc::clone(&self.format))
    }

    /// Makes later checks and plans include the followers' table.
    pub(crate) fn expect_followers(&self) {
        self.followed.get_or_init(|| self.schema.followed());
    }

    /// Whether a follower of this sink is running.
    pub(crate) fn is_followed(&self) -> bool {
        Arc::strong_count(&self.followers) > 1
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

    pub(crate) fn is_replicated(&self) -> bool {
        self.schema.options().topology.replicated
    }

    /// Runs a query on any one replica, and returns each row as a tuple or an array.
    pub(crate) async fn query<R: DeserializeOwned>(&self, extent: Extent, sql: &str) -> Result<Vec<R>> {
        reply::rows(&self.fetch(&self.client_for(extent).await?, extent, sql).await?)
    }

    /// Runs a query of a whole table on any one replica, and passes its rows on in pieces of whole lines. If the
    /// request is made again on another replica, `each` may get some rows twice.
    pub(crate) async fn stream<F>(&self, sql: &str, each: impl Fn(Vec<u8>) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let client = self.client_for(Extent::WholeTable).await?;
        let send = || async {
            let mut cursor = self.for_one_request(&client).query_raw(sql).fetch_bytes(reply::FORMAT)?;
            let (mut unread, mut is_first) = (Vec::new(), true);
            loop {
                let chunk = cursor.next().await?;
                unread.extend_from_slice(chunk.as_deref().unwrap_or_default());
                let end = if chunk.is_some() { unread.iter().rposition(|&byte| byte == b'\n') } else { None };
                if end.is_none() && chunk.is_some() {
                    continue;
                }
                let rest = unread.split_off(end.map_or(unread.len(), |end| end + 1));
                let lines = replace(&mut unread, rest);
                let rows = if take(&mut is_first) { reply::after_names(&lines).map(Vec::from) } else { Ok(lines) };
                let outcome = async { each(rows?).await }.await;
                if outcome.is_err() || chunk.is_none() {
                    return Ok(outcome);
                }
            }
        };
        self.await_reply(send, self.timeout().max(LONG_TIMEOUT)).await?
    }

    /// Runs a query on each replica, and returns the rows of all answers.
    pub(crate) async fn query_each<R: DeserializeOwned>(&self, extent: Extent, sql: &str) -> Result<Vec<R>> {
        Ok(self.replicas.ask_each(|| self.query(extent, sql)).await?.into_iter().flatten().collect())
    }

    /// Whether a query gives a row on any replica.
    pub(crate) async fn has_rows(&self, extent: Extent, sql: &str) -> Result<bool> {
        let rows = self.replicas.ask_until(|| self.query::<IgnoredAny>(extent, sql), |rows| !rows.is_empty());
        Ok(!rows.await?.is_empty())
    }

    /// Runs a statement that changes something, and waits for every running replica.
    pub(crate) async fn execute(&self, extent: Extent, sql: &str) -> Result<Reach> {
        let mut client = self.client_for(extent).await?;
        for (name, value) in settings::for_changes(self.server_facts().await?.is_cloud) {
            client.set_setting(name, value);
        }
        if self.schema.is_stored() && sql.starts_with("ALTER") {
            // The limit also applies to the table's whole definition, which each release's stored columns add to.
            client.set_setting("max_query_size", MAX_QUERY.to_string());
        }
        let cluster = self.schema.options().topology.on_cluster.as_deref();
        let Some(cluster) = cluster.filter(|_| self.is_replicated() && sql.contains(" ON CLUSTER ")) else {
            if self.is_replicated() {
                client.set_setting("distributed_ddl_output_mode", "throw_only_active");
            }
            let outcome = |reply: &[u8]| reply::rows::<IgnoredAny>(reply).map(|_| Reach::AllReplicas);
            return reach(self.fetch(&client, extent, sql).await, outcome);
        };
        client.set_setting("distributed_ddl_output_mode", "never_throw");
        let outcome = |reply: &[u8]| cluster_outcome(reply::rows(reply)?);
        for wait in WAITS_WITH_STOPPED_SERVER {
            if !self.has_stopped_server(cluster).await {
                break;
            }
            let client = client.clone().with_setting("distributed_ddl_task_timeout", wait);
            let reply = self.fetch(&client, extent, sql).await;
            let was_answered = reply.is_ok();
            match reach(reply, outcome) {
                Err(error) if was_answered && extent == Extent::WholeTable && error.code().is_none() => {}
                reach => return reach,
            }
        }
        reach(self.fetch(&client, extent, sql).await, outcome)
    }

    /// A statement `ON CLUSTER` would wait for a stopped server, and 24.8 has no setting to prevent that.
    async fn has_stopped_server(&self, cluster: &str) -> bool {
        let sql = format!(
            "SELECT * FROM clusterAllReplicas({}, view(SELECT 1)) SETTINGS skip_unavailable_shards = 0",
            literal(cluster)
        );
        self.query::<IgnoredAny>(Extent::Schema, &sql).await.is_err_and(|error| error.is_transient())
    }

    /// Whether any replica has this table.
    pub(crate) async fn has_table(&self, name: &str) -> Result<bool> {
        let sql = format!("EXISTS TABLE {}", self.schema.qualified(name));
        Ok(self.replicas.ask_until(|| self.query::<[u8; 1]>(Extent::Schema, &sql), |rows| rows == &[[1]]).await?
            == [[1]])
    }

    /// Whether the account can read this table with its default roles alone, as the definer of a view must.
    pub(crate) async fn is_readable_by_default(&self, name: &str) -> Result<bool> {
        let sql = format!("SELECT * FROM {} LIMIT 0", self.schema.qualified(name));
        match self.fetch(&self.client.clone().with_default_roles(), Extent::Schema, &sql).await {
            Err(error) if error.code() == Some(ACCESS_DENIED) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub(crate) async fn catalog(&self) -> Result<Catalog> {
        self.catalog_from(&Catalog::query(&self.schema)).await
    }

    /// Runs one of the queries of [`Catalog`], on a replica that has the tables if there is one.
    pub(crate) async fn catalog_from(&self, sql: &str) -> Result<Catalog> {
        let read = || async {
            let servers = self.query::<[String; 1]>(Extent::Schema, sql).await?;
            servers.as_flattened().join("\n").parse().map_err(|_| not_clickhouse())
        };
        let target = self.schema.local_name(self.schema.table_kinds()[0]);
        self.replicas.ask_until(read, |catalog: &Catalog| catalog.connected.objects.contains_key(&target)).await
    }

    /// Asks the server for its settings again, in case the server was upgraded.
    pub(crate) async fn refresh(&self) -> Result<()> {
        *lock(&self.server) = None;
        self.server_facts().await.map(drop)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.schema.options().request_timeout
    }

    async fn client_for(&self, extent: Extent) -> Result<Client> {
        if extent == Extent::Schema { Ok(self.client.clone()) } else { self.client_with(settings::COPY).await }
    }

    /// The client for one request, with those of `settings` that the server knows.
    pub(super) async fn client_with(&self, settings: &[Setting]) -> Result<Client> {
        let (server, mut client) = (self.server_facts().await?, self.client.clone());
        for (name, value) in settings.iter().filter(|(name, _)| server.settings.iter().any(|known| known == name)) {
            client.set_setting(*name, *value);
        }
        if let Some(quorum) = self.schema.options().topology.insert_quorum {
            client.set_setting("insert_quorum", quorum.to_string());
        }
        Ok(client)
    }

    pub(super) async fn server_facts(&self) -> Result<Arc<ServerFacts>> {
        if let Some(server) = &*lock(&self.server) {
            return Ok(Arc::clone(server));
        }
        let sql = ServerFacts::query();
        let ask = async |client| {
            let ask = || async { reply::rows(&self.fetch(&client, Extent::Schema, &sql).await?) };
            ServerFacts::common_to(self.replicas.ask_each(ask).await?.concat()).ok_or_else(not_clickhouse)
        };
        let mut facts = ask(self.client.clone()).await?;
        if !facts.roles.is_empty() && ask(self.client.clone().with_default_roles()).await?.roles == facts.roles {
            facts.roles.clear();
        }
        if facts.roles.len() > 1 {
            let message = "the client has several roles, and an insert can carry only one: grant them all to a \
                           single role and give that role to `with_roles`, or make them the account's default roles";
            return Err(Error::new(ErrorKind::Options, message));
        }
        Ok(Arc::clone(lock(&self.server).insert(Arc::new(facts))))
    }

    async fn fetch(&self, client: &Client, extent: Extent, sql: &str) -> Result<Bytes> {
        let send = || async {
            let mut query = self.for_one_request(client).query_raw(sql);
            if sql.len() > LONG_QUERY {
                let limit = sql.len() * 2;
                query = query
                    .with_setting("max_query_size", MAX_QUERY.max(limit).to_string())
                    .with_setting("max_ast_elements", limit.to_string());
            }
            query.fetch_bytes(reply::FORMAT)?.collect().await
        };
        let timeout = if extent == Extent::WholeTable { self.timeout().max(LONG_TIMEOUT) } else { self.timeout() };
        self.await_reply(send, timeout).await
    }

    pub(super) async fn await_reply<T, F>(&self, send: impl Fn() -> F, timeout: Duration) -> Result<T>
    where
        F: Future<Output = clickhouse::error::Result<T>>,
    {
        let request = self.replicas.fail_over(|| async { send().await.map_err(classify) });
        let Ok(outcome) = tokio::time::timeout(timeout, request).await else {
            return Err(Error::new(ErrorKind::Unavailable, format!("ClickHouse did not answer within {timeout:?}")));
        };
        outcome.inspect_err(|error| {
            if error.code() == Some(UNKNOWN_SETTING) {
                *lock(&self.server) = None;
            }
        })
    }

    /// The server refuses concurrent requests that share a session id or a query id, so an id that the user's client
    /// sets gets a random suffix.
    pub(super) fn for_one_request(&self, client: &Client) -> Client {
        let mut own = client.clone();
        for name in ["session_id", "query_id"] {
            if let Some(id) = client.get_setting(name) {
                own.set_setting(name, format!("{id}-{:016x}", random_u64()));
            }
        }
        if own.get_setting("session_id").is_some() {
            own = own.with_setting("session_check", "0").with_setting("session_timeout", "1");
        }
        // A TCP load balancer sends all requests of a connection to one replica. Cloud's replicas share their storage.
        if self.is_replicated() && !lock(&self.server).as_ref().is_some_and(|server| server.is_cloud) {
            own = own.with_header("Connection", "close");
        }
        own
    }
}

/// Which replicas have carried a statement out. DDL on several servers answers with a row for each server.
fn reach(reply: Result<Bytes>, of_rows: impl Fn(&[u8]) -> Result<Reach>) -> Result<Reach> {
    match reply {
        Err(error) if is_for_stopped_replicas(&error) => Ok(Reach::RunningReplicas),
        Err(error) => Err(error),
        Ok(reply) if reply.is_empty() => Ok(Reach::AllReplicas),
        Ok(reply) => of_rows(&reply),
    }
}
