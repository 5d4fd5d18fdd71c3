//! Copies an event store into the tables, and keeps its position beside them.

mod audits;
mod copy;
pub(crate) mod handle;
mod losses;
#[cfg(feature = "metrics")]
mod meters;
pub(crate) mod options;
mod pace;
pub(crate) mod read;
mod reader;
mod rebuild;
mod reporter;
pub(crate) mod source;
pub(crate) mod status;
mod store;
mod swap;
mod task;
mod tracker;
mod wake_ups;
