//! Several embedded servers that know each other.

use crate::{Config, Server, free_port};

/// Starts the servers of the cluster `main`, with this many replicas in each shard. The cluster `first` is the first
/// shard alone. `xml` is added to each server's configuration.
pub fn start_cluster<const N: usize>(replicas: usize, xml: &str) -> [Server; N] {
    let ports = [(); N].map(|()| [free_port(), free_port()]);
    let members = ports.map(|[tcp, _]| format!("<replica><host>127.0.0.1</host><port>{tcp}</port></replica>"));
    let shard = |members: &[String]| {
        format!("<shard><internal_replication>1</internal_replication>{}</shard>", members.concat())
    };
    let shards = Vec::from_iter(members.chunks(replicas).map(shard));
    let clusters = format!("<main>{}</main><first>{}</first>", shards.concat(), shards[0]);
    std::array::from_fn(|index| {
        let (shard, [tcp, interserver]) = (index / replicas + 1, ports[index]);
        let xml = format!(
            "<tcp_port>{tcp}</tcp_port><remote_servers>{clusters}</remote_servers>\
             <interserver_http_host>127.0.0.1</interserver_http_host>\
             <interserver_http_port>{interserver}</interserver_http_port>\
             <macros><shard>{shard}</shard><replica>{tcp}</replica></macros>{xml}"
        );
        Server::start(&Config { xml, tcp: true, ..Config::default() })
    })
}
