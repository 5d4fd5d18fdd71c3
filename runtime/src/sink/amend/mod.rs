//! Changes what is already stored: corrections, erasure, and the tables of a rebuild.

mod delete;
pub(crate) mod erase;
pub(crate) mod replace;
pub(crate) mod staging;
