//! Single requests, each with a time-out and with the settings that the guarantees need.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use clickhouse::insert_formatted::CompressedData;
use clickhouse::{Client, Compression};

use super::failure::{UNKNOWN_SETTING, classify};
use super::lock;
use super::settings::{self, Setting};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::objects::Holds;
use crate::schema::sink_schema::SinkSchema;
use crate::sql::writer::{list, literal};

/// The least time for a statement that reads whole tables.
const SCAN_TIMEOUT: Duration = Duration::from_secs(3600);

/// Past this many bytes, a statement may outgrow the server's default limits on its size.
const LONG_QUERY: usize = 50_000;

/// Whether an insert goes on through the materialized views.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Views {
    Fed,
    Bypassed,
}

pub(super) struct Connection {
    client: Client,
    timeout: Duration,
    insert: String,
    /// A filter that leaves the materialized views no row of the history.
    bypass: String,
    quorum: Option<u32>,
    /// The names of the settings that the server knows, once it has been asked.
    known: Mutex<Option<Arc<str>>>,
}

impl Connection {
    pub(super) fn new(mut client: Client, schema: &SinkSchema) -> Self {
        // Every name is qualified, and a default database that is yet to be created fails each request.
        if client.database() == Some(schema.database()) {
            client = client.with_database("system");
        }
        for (name, value) in settings::ALWAYS {
            client.set_setting(*name, *value);
        }
        let options = schema.options();
        let columns = if options.history { Holds::Commits } else { Holds::State }.column_list();
        Self {
            client: client.with_compression(Compression::Lz4),
            timeout: options.request_timeout,
            insert: format!("INSERT INTO {} ({columns}) FORMAT RowBinary", schema.qualified(schema.target())),
            bypass: format!(
                "{{{}: '0'}}",
                literal(&format!("{}.{}", schema.database(), schema.local_name(Holds::Commits)))
            ),
            quorum: options.topology.insert_quorum,
            known: Mutex::default(),
        }
    }

    /// Runs a statement, and gives its rows as `TSVRaw`.
    pub(super) async fn query(&self, sql: &str) -> Result<String> {
        self.run(&self.client, sql, self.timeout).await
    }

    /// Runs a statement that reads whole tables.
    pub(super) async fn scan(&self, sql: &str) -> Result<String> {
        self.run(&self.client_with(settings::CATCH_UP).await?, sql, self.timeout.max(SCAN_TIMEOUT)).await
    }

    /// Runs a catch-up of a few commits.
    pub(super) async fn fill(&self, sql: &str) -> Result<String> {
        self.run(&self.client_with(settings::CATCH_UP).await?, sql, self.timeout).await
    }

    /// The body goes as one compressed block, which the server checks before it reads a row. So it never
    /// stores a part of a body under the token of the whole.
    pub(super) async fn insert(
        &self,
        body: Bytes,
        compressed: Option<CompressedData>,
        token: &str,
        views: Views,
    ) -> Result<()> {
        let mut client = self.client_with(settings::INSERT).await?;
        client.set_setting("insert_deduplication_token", token);
        if views == Views::Bypassed {
            client.set_setting("additional_table_filters", &self.bypass);
        }
        if let Some(quorum) = self.quorum {
            client.set_setting("insert_quorum", quorum.to_string());
        }
        let mut insert = client.insert_formatted_with(&self.insert);
        let request = async move {
            match compressed {
                Some(compressed) => insert.send_compressed(compressed).await?,
                None => insert.send(body).await?,
            }
            insert.end().await
        };
        self.finish(request, self.timeout).await
    }

    /// The server may have been upgraded.
    pub(super) fn forget_settings(&self) {
        *lock(&self.known) = None;
    }

    async fn run(&self, client: &Client, sql: &str, timeout: Duration) -> Result<String> {
        let mut query = client.query_raw(sql);
        if sql.len() > LONG_QUERY {
            let room = (sql.len() * 2).to_string();
            query = query.with_setting("max_query_size", &room).with_setting("max_ast_elements", room);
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
        outcome.map_err(|error| classify(&error)).inspect_err(|error| {
            if error.code() == Some(UNKNOWN_SETTING) {
                self.forget_settings();
            }
        })
    }

    async fn client_with(&self, settings: &[Setting]) -> Result<Client> {
        let cached = lock(&self.known).clone();
        let known = match cached {
            Some(known) => known,
            None => {
                let names = list(settings::INSERT.iter().chain(settings::CATCH_UP).map(|(name, _)| literal(name)));
                let known = self.query(&format!("SELECT name FROM system.settings WHERE name IN ({names})")).await?;
                if !known.lines().any(|name| name == "insert_deduplicate") {
                    return Err(Error::new(
                        ErrorKind::Rejected,
                        "the client's URL answers, but not as ClickHouse does",
                    ));
                }
                Arc::clone(lock(&self.known).insert(known.into()))
            }
        };
        let mut client = self.client.clone();
        for (name, value) in settings.iter().filter(|(name, _)| known.lines().any(|known| known == *name)) {
            client.set_setting(*name, *value);
        }
        Ok(client)
    }
}
