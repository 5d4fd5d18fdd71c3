//! A real ClickHouse for tests, benchmarks and examples, with no set-up but Python 3 and pip.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CLICKHOUSE_URL`, `CLICKHOUSE_USER`, `CLICKHOUSE_PASSWORD` | [`Database::new`] uses that server |
//! | `CLICKHOUSE_ENGINE` | `24.8` or `25.8`: every embedded server is of that version |
//! | `PYTHON` | The interpreter, in place of `python3` |
//!
//! Everything here panics on failure, with a message that says what is missing: a test without its
//! server must fail.

mod checks;
mod cluster;
mod database;
mod engine;
mod port;
mod postgres;
mod proxy;
mod server;

pub use crate::checks::{assert_mentions, eventually};
pub use crate::cluster::start_cluster;
pub use crate::database::Database;
pub use crate::engine::engine_version;
pub use crate::port::free_port;
pub use crate::postgres::{Pooler, Postgres};
pub use crate::proxy::{Fault, Proxy, Request};
pub use crate::server::{Config, Server};
