//! Folds a log page by page.

use std::collections::HashSet;

use super::log::{EventLog, EventPage, RecordedEvent, StreamId};
use super::memory::Memory;
use super::page::{Commits, Outcome, PageFold, Setting, Stop};
use super::rules::{Fault, Rules};
use super::shared_log::SharedLog;
use super::streams::Streams;
use crate::error::Result;

const CACHE_BYTES: usize = 32 << 20;

/// How many events the first page has, and the largest page.
const PAGE_EVENTS: [usize; 2] = [64, 16_384];
/// Pages grow while their commits stay under this size. A page of four times the size is read again in smaller pages.
const PAGE_BYTES: usize = 4 << 20;

/// One reader of a log. It is public only because a hidden method of `Source` returns it.
pub struct Folder {
    log: SharedLog,
    pub(crate) rules: Rules,
    memory: Memory,
    /// The position after the last page.
    position: Option<String>,
    page_events: usize,
    /// The streams and versions at which a gap was found. A gap counts only if a second read finds the same gap.
    gaps: HashSet<(StreamId, u64)>,
}

/// What one read gives, where `C` stands for the events.
pub(crate) enum Read<C> {
    Page {
        content: C,
        position: String,
        is_last: bool,
    },
    /// With any message of a filter that matches nothing.
    CaughtUp(Option<String>),
    UnknownPosition,
}

impl Folder {
    pub(crate) fn new(log: impl EventLog, rules: Rules) -> Self {
        Self::with_parts(SharedLog::new(log), rules, CACHE_BYTES)
    }

    fn with_parts(log: SharedLog, rules: Rules, cache_bytes: usize) -> Self {
        let (memory, page_events) = (Memory::new(cache_bytes), PAGE_EVENTS[0]);
        Self { log, rules, memory, position: None, page_events, gaps: HashSet::new() }
    }

    /// Another reader of the same log, with a cache of its own.
    pub(crate) fn fork(&self) -> Self {
        Self::with_parts(self.log.share(), self.rules.clone(), self.memory.states.capacity)
    }

    pub(crate) fn set_cache_bytes(&mut self, bytes: usize) {
        self.memory = Memory::new(bytes);
    }

    pub(crate) fn forget(&mut self) {
        self.memory = Memory::new(self.memory.states.capacity);
        self.gaps.clear();
        self.log.cancel();
    }

    /// Notes that the commits of the last pages may have been dropped, and that other events may have been passed.
    pub(crate) fn note_jump(&mut self) {
        self.memory.note_jump();
        self.gaps.clear();
    }

    /// Whether the last page has ended at this position.
    pub(crate) fn is_at(&self, position: Option<&str>) -> bool {
        self.position.as_deref() == position
    }

    /// Folds whole streams. Each comes with the version that it is known to have reached, or 0.
    pub(crate) fn streams(&self, streams: impl IntoIterator<Item = (StreamId, u64)>) -> Streams {
        Streams::new(self.log.share(), self.rules.clone(), streams)
    }

    /// The events after a position, unfolded.
    pub(crate) async fn read_events(&mut self, after: Option<&str>) -> Result<Read<Vec<RecordedEvent>>> {
        let (page, _) = self.log.read(after, self.page_events).await?;
        Ok(self.unfolded(page))
    }

    /// The same, with at least the events up to this version.
    pub(crate) async fn read_starts(&mut self, after: Option<&str>, version: u64) -> Result<Read<Vec<RecordedEvent>>> {
        let page = self.log.read_up_to(version, after, self.page_events).await?;
        Ok(self.unfolded(page))
    }

    fn unfolded(&mut self, page: EventPage) -> Read<Vec<RecordedEvent>> {
        let read = Read::of(page);
        if let Read::Page { content, .. } = &read {
            self.adapt_pages(content, 0);
        }
        read
    }

