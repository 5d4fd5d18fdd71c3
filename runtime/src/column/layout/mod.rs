//! From a state's members to its flat columns, at compile time.

mod build;
mod clash;
pub(crate) mod columns;
mod hash_table;
