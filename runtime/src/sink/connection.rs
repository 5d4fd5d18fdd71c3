//! Requests to the server, each with a time-out and with the settings that the guarantees need.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use clickhouse::{Client, Compression};

use super::failure::{UNKNOWN_SETTING, classify};
use super::insert::Insert;
use super::lock::lock;
use super::retry::with_retries;
use super::settings::{self, Setting};
use super::stats::Counters;
use crate::drift::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;
use crate::sql::writer::{list, literal};

/// A wrong URL should not hold up a start for the minutes that a write may wait.
const SHORT_RETRIES: Duration = Duration::from_secs(5);

/// The least time for a statement that reads whole tables.
const SCAN_TIMEOUT: Duration = Duration::from_secs(3600);

/// Past this many bytes, a statement may outgrow the server's default limits on its size.
const LONG_QUERY: usize = 50_000;

/// Whether the materialized views see an insert's rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Views {
    Run,
    Skip,
}

pub(super) struct Connection {
    pub(super) schema: SinkSchema,
    pub(super) stats: Counters,
    client: Client,
    /// The names of the settings that the server knows, once it has been asked.
    known_settings: Mutex<Option<Arc<str>>>,
}

impl Connection {
    pub(super) fn new(mut client: Client, schema: SinkSchema) -> Self {
        // Every name is qualified, and a default database that is yet to be created fails each request.
        if client.database() == Some(schema.database()) {
            client = client.with_database("system");
        }
        for (name, value) in settings::ALWAYS {
            client.set_setting(*name, *value);
        }
        let client = client.with_compression(Compression::Lz4);
        Self { schema, stats: Counters::default(), client, known_settings: Mutex::default() }
    }

    /// Retries for as long as the options say.
    pub(super) async fn with_retries<T, F: Future<Output = Result<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        with_retries(self.schema.options().retry_for, &self.stats, attempt).await
    }

    /// Retries for a few seconds at most.
    pub(super) async fn with_short_retries<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        with_retries(self.schema.options().retry_for.min(SHORT_RETRIES), &self.stats, attempt).await
    }

    pub(super) async fn catalog(&self) -> Result<Catalog> {
        self.query(&Catalog::query(&self.schema)).await?.parse()
    }

    /// Runs a statement, and gives its rows as `TSVRaw`.
    pub(super) async fn query(&self, sql: &str) -> Result<String> {
        self.run(&self.client, sql, self.timeout()).await
    }

    /// Runs a statement that reads whole tables.
    pub(super) async fn scan(&self, sql: &str) -> Result<String> {
        self.run(&self.client_with(settings::CATCH_UP).await?, sql, self.timeout().max(SCAN_TIMEOUT)).await
    }

    /// Runs a catch-up of a few commits.
    pub(super) async fn fill(&self, sql: &str) -> Result<String> {
        self.run(&self.client_with(settings::CATCH_UP).await?, sql, self.timeout()).await
    }

    /// The body goes as one compressed block, which the server checks before it reads a row. So it never
    /// stores a part of a body under the token of the whole.
    pub(super) async fn insert(&self, insert: &Insert, views: Views) -> Result<()> {
        let schema = &self.schema;
        let mut client = self.client_with(settings::INSERT).await?;
        client.set_setting("insert_deduplication_token", &insert.token);
        if views == Views::Skip {
            // The materialized views read the history through this filter, which passes no row.
            let history = literal(&format!("{}.{}", schema.database(), schema.local_name(TableKind::History)));
            client.set_setting("additional_table_filters", format!("{{{history}: '0'}}"));
        }
        if let Some(quorum) = schema.options().topology.insert_quorum {
            client.set_setting("insert_quorum", quorum.to_string());
        }
        let (table, columns) = (schema.qualified(schema.target()), schema.table_kinds()[0].column_list());
        let mut request = client.insert_formatted_with(format!("INSERT INTO {table} ({columns}) FORMAT RowBinary"));
        let request = async move {
            request.send(insert.body.clone()).await?;
            request.end().await
        };
        self.finish(request, self.timeout()).await
    }

    fn timeout(&self) -> Duration {
        self.schema.options().request_timeout
    }

    /// Makes the next insert ask again which settings the server knows, in case it was upgraded.
    pub(super) fn forget_settings(&self) {
        *lock(&self.known_settings) = None;
    }

    async fn run(&self, client: &Client, sql: &str, timeout: Duration) -> Result<String> {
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
                self.forget_settings();
            }
        })
    }

    async fn client_with(&self, settings: &[Setting]) -> Result<Client> {
        let cached = lock(&self.known_settings).clone();
        let known_settings = match cached {
            Some(known_settings) => known_settings,
            None => {
                let names = list(settings::INSERT.iter().chain(settings::CATCH_UP).map(|(name, _)| literal(name)));
                let known_settings =
                    self.query(&format!("SELECT name FROM system.settings WHERE name IN ({names})")).await?;
                if !known_settings.lines().any(|name| name == "insert_deduplicate") {
                    return Err(Error::new(
                        ErrorKind::Rejected,
                        "the client's URL answers, but not as ClickHouse does",
                    ));
                }
                Arc::clone(lock(&self.known_settings).insert(known_settings.into()))
            }
        };
        let mut client = self.client.clone();
        for (name, value) in settings.iter().filter(|(name, _)| known_settings.lines().any(|known| known == *name)) {
            client.set_setting(*name, *value);
        }
        Ok(client)
    }
}
