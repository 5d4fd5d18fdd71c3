//! Checks for an application's own `cargo test`. They need no server.
//!
//! ```no_run
//! # use clickhouse_sink::ClickHouseSink;
//! # #[derive(serde::Serialize, ClickHouseSink)]
//! # #[sink(context = "sales", aggregate = "order")]
//! # struct Order { total_cents: u64 }
//! use clickhouse_sink::testing::{assert_sample, assert_snapshot};
//!
//! assert_snapshot::<Order>("schemas/order.txt");
//! assert_sample(&Order { total_cents: 1250 });
//! ```

mod changes;
mod file;
mod keys;
mod sample;
mod snapshot;
#[cfg(feature = "client")]
mod source;

pub use self::sample::{assert_event_sample, assert_sample};
pub use self::snapshot::assert_snapshot;
#[cfg(feature = "client")]
pub use self::source::assert_source;
