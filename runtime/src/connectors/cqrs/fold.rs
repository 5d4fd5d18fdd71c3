//! Folds events into an aggregate's state, and caches the states of recent aggregates.

use std::collections::HashMap;
use std::mem;

use clickhouse_sink::{Error, ErrorKind, Result};
use cqrs_es::{Aggregate, EventEnvelope};

/// An aggregate's state after the event with this sequence number.
#[derive(Default)]
pub(super) struct Folded<A> {
    pub(super) aggregate: A,
    pub(super) sequence: usize,
}

impl<A: Aggregate> Folded<A> {
    /// A state that missed an event would be wrong and look right, so a gap is an error.
    pub(super) fn apply(&mut self, event: &EventEnvelope<A>) -> Result<()> {
        if event.sequence != self.sequence + 1 {
            let message = format!(
                "event {} of {:?} follows event {}: give the query the store that the framework writes to",
                event.sequence, event.aggregate_id, self.sequence
            );
            return Err(Error::new(ErrorKind::EventStore, message));
        }
        self.aggregate.apply(event.payload.clone());
        self.sequence = event.sequence;
        Ok(())
    }
}

/// The states of recent aggregates, in two maps. When `young` is full, it replaces `old`, whose states are dropped.
pub(super) struct Cache<A> {
    young: HashMap<String, Folded<A>>,
    old: HashMap<String, Folded<A>>,
    size: usize,
}

impl<A> Cache<A> {
    pub(super) fn new(size: usize) -> Self {
        Self { young: HashMap::new(), old: HashMap::new(), size }
    }

    /// Removes and returns the aggregate's cached state, if that state is from before the event with this sequence
    /// number.
    pub(super) fn take(&mut self, id: &str, sequence: usize) -> Option<Folded<A>> {
        let has_earlier_state = |generation: &&mut HashMap<_, Folded<A>>| {
            generation.get(id).is_some_and(|folded| folded.sequence < sequence)
        };
        [&mut self.young, &mut self.old].into_iter().find(has_earlier_state)?.remove(id)
    }

    pub(super) fn put(&mut self, id: &str, folded: Folded<A>) {
        if self.young.get(id).is_none_or(|known| known.sequence < folded.sequence) {
            self.young.insert(id.to_owned(), folded);
        }
        if self.young.len() >= self.size {
            self.old = mem::take(&mut self.young);
        }
    }
}
