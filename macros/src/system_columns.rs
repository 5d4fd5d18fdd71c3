//! The names of the views' system columns, which no field's column may have, and the limit on the other columns.
//!
//! The runtime has these lists too, and checks the columns of nested types against them. The derive keeps a copy so
//! that its error points at the user's own field, and appears in `cargo check`. It cannot import the lists, because
//! the runtime depends on this crate. A test in `tests/layout` fails if the two copies disagree.

/// A state with no more fields than this, none of them nested, cannot exceed the runtime's limit, and so needs no
/// check.
pub const MAX_COLUMNS: usize = 1000;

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
