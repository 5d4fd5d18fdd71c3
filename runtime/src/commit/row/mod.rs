//! A commit's data, owned and borrowed, its row as JSON, and its digest.

pub(crate) mod borrowed_row;
#[cfg(feature = "client")]
pub(crate) mod digest;
pub(crate) mod json_row;
pub(crate) mod owned_row;
