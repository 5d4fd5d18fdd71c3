//! Folds recorded events into states, for any store.

mod ahead;
pub(super) mod cache;
pub(super) mod folded;
pub(crate) mod log;
pub(super) mod page;
pub(crate) mod source;
pub(crate) mod state;
