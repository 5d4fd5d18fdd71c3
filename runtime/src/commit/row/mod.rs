//! A commit's data, owned and borrowed, and its row as JSON.

pub(crate) mod borrowed_row;
pub(crate) mod json_row;
pub(crate) mod owned_row;
