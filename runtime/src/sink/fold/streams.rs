//! Folds whole streams from their first events, in pieces of bounded size.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::RangeInclusive;

use super::folded::Folded;
use super::log::{EventPage, EventRange, RecordedEvent, StreamId};
use super::rules::{Fault, Rules};
use super::shared_log::SharedLog;
use crate::commit::builder::Commit;
use crate::commit::row::owned_row::OwnedRow;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::block::order::{compare_aggregates, compare_keys};

/// The most commits in a piece.
const PIECE_COMMITS: u64 = 32_768;
/// A piece takes no further commit once it has this many bytes.
const PIECE_BYTES: usize = 20 << 20;
/// The size of the pages in which the store's first event is looked for.
const FIRST_PAGE_EVENTS: usize = 64;

/// After an error, it must not be used again.
pub(crate) struct Streams {
    log: SharedLog,
    rules: Rules,
    queue: VecDeque<Cursor>,
    /// About how many commits fit in a piece.
    room: u64,
    has_tenants: Option<bool>,
    hashes_events: bool,
}

/// How far one stream is folded.
struct Cursor {
    /// The key that the stream was asked for by.
    key: StreamId,
    id: StreamId,
    aggregate: Option<StreamId>,
    /// It is made at the stream's first event.
    folded: Option<Folded>,
    /// The highest version that the store is known to have.
    known_version: u64,
    /// The versions that have commits so far.
    versions: Option<RangeInclusive<u64>>,
    fault: Option<Fault>,
    /// The version at which an earlier load found a gap.
    seen_gap: Option<u64>,
    /// Whether the last load had events for which the piece had no room.
    is_cut: bool,
    /// The hash of the events so far.
    events: u64,
}

#[derive(Default)]
pub(crate) struct Piece {
    /// Each stream's commits are in the order of their versions.
    pub(crate) rows: Vec<OwnedRow>,
    pub(crate) ended: Vec<Ended>,
    /// For each commit, the hash of its stream's events up to its version. See [`Streams::hashing_events`].
    pub(crate) event_hashes: HashMap<(StreamId, u64), u64>,
    hashes_events: bool,
    bytes: usize,
    /// A stream that the store has given in place of another, as a `uuid` column does for an id in upper case.
    respelled: Option<StreamId>,
}

/// A stream whose last commit is in this piece or in an earlier piece.
pub(crate) struct Ended {
    pub(crate) key: StreamId,
    /// The aggregate of its commits. That is `key`, unless the fold gives a tenant of its own.
    pub(crate) aggregate: StreamId,
    /// The versions that have commits.
    pub(crate) versions: Option<RangeInclusive<u64>>,
    pub(crate) fault: Option<Fault>,
}

impl Piece {
    /// Fails if the store spells one of the ids in another way, as that stream would seem to have no events.
    pub(crate) fn refuse_other_spelling(&self) -> Result<()> {
        let Some((tenant, id)) = &self.respelled else { return Ok(()) };
        let message = format!("the store has one of these aggregates as ({tenant:?}, {id:?}): use that spelling");
        Err(Error::new(ErrorKind::Options, message))
    }

    /// Puts the commits in the order of their keys.
    pub(crate) fn sort(&mut self) {
        self.rows.sort_by(|one, other| compare_keys(&one.as_row(), &other.as_row()));
    }
}

impl Streams {
    pub(super) fn new(log: SharedLog, rules: Rules, streams: impl IntoIterator<Item = (StreamId, u64)>) -> Self {
        let queue = streams.into_iter().map(|(id, version)| Cursor::new(id.clone(), id, version)).collect();
        Self { log, rules, queue, room: PIECE_COMMITS, has_tenants: None, hashes_events: false }
    }

    /// Sets whether the pieces have [`Piece::event_hashes`].
    pub(crate) fn hashing_events(self, hashes_events: bool) -> Self {
        Self { hashes_events, ..self }
    }

    /// The next piece, or `None` once all streams have ended.
    pub(crate) async fn next(&mut self) -> Result<Option<Piece>> {
        let (mut cursors, ranges) = self.take_cursors();
        if cursors.is_empty() {
            return Ok(None);
        }
        let (mut piece, rules) = (Piece { hashes_events: self.hashes_events, ..Piece::default() }, &self.rules);
        let places = ranges.iter().zip(0..).map(|(range, at)| ((&*range.tenant_id, &*range.aggregate_id), at));
        let places = HashMap::<_, usize>::from_iter(places);
        let mut last = None;
        let mut apply = |event: RecordedEvent| {
            // A stream's events mostly come together.
            let is_last = |&at: &usize| {
                compare_aggregates((&ranges[at].tenant_id, &ranges[at].aggregate_id), event.stream()).is_eq()
            };
            last = last.filter(is_last).or_else(|| places.get(&event.stream()).copied());
            match last {
                Some(at) => cursors[at].apply(&event, rules, &mut piece),
                None => piece.respelled = Some(event.stream_id()),
            }
        };
        self.log.load(&ranges, &mut apply).await?;
        if let Some(row_bytes) = piece.bytes.checked_div(piece.rows.len()) {
            self.room = ((PIECE_BYTES * 3 / 4 / row_bytes.max(1)) as u64).clamp(1, PIECE_COMMITS);
        }

        let mut has_new_gap = false;
        for (mut cursor, range) in cursors.into_iter().zip(ranges).rev() {
            let gap = cursor.fault.as_ref().filter(|fault| fault.is_gap).map(|gap| gap.version);
            if gap.is_some() && gap != cursor.seen_gap {
                // A gap counts only if a second load finds the same gap.
                has_new_gap = true;
                self.queue
                    .push_front(Cursor { seen_gap: gap, ..Cursor::new(cursor.key, cursor.id, cursor.known_version) });
            } else if cursor.fault.is_none() && (cursor.is_cut || *range.versions.end() != u64::MAX) {
                // A window that the stream does not fill shows that the known version is out of date.
                if !cursor.is_cut && cursor.next_version(&self.rules) <= *range.versions.end() {
                    cursor.known_version = 0;
                }
                self.queue.push_front(cursor);
            } else if cursor.folded.is_none() && !cursor.id.0.is_empty() && !self.has_tenants().await? {
                // The fold may give each commit its tenant.
                let id = (String::new(), cursor.id.1);
                self.queue.push_back(Cursor::new(cursor.key, id, cursor.known_version));
            } else {
                let Cursor { key, aggregate, versions, fault, .. } = cursor;
                piece.ended.push(Ended { aggregate: aggregate.unwrap_or_else(|| key.clone()), key, versions, fault });
            }
        }
        if has_new_gap {
            self.log.wait_for_writers().await?;
        }
        Ok(Some(piece))
    }

