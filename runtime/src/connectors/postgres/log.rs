//! Reads pages and ranges of events.

use clickhouse_sink::{EventPage, EventRange, RecordedEvent, Result};
use futures_util::TryStreamExt;
use sqlx::{Executor, PgPool};

use super::failure::failed;
use super::horizon::{self, Holders};
use super::position::{Position, START, Stamp, digest};
use super::request::{SETTINGS, costs, has_rows};
use super::resume::{Resume, has_reused_values, resume};
use super::row;
use super::session::{Found, Session};
use super::statements::{Events, Statements};
use super::version_zero::VersionZero;

/// A plan is chosen by so many ranges. Fewer are quick in any plan.
const PLANNED_RANGES: usize = 128;

pub(super) struct Log<'a> {
    pub(super) pool: &'a PgPool,
    pub(super) statements: &'a Statements,
    pub(super) memory: &'a mut Memory,
}

/// What earlier reads have found out. It spares later reads a wait and a search, for as long as its stamp holds.
#[derive(Clone, Default)]
pub(super) struct Memory {
    stamp: Stamp,
    /// No further event can appear up to this ordinal.
    settled: Option<i64>,
    /// A wait that has not ended, and the ordinal that its end settles.
    waiting: Option<(i64, Holders)>,
    /// After the position with this text, the rows up to this ordinal have no event, as a filter leaves them out.
    passed: Option<(String, i64)>,
    version_zero: VersionZero,
}

/// What a caller wants of a page.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) limit: usize,
    /// The events above this version may be left out.
    pub(super) last_version: Option<u64>,
}

enum Page {
    /// These events, and the position after them, where `None` is the start.
    Events(Vec<RecordedEvent>, Option<Position>),
    /// The table has lost events that were read.
    Lost,
    /// The table has changed since the session's status.
    Outdated,
    /// Events that were not read may sort before the position.
    Renumbered,
}

impl<'a> Log<'a> {
    pub(super) async fn read(&mut self, after: Option<&str>, wanted: Wanted) -> Result<EventPage> {
        let mut position = match after.filter(|text| *text != START && !text.is_empty()).map(Position::parse) {
            Some(None) => return Ok(EventPage::UnknownPosition),
            position => position.flatten(),
        };
        // The newest ordinal when this read began. The last page must reach it.
        let mut goal = i64::MAX;
        loop {
            let mut session = self.session().await?;
            goal = goal.min(session.status.newest.unwrap_or(i64::MIN));
            let resume = match &position {
                Some(position) => resume(&mut session, position).await?,
                None => Resume::AtStart,
            };
            let from = match resume {
                Resume::Never => return Ok(EventPage::UnknownPosition),
                Resume::AtStart => None,
                Resume::Unchanged | Resume::AtPosition => position.as_ref(),
            };
            let known = self.memory.settled.max(from.map(|from| from.ordinal));
            let settled = horizon::settled(&mut session.connection, self.statements, &session.status, known).await?;
            self.memory.settled = Some(settled);
            let (events, end) = match self.page(&mut session, from, settled, wanted).await? {
                Page::Events(events, end) => (events, Position::text(end.as_ref())),
                Page::Lost => return Ok(EventPage::UnknownPosition),
                Page::Outdated => continue,
                Page::Renumbered => {
                    (position, *self.memory) = (None, Memory::default());
                    continue;
                }
            };
            self.memory.version_zero.note_page(&events, events.len() < wanted.limit);
            if events.len() >= wanted.limit {
                return Ok(EventPage::More(events, end));
            } else if wanted.last_version.is_none() {
                self.memory.passed = Some((end.clone(), settled.min(session.status.newest.unwrap_or(i64::MIN))));
            }
            if goal <= settled {
                return match end == after.unwrap_or(START) {
                    false => Ok(EventPage::Last(events, end)),
                    true if end == START && wanted.last_version.is_none() => empty_page(&mut session, settled).await,
                    true => Ok(EventPage::CaughtUp),
                };
            }
            match self.wait(&mut session, goal).await {
                Err(_) if !events.is_empty() => return Ok(EventPage::More(events, end)),
                waited => waited?,
            }
        }
    }

