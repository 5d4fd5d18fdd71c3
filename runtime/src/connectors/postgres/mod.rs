//! Follows a table of events in PostgreSQL 13 or later: see [`EventTable`].

mod catalog;
mod failure;
mod log;
mod metadata;
mod names;
mod position;
mod row;
mod statements;
mod table;

/// The driver, in the version that [`EventTable`] takes.
pub use sqlx;

pub use self::table::EventTable;
