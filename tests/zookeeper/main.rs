//! Replicas on real servers with a real ZooKeeper.

mod cluster;
mod ddl;
mod faults;
mod roles;
mod writes;
mod zookeeper;
