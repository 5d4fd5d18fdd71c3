//! Changes what is already stored: corrections, erasure, and the tables of a rebuild.

pub(crate) mod delete;
pub(crate) mod erase;
mod followers;
pub(crate) mod refold;
pub(crate) mod replace;
pub(crate) mod staging;
