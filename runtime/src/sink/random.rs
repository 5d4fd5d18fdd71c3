//! Random numbers for ids and jitter.

use std::hash::{BuildHasher, RandomState};

/// The operating system seeds this. A thread's shared generator would not do: the application could seed it, and a
/// deduplication token that repeats after a restart loses its insert.
pub(super) fn random_u64() -> u64 {
    RandomState::new().hash_one(())
}

/// A number from 0 to 1.
pub(super) fn random_fraction() -> f64 {
    random_u64() as f64 / u64::MAX as f64
}
