//! The inserts that were sent and are not yet known to be stored.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Mutex;

use super::lock::lock;

/// A write that fails and is never repeated leaves its token here, so the set needs a bound.
const CAPACITY: usize = 1_000_000;

#[derive(Default)]
pub(super) struct UnconfirmedInserts(Mutex<Tokens>);

#[derive(Default)]
struct Tokens {
    hashes: HashSet<u64>,
    /// A token could not be added, so any insert may be a repeat.
    has_overflowed: bool,
}

impl UnconfirmedInserts {
    /// Notes that the insert is being sent. Returns whether it may have been sent before.
    pub(super) fn add(&self, token: &str) -> bool {
        let Tokens { hashes, has_overflowed } = &mut *lock(&self.0);
        *has_overflowed |= hashes.len() == CAPACITY;
        *has_overflowed || !hashes.insert(hashes.hasher().hash_one(token))
    }

    pub(super) fn remove(&self, token: &str) {
        let hashes = &mut lock(&self.0).hashes;
        hashes.remove(&hashes.hasher().hash_one(token));
    }
}
