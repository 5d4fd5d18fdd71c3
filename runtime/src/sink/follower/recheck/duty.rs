//! One instance's part in the recheck: who holds the lease, and what each save of the row says about the fold.

use std::mem::{replace, take};
use std::time::Duration;

use tokio::time::Instant;

use super::board::{Board, Judge, State};
use super::other_views::OtherViews;
use super::recent::Recent;
use super::seen::{DEPLOYMENT, QUICK_RENEWAL, Seen, is_short, short_lease};
use crate::error::{Error, ErrorKind};
use crate::schema::sink_schema::SinkSchema;
use crate::sink::checkpoint::parked::Parked;
use crate::sink::checkpoint::record::{Lease, Place, Position, Rank, Record};
use crate::sink::checkpoint::row::{Contents, FoldColumns, SavedRow};
use crate::sink::checkpoint::version::{Change, Since, Version};
use crate::sink::follower::options::{FollowOptions, Instance};
use crate::sink::monitor::live_views::LiveViews;
use crate::sink::random::random_hex;
use crate::sql::fingerprint::Fingerprint;

/// The least time between the interruptions that clear the caches, and between the saves of a round's progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// Another instance saves the row within this time after it has written commits.
const TRACE_DELAY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub(in crate::sink::follower) enum Role {
    /// Must save the row to take the lease.
    Claimant,
    Holder,
    /// Copies beside the holder, whose views are the same.
    Helper,
    Standby,
}

/// How a holder's recheck starts.
#[derive(Clone, Copy, Default)]
pub(in crate::sink::follower) struct Start {
    /// Whether the last holder may still be sending a mend.
    pub(super) may_meet_mend: bool,
    /// Whether this instance reads the store from its start, and so makes every commit itself.
    pub(super) is_first_load: bool,
}

pub(in crate::sink::follower) struct Duty {
    board: Board,
    rank: Rank,
    is_first_start: bool,
    /// Tells this build from others.
    build: String,
    /// The build, unless this instance has found that it folds differently from another instance of that build.
    release: String,
    pub(in crate::sink::follower) own_views: String,
    heartbeat: Duration,
    /// The live views at this instance's start.
    pub(in crate::sink::follower) views: Option<LiveViews>,
    pub(in crate::sink::follower) other_views: OtherViews,
    pub(in crate::sink::follower) start: Start,
    role: Option<Role>,
    seen: Option<Seen>,
    /// Whether the last holder seemed to be of this release, and to have left the tables sound.
    expects_no_mend: bool,
    /// When this instance last saved a record with further mends.
    mended_at: Option<Instant>,
    /// Whether the tables may differ from the fold, whatever the row says.
    pub(in crate::sink::follower) needs_round: bool,
    deployment_ends: Option<Instant>,
    /// The position that will be settled next, and when it was saved.
    next_settled: (Position, Instant),
    saved_at: Instant,
    interrupted_at: Instant,
    /// The last saved record, and how much news the save that is under way has.
    sent: (Record, usize),
}

impl Duty {
    /// `state` is the name of the state's type, and `program` the [program's id](super::program::id).
    pub(in crate::sink::follower) fn new(
        schema: &SinkSchema,
        [state, program]: [&str; 2],
        options: &FollowOptions,
        board: Board,
    ) -> Self {
        let heartbeat = options.heartbeat;
        let Instance { started_at, random, is_first_start } = options.instance.unwrap_or_else(Instance::new);
        let hash = |text: String| Fingerprint::of(&text).to_string();
        let own_views =
            hash(schema.views.iter().map(|view| format!("{} {}", view.name, view.definition.fingerprint)).collect());
        // One build may fold differently with other settings. That shows when the recheck finds a difference.
        let build = hash(format!("{own_views} {state} {program}"));
        board.update(|state| (state.judge, state.heartbeat) = (Judge::Vacant, heartbeat));
        Self {
            board,
            rank: Rank { revision: schema.revision(), had_views: true, started_at, random },
            is_first_start,
            release: build.clone(),
            build,
            own_views,
            heartbeat,
            views: None,
            other_views: OtherViews::new(short_lease(heartbeat)),
            start: Start::default(),
            role: None,
            seen: None,
            expects_no_mend: false,
            mended_at: None,
            needs_round: false,
            deployment_ends: None,
            next_settled: (Position::default(), Instant::now()),
            saved_at: Instant::now(),
            interrupted_at: Instant::now(),
            sent: Default::default(),
        }
    }

