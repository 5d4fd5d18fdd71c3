//! A commit, its JSON, its limits and its row formats.

pub(crate) mod builder;
pub(crate) mod check;
pub(crate) mod json;
pub(crate) mod row;
