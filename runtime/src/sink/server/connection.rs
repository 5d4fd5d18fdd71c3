//! Requests to the server, each with a time-out and with the settings that the guarantees need.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use clickhouse::Client;
use serde::de::DeserializeOwned;

use super::facts::{Answer, PROBE, ServerFacts};
use super::failure::{ACCESS_DENIED, UNKNOWN_SETTING, classify, not_clickhouse, without_rows};
use super::load_balancer::LoadBalancer;
use super::reply::{self, Lines};
use super::retry::{SHORT_LIMIT, with_retries};
use super::settings::{self, Setting};
use crate::drift::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::sink_schema::SinkSchema;
use crate::sink::block::native::Format;
use crate::sink::lock::lock;
use crate::sink::random::random_hex;
use crate::sink::stats::Counters;
use crate::sql::writer::literal;

/// The least time-out of a statement that reads or rewrites whole tables.
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// How soon a `Replicated` database's cluster is tried again, after one of its servers was out of reach.
const PROBE_AGAIN: Duration = Duration::from_secs(30);

/// Past this many bytes, a statement may outgrow the server's default limits on its size.
const LONG_QUERY: usize = 50_000;
/// The least `max_query_size` for such a statement, and for an `ALTER` of a table with stored columns.
pub(super) const MAX_QUERY: usize = 16 << 20;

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

impl Extent {
    /// The error of such a statement, in a form that quotes no row.
    pub(super) fn safe(self, error: Error) -> Error {
        if self == Self::Schema { error } else { without_rows(error) }
    }
}

/// The user's client, and the tables that its requests are for.
pub(crate) struct Connection {
    pub(crate) schema: SinkSchema,
    pub(crate) stats: Arc<Counters>,
    pub(crate) load_balancer: LoadBalancer,
    /// Each running follower holds a clone.
    pub(crate) followers: Arc<()>,
    /// Whether the sink has had a follower, and so expects the followers' table.
    expects_followers: AtomicBool,
    given: Expected,
    /// Takes the place of `given` once the sink has learnt that a fold fills the tables.
    folded: OnceLock<Expected>,
    /// When an insert last asked for the target's columns, and their names.
    pub(super) stored_columns: Mutex<Option<(Instant, Arc<HashSet<String>>)>>,
    client: Client,
    server: Mutex<Option<Arc<ServerFacts>>>,
    /// Whether a query has reached all servers of the cluster that a `Replicated` database is.
    has_database_cluster: Arc<AtomicBool>,
}

/// What the sink expects of the tables.
struct Expected {
    /// Without and with the followers' table.
    schemas: [SinkSchema; 2],
    format: Arc<Format>,
}

