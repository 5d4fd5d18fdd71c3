//! Two replicas behind a load balancer, while replicas and ZooKeeper fail. These need a full server: set
//! `CLICKHOUSE_ENGINE` to 24.8 or 25.8.

mod cases;
mod pair;
mod random;
mod store;
