//! All I/O, through the official client.

mod batcher;
mod connection;
mod delivery;
mod failure;
mod handle;
pub(crate) mod insert;
mod lock;
mod lookup;
mod monitor;
mod repair;
mod retry;
mod row_binary;
mod settings;
mod stats;
mod unconfirmed;

pub use self::batcher::handle::{Batcher, Lane, Receipt};
pub use self::batcher::options::BatchOptions;
pub use self::handle::Sink;
pub use self::stats::Stats;