    /// Whether the store's first event has a tenant. An empty store counts as having tenants.
    async fn has_tenants(&mut self) -> Result<bool> {
        let mut after = None;
        while self.has_tenants.is_none() {
            self.has_tenants = match self.log.read(after.as_deref(), FIRST_PAGE_EVENTS).await?.0 {
                // A page is empty if its events were deleted or filtered out.
                EventPage::More(events, end) if events.is_empty() && after.as_ref() != Some(&end) => {
                    after = Some(end);
                    None
                }
                EventPage::More(events, _) | EventPage::Last(events, _) => {
                    Some(events.first().is_none_or(|event| !event.tenant_id.is_empty()))
                }
                EventPage::CaughtUp | EventPage::NothingMatches(_) | EventPage::UnknownPosition => Some(true),
            };
        }
        Ok(self.has_tenants == Some(true))
    }

    /// The streams for one piece, and the versions to load of each. A long stream is loaded in windows.
    fn take_cursors(&mut self) -> (Vec<Cursor>, Vec<EventRange>) {
        let (mut cursors, mut ranges, mut taken, mut room) = (Vec::new(), Vec::new(), HashSet::new(), self.room);
        while room > 0
            && let Some(cursor) = self.queue.pop_front()
        {
            let first = cursor.next_version(&self.rules);
            let expected = cursor.known_version.saturating_sub(first).saturating_add(1);
            // One load has one range for a stream, and several keys can lead to the stream without a tenant.
            let is_taken = !taken.insert(cursor.id.clone());
            // Whole streams are faster to compare.
            let fits_next_piece = expected > room && expected <= self.room;
            if is_taken || fits_next_piece {
                self.queue.push_front(cursor);
                break;
            }
            let last = if expected > room { first.saturating_add(room) } else { u64::MAX };
            ranges.push(EventRange::new(&cursor.id.0, &cursor.id.1, first..=last));
            cursors.push(Cursor { is_cut: false, ..cursor });
            room = room.saturating_sub(expected);
        }
        (cursors, ranges)
    }
}

impl Cursor {
    fn new(key: StreamId, id: StreamId, known_version: u64) -> Self {
        Self {
            key,
            id,
            aggregate: None,
            folded: None,
            known_version,
            versions: None,
            fault: None,
            seen_gap: None,
            is_cut: false,
            events: 0,
        }
    }

    fn next_version(&self, rules: &Rules) -> u64 {
        self.folded.as_ref().map_or(rules.first_version.unwrap_or(0), Folded::next_version)
    }

    fn apply(&mut self, event: &RecordedEvent, rules: &Rules, piece: &mut Piece) {
        self.known_version = self.known_version.max(event.version);
        // A repeated version is never cut off, as the next load would start after that version.
        self.is_cut |= piece.bytes > PIECE_BYTES && event.version >= self.next_version(rules);
        if self.fault.is_some() || self.is_cut {
            return;
        }
        if piece.hashes_events {
            self.events = self.events.rotate_left(1).wrapping_add(event.digest());
        }
        let folded = self.folded.get_or_insert_with(|| Folded::new(rules, 0));
        match folded.apply(event, true) {
            Ok(Some(commit)) if self.key.0.len() == self.id.0.len() || commit.row.tenant_id == self.key.0 => {
                let first = event.version - folded.early.len() as u64;
                self.versions = Some(self.versions.as_ref().map_or(first, |it| *it.start())..=event.version);
                self.aggregate.get_or_insert_with(|| commit.row.as_row().aggregate());
                for Commit { row, .. } in folded.early.drain(..).chain([commit]) {
                    piece.bytes += row.as_row().size();
                    if piece.hashes_events {
                        piece.event_hashes.insert((row.as_row().aggregate(), row.as_row().version), self.events);
                    }
                    piece.rows.push(row);
                }
            }
            Ok(_) => {}
            Err(fault) => {
                // Of a version that is there twice, the first event has got a commit.
                if self.versions.as_ref().is_some_and(|versions| versions.contains(&fault.version)) {
                    let is_it = |row: &OwnedRow| {
                        (row.as_row().aggregate_id, row.as_row().version) == (&self.id.1, fault.version)
                    };
                    piece.rows.iter().rposition(is_it).inspect(|&at| _ = piece.rows.remove(at));
                }
                self.fault = Some(fault);
            }
        }
    }
}
