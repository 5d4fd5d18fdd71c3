//! Folds recorded events into states, for any store.

mod ahead;
mod cache;
mod folded;
pub(crate) mod log;
mod page;
pub(crate) mod source;
pub(crate) mod state;
