//! All I/O, through the official client.

mod batcher;
mod catch_up;
mod connection;
mod copy;
mod delete;
mod delivery;
mod failure;
mod handle;
pub(crate) mod insert;
mod keys;
mod lock;
mod lookup;
mod monitor;
mod native;
mod preflight;
mod proxy_page;
mod repair;
mod replace;
mod retry;
mod settings;
mod stats;
mod unconfirmed;

pub use self::batcher::handle::{Batcher, Lane, Receipt};
pub use self::batcher::options::BatchOptions;
pub use self::handle::Sink;
pub use self::stats::Stats;
