//! Gathers single commits from many tasks into inserts.

mod batch;
pub(super) mod handle;
pub(super) mod options;
mod outcome;
mod queue;
mod task;
