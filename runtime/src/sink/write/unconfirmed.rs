//! The inserts that were sent and are not yet known to be stored.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Mutex;

use crate::sink::lock::lock;

/// A write that fails and is never repeated leaves its token here, so the set needs a bound.
const CAPACITY: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Attempt {
    First,
    /// The insert may have been sent before, in this call or an earlier one.
    Retry,
}

pub(crate) struct UnconfirmedInserts {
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
    pub(crate) fn new(window: u64) -> Self {
        Self { tokens: Mutex::default(), capacity: CAPACITY, window }
    }

    /// Notes that the insert is being sent.
    pub(crate) fn note_attempt(&self, token: &str) -> Attempt {
        let Tokens { hashes, inserts_until_forgotten } = &mut *lock(&self.tokens);
        if hashes.len() == self.capacity {
            (*hashes, *inserts_until_forgotten) = (HashSet::new(), self.window);
        }
        let is_new = hashes.insert(hashes.hasher().hash_one(token));
        if is_new && *inserts_until_forgotten == 0 { Attempt::First } else { Attempt::Retry }
    }

    /// Notes that the insert is stored.
    pub(crate) fn remove(&self, token: &str) {
        let Tokens { hashes, inserts_until_forgotten } = &mut *lock(&self.tokens);
        hashes.remove(&hashes.hasher().hash_one(token));
        *inserts_until_forgotten = inserts_until_forgotten.saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::Attempt::{First, Retry};
    use super::*;

    #[test]
    fn after_an_overflow_every_insert_is_a_repeat_for_one_window() {
        let unconfirmed = UnconfirmedInserts { capacity: 2, ..UnconfirmedInserts::new(2) };
        assert_eq!(["a", "a", "b"].map(|token| unconfirmed.note_attempt(token)), [First, Retry, First]);
        let store = |token| (unconfirmed.note_attempt(token), unconfirmed.remove(token)).0;
        assert_eq!(["c", "d", "e"].map(store), [Retry, Retry, First]);
    }
}