    /// Takes the parked streams from the row, along with the position that the follower goes on from.
    pub(in crate::sink::follower) fn load(&mut self, row: &SavedRow) {
        let is_same_run = self.seen.as_ref().is_some_and(|seen| seen.run == row.contents.checkpoint.run);
        let was_interrupted =
            self.seen.as_ref().is_none_or(|seen| row.version.since(seen.version) != Since::OnlyPositions);
        self.adopt_erasure(row);
        self.board.update(|state| {
            let known = state.parked.0.len();
            if !is_same_run || !row.contents.fold.parked.is_empty() {
                state.parked = Parked::parse(&row.contents.fold.parked);
            }
            state.untried = if is_same_run { state.untried } else { state.parked.0.len() };
            state.news.retain(|_| is_same_run);
            state.news.iter().for_each(|news| _ = state.parked.apply(news));
            state.is_retry_due |= was_interrupted || state.parked.0.len() > known;
        });
    }

    /// If the row shows an erasure since it was last seen, drops whatever may name the erased aggregates.
    fn adopt_erasure(&mut self, row: &SavedRow) {
        let is_newer = |saved: &Record| self.seen.as_ref().is_some_and(|seen| seen.record.erasures != saved.erasures);
        let Some(saved) = Record::of(&row.contents.fold).filter(is_newer) else { return };
        let settled = Position { after: row.contents.samples.earlier_position() };
        self.next_settled.0 = settled.clone();
        self.board.update(|state| {
            state.record.adopt_erasure(saved, &settled);
            (state.settled, state.failure, state.news, state.recent) = (settled, None, Vec::new(), Recent::default());
        });
    }

    /// Notes what a row says about the lease and about other releases.
    pub(in crate::sink::follower) fn observe(&mut self, row: &SavedRow) {
        // An erasure's change of the row can pass for this instance's own save.
        self.adopt_erasure(row);
        let Contents { checkpoint, fold, .. } = &row.contents;
        let position = Position { after: checkpoint.position.clone() };
        if self.seen.as_ref().is_none_or(|seen| seen.run != checkpoint.run) {
            let holder = self.seen.insert(Seen::new(row, self.heartbeat)).record.lease.map(|lease| lease.holder);
            let holder = holder.filter(|_| self.is_first_start);
            self.rank.started_at = self.rank.started_at.max(holder.map_or(0, |holder| holder.started_at + 1));
            self.board.update(|state| state.settled = position.clone());
            self.next_settled = (position.clone(), Instant::now());
            self.start.is_first_load = position.after.is_none();
            self.resign();
        }
        self.seen.iter_mut().for_each(|seen| seen.note(row));
        let is_copying = matches!(self.role, Some(Role::Holder | Role::Helper));
        self.other_views.note(row.other_views.filter(|_| is_copying), self.rank.revision);
        if self.seen.as_ref().is_some_and(|seen| seen.is_emptied) {
            // The views may be those of a running follower without a recheck.
            self.other_views.postpone(self.heartbeat.saturating_mul(2));
        }
        if self.role == Some(Role::Holder) && fold.release != self.release {
            self.deployment_ends = Some(Instant::now() + DEPLOYMENT);
            self.board.update(|state| {
                state.record.is_mixed = true;
                state.watch_tail();
            });
        }
        if self.next_settled.1.elapsed() > TRACE_DELAY {
            let (settled, _) = replace(&mut self.next_settled, (position, Instant::now()));
            self.board.update(|state| state.settled = settled);
        }
        self.publish();
    }

    /// The role that the row gives this instance.
    fn due_role(&self) -> Role {
        let is_just_free = |seen: &Seen| seen.record.lease.is_none() && seen.silence < QUICK_RENEWAL * 3 / 2;
        if self.is_standing_by() && self.seen.as_ref().is_some_and(is_just_free) {
            // Another instance of the newer release may be about to take the lease.
            return Role::Standby;
        }
        let Some(Seen { record: record @ Record { lease: Some(lease), .. }, silence, .. }) = &self.seen else {
            return Role::Claimant;
        };
        match lease.holder {
            holder if holder == self.rank && self.other_views.are_overdue() => Role::Claimant,
            holder if holder == self.rank && matches!(self.role, Some(Role::Claimant | Role::Holder)) => Role::Holder,
            holder if holder <= self.rank || silence.as_secs() >= lease.seconds => Role::Claimant,
            _ if record.views == self.own_views => Role::Helper,
            _ => Role::Standby,
        }
    }

    pub(in crate::sink::follower) fn must_change_role(&self) -> bool {
        self.role != Some(self.due_role()) || self.role == Some(Role::Claimant)
    }

