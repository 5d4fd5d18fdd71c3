//! A commit, its JSON, its limits and its row formats.

pub(crate) mod builder;
pub(crate) mod calendar;
pub(crate) mod cell;
pub(crate) mod check;
pub(crate) mod json;
pub(crate) mod locate;
pub(crate) mod row;
pub(crate) mod serializer;
mod times;

pub use self::builder::Commit;