impl Expected {
    fn new(schema: &SinkSchema, format: Arc<Format>) -> Self {
        Self { schemas: [schema.clone(), schema.followed()], format }
    }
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
        for (name, value) in settings::ALWAYS.iter().chain(settings::NO_PARTIAL_RESULT).chain(for_replicas) {
            client.set_setting(*name, *value);
        }
        Self {
            given: Expected::new(&schema, format),
            folded: OnceLock::new(),
            stored_columns: Mutex::default(),
            schema,
            stats,
            load_balancer: LoadBalancer { has_replicas: is_replicated },
            followers: Arc::default(),
            expects_followers: AtomicBool::default(),
            client,
            server: Mutex::default(),
            has_database_cluster: Arc::default(),
        }
    }

    /// A connection to tables that are copies of these tables, with the same client and counters.
    pub(crate) fn with_schema(&self, schema: SinkSchema) -> Self {
        let copy = Self::with_parts(self.client.clone(), schema, Arc::clone(&self.stats), Arc::clone(self.format()));
        Self { has_database_cluster: Arc::clone(&self.has_database_cluster), ..copy }
    }

    /// Makes later checks and plans include the followers' table.
    pub(crate) fn expect_followers(&self) {
        self.expects_followers.store(true, Ordering::Relaxed);
    }

    /// Makes later checks, plans and inserts those for the tables of a fold.
    pub(crate) fn expect_fold(&self) {
        if !self.schema.is_folded() {
            self.folded.get_or_init(|| {
                let schema = self.schema.folded();
                Expected::new(&schema, Arc::new(Format::of(&schema)))
            });
        }
    }

    /// Whether a follower of this sink is running.
    pub(crate) fn is_followed(&self) -> bool {
        Arc::strong_count(&self.followers) > 1
    }

    /// The schema that checks and plans compare the server with.
    pub(crate) fn expected(&self) -> &SinkSchema {
        &self.folded.get().unwrap_or(&self.given).schemas[usize::from(self.expects_followers.load(Ordering::Relaxed))]
    }

    pub(crate) fn format(&self) -> &Arc<Format> {
        &self.folded.get().unwrap_or(&self.given).format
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

    /// An account that only writes to a cluster may be unable to read its catalog.
    pub(crate) async fn catalog_if_readable(&self) -> Result<Option<Catalog>> {
        match self.catalog().await {
            Err(error) if error.is_transient() => Err(error),
            catalog => Ok(catalog.ok()),
        }
    }

    /// Runs one of the queries of [`Catalog`], on a replica that has the tables if there is one.
    pub(crate) async fn catalog_from(&self, sql: &str) -> Result<Catalog> {
        let read = || async {
            let servers = self.query::<[String; 1]>(Extent::Schema, sql).await?;
            servers.as_flattened().join("\n").parse().map_err(|_| not_clickhouse())
        };
        let target = self.schema.local_name(self.schema.table_kinds()[0]);
        let has_tables = |catalog: &Catalog| catalog.connected.objects.contains_key(&target);
        let catalog = self.load_balancer.ask_until(read, has_tables).await?;
        if catalog.shows_a_fold(&self.schema) {
            self.expect_fold();
        }
        Ok(catalog)
    }

    /// Asks the server for its settings again, in case the server was upgraded.
    pub(crate) async fn refresh(&self) -> Result<()> {
        *lock(&self.server) = None;
        self.server_facts().await.map(drop)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.schema.options().request_timeout
    }

    pub(super) async fn client_for(&self, extent: Extent) -> Result<Client> {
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
        if let Some(server) =
            lock(&self.server).as_ref().filter(|it| it.expires_at.is_none_or(|at| Instant::now() < at))
        {
            return Ok(Arc::clone(server));
        }
        let mut facts = self.ask_for_facts(self.client.clone()).await?;
        let default_roles = async { self.ask_for_facts(self.client.clone().with_default_roles()).await };
        if !facts.roles.is_empty() && default_roles.await?.roles == facts.roles {
            facts.roles.clear();
        }
        if facts.roles.len() > 1 {
            let message = "the client has several roles, and an insert can carry only one: grant them all to a \
                           single role and give that role to `with_roles`, or make them the account's default roles";
            return Err(Error::new(ErrorKind::Options, message));
        }
        if self.is_replicated() && !facts.is_cloud {
            match self.cluster().await {
                Ok(cluster) => facts.cluster = Some(cluster),
                Err(error) => {
                    tracing::debug!(%error, "the database's replicas cannot all be asked");
                    facts.expires_at = error.is_transient().then(|| Instant::now() + PROBE_AGAIN);
                }
            }
        }
        Ok(Arc::clone(lock(&self.server).insert(Arc::new(facts))))
    }

    /// Asks each server that the load balancer picks, as those are the servers that get the settings.
    async fn ask_for_facts(&self, client: Client) -> Result<ServerFacts> {
        let (client, mut answers) = (client.with_setting(settings::TOKEN, PROBE), Vec::<Answer>::new());
        for _ in 0..self.load_balancer.requests_to_reach_all() {
            answers.extend(reply::rows(&self.fetch(&client, Extent::Schema, &ServerFacts::query()).await?)?);
        }
        ServerFacts::common_to(answers.pop().ok_or_else(not_clickhouse)?, &answers)
    }

    /// The cluster that the topology names. Otherwise the database is `Replicated`, and so a cluster of its own name.
    /// That cluster counts once a query has reached all its servers: the account may lack the grant for such a query,
    /// and the servers may be unable to log in to each other.
    async fn cluster(&self) -> Result<String> {
        let (topology, database) = (&self.schema.options().topology, self.schema.database());
        if let Some(named) = topology.shards.as_ref().or(topology.on_cluster.as_ref()) {
            return Ok(named.clone());
        }
        if !self.has_database_cluster.load(Ordering::Relaxed) {
            self.reach_whole_cluster(database).await?;
            self.has_database_cluster.store(true, Ordering::Relaxed);
        }
        Ok(database.to_owned())
    }

    /// Fails unless every server of the cluster answers. For a stopped server, the error is transient.
    pub(super) async fn reach_whole_cluster(&self, cluster: &str) -> Result<()> {
        let servers = format!("clusterAllReplicas({}, view(SELECT 1))", literal(cluster));
        let sql = format!("SELECT * FROM {servers} SETTINGS skip_unavailable_shards = 0");
        reply::rows::<[u8; 1]>(&self.fetch(&self.client, Extent::Schema, &sql).await?).map(drop)
    }

    /// The reply to a statement, from any replica that can run the statement.
    pub(super) async fn fetch(&self, client: &Client, extent: Extent, sql: &str) -> Result<Bytes> {
        self.within(extent, self.load_balancer.fail_over(|| self.fetch_once(client, sql))).await
    }

    /// The reply to a statement, from the replica that gets the request. It has no time-out.
    pub(super) async fn fetch_once(&self, client: &Client, sql: &str) -> Result<Bytes> {
        let mut query = self.for_one_request(client).query_raw(sql);
        if sql.len() > LONG_QUERY {
            let limit = sql.len() * 2;
            query = query
                .with_setting("max_query_size", MAX_QUERY.max(limit).to_string())
                .with_setting("max_ast_elements", limit.to_string());
        }
        query.fetch_bytes(reply::FORMAT).map_err(classify)?.collect().await.map_err(classify)
    }

    /// Runs a query of a whole table on the replica that gets the request, and passes the rows on in pieces of whole
    /// lines. Returns whether there were any rows.
    pub(super) async fn stream_once<F>(&self, sql: &str, each: impl Fn(Vec<u8>) -> F) -> Result<bool>
    where
        F: Future<Output = Result<()>>,
    {
        let client = self.for_one_request(&self.client_for(Extent::WholeTable).await?);
        let stream = async {
            let mut cursor = client.query_raw(sql).fetch_bytes(reply::FORMAT).map_err(classify)?;
            let (mut lines, mut has_rows) = (Lines::default(), false);
            loop {
                let chunk = cursor.next().await.map_err(classify)?;
                let rows = lines.push(chunk.as_deref())?;
                has_rows |= !rows.is_empty();
                each(rows).await?;
                if chunk.is_none() {
                    return Ok(has_rows);
                }
            }
        };
        self.within(Extent::WholeTable, stream).await
    }

    /// Waits for a reply, for as long as a statement of this extent may take.
    pub(super) async fn within<T>(&self, extent: Extent, reply: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = if extent == Extent::WholeTable { self.timeout().max(LONG_TIMEOUT) } else { self.timeout() };
        let Ok(outcome) = tokio::time::timeout(timeout, reply).await else {
            return Err(Error::new(ErrorKind::Unavailable, format!("ClickHouse did not answer within {timeout:?}")));
        };
        outcome.map_err(|error| {
            if error.code() == Some(UNKNOWN_SETTING) {
                *lock(&self.server) = None;
            }
            extent.safe(error)
        })
    }

    /// The server refuses concurrent requests that share a session id or a query id, so an id that the user's client
    /// sets gets a random suffix.
    pub(super) fn for_one_request(&self, client: &Client) -> Client {
        let mut own = client.clone();
        for name in ["session_id", "query_id"] {
            if let Some(id) = client.get_setting(name) {
                own.set_setting(name, format!("{id}-{}", random_hex::<8>()));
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
