//! Follows the sources of several aggregates as one.

mod any_source;
pub(crate) mod builder;
pub(super) mod member;
pub(crate) mod running;
pub(crate) mod status;
mod supervisor;