    /// The commits after a position, and the faults of the streams that have no further commits. If `C` takes them, a
    /// page may also give the commits of later events, which the next pages then leave out.
    ///
    /// If the position is not the last page's, the caller must know that no event was corrected meanwhile, or else call
    /// [`forget`](Self::forget).
    pub(crate) async fn read<C: Commits>(&mut self, after: Option<&str>) -> Result<Read<(C, Vec<Fault>)>> {
        if !self.is_at(after) {
            self.note_jump();
            self.position = after.map(str::to_owned);
        }
        let mut is_confirming = false;
        loop {
            let (page, limit) = self.log.read(after, self.page_events).await?;
            let (events, position, is_last) = match Read::of(page) {
                Read::Page { content, position, is_last } => (content, position, is_last),
                Read::CaughtUp(notice) => return Ok(Read::CaughtUp(notice)),
                Read::UnknownPosition => return Ok(Read::UnknownPosition),
            };
            let next = (!is_last).then_some(&*position);
            match self.fold(&events, limit, next, !is_last && !is_confirming).await {
                Ok(outcome) if self.has_doubtful_gaps(&outcome.faults, is_last).await? => {
                    self.memory.note_jump();
                    self.log.wait_for_writers().await?;
                    is_confirming = true;
                }
                Ok(Outcome { commits, faults, .. }) => {
                    self.memory.note_faults(&faults);
                    self.position = Some(position.clone());
                    return Ok(Read::Page { content: (commits, faults), position, is_last });
                }
                Err(Stop::TooLarge) => self.page_events = events.len().div_ceil(4),
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
    }

    /// Notes the gaps among a page's faults, and returns whether the page must be read again to confirm one.
    ///
    /// That makes all of the page's streams start over. So in a load, where a gap is hardly a write under way, only the
    /// streams with new gaps are read again at first.
    async fn has_doubtful_gaps(&mut self, faults: &[Fault], is_last: bool) -> Result<bool> {
        let gaps = faults.iter().filter(|fault| fault.is_gap).map(|gap| (gap.stream.clone(), gap.version));
        let mut doubtful = HashSet::<_>::from_iter(gaps.filter(|gap| self.gaps.insert(gap.clone())));
        let mut streams = self.streams(doubtful.iter().filter(|_| !is_last).cloned());
        while let Some(piece) = streams.next().await? {
            for gap in piece.ended.into_iter().filter_map(|stream| stream.fault).filter(|fault| fault.is_gap) {
                doubtful.remove(&(gap.stream, gap.version));
            }
        }
        Ok(!doubtful.is_empty())
    }

    /// Folds a page that was read with this limit. `next` is the position after the page, unless the page is the last.
    async fn fold<C: Commits>(
        &mut self,
        events: &[RecordedEvent],
        limit: usize,
        next: Option<&str>,
        trusts_starts: bool,
    ) -> Result<Outcome<C>, Stop> {
        if events.is_empty() {
            return Ok(Outcome::default());
        }
        let can_shrink = (2..=limit).contains(&events.len());
        let max_bytes = if can_shrink { 4 * PAGE_BYTES } else { usize::MAX };
        let may_go_ahead = C::TAKES_LATER_EVENTS && next.is_some() && trusts_starts;
        let setting = Setting { is_last: next.is_none(), trusts_starts, may_go_ahead, max_bytes };
        let mut page = PageFold::new(events, &self.rules, &mut self.memory, setting);
        let (ranges, mut applied) = (page.ranges_to_load(), Ok(()));
        let mut apply = |event| {
            if applied.is_ok() {
                applied = page.apply_loaded(&event);
            }
        };
        self.log.load(&ranges, &mut apply).await.map_err(Stop::Failed)?;
        applied?;
        if let Some(next) = next {
            self.log.read_ahead(next, self.page_events).await;
        }
        let outcome = page.finish()?;
        self.adapt_pages(events, outcome.bytes);
        Ok(outcome)
    }

    /// Events that give no commit take memory too.
    fn adapt_pages(&mut self, events: &[RecordedEvent], commit_bytes: usize) {
        let bytes = commit_bytes.max(events.iter().map(|event| event.payload_bytes().len()).sum());
        self.page_events =
            (events.len() * PAGE_BYTES / bytes.max(1)).clamp(1, (4 * self.page_events).min(PAGE_EVENTS[1]));
    }
}

impl Read<Vec<RecordedEvent>> {
    fn of(page: EventPage) -> Self {
        match page {
            EventPage::More(content, position) => Self::Page { content, position, is_last: false },
            EventPage::Last(content, position) => Self::Page { content, position, is_last: true },
            EventPage::CaughtUp => Self::CaughtUp(None),
            EventPage::NothingMatches(notice) => Self::CaughtUp(Some(notice)),
            EventPage::UnknownPosition => Self::UnknownPosition,
        }
    }
}
