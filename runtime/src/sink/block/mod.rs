//! From rows to the bytes of an insert. None of this does I/O.

pub(crate) mod insert;
pub(crate) mod native;
pub(crate) mod order;
mod precomputed;
pub(crate) mod row_buffer;
mod strings;
