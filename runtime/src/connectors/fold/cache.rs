//! The states of recent streams.

use hashlink::LinkedHashMap;

use super::folded::Folded;

/// A stream's tenant and its aggregate's id.
pub(super) type StreamId = (String, String);

/// When the states take more bytes than the capacity, the oldest go.
pub(super) struct Cache<S> {
    states: LinkedHashMap<StreamId, (Folded<S>, usize)>,
    weight: usize,
    capacity: usize,
}

impl<S> Cache<S> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { states: LinkedHashMap::new(), weight: 0, capacity }
    }

    pub(super) fn take(&mut self, stream: &StreamId) -> Option<Folded<S>> {
        let (folded, weight) = self.states.remove(stream)?;
        self.weight -= weight;
        Some(folded)
    }

    pub(super) fn put(&mut self, stream: StreamId, folded: Folded<S>, weight: usize) {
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
