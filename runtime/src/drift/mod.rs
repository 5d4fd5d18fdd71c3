//! From a catalog to differences and a plan. None of this does I/O.

pub(crate) mod catalog;
#[cfg(feature = "cli")]
pub(crate) mod changes;
mod clauses;
pub(crate) mod detect;
pub(crate) mod difference;
pub(crate) mod findings;
pub(crate) mod fix;
mod holes;
mod leftover_views;
mod materialized_views;
mod old_rows;
pub(crate) mod plan;
mod replicas;
#[cfg(feature = "client")]
pub(crate) mod retention;
mod stored_columns;
#[cfg(feature = "client")]
pub(crate) mod structure;
mod table_settings;
mod tables;
#[cfg(test)]
mod tests;
mod views;
