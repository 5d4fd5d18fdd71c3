//! Queries of every running replica.
//!
//! Where the cluster is known, one query asks all its servers, whichever of them a load balancer picks. Otherwise, and
//! while a server of the cluster cannot run the query, the query is repeated through the load balancer.

use std::collections::BTreeSet;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::connection::{Connection, Extent};
use super::failure::{ACCESS_DENIED, WRONG_ACCOUNT, has_code, is_one_servers_fault, is_unreachable};
use super::reply;
use crate::error::Result;
use crate::sql::writer::literal;

impl Connection {
    /// Runs a query on each running replica, and returns each replica's rows. A replica may answer more than once. No
    /// two columns of the query may have the same name.
    pub(crate) async fn query_each<R: DeserializeOwned>(&self, extent: Extent, sql: &str) -> Result<Vec<Vec<R>>> {
        let client = &self.client_for(extent).await?;
        // A replica that finds no rows must still give an answer.
        let packed = format!("SELECT groupArray(tuple(*)) AS answer FROM ({sql})");
        let fetch = |sql: String| async move { self.fetch_once(client, &sql).await };
        if let Some(reply) = self.within(extent, self.ask_cluster(&packed, fetch)).await? {
            let answers = Vec::from_iter(reply::rows(&reply)?.into_iter().map(|(rows,)| rows));
            if !answers.is_empty() {
                return Ok(answers);
            }
        }
        let mut answers = Vec::new();
        for _ in 0..self.load_balancer.requests_to_reach_all() {
            answers.push(self.query(extent, sql).await?);
        }
        Ok(answers)
    }

    /// The rows of all running replicas together.
    pub(crate) async fn query_all<R: DeserializeOwned>(&self, extent: Extent, sql: &str) -> Result<Vec<R>> {
        Ok(self.query_each(extent, sql).await?.into_iter().flatten().collect())
    }

    /// Whether a query gives a row on any running replica.
    pub(crate) async fn has_rows(&self, extent: Extent, sql: &str) -> Result<bool> {
        Ok(!self.query_all::<IgnoredAny>(extent, sql).await?.is_empty())
    }

    /// Whether any running replica has this table or view.
    pub(crate) async fn has_table(&self, name: &str) -> Result<bool> {
        let (database, name) = (literal(self.schema.database()), literal(name));
        let sql = format!("SELECT 1 FROM system.tables WHERE database = {database} AND name = {name}");
        self.has_rows(Extent::Schema, &sql).await
    }

    /// The SQL for a number that identifies the replica which runs the query.
    pub(crate) fn replica_id(&self) -> &'static str {
        // As a subquery, it has one value also for the rows that come from other shards.
        if self.is_replicated() { "assumeNotNull((SELECT cityHash64(serverUUID())))" } else { "toUInt64(0)" }
    }

    /// The [id](Self::replica_id) of each running replica that has the tables.
    pub(crate) async fn replica_ids(&self) -> Result<BTreeSet<u64>> {
        let (id, table) = (self.replica_id(), self.schema.qualified(self.schema.target()));
        let sql = format!("SELECT {id} AS replica, count() FROM {table} WHERE 0");
        Ok(self.query_all::<(u64, u64)>(Extent::SomeRows, &sql).await?.into_iter().map(|(id, _)| id).collect())
    }

    /// Runs a query of a whole table on each of these replicas, and passes the rows on in pieces of whole lines. The
    /// query's column `replica` must have the [id](Self::replica_id). `each` may get some rows twice.
    pub(crate) async fn stream_each<F>(&self, ids: &BTreeSet<u64>, sql: &str, each: impl Fn(Vec<u8>) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let each = &each;
        if self.ask_cluster(sql, |sql| async move { self.stream_once(&sql, each).await }).await?.is_some() {
            return Ok(());
        }
        for id in ids {
            let sql = format!("SELECT * FROM ({sql}) WHERE replica = {id}");
            let stream = || self.load_balancer.fail_over(|| self.stream_once(&sql, each));
            self.load_balancer.ask_until(stream, |has_rows| *has_rows).await?;
        }
        Ok(())
    }

    /// Sends one query that runs `sql` on each running server of the cluster. The answer is `None` if no cluster is
    /// known, if a server lacks the tables or is not ready, or if the account cannot query other servers.
    async fn ask_cluster<T, F>(&self, sql: &str, send: impl Fn(String) -> F) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let Some(cluster) = &self.server_facts().await?.cluster else { return Ok(None) };
        // A stopped server is left out. A shard without any running server must still fail the query inside.
        let sql = format!(
            "SELECT * FROM clusterAllReplicas({}, view(SELECT * FROM ({sql}) SETTINGS skip_unavailable_shards = 0)) \
             SETTINGS skip_unavailable_shards = 1",
            literal(cluster)
        );
        let attempt = || async { Ok(send(sql.clone()).await) };
        match self.load_balancer.ask_until(attempt, |answer| !answer.as_ref().is_err_and(is_unreachable)).await? {
            Err(error) if is_one_servers_fault(&error) && !is_unreachable(&error) => Ok(None),
            Err(error) if error.code() == Some(ACCESS_DENIED) || has_code(&error, WRONG_ACCOUNT) => Ok(None),
            answer => answer.map(Some),
        }
    }
}