    async fn session(&mut self) -> Result<Session<'a>> {
        let session = Session::start(self.pool, self.statements).await?;
        // `setval` can set a sequence back, and leaves no other trace.
        let has_gone_back = self.memory.passed.as_ref().map(|(_, passed)| *passed) > session.status.newest;
        if has_gone_back || !self.memory.stamp.holds_for(&session.status.stamp) {
            *self.memory = Memory { stamp: session.status.stamp.clone(), ..Memory::default() };
        }
        Ok(session)
    }

    /// Waits until no further event can appear up to this ordinal, which is at most the session's newest. An earlier
    /// wait goes on first, and may settle only a lower ordinal.
    async fn wait(&mut self, session: &mut Session<'_>, ordinal: i64) -> Result<()> {
        let Some(sequence) = session.status.sequence else {
            return horizon::wait_until_ended(&mut session.connection, ordinal).await;
        };
        let (ordinal, holders) = self.memory.waiting.get_or_insert_with(|| (ordinal, Holders::default()));
        holders.wait(&mut session.connection, sequence).await?;
        self.memory.settled = self.memory.settled.max(Some(*ordinal));
        self.memory.waiting = None;
        Ok(())
    }

    /// The events after a position, up to the ordinal `settled`.
    async fn page(
        &self,
        session: &mut Session<'_>,
        from: Option<&Position>,
        settled: i64,
        Wanted { limit, last_version }: Wanted,
    ) -> Result<Page> {
        let query = |events, limit| self.statements.events(events, limit, last_version);
        let passed = self.memory.passed.as_ref().filter(|(text, _)| *text == Position::text(from)).map(|it| it.1);
        let has_xids = session.status.sequence.is_none();

        // The position's own event is read too, so that the position always describes a row as that row is now.
        let mut found = match (from, passed) {
            (Some(from), Some(_)) => session.events(&query(Events::At(from), 1)).await?,
            (Some(from), None) => session.events(&query(Events::From(from), limit + 1)).await?,
            (None, None) if has_xids => session.events(&query(Events::Unnumbered, limit)).await?,
            (None, _) => Vec::new(),
        };
        let is_there = from.zip(found.first()).is_some_and(|(from, first)| session.is_at(from, first));
        let own = is_there.then(|| found.remove(0));
        found.truncate(limit);
        let is_as_it_was = |from: &Position| own.as_ref().is_some_and(|own| digest(&own.event) == from.digest);
        if from.is_some_and(|from| !is_as_it_was(from)) && session.has_changed().await? {
            return Ok(Page::Outdated);
        }
        // An erasure takes a whole stream. If the stream's start is still there, its end was lost.
        if let Some(from) = from.filter(|_| !is_there) {
            if session.find(from, 0).await?.is_some_and(|first| first.ordinal <= from.ordinal) {
                return Ok(Page::Lost);
            } else if has_reused_values(session, from).await? {
                return Ok(Page::Renumbered);
            }
        }

        let lowest = if has_xids { 0 } else { i64::MIN };
        let above = passed.max(from.map(|from| from.ordinal)).unwrap_or(lowest).max(lowest);
        if found.len() < limit && above < settled && Some(above) < session.status.newest {
            found.extend(session.events(&query(Events::Between(above, settled), limit - found.len())).await?);
        }
        // The next page would skip the rows that have this page's last ordinal and a NULL in their key.
        let cut = found.get(limit - 1).map(|last| last.ordinal).filter(|cut| from.is_none_or(|it| it.ordinal != *cut));
        if let Some(sql) = cut.and_then(|cut| self.statements.null_key(cut)) {
            session.events(&sql).await?;
        }

        let stamp = session.status.stamp.clone();
        let end = match (found.last(), own, from) {
            (Some(last), ..) => Some(session.position_after(last, stamp).await?),
            // The position of an idle table keeps its text, so that no follower saves it again.
            (None, Some(own), Some(from)) => {
                let stamp = if from.stamp.history.is_some() && from.stamp.holds_for(&stamp) {
                    from.stamp.clone()
                } else {
                    stamp
                };
                Some(session.position_after(&own, stamp).await?)
            }
            (None, None, Some(erased)) => match session.events(&query(Events::Before(erased), 1)).await?.first() {
                Some(before) => Some(session.position_after(before, stamp).await?),
                None => None,
            },
            (None, _, None) => None,
        };
        Ok(Page::Events(found.into_iter().map(|Found { event, .. }| event).collect(), end))
    }

    pub(super) async fn load(&mut self, ranges: &[EventRange], mut each: impl FnMut(RecordedEvent)) -> Result<()> {
        let Statements { names, forms, .. } = self.statements;
        let mut settled = i64::MAX;
        if names.counts_versions() && ranges.iter().any(|range| *range.versions.end() == u64::MAX) {
            // An event that is yet to commit would shift the later versions.
            settled = self.wait_for_writers().await?;
        }
        let can_exist = |EventRange { tenant_id, aggregate_id, .. }: &&EventRange| {
            (names.tenant.is_some() || tenant_id.is_empty())
                && !tenant_id.contains('\0')
                && !aggregate_id.contains('\0')
        };
        let mut ranges = Vec::from_iter(ranges.iter().filter(can_exist));
        let look_ups = ranges.iter().filter(|range| *range.versions.end() == 0).count();
        if self.memory.version_zero.may_spare(look_ups, names) {
            let mut session = self.session().await?;
            if self.memory.version_zero.is_absent(&mut session, look_ups, self.memory.settled).await? {
                ranges.retain(|range| *range.versions.end() > 0);
            }
        }
        if ranges.is_empty() {
            return Ok(());
        }
        let one_by_one = self.statements.has_stream_index || self.is_served_by_index(&ranges).await?;
        let sql = SETTINGS.to_owned() + &self.statements.ranges(&ranges, settled, one_by_one);
        let mut rows = self.pool.fetch(sql.as_str());
        while let Some(row) = rows.try_next().await.map_err(failed)? {
            each(row::event(&row, names, forms)?);
        }
        Ok(())
    }

    /// Whether an index finds these streams' events, as the planner's estimates show. The planner takes each look-up
    /// for a read from the disk, and by itself would choose a plan that is ten times slower.
    async fn is_served_by_index(&self, ranges: &[&EventRange]) -> Result<bool> {
        let Some(sample) = ranges.get(..PLANNED_RANGES) else { return Ok(false) };
        let [one_by_one, free] = [true, false].map(|one_by_one| self.statements.ranges(sample, i64::MAX, one_by_one));
        let mut connection = self.pool.acquire().await.map_err(failed)?;
        let costs = costs(&mut connection, &[&one_by_one, &free]).await?;
        Ok(matches!(costs[..], [one_by_one, free] if one_by_one <= 10.0 * free))
    }

    /// Returns the newest ordinal before the wait.
    pub(super) async fn wait_for_writers(&mut self) -> Result<i64> {
        let Session { mut connection, status, .. } = self.session().await?;
        match status.sequence {
            Some(sequence) => Holders::default().wait(&mut connection, sequence).await?,
            None => {
                let newest = horizon::newest_xid(&mut connection).await?;
                horizon::wait_until_ended(&mut connection, newest - 1).await?;
            }
        }
        Ok(status.newest.unwrap_or(i64::MIN))
    }
}

/// The page of a table that has no event up to the ordinal `settled`.
async fn empty_page(session: &mut Session<'_>, settled: i64) -> Result<EventPage> {
    let names = &session.statements.names;
    let (table, is_filtered) = (names.table(), names.query.is_some() || !names.only.is_empty());
    let searched = format!("SELECT {}", session.statements.table_rows("<=", settled));
    if !is_filtered || !has_rows(&mut session.connection, &searched).await? {
        return Ok(EventPage::CaughtUp);
    }
    let method = if names.query.is_some() { "query" } else { "only" };
    Ok(EventPage::NothingMatches(format!("{table} has rows, and `EventTable::{method}` matches none of them")))
}
