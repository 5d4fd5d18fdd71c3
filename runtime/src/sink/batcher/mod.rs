//! Gathers single commits from many tasks into inserts.

mod batch;
pub(crate) mod handle;
pub(crate) mod options;
mod outcome;
mod queue;
mod task;
