//! The states of recent streams.

use hashlink::LinkedHashMap;

use super::folded::Folded;
use super::log::StreamId;

/// When the states take more bytes than the capacity, the oldest go.
pub(super) struct Cache {
    states: LinkedHashMap<StreamId, (Folded, usize)>,
    weight: usize,
    pub(super) capacity: usize,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { states: LinkedHashMap::new(), weight: 0, capacity }
    }

    pub(super) fn take(&mut self, stream: &StreamId) -> Option<Folded> {
        let (folded, weight) = self.states.remove(stream)?;
        self.weight -= weight;
        Some(folded)
    }

    pub(super) fn put(&mut self, stream: StreamId, folded: Folded, weight: usize) {
        self.weight += weight;
        self.weight -= self.states.insert(stream, (folded, weight)).map_or(0, |(_, weight)| weight);
        while self.weight > self.capacity {
            self.weight -= self.states.pop_front().map_or(self.weight, |(_, (_, weight))| weight);
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }
}
