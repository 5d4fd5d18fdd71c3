//! The checks that make a column read a stored row as serde would read it into today's type, or fail the query.
//!
//! No fingerprint hashes this SQL, so a release may change it. Like a column's expression, a condition must not throw,
//! because stored columns compute it on insert. A condition that gives NULL counts as false.

pub(crate) mod checked;
mod decimal;
mod default;
mod enums;
pub(crate) mod floats;
pub(crate) mod known_keys;
pub(crate) mod payload;
mod quick;
mod structure;
mod time;
mod value;
