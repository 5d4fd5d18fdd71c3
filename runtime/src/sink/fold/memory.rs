//! What a reader keeps from page to page, so that it folds each event about once.
//!
//! A state can be neither copied nor taken back. Without this, a reader would fold a stream from its start whenever the
//! stream's state has left the cache, or one of its events comes after a later event.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use super::cache::Cache;
use super::folded::Folded;
use super::log::{RecordedEvent, StreamId};
use super::rules::Fault;
use crate::commit::builder::Commit;

/// About how many bytes a cached state or commit takes beside its own size and its text.
const ENTRY_BYTES: usize = 300;
/// The most bytes of commits that are held.
const HELD_BYTES: usize = 4 << 20;
/// The most streams that are ahead of the position. Each takes about 60 bytes.
const MAX_AHEAD: usize = 1 << 20;

pub(super) struct Memory {
    pub(super) states: Cache<StreamId, Folded>,
    /// Commits whose events may yet be read, by the number of their state and their version.
    held: Cache<(u64, u64), Held>,
    /// By a hash of the stream, the versions whose commits were given out before the position had reached their events.
    ahead: BTreeMap<[u64; 2], [u64; 2]>,
    hashers: [RandomState; 2],
    /// The faults that pages have given. The cure of a parked stream makes every reader forget its memory.
    faults: HashMap<StreamId, Fault>,
    /// How often the reader has gone on from another position than its own.
    jumps: u64,
    /// How many states were made.
    states_made: u64,
}

struct Held {
    commit: Commit<()>,
    event: u64,
    /// The number of jumps when the event was last read. An event that is read twice without a jump is there twice.
    read_after: Option<u64>,
}

impl Memory {
    pub(super) fn new(state_bytes: usize) -> Self {
        let (states, held) = (Cache::new(state_bytes), Cache::new(HELD_BYTES));
        let (ahead, hashers, faults) = Default::default();
        Self { states, held, ahead, hashers, faults, jumps: 0, states_made: 0 }
    }

    /// Notes that the next page need not follow the last, and that the last pages' commits may have been dropped.
    pub(super) fn note_jump(&mut self) {
        self.jumps += 1;
        self.ahead.clear();
    }

    pub(super) fn note_faults(&mut self, faults: &[Fault]) {
        // A gap that is known needs no second read.
        self.faults.extend(faults.iter().map(|fault| (fault.stream.clone(), Fault { is_gap: false, ..fault.clone() })));
    }

    /// The known fault that keeps this version from having a commit.
    pub(super) fn take_fault(&mut self, stream: &StreamId, version: u64) -> Option<Fault> {
        if self.faults.is_empty() { None } else { self.faults.remove(stream).filter(|fault| fault.version < version) }
    }

    pub(super) fn next_state_number(&mut self) -> u64 {
        self.states_made += 1;
        self.states_made
    }

    /// Among the events that a jump has passed, a stream may have been erased and begun again. So after a jump, the
    /// state must see its last event again.
    pub(super) fn take_state(&mut self, stream: &StreamId) -> Option<Folded> {
        let mut folded = self.states.take(stream)?;
        folded.is_in_doubt |= folded.jumps != self.jumps;
        Some(folded)
    }

    /// `own_bytes` is the size of the state's type.
    pub(super) fn put_state(&mut self, stream: StreamId, mut folded: Folded, own_bytes: usize) {
        let early: usize = folded.early.iter().map(weight_of).sum();
        let weight = ENTRY_BYTES + own_bytes + stream.0.len() + stream.1.len() + folded.json_bytes + early;
        folded.jumps = self.jumps;
        self.states.put(stream, folded, weight);
    }

    /// Holds the commit that this state has made of this event, which a page has had or not.
    pub(super) fn hold(&mut self, state: &Folded, event: &RecordedEvent, commit: Commit<()>, is_read: bool) {
        let (weight, read_after) = (weight_of(&commit), is_read.then_some(self.jumps));
        self.held.put((state.number, event.version), Held { commit, event: event.digest(), read_after }, weight);
    }

    /// The commit of a page's event that this state has passed.
    pub(super) fn held(&mut self, state: &Folded, event: &RecordedEvent) -> Option<Commit<()>> {
        let is_it = |held: &Held| held.event == event.digest() && held.read_after != Some(self.jumps);
        let Held { commit, .. } = self.held.take(&(state.number, event.version)).filter(is_it)?;
        self.hold(state, event, commit.clone(), true);
        Some(commit)
    }

    /// Whether a stream whose state was dropped should be folded to its end at once. Otherwise its state would be
    /// dropped again before its next event.
    pub(super) fn should_go_ahead(&self) -> bool {
        self.states.has_overflowed && self.ahead.len() < MAX_AHEAD
    }

    pub(super) fn note_ahead(&mut self, stream: &StreamId, versions: RangeInclusive<u64>) {
        self.ahead.insert(self.hash(stream), [*versions.start(), *versions.end()]);
    }

    /// How many of a page's versions of this stream have had their commits. Only the expected versions count, so that a
    /// version which is there twice shows.
    pub(super) fn pass_ahead(&mut self, stream: &StreamId, versions: impl ExactSizeIterator<Item = u64>) -> usize {
        let key = Some(stream).filter(|_| !self.ahead.is_empty()).map(|stream| self.hash(stream));
        let Some((key, [first, last])) = key.and_then(|key| self.ahead.remove_entry(&key)) else { return 0 };
        let all = versions.len();
        let passed = versions.zip(first..=last).take_while(|(version, expected)| version == expected).count();
        if passed == all && passed as u64 <= last - first {
            self.ahead.insert(key, [first + passed as u64, last]);
        }
        passed
    }

    fn hash(&self, stream: &StreamId) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(stream))
    }
}

fn weight_of(commit: &Commit<()>) -> usize {
    ENTRY_BYTES + commit.row.text.capacity() + commit.row.as_row().size() - commit.row.text.len()
}
