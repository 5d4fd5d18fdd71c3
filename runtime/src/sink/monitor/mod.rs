//! Checks and fixes the live schema: at start-up, at an interval, and after the server has refused an insert.

pub(crate) mod checks;
mod fixing;
mod gaps;
pub(crate) mod live_views;
mod refusals;
pub(crate) mod shards;
mod signature;
