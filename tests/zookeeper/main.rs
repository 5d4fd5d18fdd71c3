//! Replicas on real servers with a real ZooKeeper, at `ZOOKEEPER_PORT`.

mod cluster;
mod ddl;
mod writes;
