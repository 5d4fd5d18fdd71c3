//! A commit's data, and its value in each column of the tables.

pub(crate) mod borrowed_row;
pub(crate) mod cell;
pub(crate) mod owned_row;
