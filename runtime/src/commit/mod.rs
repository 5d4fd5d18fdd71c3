//! A commit, its JSON, its limits and its row formats.

pub(crate) mod builder;
pub(crate) mod check;
mod getters;
pub(crate) mod json;
pub(crate) mod row;
