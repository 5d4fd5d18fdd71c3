//! Gathers single commits from many tasks into inserts.

pub(super) mod handle;
mod message;
pub(super) mod options;
mod queue;
mod task;
