//! Quoting, and writing text in `const fn`s, to a buffer or to a hash.

pub(crate) mod condition;
pub(crate) mod fingerprint;
pub(crate) mod lexer;
pub(crate) mod sha256;
pub(crate) mod writer;
