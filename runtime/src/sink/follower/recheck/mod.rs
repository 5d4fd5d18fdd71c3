//! Keeps the tables of a fold equal to the fold of the running release.
//!
//! One instance holds a lease, and goes round the store beside its own copying: it folds each stream, compares the
//! commits with the tables, and rewrites those that differ. The instance that started last gets the lease, unless its
//! views are older. Another instance goes on copying if it has the holder's views, and otherwise stands by.

pub(super) mod board;
pub(super) mod duty;
mod other_views;
mod patience;
pub(super) mod program;
mod recent;
pub(super) mod reconcile;
mod round;
mod seen;
mod tail;
pub(super) mod task;
mod unsteady;
