//! All I/O, through the official client.

mod amend;
pub(crate) mod batcher;
pub(crate) mod block;
mod fill;
pub(crate) mod follower;
pub(crate) mod handle;
mod lock;
mod monitor;
mod server;
pub(crate) mod stats;
mod write;
