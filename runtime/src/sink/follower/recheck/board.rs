//! What a follower's handle, its copying and its recheck share.

use std::time::{Duration, UNIX_EPOCH};

use tokio::sync::watch;
use tokio::time::Instant;

use super::recent::Recent;
use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::checkpoint::parked::{EXAMPLES, News, Parked};
use crate::sink::checkpoint::record::{Position, Record};
use crate::sink::fold::rules::Fault;
use crate::sink::follower::status::FollowerStatus;
use crate::sql::writer::list;

/// With more parked streams than this, the cause is no single event's.
pub(super) const MAX_PARKED: usize = 1000;

/// Another release counts as running for three heartbeats after its last trace, but within these limits.
const SIGN_OF_LIFE: [Duration; 2] = [Duration::from_secs(120), Duration::from_secs(24 * 60 * 60)];

/// For any source but a fold, it stays empty.
#[derive(Clone, Default)]
pub(in crate::sink::follower) struct Board(pub(super) watch::Sender<State>);

/// Who tells whether the tables equal the fold.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Judge {
    /// The source is no fold.
    #[default]
    Nobody,
    /// No instance is known to recheck.
    Vacant,
    ThisInstance,
    /// The row's record tells.
    Holder,
    /// The row's record tells, but only while its holder is alive: the tables have another fold than this instance's.
    OtherFold,
}

#[derive(Default)]
pub(in crate::sink::follower) struct State {
    pub(super) judge: Judge,
    /// This instance's record if it has the lease, and otherwise the row's.
    pub(super) record: Record,
    pub(in crate::sink::follower) parked: Parked,
    /// The error that stops the follower, once a stream has found no room among the parked streams.
    overflow: Option<Error>,
    /// How many of the parked streams are from before this instance's start, until the recheck has tried those.
    pub(super) untried: usize,
    /// The recheck's changes of `parked` that are not saved yet.
    pub(super) news: Vec<News>,
    /// Whether the row must show a change at once.
    pub(in crate::sink::follower) is_save_due: bool,
    /// Whether such a change is being saved.
    pub(in crate::sink::follower) is_saving: bool,
    /// Whether a mend may have shown that cached states are out of date.
    pub(super) has_stale_caches: bool,
    /// No other release has written a commit before this position without a trace.
    pub(super) settled: Position,
    pub(super) heartbeat: Duration,
    /// Until when the commits of the log's tail are compared.
    pub(super) tail_until: Option<Instant>,
    pub(super) recent: Recent,
    /// Whether the parked and the named streams must be tried again at once.
    pub(super) is_retry_due: bool,
    /// Whether the round makes a history whole that had holes.
    pub(super) fills_holes: bool,
    /// Whether the last round has left any views waiting for a parked or an extra aggregate.
    pub(super) is_finish_due: bool,
    /// Whether another release has replaced the views without taking the lease, which makes a round due.
    pub(super) has_other_views: bool,
    /// The error that keeps the recheck from going on.
    pub(super) failure: Option<Error>,
    /// How many calls of `caught_up` have asked the recheck, and how many it has answered.
    pub(super) asked: u64,
    pub(super) answered: u64,
}

impl Board {
    pub(in crate::sink::follower) fn read<R>(&self, read: impl FnOnce(&State) -> R) -> R {
        read(&self.0.borrow())
    }

    pub(super) fn update<R: Default>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut result = R::default();
        self.0.send_modify(|state| result = change(state));
        result
    }

    /// Parks the streams of these faults, and removes the commits that parked streams must not get. Returns whether
    /// there were any.
    pub(in crate::sink::follower) fn park(&self, faults: Vec<Fault>, rows: &mut Vec<Row<'_>>) -> Result<bool> {
        if faults.is_empty() && self.read(|state| state.parked.0.is_empty()) {
            return Ok(false);
        }
        let has_removed = self.update(|state| {
            for fault in faults {
                state.is_retry_due |= state.note_fault(fault);
            }
            state.parked.hold_back(rows)
        });
        self.read(State::refuse_too_many_parked).map(|()| has_removed)
    }

    /// Notes the newest commits of the store, which this instance has just stored. `before` is the position before
    /// them.
    pub(in crate::sink::follower) fn note_stored(&self, before: Option<String>, rows: &[Row<'_>]) {
        if !rows.is_empty() && self.read(|state| state.judge == Judge::ThisInstance && state.record.tail.is_none()) {
            self.update(|state| state.recent.push(Position { after: before }, rows));
        }
    }

    /// Whether the tables equal the fold, or `None` if that is not known yet. `first_look` keeps what the first of one
    /// caller's looks has seen of the holder's work.
    pub(in crate::sink::follower) async fn outcome(&self, first_look: &mut Option<[u64; 2]>) -> Option<Result<()>> {
        let ask = self.update(|state| {
            state.asked += 1;
            state.asked
        });
        let mut states = self.0.subscribe();
        let state = states.wait_for(|state| state.judge != Judge::ThisInstance || state.answered >= ask).await.ok()?;
        let Record { lease, tail_looks, is_mixed, .. } = state.record;
        let renewals = lease.map_or(0, |lease| lease.renewals);
        let [first_renewals, first_tail_looks] = *first_look.get_or_insert([renewals, tail_looks]);
        // The row that the first look saw may be older than the holder's look that was under way then.
        let has_compared_tail = !is_mixed || tail_looks.abs_diff(first_tail_looks) > 2;
        let has_judged = state.failure.is_some() || has_compared_tail && !state.record.holds_back();
        let is_known = match state.judge {
            Judge::Nobody | Judge::ThisInstance => true,
            Judge::Vacant => false,
            Judge::Holder => has_judged,
            Judge::OtherFold => has_judged && renewals != first_renewals,
        };
        is_known.then(|| state.problem().map_or(Ok(()), Err))
    }
}

