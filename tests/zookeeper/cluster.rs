//! Starts the servers of a test.

use test_server::{Database, Server, start_cluster};
use tokio::sync::{Mutex, MutexGuard};

/// One test at a time uses ZooKeeper. A server keeps a node there named by its UUID, and all servers of 26.11
/// have the same UUID, so of two that connect at once, one fails with "Node exists".
static ZOOKEEPER: Mutex<()> = Mutex::const_new(());

/// The servers of a test. They stop before the lock is released, as fields are dropped in order.
pub struct Running<const N: usize> {
    pub servers: [Server; N],
    _lock: MutexGuard<'static, ()>,
}

/// The cluster `main`, in which each two servers are the replicas of a shard, and the same database's name on each.
pub async fn replicas<const N: usize>(path: &str) -> (Running<N>, [Database; N]) {
    let lock = ZOOKEEPER.lock().await;
    let zookeeper = std::env::var("ZOOKEEPER_PORT").expect("ZOOKEEPER_PORT is set: run this with `.ci/services`");
    let root = fastrand::u64(..);
    let xml = format!(
        "<zookeeper><node><host>127.0.0.1</host><port>{zookeeper}</port></node></zookeeper>\
         <distributed_ddl><path>/{root}/ddl</path></distributed_ddl>\
         <default_replica_path>/{root}/{path}</default_replica_path>"
    );
    let servers = start_cluster(2, &xml);
    let databases = servers.each_ref().map(|server| Database::on(server).named("analytics"));
    (Running { servers, _lock: lock }, databases)
}
