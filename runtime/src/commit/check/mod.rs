//! Checks that each column will read a commit's JSON as the application means it.

pub(crate) mod columns;
pub(crate) mod event;
mod omit;
mod times;
pub(crate) mod value;
pub(crate) mod walk;
