//! How an insert tells the state table which work it can spare.
//!
//! The materialized view that fills the state table passes on no stored column, so the server computes those columns
//! from the JSON. Most of that work guards against unusual JSON. An insert therefore adds a *mark* to its query id for
//! each stored column whose JSON has the usual form in all of its rows, and the column's expression reads that id. A
//! column has the same values with and without its mark.

use super::stored::hash_in;

/// The mark of the stored column of this name.
pub(crate) fn mark(column: &str) -> String {
    format!("_{:.12}", hash_in(column))
}

/// The SQL for whether the query's id has the column's mark.
pub(crate) fn is_marked(column: &str) -> String {
    format!("position(initialQueryID(), '{}') > 0", mark(column))
}
