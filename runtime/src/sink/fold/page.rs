//! Folds one page of events, with the earlier events of their streams.

use std::mem::take;
use std::ops::Range;

use super::folded::Folded;
use super::log::{EventRange, RecordedEvent, StreamId};
use super::memory::Memory;
use super::rules::{Fault, Rules};
use crate::commit::builder::Commit;
use crate::error::Error;
use crate::sink::block::order::{compare_aggregates, for_each_aggregate};
use crate::sink::block::row_buffer::RowBuffer;

/// An event that a page has to load may come in a later page. Its commit is held if its version is at most this far
/// below the page's versions.
const HELD_VERSIONS: u64 = 1024;
/// Streams go ahead of a page only until their further commits have this many bytes.
const AHEAD_BYTES: usize = 8 << 20;
/// However short its text, such a commit counts as this many bytes.
const LEAST_AHEAD_BYTES: usize = 256;

/// Why a page gives no commits.
pub(super) enum Stop {
    TooLarge,
    Failed(Error),
}

/// How a page is folded.
#[derive(Clone, Copy)]
pub(super) struct Setting {
    /// Whether the log has nothing after the page.
    pub(super) is_last: bool,
    /// Whether a stream that starts in this page is taken to be new, which spares a first load its reading.
    pub(super) trusts_starts: bool,
    /// Whether a stream may be folded beyond the page.
    pub(super) may_go_ahead: bool,
    /// The most bytes that the commits of the page's events may have.
    pub(super) max_bytes: usize,
}

pub(super) struct PageFold<'a> {
    events: &'a [RecordedEvent],
    /// The events' places in the page, in the order of their streams and versions.
    order: Vec<usize>,
    rules: &'a Rules,
    memory: &'a mut Memory,
    setting: Setting,
    /// In the order of their ids.
    streams: Vec<Stream>,
    /// The stream of the last event that was loaded.
    loading: usize,
    /// The bytes of the JSON of the page's commits, and of the commits ahead of the page.
    bytes: usize,
    ahead_bytes: usize,
}

struct Stream {
    id: StreamId,
    folded: Result<Folded, Fault>,
    /// The part of `order` with the stream's events that have no commit yet.
    waiting: Range<usize>,
    /// The highest version in the page.
    last_version: u64,
    /// From this version on, the commit of a loaded event is held.
    first_held: u64,
    load: Load,
    commits: Vec<Made>,
}

/// A commit, after the version of the event that has given it and its place.
type Made = (u64, Place, Commit<()>);

/// Which of a stream's events are loaded.
#[derive(Clone, Copy, PartialEq)]
enum Load {
    /// Those that neither the state nor the page has.
    Missing,
    /// The page's own versions too, which shows a version that the store has twice.
    UpToPage,
    /// All, as the stream goes ahead of the page.
    All,
    /// All were asked for, but the page has no room for further commits.
    AllButCut,
}

/// Where a commit belongs among a page's commits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// It has waited for its stream's first event.
    Early,
    /// It is of the page's event with this index.
    Event(usize),
    /// It is of an event after the page.
    Ahead,
}

/// Takes a page's commits, stream by stream.
pub(crate) trait Commits: Default + Send {
    /// Whether it may get the commits of events after the page.
    const TAKES_LATER_EVENTS: bool = true;

    fn add(&mut self, place: Place, commit: Commit<()>);
}

/// A source's page, which must be the same in every read.
impl Commits for Vec<(Place, Commit<()>)> {
    const TAKES_LATER_EVENTS: bool = false;

    fn add(&mut self, place: Place, commit: Commit<()>) {
        self.push((place, commit));
    }
}

impl Commits for Vec<Commit<()>> {
    fn add(&mut self, _: Place, commit: Commit<()>) {
        self.push(commit);
    }
}

/// Copying a commit as soon as it is made lets the next commit reuse its memory.
impl Commits for RowBuffer {
    fn add(&mut self, _: Place, commit: Commit<()>) {
        self.push(commit.row);
    }
}

/// What a page gives.
#[derive(Default)]
pub(super) struct Outcome<C> {
    pub(super) commits: C,
    pub(super) faults: Vec<Fault>,
    pub(super) bytes: usize,
}

