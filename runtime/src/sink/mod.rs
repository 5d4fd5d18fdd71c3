//! All I/O, through the official client.

mod batcher;
mod catch_up;
mod connection;
mod copy;
mod delete;
mod delivery;
mod erase;
mod failure;
mod follower;
mod handle;
pub(crate) mod insert;
mod key_range;
mod keys;
mod lock;
mod lookup;
mod monitor;
mod native;
mod preflight;
mod proxy_page;
mod refused;
mod repair;
mod replace;
mod retry;
mod settings;
mod staging;
mod stats;
mod unconfirmed;

pub use self::batcher::handle::{Batcher, Lane, Receipt};
pub use self::batcher::options::BatchOptions;
pub use self::follower::handle::Follower;
pub use self::follower::options::FollowOptions;
pub use self::follower::source::{Page, Source};
pub use self::follower::status::FollowerStatus;
pub use self::handle::Sink;
pub use self::stats::Stats;
