//! Follows a table of events in PostgreSQL 13 or later: see [`EventTable`].

mod catalog;
mod failure;
mod horizon;
mod log;
mod metadata;
mod migration;
mod names;
mod position;
mod request;
mod resume;
mod row;
mod session;
mod statements;
mod status;
mod table;
mod version_zero;

/// The driver, in the version that [`EventTable`] takes.
pub use sqlx;

pub use self::table::EventTable;
