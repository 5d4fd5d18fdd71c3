//! Folds one page of events, with the earlier events of their streams.

use std::collections::VecDeque;

use clickhouse_sink::{Commit, Error, Result};

use super::cache::{Cache, StreamId};
use super::folded::{Folded, OutOfOrder};
use super::log::{EventRange, RecordedEvent};

/// About how many bytes a cached state takes beside its own size and its text.
const ENTRY_BYTES: usize = 100;

/// Applies a recorded event to the state. If the flag is set, it also makes the commit.
pub(super) type Step<T> = dyn Fn(&mut T, &RecordedEvent, bool) -> Result<Option<Commit<T>>> + Send + Sync;

/// Why a page gives no commits.
pub(super) enum Stop {
    /// A stream lacks a version. It may have been erased since the page was read.
    Gap(Error),
    TooLarge,
    Failed(Error),
}

pub(super) struct PageFold<'a, T> {
    events: &'a [RecordedEvent],
    step: &'a Step<T>,
    /// In the order of their ids.
    streams: Vec<Stream<T>>,
    /// The commit of each event of the page.
    commits: Vec<Option<Commit<T>>>,
    /// The bytes of the commits' JSON, and how many there may be.
    bytes: usize,
    max_bytes: usize,
}

struct Stream<T> {
    id: StreamId,
    folded: Folded<T>,
    /// Where the page has the stream's events that have no commit yet, in the order of their versions.
    waiting: VecDeque<usize>,
    /// Whether the page has a version that comes after a higher one, or for a second time.
    is_late: bool,
    /// The length of the state's JSON.
    bytes: usize,
}

impl<'a, T: Default> PageFold<'a, T> {
    /// Takes the streams' states out of the cache, so that a page which fails or is dropped leaves no state half made.
    pub(super) fn new(
        events: &'a [RecordedEvent],
        step: &'a Step<T>,
        cache: &mut Cache<T>,
        first_version: Option<u64>,
        max_bytes: usize,
    ) -> Result<Self, Stop> {
        let mut order = Vec::from_iter(0..events.len());
        order.sort_unstable_by_key(|&at| (events[at].stream(), events[at].version));
        let stream = |waiting: &[usize]| {
            let first = &events[waiting[0]];
            let id = (first.tenant_id.clone(), first.aggregate_id.clone());
            let cached = cache.take(&id);
            if first.version == 0 && cached.as_ref().is_some_and(|folded| folded.has_skipped_zero) {
                return Err(Stop::Failed(first.refuse(
                    "was stored after version 1 was read, so the later states lack it: call \
                     `FoldSource::first_version(0)`, and raise `FollowOptions::generation`",
                )));
            }
            let is_late = cached.as_ref().is_some_and(|folded| folded.next_version() > first.version);
            let folded = cached.filter(|_| !is_late).unwrap_or_else(|| Folded::new(first_version));
            Ok(Stream { id, folded, waiting: waiting.iter().copied().collect(), is_late, bytes: 0 })
        };
        let streams = order.chunk_by(|&one, &other| events[one].stream() == events[other].stream()).map(stream);
        let commits = events.iter().map(|_| None).collect();
        Ok(Self { events, step, streams: streams.collect::<Result<_, _>>()?, commits, bytes: 0, max_bytes })
    }

    /// The versions that neither the cache nor the page has.
    pub(super) fn ranges_to_load(&self) -> Vec<EventRange> {
        let range = |stream: &Stream<T>| {
            let mut versions = stream.waiting.iter().rev().map(|&at| self.events[at].version).peekable();
            let mut last = *versions.peek()?;
            // A late stream is loaded in full, which shows a version that the store has twice.
            while !stream.is_late && versions.next() == Some(last) {
                last = last.checked_sub(1)?;
            }
            let (versions, (tenant_id, aggregate_id)) = (stream.folded.next_version()..=last, &stream.id);
            let range =
                |versions| EventRange { tenant_id: tenant_id.clone(), aggregate_id: aggregate_id.clone(), versions };
            (!versions.is_empty()).then(|| range(versions))
        };
        self.streams.iter().filter_map(range).collect()
    }

    pub(super) fn apply_loaded(&mut self, event: &RecordedEvent) -> Result<(), Stop> {
        let found = self.streams.binary_search_by_key(&event.stream(), |Stream { id, .. }| (&id.0, &id.1));
        self.apply(found.map_err(|_| Stop::Failed(event.refuse("was loaded, and not asked for")))?, event)
    }

    /// Applies the page's remaining events, and returns the commits in the page's order, with their bytes.
    pub(super) fn finish(mut self, cache: &mut Cache<T>) -> Result<(Vec<Commit<T>>, usize), Stop> {
        for stream in 0..self.streams.len() {
            while let Some(&at) = self.streams[stream].waiting.front() {
                self.apply(stream, &self.events[at])?;
            }
        }
        for Stream { id, folded, bytes, .. } in self.streams {
            let weight = ENTRY_BYTES + size_of::<T>() + id.0.len() + id.1.len() + bytes;
            cache.put(id, folded, weight);
        }
        Ok((self.commits.into_iter().flatten().collect(), self.bytes))
    }

    fn apply(&mut self, stream: usize, event: &RecordedEvent) -> Result<(), Stop> {
        let Stream { folded, waiting, bytes, .. } = &mut self.streams[stream];
        let state = folded.advance(event.version).map_err(|fault| out_of_order(event, fault))?;
        let place = waiting.front().copied().filter(|&at| self.events[at].version == event.version);
        let commit = (self.step)(state, event, place.is_some()).map_err(Stop::Failed)?;
        if let Some(at) = place {
            waiting.pop_front();
            *bytes = commit.as_ref().map_or(0, |commit| commit.state_json().len());
            self.bytes += *bytes + event.payload.len();
            // The store's tenant wins over one that `decorate` has set. In a store without tenants, that one stays.
            self.commits[at] = commit.map(|commit| match event.tenant_id.as_str() {
                "" => commit,
                tenant_id => commit.tenant_id(tenant_id),
            });
        }
        if self.bytes > self.max_bytes { Err(Stop::TooLarge) } else { Ok(()) }
    }
}

fn out_of_order(event: &RecordedEvent, fault: OutOfOrder) -> Stop {
    match fault {
        OutOfOrder::Lacks(version) => Stop::Gap(event.refuse(format_args!(
            "gives no state, as its stream lacks version {version}: restore that event, or delete the whole stream"
        ))),
        OutOfOrder::Repeated => Stop::Gap(event.refuse(
            "is there twice, or is below the first version: if the store has several tenants or kinds of aggregate, \
             make the source tell them apart",
        )),
    }
}
