//! The columns that a table computes on insert, and how a statement reads them.

pub(crate) mod columns;
pub(super) mod faults;
pub(super) mod joins;
mod lists;
pub(crate) mod room;
