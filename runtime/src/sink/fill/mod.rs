//! The server's own comparison and copy of whole tables, for a table or a materialized view that was created again.

pub(crate) mod catch_up;
pub(crate) mod copy;
pub(crate) mod key_range;
pub(crate) mod running_inserts;
