//! Copies an event store into the tables, and keeps its position beside them.

mod audits;
mod copy;
pub(crate) mod handle;
#[cfg(feature = "metrics")]
mod meters;
pub(crate) mod options;
mod pace;
pub(crate) mod read;
mod reader;
mod rebuild;
pub(crate) mod source;
pub(crate) mod status;
mod swap;
mod task;
mod tracker;
mod wake_ups;
