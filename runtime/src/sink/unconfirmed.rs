//! The inserts that were sent and are not yet known to be stored.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Mutex;

use super::lock::lock;

/// A write that fails and is never repeated leaves its token here, so the set needs a bound.
const CAPACITY: usize = 1_000_000;

pub(super) struct UnconfirmedInserts {
    tokens: Mutex<Tokens>,
    capacity: usize,
    /// How many inserts the server remembers.
    window: u64,
}

#[derive(Default)]
struct Tokens {
    hashes: HashSet<u64>,
    /// After the set has overflowed, any insert may be a repeat, until this many more are stored and the
    /// server has forgotten the tokens that were dropped.
    inserts_until_forgotten: u64,
}

impl UnconfirmedInserts {
    pub(super) fn new(window: u64) -> Self {
        Self { tokens: Mutex::default(), capacity: CAPACITY, window }
    }

    /// Notes that the insert is being sent. Returns whether it may have been sent before.
    pub(super) fn add(&self, token: &str) -> bool {
        let Tokens { hashes, inserts_until_forgotten } = &mut *lock(&self.tokens);
        if hashes.len() == self.capacity {
            (*hashes, *inserts_until_forgotten) = (HashSet::new(), self.window);
        }
        !hashes.insert(hashes.hasher().hash_one(token)) || *inserts_until_forgotten > 0
    }

    /// Notes that the insert is stored.
    pub(super) fn remove(&self, token: &str) {
        let Tokens { hashes, inserts_until_forgotten } = &mut *lock(&self.tokens);
        hashes.remove(&hashes.hasher().hash_one(token));
        *inserts_until_forgotten = inserts_until_forgotten.saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_an_overflow_every_insert_is_a_repeat_for_one_window() {
        let unconfirmed = UnconfirmedInserts { capacity: 2, ..UnconfirmedInserts::new(2) };
        assert_eq!(["a", "a", "b"].map(|token| unconfirmed.add(token)), [false, true, false]);
        let store = |token| (unconfirmed.add(token), unconfirmed.remove(token)).0;
        assert_eq!(["c", "d", "e"].map(store), [true, true, false]);
    }
}
