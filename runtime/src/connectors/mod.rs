//! Connectors for event-sourcing frameworks. They use the public API alone.

#[cfg(feature = "cqrs-es")]
pub mod cqrs;
