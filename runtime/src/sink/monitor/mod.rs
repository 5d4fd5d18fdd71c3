//! Checks and fixes the live schema: at start-up, at an interval, and after the server has refused an insert.

pub(crate) mod checks;
mod fixing;
mod gaps;
mod refusals;
mod signature;
