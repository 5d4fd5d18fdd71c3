//! Compares the tables with a source.
//!
//! The source's commits and the tables' rows come in different orders, and neither fits in memory. So both become short
//! records of hashes, which are sorted in a temporary file and then compared. Where the hashes disagree, the rows are
//! read again in full: they may have changed meanwhile, or differ only in the order of a `HashMap`.

mod compare;
mod recheck;
mod record;
pub(crate) mod report;
pub(crate) mod run;
mod sorter;