    pub(in crate::sink::follower) fn take_role(&mut self) -> Role {
        self.rank.had_views = self.views.as_ref().is_none_or(|views| !views.are_newer);
        let role = self.due_role();
        if self.role.replace(role) != Some(role) && role == Role::Standby {
            tracing::info!("a release with newer views is running: standing by");
        }
        self.start.is_first_load &= matches!(role, Role::Claimant | Role::Holder);
        if role == Role::Claimant {
            self.other_views.note(None, self.rank.revision);
            self.claim();
        }
        self.publish();
        role
    }

    /// Makes the holder's round urgent.
    pub(in crate::sink::follower) fn hurry(&self) {
        self.board.update(|state| state.record.is_urgent = true);
    }

    /// Gives up any role, as during a rebuild.
    pub(in crate::sink::follower) fn resign(&mut self) {
        self.role = None;
        self.board.update(|state| (state.judge, state.recent) = (Judge::Vacant, Recent::default()));
    }

    pub(in crate::sink::follower) fn is_standing_by(&self) -> bool {
        self.role == Some(Role::Standby)
    }

    /// Makes this instance's record from the last holder's.
    fn claim(&mut self) {
        let Some(Seen { record: last, was_alive, has_trace, .. }) = &self.seen else { return };
        let (mut record, is_same_release) = (last.clone(), last.release == self.release);
        let have_views_changed = match &*last.views {
            "" => !self.start.is_first_load && self.views.as_ref().is_some_and(|views| views.have_changed),
            views => views != self.own_views,
        };
        let fills_holes = self.views.as_mut().is_some_and(|views| take(&mut views.await_whole_history));
        match &last.place {
            _ if fills_holes => record.start_round(None),
            Some(_) if is_same_release && last.is_urgent => {}
            Some(Place::Tables { after, .. } | Place::FirstKeys { after, .. }) => record.start_round(after.clone()),
            Some(Place::Store) | None => record.start_round(None),
        }
        record.is_urgent |= fills_holes | self.views.as_mut().is_some_and(|views| take(&mut views.await_refold));
        record.is_urgent |= take(&mut self.needs_round) || have_views_changed || last.has_mended && !is_same_release;
        record.failure = None;
        record.has_mended &= is_same_release && last.is_urgent;
        (record.release, record.views, record.is_starting) = (self.release.clone(), self.own_views.clone(), true);
        self.sent.0.mended_commits = record.mended_commits;
        self.expects_no_mend = is_same_release && !last.is_urgent;
        let has_company = *was_alive || last.lease.is_some();
        let is_mixed = has_company && (!is_same_release || *has_trace);
        self.start.may_meet_mend = is_mixed || last.is_urgent && (has_company || !is_same_release);
        if has_company || have_views_changed {
            self.deployment_ends = Some(Instant::now() + DEPLOYMENT);
        }
        self.board.update(|state| {
            (state.record, state.failure, state.is_retry_due) = (record, None, true);
            state.fills_holes |= fills_holes;
            if is_mixed {
                state.record.is_mixed = true;
                state.watch_tail();
            }
        });
    }

    /// Tells the handle who judges the tables. Unless that is this instance, the board gets the row's record.
    fn publish(&self) {
        let (Some(seen), role) = (&self.seen, self.role.filter(|role| *role == self.due_role())) else { return };
        self.board.update(|state| {
            state.judge = match role {
                None | Some(Role::Claimant) => Judge::Vacant,
                Some(Role::Standby) if seen.record.lease.is_none() => Judge::Vacant,
                Some(Role::Holder) => Judge::ThisInstance,
                Some(Role::Standby) => Judge::OtherFold,
                Some(Role::Helper) if seen.record.has_mended && seen.record.release != self.release => Judge::OtherFold,
                Some(Role::Helper) => Judge::Holder,
            };
            state.has_other_views = self.other_views.are_live();
            if matches!(role, Some(Role::Helper | Role::Standby)) {
                state.failure = seen.record.failure.as_ref().map(|text| Error::new(ErrorKind::Rejected, text));
                (state.record, state.is_save_due) = (seen.record.clone(), false);
                state.news.clear();
            }
        });
    }

    fn is_deploying(&self) -> bool {
        self.deployment_ends.is_some_and(|end| Instant::now() < end)
    }

    pub(in crate::sink::follower) fn is_read_due(&self) -> bool {
        matches!(self.role, Some(Role::Helper | Role::Standby)) && self.seen.as_ref().is_some_and(Seen::is_read_due)
    }

