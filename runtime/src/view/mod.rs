//! One description of a view, and from it the definition, the statement, the fingerprint and the lineage.

mod commits;
pub(crate) mod description;
pub(crate) mod distinct;
mod elements;
pub(crate) mod event;
pub(crate) mod lineage;
pub(crate) mod list;
pub(crate) mod mark;
pub(crate) mod past;
mod payload;
pub(crate) mod secrets;
mod select;
pub(crate) mod source;
pub(crate) mod state;
pub(crate) mod statement;
pub(crate) mod stored;
pub(crate) mod valid;
