//! Starts the servers of a test.

use test_server::{Database, Server, start_cluster};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::zookeeper::ZooKeeper;

/// Limits how many tests have servers at once.
static CLUSTERS: Semaphore = Semaphore::const_new(3);

/// The servers of a test. They stop before the permit is released, as fields are dropped in order.
pub struct Running<const N: usize> {
    pub servers: [Server; N],
    pub zookeeper: ZooKeeper,
    _permit: SemaphorePermit<'static>,
}

/// The cluster `main`, in which each two servers are the replicas of a shard, and the same database's name on each.
pub async fn replicas<const N: usize>(path: &str) -> (Running<N>, [Database; N]) {
    let permit = CLUSTERS.acquire().await.unwrap();
    let zookeeper = ZooKeeper::start();
    // With a short session, ZooKeeper soon notices a server that was killed.
    let xml = format!(
        "<zookeeper><node><host>127.0.0.1</host><port>{}</port></node>\
         <session_timeout_ms>6000</session_timeout_ms></zookeeper>\
         <distributed_ddl><path>/ddl</path></distributed_ddl><default_replica_path>/{path}</default_replica_path>",
        zookeeper.port
    );
    let servers = start_cluster(2, &xml);
    let databases = servers.each_ref().map(|server| Database::on(server).named("analytics"));
    (Running { servers, zookeeper, _permit: permit }, databases)
}