    pub(in crate::sink::follower) fn is_save_due(&self) -> bool {
        let unsaved_for = self.saved_at.elapsed();
        let has_progressed = |state: &State| unsaved_for > PROGRESS_INTERVAL && state.record != self.sent.0;
        self.role == Some(Role::Holder)
            && ((self.sent.0.lease.is_some_and(is_short) || self.is_deploying()) && unsaved_for > QUICK_RENEWAL
                || self.must_interrupt()
                || self.board.read(|state| state.is_save_due || has_progressed(state)))
    }

    /// Whether the next save must make every instance drop its cache, and load the parked streams.
    pub(in crate::sink::follower) fn must_interrupt(&self) -> bool {
        let may_clear_caches = self.interrupted_at.elapsed() > PROGRESS_INTERVAL;
        self.role == Some(Role::Holder)
            && self.board.read(|state| !state.news.is_empty() || state.has_stale_caches && may_clear_caches)
    }

    /// Adds the fold's columns to what is about to be saved over this row.
    pub(in crate::sink::follower) fn prepare(&mut self, contents: &mut Contents, row: &SavedRow, change: Change) {
        if matches!(change, Change::NewRun) {
            return;
        }
        let (parked, problem) = self.board.read(|state| (state.parked.text(), state.problem()));
        if let Some(problem) = problem.filter(|_| contents.freshness.last_error.is_empty()) {
            contents.freshness.last_error = problem.to_string();
        }
        let Some(seen) = &self.seen else { return };
        // Any text ends the doubt whether an earlier release is still hiding the holder's renewals.
        let unchanged = seen.is_emptied.then(|| "null".to_owned());
        let (recheck, release) = match self.role {
            Some(Role::Claimant | Role::Holder) => {
                (serde_json::to_string(&self.renew(contents.freshness.has_stopped, change)).ok(), self.release.clone())
            }
            Some(Role::Helper) if seen.record.release == self.release => (unchanged, row.contents.fold.release.clone()),
            _ => (unchanged, String::new()),
        };
        contents.fold = FoldColumns { parked, recheck, release };
    }

    /// The holder's record, with a renewed lease or, for its last save, with none.
    fn renew(&mut self, has_stopped: bool, change: Change) -> Record {
        let has_new_mends = self.board.read(|state| state.record.mended_commits > self.sent.0.mended_commits);
        if has_new_mends {
            (self.mended_at, self.deployment_ends) = (Some(Instant::now()), Some(Instant::now() + DEPLOYMENT));
        }
        if self.mended_at.is_none_or(|mended_at| mended_at.elapsed() > DEPLOYMENT) {
            self.release.clone_from(&self.build);
        } else if take(&mut self.expects_no_mend) {
            // The last holder folded differently, although it seemed to be of this release.
            self.release = random_hex::<8>();
        }
        let short = short_lease(self.heartbeat);
        let length = if self.is_deploying() { short } else { self.heartbeat.saturating_add(short) };
        let renewals = self.board.read(|state| state.record.lease.map_or(0, |lease| lease.renewals + 1));
        let lease = Lease { holder: self.rank, renewals, seconds: length.as_secs() };
        self.sent = self.board.update(|state| {
            state.record.lease = (!has_stopped).then_some(lease);
            state.is_saving |= take(&mut state.is_save_due);
            state.record.release.clone_from(&self.release);
            state.record.failure = state.failure.as_ref().filter(|error| !error.is_transient()).map(Error::to_string);
            state.has_stale_caches &= matches!(change, Change::Position);
            (state.record.clone(), state.news.len())
        });
        self.sent.0.clone()
    }

    /// `version` is what the save has made the row's version. `has_applied` says whether the row still has the fold's
    /// columns as they were prepared.
    pub(in crate::sink::follower) fn note_save(&mut self, has_applied: bool, change: Change, version: Version) {
        if let (Some(seen), Change::Claim) = (&mut self.seen, change) {
            (seen.record, seen.version) = (self.sent.0.clone(), version);
        }
        self.saved_at = Instant::now();
        let is_interruption = has_applied && matches!(change, Change::Interruption | Change::Claim);
        if is_interruption {
            self.interrupted_at = Instant::now();
        }
        self.board.update(|state| {
            state.is_saving = false;
            state.is_save_due |= !has_applied && self.role == Some(Role::Holder);
            state.news.drain(..if is_interruption { self.sent.1.min(state.news.len()) } else { 0 });
        });
    }
}
