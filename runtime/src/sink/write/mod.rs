//! Stores inserts, and writes again the commits that a table lacks.

pub(crate) mod delivery;
pub(crate) mod erasures;
pub(crate) mod refused;
pub(crate) mod replay;
