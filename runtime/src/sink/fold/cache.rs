//! A map that drops its oldest entries.

use std::hash::Hash;

use hashlink::LinkedHashMap;

/// When the entries take more bytes than the capacity, the oldest go.
pub(super) struct Cache<K, V> {
    entries: LinkedHashMap<K, (V, usize)>,
    weight: usize,
    pub(super) capacity: usize,
    /// Whether an entry has had to go.
    pub(super) has_overflowed: bool,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: LinkedHashMap::new(), weight: 0, capacity, has_overflowed: false }
    }

    pub(super) fn take(&mut self, key: &K) -> Option<V> {
        let (value, weight) = self.entries.remove(key)?;
        self.weight -= weight;
        Some(value)
    }

    pub(super) fn put(&mut self, key: K, value: V, weight: usize) {
        self.weight += weight;
        self.weight -= self.entries.insert(key, (value, weight)).map_or(0, |(_, weight)| weight);
        while self.weight > self.capacity {
            self.weight -= self.entries.pop_front().map_or(self.weight, |(_, (_, weight))| weight);
            self.has_overflowed = true;
        }
    }
}
