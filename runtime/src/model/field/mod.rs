//! Which Rust types give which columns.

#[macro_use]
mod macros;
mod declared;
mod foreign;
mod standard;
pub(crate) mod traits;