impl<'a> PageFold<'a> {
    /// Takes the streams' states out of the memory, so that a page which fails or is dropped leaves no state half made.
    pub(super) fn new(events: &'a [RecordedEvent], rules: &'a Rules, memory: &'a mut Memory, setting: Setting) -> Self {
        let (mut order, mut lengths) = (Vec::with_capacity(events.len()), Vec::new());
        for_each_aggregate(
            events,
            |event| (&event.tenant_id, &event.aggregate_id, event.version),
            |places| {
                order.extend(places);
                lengths.push(places.len());
            },
        );
        let mut page = Self {
            events,
            order,
            rules,
            memory,
            setting,
            streams: Vec::with_capacity(lengths.len()),
            loading: 0,
            bytes: 0,
            ahead_bytes: 0,
        };
        let mut start = 0;
        for length in lengths {
            let stream = page.stream(start..start + length);
            page.streams.extend(stream);
            start += length;
        }
        page
    }

    fn event(&self, place: usize) -> &'a RecordedEvent {
        &self.events[self.order[place]]
    }

    /// The stream with the events in this part of `order`, unless an earlier page has given all their commits.
    fn stream(&mut self, mut waiting: Range<usize>) -> Option<Stream> {
        let (id, last_version) = (self.event(waiting.start).stream_id(), self.event(waiting.end - 1).version);
        let versions = self.order[waiting.clone()].iter().map(|&at| self.events[at].version);
        waiting.start += self.memory.pass_ahead(&id, versions);
        let first = self.event(waiting.clone().next()?);
        if let Some(fault) = self.memory.take_fault(&id, first.version) {
            let (folded, load) = (Err(fault), Load::Missing);
            return Some(Stream { id, folded, waiting, last_version, first_held: u64::MAX, load, commits: Vec::new() });
        }
        let cached = self.memory.take_state(&id);
        let (mut first_held, was_cached, mut commits) = (first.version, cached.is_some(), Vec::new());
        let (folded, load) = match cached {
            Some(cached) if first.version == 0 && cached.has_skipped_zero => (Err(late_zero(first)), Load::Missing),
            Some(cached) if self.take_held(&cached, &mut waiting, &mut commits) => {
                first_held = first.version.saturating_sub(HELD_VERSIONS);
                (Ok(cached), Load::Missing)
            }
            _ => {
                let load = match first.version {
                    _ if was_cached => Load::UpToPage,
                    0 | 1 if self.setting.trusts_starts => Load::Missing,
                    _ if self.setting.may_go_ahead && self.memory.should_go_ahead() => Load::All,
                    _ => Load::UpToPage,
                };
                (Ok(Folded::new(self.rules, self.memory.next_state_number())), load)
            }
        };
        Some(Stream { id, folded, waiting, last_version, first_held, load, commits })
    }

    /// Takes the held commits of the events that the state has passed, and returns whether all of those have one.
    fn take_held(&mut self, state: &Folded, waiting: &mut Range<usize>, commits: &mut Vec<Made>) -> bool {
        let events = self.order[waiting.clone()].iter().map(|&at| (at, &self.events[at]));
        let passed = events.take_while(|(_, event)| event.version < state.next_version());
        let held = passed.map(|(at, event)| Some((event.version, Place::Event(at), self.memory.held(state, event)?)));
        let Some(held) = held.collect::<Option<Vec<_>>>() else { return false };
        waiting.start += held.len();
        *commits = held;
        true
    }

    pub(super) fn ranges_to_load(&self) -> Vec<EventRange> {
        let range = |stream: &Stream| {
            let mut versions = stream.waiting.clone().rev().map(|place| self.event(place).version).peekable();
            let mut last = *versions.peek()?;
            while stream.load == Load::Missing && versions.next() == Some(last) {
                last = last.checked_sub(1)?;
            }
            let (state, (tenant_id, aggregate_id)) = (stream.folded.as_ref().ok()?, &stream.id);
            let first = state.next_version() - u64::from(state.is_in_doubt);
            let versions = first..=if stream.load == Load::All { u64::MAX } else { last };
            (!versions.is_empty()).then(|| EventRange::new(tenant_id, aggregate_id, versions))
        };
        self.streams.iter().filter_map(range).collect()
    }

    pub(super) fn apply_loaded(&mut self, event: &RecordedEvent) -> Result<(), Stop> {
        let compare = |Stream { id, .. }: &Stream| compare_aggregates((&id.0, &id.1), event.stream());
        // A stream's events mostly come together.
        if self.streams.get(self.loading).is_none_or(|stream| compare(stream).is_ne()) {
            let found = self.streams.binary_search_by(compare);
            self.loading = found.map_err(|_| Stop::Failed(event.refuse("was loaded, and not asked for")))?;
        }
        let mut streams = take(&mut self.streams);
        let (stream, mut applied) = (&mut streams[self.loading], Ok(()));
        if event.version > stream.last_version && matches!(stream.load, Load::All | Load::AllButCut) {
            stream.apply_ahead(event, &mut self.ahead_bytes);
        } else {
            applied = stream.apply(event, self);
        }
        self.streams = streams;
        applied
    }

    /// Applies the page's remaining events.
    pub(super) fn finish<C: Commits>(mut self) -> Result<Outcome<C>, Stop> {
        let (mut outcome, mut spare) = (Outcome::<C>::default(), Vec::new());
        for mut stream in take(&mut self.streams) {
            spare.append(&mut stream.commits);
            stream.commits = spare;
            while let Some(place) = stream.waiting.clone().next() {
                stream.apply(self.event(place), &mut self)?;
            }
            spare = take(&mut stream.commits);
            self.end(stream, &mut spare, &mut outcome);
        }
        Ok(Outcome { bytes: self.bytes + self.ahead_bytes, ..outcome })
    }

    /// Gives a stream's sound commits out, and keeps what the next pages need of the stream.
    fn end(&mut self, stream: Stream, commits: &mut Vec<Made>, outcome: &mut Outcome<impl Commits>) {
        let Stream { id, folded, last_version, load, .. } = stream;
        if let Err(fault) = &folded {
            // Of a version that is there twice, the first event has got a commit.
            commits.retain(|(version, ..)| *version < fault.version);
        }
        if let Some(&(version, Place::Ahead, _)) = commits.last() {
            self.memory.note_ahead(&id, last_version + 1..=version);
        }
        match folded {
            // A stream that was folded to its end leaves its room to the states that are still needed.
            Ok(_) if load == Load::All => {}
            Ok(folded) => self.memory.put_state(id, folded, self.rules.state_size),
            // A fault ahead of the page is found again when a page has its event, unless it was a write under way.
            Err(fault) => outcome.faults.extend(Some(fault).filter(|fault| fault.version <= last_version)),
        }
        commits.drain(..).for_each(|(_, place, commit)| outcome.commits.add(place, commit));
    }
}

