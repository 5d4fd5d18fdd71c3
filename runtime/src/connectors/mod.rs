//! From event stores and frameworks to commits. These modules use the public API alone.

#[cfg(feature = "cqrs-es")]
pub mod cqrs;
pub(crate) mod fold;
#[cfg(feature = "postgres")]
pub mod postgres;
