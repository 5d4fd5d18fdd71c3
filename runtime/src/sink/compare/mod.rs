//! Asks the tables whether they have certain commits. A retry, `write_missing`, `replace`, a follower's audit and
//! recheck, `refold` and `verify` all ask here.

pub(crate) mod comparison;
pub(crate) mod finding;
pub(crate) mod fixed_times;
pub(crate) mod keys;
pub(crate) mod retentions;
pub(crate) mod row_hashes;
pub(crate) mod state_table;
mod stored_rows;
pub(crate) mod verdicts;
pub(crate) mod wanted;
