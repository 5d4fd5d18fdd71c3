//! Folds one page of events, with the earlier events of their streams.

use std::collections::VecDeque;

use super::cache::Cache;
use super::folded::Folded;
use super::log::{EventRange, RecordedEvent, StreamId};
use super::rules::{Fault, Rules};
use crate::commit::builder::Commit;
use crate::error::Error;
use crate::sink::block::insert::compare_aggregates;

/// About how many bytes a cached state takes beside its own size and its text.
const ENTRY_BYTES: usize = 100;

/// Why a page gives no commits.
pub(super) enum Stop {
    TooLarge,
    Failed(Error),
}

pub(super) struct PageFold<'a> {
    events: &'a [RecordedEvent],
    /// In the order of their ids.
    streams: Vec<Stream>,
    /// The commit of each event of the page.
    commits: Vec<Option<Commit<()>>>,
    /// The commits that have waited for their streams' first events.
    early: Vec<Commit<()>>,
    /// The bytes of the commits' JSON, and how many there may be.
    bytes: usize,
    max_bytes: usize,
}

struct Stream {
    id: StreamId,
    folded: Result<Folded, Fault>,
    /// Where the page has the stream's events that have no commit yet, in the order of their versions.
    waiting: VecDeque<usize>,
    /// Whether the page's own versions are loaded too, which shows a version that the store has twice.
    is_loaded_in_full: bool,
    /// The length of the state's JSON.
    bytes: usize,
}

/// What a page gives.
#[derive(Default)]
pub(super) struct Outcome {
    /// In the page's order.
    pub(super) commits: Vec<Commit<()>>,
    pub(super) faults: Vec<Fault>,
    pub(super) bytes: usize,
}

impl<'a> PageFold<'a> {
    /// Takes the streams' states out of the cache, so that a page which fails or is dropped leaves no state half made.
    /// With `trusts_starts`, a stream that starts in this page is taken to be new, which spares a first load its
    /// reading.
    pub(super) fn new(
        events: &'a [RecordedEvent],
        rules: &Rules,
        cache: &mut Cache,
        trusts_starts: bool,
        max_bytes: usize,
    ) -> Self {
        let mut order = Vec::from_iter(0..events.len());
        let by_stream = |one: usize, other: usize| compare_aggregates(events[one].stream(), events[other].stream());
        order.sort_unstable_by(|&one, &other| {
            by_stream(one, other).then(events[one].version.cmp(&events[other].version))
        });
        let stream = |waiting: &[usize]| {
            let (first, id) = (&events[waiting[0]], events[waiting[0]].stream_id());
            let (folded, is_loaded_in_full) = match cache.take(&id) {
                Some(cached) if first.version == 0 && cached.has_skipped_zero => (Err(late_zero(first)), false),
                Some(cached) if cached.next_version() <= first.version => (Ok(cached), false),
                cached => (Ok(Folded::new(rules)), cached.is_some() || first.version > 1 || !trusts_starts),
            };
            Stream { id, folded, waiting: waiting.iter().copied().collect(), is_loaded_in_full, bytes: 0 }
        };
        let streams = order.chunk_by(|&one, &other| by_stream(one, other).is_eq()).map(stream);
        let commits = events.iter().map(|_| None).collect();
        Self { events, streams: streams.collect(), commits, early: Vec::new(), bytes: 0, max_bytes }
    }

    /// The versions that neither the cache nor the page has.
    pub(super) fn ranges_to_load(&self) -> Vec<EventRange> {
        let range = |stream: &Stream| {
            let mut versions = stream.waiting.iter().rev().map(|&at| self.events[at].version).peekable();
            let mut last = *versions.peek()?;
            while !stream.is_loaded_in_full && versions.next() == Some(last) {
                last = last.checked_sub(1)?;
            }
            let (versions, (tenant_id, aggregate_id)) =
                (stream.folded.as_ref().ok()?.next_version()..=last, &stream.id);
            (!versions.is_empty()).then(|| EventRange::new(tenant_id, aggregate_id, versions))
        };
        self.streams.iter().filter_map(range).collect()
    }

    pub(super) fn apply_loaded(&mut self, event: &RecordedEvent) -> Result<(), Stop> {
        let found =
            self.streams.binary_search_by(|Stream { id, .. }| compare_aggregates((&id.0, &id.1), event.stream()));
        self.apply(found.map_err(|_| Stop::Failed(event.refuse("was loaded, and not asked for")))?, event)
    }

    /// Applies the page's remaining events.
    pub(super) fn finish(mut self, rules: &Rules, cache: &mut Cache) -> Result<Outcome, Stop> {
        for stream in 0..self.streams.len() {
            while let Some(&at) = self.streams[stream].waiting.front() {
                self.apply(stream, &self.events[at])?;
            }
        }
        let mut faults = Vec::new();
        for Stream { id, folded, bytes, .. } in self.streams {
            let weight = ENTRY_BYTES + rules.state_size + id.0.len() + id.1.len() + bytes;
            match folded {
                Ok(folded) => {
                    let early: usize = folded.early.iter().map(|it| size_of_val(it) + it.row.as_row().size()).sum();
                    cache.put(id, folded, weight + early);
                }
                Err(fault) => faults.push(fault),
            }
        }
        // Of a version that is there twice, the first event has got a commit.
        let is_sound = |event: &RecordedEvent| {
            let fault = faults.binary_search_by_key(&event.stream(), |Fault { stream, .. }| (&stream.0, &stream.1));
            !fault.is_ok_and(|at| faults[at].version <= event.version)
        };
        let commits = self.commits.into_iter().zip(self.events).filter(|(_, event)| is_sound(event));
        self.early.extend(commits.filter_map(|(commit, _)| commit));
        Ok(Outcome { commits: self.early, faults, bytes: self.bytes })
    }

    fn apply(&mut self, stream: usize, event: &RecordedEvent) -> Result<(), Stop> {
        let Stream { folded, waiting, bytes, .. } = &mut self.streams[stream];
        let place = waiting.front().copied().filter(|&at| self.events[at].version == event.version);
        place.inspect(|_| _ = waiting.pop_front());
        let state = match folded {
            Ok(state) => state,
            Err(fault) => {
                fault.last_version = fault.last_version.max(event.version);
                return Ok(());
            }
        };
        match (state.apply(event, place.is_some()), place) {
            (Ok(Some(commit)), Some(at)) => {
                *bytes = commit.state_json().len();
                self.bytes += *bytes + event.payload.len();
                self.commits[at] = Some(commit);
                self.early.append(&mut state.early);
            }
            (Ok(_), _) => {}
            (Err(fault), _) => *folded = Err(fault),
        }
        if self.bytes > self.max_bytes { Err(Stop::TooLarge) } else { Ok(()) }
    }
}

fn late_zero(event: &RecordedEvent) -> Fault {
    let cause = "was stored after version 1 was read, so the later states lack it: call `FoldSource::first_version(0)`";
    Fault::new(event.stream_id(), 0, event.refuse(cause))
}
