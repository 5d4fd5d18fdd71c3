//! Statements that change the schema or the rows, and which replicas have carried them out.

use std::time::Duration;

use clickhouse::Client;
use serde::de::IgnoredAny;
use tokio::time::sleep;

use super::connection::{Connection, Extent, MAX_QUERY};
use super::failure::{SCHEMA_NOT_THERE, has_code, is_for_stopped_replicas, server_error};
use super::{reply, settings};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::ddl;
use crate::schema::table::TableKind;

/// How many seconds the attempts of a statement `ON CLUSTER` wait while one of the servers is down. Each attempt waits
/// that long in full, so the first is short.
const WAITS_WITH_STOPPED_SERVER: [&str; 6] = ["2", "8", "32", "128", "512", "2048"];

/// While a statement `ON CLUSTER` waits, the sink looks this often whether a server has stopped.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// Which replicas have carried a change out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// A replica is stopped, or lacks the table. It gets the change when it is back.
    RunningReplicas,
    AllReplicas,
}

impl Connection {
    /// Runs a statement of [`ddl`], which is `ON CLUSTER` if the topology says so. It waits for every running replica.
    pub(crate) async fn run_ddl(&self, extent: Extent, sql: &str) -> Result<()> {
        let cluster = self.schema.options().topology.on_cluster.as_deref();
        self.run(self.client_for_change(extent).await?, extent, sql, cluster).await.map(drop)
    }

    /// Like [`run_ddl`](Self::run_ddl) for a mutation, which the servers then carry out in the background.
    pub(crate) async fn start_mutation(&self, sql: &str) -> Result<()> {
        let cluster = self.schema.options().topology.on_cluster.as_deref();
        let client = self.client_for_change(Extent::Schema).await?;
        let client = client.with_setting("mutations_sync", "0").with_setting("alter_sync", "0");
        self.run(client, Extent::Schema, sql, cluster).await.map(drop)
    }

    /// Runs a mutation or a change of partitions on the table that has the rows, and waits for every running replica.
    pub(crate) async fn alter_rows(&self, extent: Extent, kind: TableKind, change: &str) -> Result<Reach> {
        let (options, table) = (self.schema.options(), self.schema.local_name(kind));
        // Replicas pass such a change on, so only shards need `ON CLUSTER`.
        let cluster = options.topology.on_cluster.as_deref().filter(|_| options.topology.shards.is_some());
        let sql = match cluster {
            Some(_) => ddl::alter(options, &table, change),
            None => format!("ALTER TABLE {} {change}", options.qualified(&table)),
        };
        self.run(self.client_for_change(extent).await?, extent, &sql, cluster).await
    }

    /// Runs an `INSERT .. SELECT` on any one replica.
    pub(crate) async fn insert_select(&self, extent: Extent, sql: &str) -> Result<()> {
        self.run(self.client_for(extent).await?, extent, sql, None).await.map(drop)
    }

    async fn client_for_change(&self, extent: Extent) -> Result<Client> {
        let mut client = self.client_for(extent).await?;
        for (name, value) in settings::for_changes(self.server_facts().await?.is_cloud) {
            client.set_setting(name, value);
        }
        if self.schema.is_stored() {
            // The limit also applies to the table's whole definition, which each release's stored columns add to.
            client.set_setting("max_query_size", MAX_QUERY.to_string());
        }
        Ok(client)
    }

    /// `cluster` is the cluster in the statement's `ON CLUSTER`, if the statement has that clause.
    async fn run(&self, mut client: Client, extent: Extent, sql: &str, cluster: Option<&str>) -> Result<Reach> {
        if self.is_replicated() {
            if let Some(cluster) = cluster {
                return self.run_on_cluster(client, extent, sql, cluster).await;
            }
            client.set_setting("distributed_ddl_output_mode", "throw_only_active");
        }
        let outcome = |reply: &[u8]| reply::rows::<IgnoredAny>(reply).map(|_| Reach::AllReplicas);
        reach(self.fetch(&client, extent, sql).await, outcome)
    }

