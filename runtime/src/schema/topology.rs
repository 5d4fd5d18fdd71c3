//! Replicas and shards.

/// How the tables are spread over servers. The DDL, drift detection, plans and the sink all follow the topology.
/// Fingerprints do not depend on it.
///
/// ```
/// use clickhouse_sink::{SinkOptions, Topology};
///
/// let topology = Topology::replicated().on_cluster("main").insert_quorum(2);
/// let options = SinkOptions::new("analytics").topology(topology);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Topology {
    pub(crate) replicated: bool,
    pub(crate) shards: Option<String>,
    pub(crate) on_cluster: Option<String>,
    pub(crate) insert_quorum: Option<u32>,
}

impl Topology {
    /// Plain tables on one server. This is the default.
    pub fn single() -> Self {
        Self::default()
    }

    /// Replicated tables. On its own, this suits a `Replicated` database and ClickHouse Cloud. Any other database also
    /// needs [`on_cluster`](Self::on_cluster).
    pub fn replicated() -> Self {
        Self { replicated: true, ..Self::default() }
    }

    /// Unreplicated `_local` tables on each shard of this cluster, behind `Distributed` tables. All rows of an
    /// aggregate are on one shard.
    pub fn sharded(cluster: impl Into<String>) -> Self {
        Self { shards: Some(cluster.into()), ..Self::default() }
    }

    /// Like [`sharded`](Self::sharded), with replicated tables on each shard.
    pub fn sharded_replicated(cluster: impl Into<String>) -> Self {
        Self { replicated: true, ..Self::sharded(cluster) }
    }

    /// Runs all DDL `ON CLUSTER`. Without this, DDL reaches only the server that it is sent to.
    pub fn on_cluster(mut self, cluster: impl Into<String>) -> Self {
        self.on_cluster = Some(cluster.into());
        self
    }

    /// Acknowledges an insert only once this many replicas have it.
    pub fn insert_quorum(mut self, replicas: u32) -> Self {
        self.insert_quorum = Some(replicas);
        self
    }

    /// Whether the tables are replicated.
    pub fn is_replicated(&self) -> bool {
        self.replicated
    }

    /// The cluster that the tables are sharded over.
    pub fn get_sharded(&self) -> Option<&str> {
        self.shards.as_deref()
    }

    /// The value of [`on_cluster`](Self::on_cluster).
    pub fn get_on_cluster(&self) -> Option<&str> {
        self.on_cluster.as_deref()
    }

    /// The value of [`insert_quorum`](Self::insert_quorum).
    pub fn get_insert_quorum(&self) -> Option<u32> {
        self.insert_quorum
    }

    /// Whether one statement can change the tables of every shard.
    #[cfg(feature = "client")]
    pub(crate) fn ddl_reaches_all_shards(&self) -> bool {
        self.shards.is_none() || self.on_cluster.is_some()
    }

    /// Why this topology is invalid, or `None` if it is valid.
    pub(crate) fn problem(&self) -> Option<&'static str> {
        if self.shards.iter().chain(&self.on_cluster).any(String::is_empty) {
            Some("the cluster's name is empty")
        } else if self.insert_quorum == Some(0) {
            Some("`insert_quorum` is 0: give at least 1, or leave it out")
        } else if self.insert_quorum.is_some() && !self.replicated {
            Some("`insert_quorum` needs replicas: use `Topology::replicated` or `Topology::sharded_replicated`")
        } else if self.on_cluster.is_some() && !self.replicated && self.shards.is_none() {
            Some("`on_cluster` would give each server tables of its own: use a replicated or sharded topology")
        } else {
            None
        }
    }
}
