//! From rows to the bytes of an insert. None of this does I/O.

pub(crate) mod insert;
mod native;
pub(crate) mod row_buffer;
