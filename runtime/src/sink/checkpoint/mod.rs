//! A follower's row in the table `_followers`, and the audit which shows that the tables have what that row claims.

pub(crate) mod audit;
mod erasure;
pub(crate) mod load;
pub(crate) mod parked;
pub(crate) mod record;
pub(crate) mod row;
pub(crate) mod samples;
pub(crate) mod table;
mod text;
pub(crate) mod version;
