//! The names of the views' system columns, which no field's column may have.
//!
//! The runtime has these lists too, and checks the columns of nested types against them. The derive keeps a copy so
//! that its error points at the user's own field, and appears in `cargo check`. It cannot import the lists, because
//! the runtime depends on this crate. A test in `tests/layout` fails if the two copies disagree.

/// The system columns of the flat view.
pub const STATE: &[&str] = &["commit_id", "tenant_id", "aggregate_id", "version", "commit_time", "deleted"];

/// The system columns of an event's view.
pub const EVENT: &[&str] = &[
    "commit_id",
    "tenant_id",
    "aggregate_id",
    "version",
    "commit_time",
    "sequence",
    "event_revision",
    "command_type",
    "command_id",
    "request_id",
    "correlation_id",
    "causation_id",
];
