//! Starts the servers of a test.

use std::net::TcpListener;

use test_server::{Config, Database, Server};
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
    let listeners = [(); N].map(|()| [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
    let ports = listeners.map(|pair| pair.map(|listener| listener.local_addr().unwrap().port()));
    let members = ports.map(|[tcp, _]| format!("<replica><host>127.0.0.1</host><port>{tcp}</port></replica>"));
    let shard =
        |pair: &[String]| format!("<shard><internal_replication>1</internal_replication>{}</shard>", pair.concat());
    let shards: String = members.chunks(2).map(shard).collect();
    let root = fastrand::u64(..);
    let servers = std::array::from_fn(|index| {
        let (shard, [tcp, interserver]) = (index / 2 + 1, ports[index]);
        let xml = format!(
            "<tcp_port>{tcp}</tcp_port><remote_servers><main>{shards}</main></remote_servers>\
             <interserver_http_host>127.0.0.1</interserver_http_host>\
             <interserver_http_port>{interserver}</interserver_http_port>\
             <zookeeper><node><host>127.0.0.1</host><port>{zookeeper}</port></node></zookeeper>\
             <macros><shard>{shard}</shard><replica>{tcp}</replica></macros>\
             <distributed_ddl><path>/{root}/ddl</path></distributed_ddl>\
             <default_replica_path>/{root}/{path}</default_replica_path>"
        );
        Server::start(&Config { xml, tcp: true, ..Config::default() })
    });
    let databases = servers.each_ref().map(|server| Database::on(server).named("analytics"));
    (Running { servers, _lock: lock }, databases)
}