impl State {
    /// Parks a stream, unless too many are parked. Returns whether the fault is new.
    pub(super) fn note_fault(&mut self, fault: Fault) -> bool {
        if self.parked.0.len() >= MAX_PARKED + self.untried && !self.parked.0.contains_key(&fault.stream) {
            self.note_overflow();
            return false;
        }
        let error = fault.error.clone();
        let is_new = self.parked.apply(&News::Parked(fault));
        if is_new {
            tracing::warn!(%error, "parking a stream at its last good version");
        }
        is_new
    }

    /// Notes that every parked stream was tried again.
    pub(super) fn note_retry(&mut self) {
        self.untried = 0;
        if self.parked.0.len() > MAX_PARKED {
            self.note_overflow();
        }
    }

    fn note_overflow(&mut self) {
        let summary = format!("more than {MAX_PARKED} streams cannot be folded or stored, so the follower has stopped");
        self.overflow = self.overflow.take().or_else(|| self.parked.error(&summary));
    }

    /// Has the newest commits compared for a while, as another writer's may differ from this instance's.
    pub(super) fn watch_tail(&mut self) {
        let sign_of_life = self.heartbeat.saturating_mul(3).clamp(SIGN_OF_LIFE[0], SIGN_OF_LIFE[1]);
        self.tail_until = Some(Instant::now() + sign_of_life);
        self.record.tail.get_or_insert_with(|| self.settled.clone());
    }

    pub(in crate::sink::follower) fn has_unsaved_cure(&self) -> bool {
        self.news.iter().any(|news| matches!(news, News::Cured(..)))
    }

    /// Whether the tables may have rows that no round can make equal to the fold.
    pub(super) fn has_unfolded_rows(&self) -> bool {
        !self.parked.0.is_empty() || self.record.extra.count() > 0
    }

    pub(in crate::sink::follower) fn is_current(&self) -> bool {
        let has_failed = self.failure.as_ref().is_some_and(|error| !error.is_transient());
        !self.record.is_urgent && !has_failed && self.parked.0.is_empty() && self.record.missing.count() == 0
    }

    /// Whether `caught_up` would neither wait for the recheck nor fail for it.
    pub(in crate::sink::follower) fn is_settled(&self) -> bool {
        self.judge != Judge::Vacant && self.is_current() && !self.record.holds_back()
    }

    pub(in crate::sink::follower) fn refuse_too_many_parked(&self) -> Result<()> {
        self.overflow.clone().map_or(Ok(()), Err)
    }

    /// Why the tables are not current, although the follower runs.
    pub(super) fn problem(&self) -> Option<Error> {
        let (parked, missing) = (self.parked.0.len(), &self.record.missing);
        let lacks_aggregates = || {
            let message = format!(
                "the tables lack {} of the store's aggregates, such as {}. Call `Sink::refold` to add them or, if they \
                 were erased, delete their streams from the store",
                missing.count(),
                list(missing.named.iter().take(EXAMPLES).map(|(tenant, id)| format!("({tenant:?}, {id:?})"))),
            );
            (missing.count() > 0).then(|| Error::new(ErrorKind::EventStore, message))
        };
        let summary = format!(
            "the tables are not current, as {parked} of the streams are parked at their last good versions. Mend the \
             store or deploy a fix, and the follower goes on with them"
        );
        self.failure.clone().or_else(|| self.parked.error(&summary)).or_else(lacks_aggregates)
    }

    pub(in crate::sink::follower) fn add_to(&self, status: FollowerStatus) -> FollowerStatus {
        let record = &self.record;
        FollowerStatus {
            is_rechecking: record.place.is_some() || self.has_other_views,
            rechecked_commits: record.rechecked_commits,
            mended_commits: record.mended_commits,
            rechecked_at: record.rechecked_at.map(|millis| UNIX_EPOCH + Duration::from_millis(millis)),
            parked_streams: self.parked.0.len() as u64,
            missing_aggregates: record.missing.count(),
            extra_aggregates: record.extra.count(),
            last_error: status.last_error.or_else(|| self.problem().filter(|_| !status.has_stopped)),
            ..status
        }
    }
}
