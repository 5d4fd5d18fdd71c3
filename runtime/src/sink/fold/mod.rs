//! Folds recorded events into states, for any store and any type of state.

mod cache;
mod decoding;
mod folded;
pub(crate) mod folder;
pub(crate) mod log;
mod memory;
pub(crate) mod page;
pub(crate) mod rules;
mod shared_log;
pub(crate) mod state;
pub(crate) mod streams;
mod tags;
