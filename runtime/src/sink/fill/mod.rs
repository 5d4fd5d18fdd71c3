//! Finds the commits that a table lacks, and copies them from the history into the state and events tables.

pub(crate) mod catch_up;
pub(crate) mod copy;
pub(crate) mod fixed_times;
mod key_range;
pub(crate) mod keys;
pub(crate) mod lookup;
pub(crate) mod running_inserts;
