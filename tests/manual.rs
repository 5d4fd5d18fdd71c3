//! The manual's Rust, as doctests. `it/manual.rs` runs its SQL.
#![doc = include_str!("../docs/clusters.md")]
#![doc = include_str!("../docs/events.md")]
#![doc = include_str!("../docs/following.md")]
#![doc = include_str!("../docs/integrations.md")]
#![doc = include_str!("../docs/tables.md")]
#![doc = include_str!("../docs/types.md")]
#![doc = include_str!("../docs/upgrades.md")]
#![doc = include_str!("../docs/reading.md")]
