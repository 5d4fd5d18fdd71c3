//! Random numbers for ids and jitter.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

/// A deduplication token that repeats loses its insert, so this uses no generator that the application could seed. The
/// process id and the time tell apart the copies of a process that was forked, or restored from a snapshot.
pub(super) fn random_u64() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}

/// A number from 0 to 1.
pub(super) fn random_fraction() -> f64 {
    random_u64() as f64 / u64::MAX as f64
}
