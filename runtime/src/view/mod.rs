//! One description of a view, and from it the `SELECT`, the fingerprint and the lineage.

pub(crate) mod description;
pub(crate) mod lineage;
pub(crate) mod state;

pub use self::lineage::{Definition, FlatLineage, Occasion, ViewAction};
pub use self::state::ClickHouseSink;
