//! All I/O, through the official client.

mod amend;
pub(crate) mod batcher;
mod block;
mod checkpoint;
mod fill;
pub(crate) mod follower;
pub(crate) mod handle;
mod lock;
mod monitor;
mod plan;
mod random;
mod server;
pub(crate) mod stats;
mod timers;
pub(crate) mod verify;
mod write;
