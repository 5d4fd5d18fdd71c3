//! Compares the tables with a source.
//!
//! The source's commits and the tables' rows come in different orders, and neither fits in memory. So both become short
//! records of hashes, which are sorted in a temporary file and then compared. A commit whose hashes disagree is only a
//! suspect: its rows may have changed meanwhile, or differ only in the order of a `HashMap`. The
//! [comparison](super::compare) decides on each suspect.

mod confirm;
mod record;
pub(crate) mod report;
pub(crate) mod run;
mod sorter;
mod suspects;
