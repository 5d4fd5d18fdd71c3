//! One description of a view, and from it the `SELECT`, the fingerprint and the lineage.

pub(crate) mod description;
pub(crate) mod distinct;
pub(crate) mod event;
pub(crate) mod lineage;
pub(crate) mod list;
mod select;
pub(crate) mod source;
pub(crate) mod state;
pub(crate) mod valid;
