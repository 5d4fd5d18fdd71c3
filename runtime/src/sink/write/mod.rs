//! Stores inserts, and repairs a table that acknowledged a retry without storing it.

pub(crate) mod delivery;
pub(crate) mod erasures;
pub(crate) mod refused;
