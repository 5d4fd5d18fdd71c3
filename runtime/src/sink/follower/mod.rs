//! Copies an event store into the tables, and keeps its position beside them.

mod audits;
mod copy;
mod folded_rows;
pub(crate) mod handle;
mod interruption;
mod losses;
#[cfg(feature = "metrics")]
mod meters;
pub(crate) mod options;
mod pace;
mod reached;
pub(crate) mod read;
mod reader;
mod rebuild;
mod recheck;
mod removal;
mod reporter;
pub(crate) mod source;
mod standby;
pub(crate) mod status;
mod store;
mod swap;
mod task;
mod tracker;
mod wake_ups;