    /// A statement `ON CLUSTER` would wait for a stopped replica, and 24.8 has no setting to prevent that. So once a
    /// replica is stopped, even during the statement, the statement gets a time limit, and is repeated until a running
    /// replica is done.
    async fn run_on_cluster(&self, client: Client, extent: Extent, sql: &str, cluster: &str) -> Result<Reach> {
        let client = client.with_setting("distributed_ddl_output_mode", "never_throw");
        let outcome = |reply: &[u8]| cluster_outcome(reply::rows(reply)?).map_err(|error| extent.safe(error));
        for wait in WAITS_WITH_STOPPED_SERVER {
            if !self.has_stopped_server(cluster).await {
                tokio::select! {
                    reply = self.fetch(&client, extent, sql) => return reach(reply, outcome),
                    () = self.until_a_server_stops(cluster) => {}
                }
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

    async fn has_stopped_server(&self, cluster: &str) -> bool {
        self.reach_whole_cluster(cluster).await.is_err_and(|error| error.is_transient())
    }

    async fn until_a_server_stops(&self, cluster: &str) {
        loop {
            sleep(LOOK_AGAIN).await;
            if self.has_stopped_server(cluster).await {
                return;
            }
        }
    }
}

/// Which replicas have carried a statement out. DDL on several servers answers with a row for each server.
fn reach(reply: Result<bytes::Bytes>, of_rows: impl Fn(&[u8]) -> Result<Reach>) -> Result<Reach> {
    match reply {
        Err(error) if is_for_stopped_replicas(&error) => Ok(Reach::RunningReplicas),
        Err(error) => Err(error),
        Ok(reply) if reply.is_empty() => Ok(Reach::AllReplicas),
        Ok(reply) => of_rows(&reply),
    }
}

/// A row of the reply to a statement `ON CLUSTER`: a server's host and port, its error code and message, and two
/// counts. The code is 0 for success, and NULL if the server has not answered in time.
type ServerOutcome = (String, u16, Option<i64>, Option<String>, u64, u64);

/// The outcome of a statement `ON CLUSTER`. A stopped or empty replica does not fail the statement.
fn cluster_outcome(servers: Vec<ServerOutcome>) -> Result<Reach> {
    let (mut reach, mut is_done, mut last_error) = (Reach::AllReplicas, false, None);
    for (host, port, code, message, ..) in servers {
        if code == Some(0) {
            is_done = true;
            continue;
        }
        reach = Reach::RunningReplicas;
        let unanswered = || Error::new(ErrorKind::Unavailable, format!("{host}:{port} has not finished the statement"));
        let error = message.as_deref().and_then(server_error).unwrap_or_else(unanswered);
        if is_for_stopped_replicas(&error) {
            is_done = true;
        } else if error.code().is_none() || has_code(&error, SCHEMA_NOT_THERE) {
            tracing::warn!(%error, host, port, "a replica has not carried a statement out");
            last_error = Some(error);
        } else {
            return Err(error);
        }
    }
    last_error.filter(|_| !is_done).map_or(Ok(reach), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_on_a_cluster_needs_one_server_and_no_refusal() {
        let outcome = |codes: &[Option<i64>]| {
            let message = |code| format!("Code: {code}. DB::Exception: some replicas are inactive (version 1.2.3.4)");
            let servers = codes.iter().map(|&code| ("host".to_owned(), 9000, code, code.map(message), 0, 0));
            cluster_outcome(servers.collect()).map_err(|error| error.code())
        };
        assert_eq!(outcome(&[Some(0), Some(0)]), Ok(Reach::AllReplicas));
        for codes in [[Some(0), None], [Some(253), Some(0)], [Some(341), None]] {
            assert_eq!(outcome(&codes), Ok(Reach::RunningReplicas));
        }
        assert_eq!(outcome(&[Some(0), Some(497)]), Err(Some(497)));
        assert_eq!(outcome(&[Some(60), Some(60)]), Err(Some(60)));
        assert_eq!(outcome(&[None, None]), Err(None));
    }
}
