//! All I/O, through the official client.

mod amend;
pub(crate) mod batcher;
mod block;
mod checkpoint;
#[cfg(feature = "cli")]
pub(crate) mod cli;
mod compare;
pub(crate) mod fetch;
mod fill;
pub(crate) mod fold;
pub(crate) mod fold_source;
pub(crate) mod follower;
pub(crate) mod guard;
pub(crate) mod handle;
mod lock;
#[cfg(feature = "metrics")]
mod meters;
mod monitor;
pub(crate) mod pipeline;
mod plan;
mod random;
mod server;
pub(crate) mod stats;
mod timers;
pub(crate) mod verify;
mod write;
