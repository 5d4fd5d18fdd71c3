//! What the derives describe: an aggregate's names, and what serde writes for each type.

pub(crate) mod aggregate;
pub(crate) mod calendar;
pub(crate) mod field;
#[cfg(feature = "client")]
pub(crate) mod instant;
pub(crate) mod omit;
pub(crate) mod shape;
pub(crate) mod ty;