impl Stream {
    fn apply(&mut self, event: &RecordedEvent, page: &mut PageFold<'_>) -> Result<(), Stop> {
        let next = self.waiting.clone().next().map(|place| page.order[place]);
        let place = next.filter(|&at| page.events[at].version == event.version);
        self.waiting.start += usize::from(place.is_some());
        let state = match &mut self.folded {
            Ok(state) => state,
            Err(fault) => {
                fault.last_version = fault.last_version.max(event.version);
                return Ok(());
            }
        };
        let is_held = event.version >= self.first_held && state.early.is_empty();
        let applied = state.apply(event, place.is_some() || is_held);
        if event.version >= self.last_version {
            state.last_event = event.digest();
        }
        match (applied, place) {
            (Ok(Some(commit)), Some(at)) => {
                // Another instance may save a position that is a little behind this page.
                if page.setting.is_last && state.early.is_empty() {
                    page.memory.hold(state, event, commit.clone(), true);
                }
                page.bytes += state.json_bytes + event.payload.len();
                self.commits.extend(state.early.drain(..).map(|early| (event.version, Place::Early, early)));
                self.commits.push((event.version, Place::Event(at), commit));
            }
            (Ok(Some(commit)), None) => page.memory.hold(state, event, commit, false),
            (Ok(None), _) => {}
            (Err(fault), _) => self.folded = Err(fault),
        }
        if page.bytes > page.setting.max_bytes { Err(Stop::TooLarge) } else { Ok(()) }
    }

    /// Applies an event that comes after the page's versions. `bytes` counts the page's commits of such events.
    fn apply_ahead(&mut self, event: &RecordedEvent, bytes: &mut usize) {
        let Ok(state) = &mut self.folded else { return };
        let has_commit = matches!(self.commits.last(), Some((version, ..)) if *version >= self.last_version);
        // A repeated version is never cut off, as nothing would show it later.
        let has_no_room = *bytes > AHEAD_BYTES && event.version >= state.next_version();
        if self.load == Load::AllButCut || has_no_room || !has_commit {
            self.load = Load::AllButCut;
            return;
        }
        match state.apply(event, true) {
            Ok(commit) => {
                state.last_event = event.digest();
                *bytes += commit.as_ref().map_or(0, |commit| commit.row.as_row().size()).max(LEAST_AHEAD_BYTES);
                self.commits.extend(commit.map(|commit| (event.version, Place::Ahead, commit)));
            }
            Err(fault) => self.folded = Err(fault),
        }
    }
}

fn late_zero(event: &RecordedEvent) -> Fault {
    let cause = "was stored after version 1 was read, so the later states lack it: call `FoldSource::first_version(0)`";
    Fault::new(event.stream_id(), 0, event.refuse(cause))
}
