//! Copies an event store into the tables, and keeps its position beside them.

mod checkpoint;
pub(super) mod handle;
pub(super) mod options;
mod reader;
mod rebuild;
pub(super) mod source;
pub(super) mod status;
mod task;
mod tracker;
