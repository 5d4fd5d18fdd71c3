//! From event stores and frameworks to commits. Each of these modules uses the public API alone, and nothing else of
//! the other modules.

#[cfg(feature = "cqrs-es")]
pub mod cqrs;
#[cfg(feature = "postgres")]
pub mod postgres;
