//! Comparing what a server has with what a schema expects, and mending it. None of this does I/O.

pub(crate) mod catalog;
pub(crate) mod catch_up;
mod clauses;
pub(crate) mod difference;
pub(crate) mod plan;
pub(crate) mod survey;
mod tables;
mod tokens;
mod views;

pub use self::catalog::Catalog;
pub use self::difference::{Difference, DifferenceKind, Drift};
pub use self::plan::{Plan, Step};
