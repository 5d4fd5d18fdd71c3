//! The holder's task: decides what the recheck does next, and answers `caught_up`.

use std::collections::HashSet;
use std::mem::take;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::board::State;
use super::duty::Start;
use super::recent::Recent;
use super::reconcile::{Cause, Reconciler};
use super::round::{Round, finish};
use super::tail::Tail;
use crate::sink::checkpoint::record::{Names, Place, now};
use crate::sink::checkpoint::row::LAST_INSERT_SENT;
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::follower::interruption::Interruption;
use crate::sink::follower::read::source_panicked;
use crate::sink::server::retry::Backoff;

/// After a start, the round runs at full speed for this long.
const FIRST_SECOND: Duration = Duration::from_secs(1);
/// Unless it is urgent, a round then pauses this many times as long as it works.
const PAUSE_PER_WORK: u32 = 9;
/// How often parked and named streams are tried again, and a step that has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(50);
/// How often the task looks at the tail, and at what is due.
const TICK: Duration = Duration::from_secs(1);

struct Recheck {
    reconciler: Reconciler,
    round: Round,
    tail: Option<Tail>,
    start: Start,
    /// How long after a round the next one starts.
    interval: Duration,
    /// How much of the first second is left.
    head_start: Duration,
    step_at: Instant,
    tail_at: Instant,
    retry_at: Instant,
}

/// Runs until it is dropped.
pub(in crate::sink::follower) async fn run(reconciler: Reconciler, start: Start, interval: Duration) {
    let (board, mut backoff, now) = (reconciler.board.clone(), Backoff::new(), Instant::now());
    // A first load's commits are all this release's, so one step is enough to show a fold that is not repeatable.
    let head_start = if start.is_first_load { Duration::ZERO } else { FIRST_SECOND };
    let (round, [step_at, tail_at, retry_at]) = (Round::new(), [now; 3]);
    let mut recheck =
        Recheck { reconciler, round, tail: None, start, interval, head_start, step_at, tail_at, retry_at };
    // New commits come first, and a commit that is yet to be stored would look like a difference.
    recheck.reconciler.wake_ups.read_now().await;
    loop {
        let ask = board.read(|state| state.asked);
        let outcome = AssertUnwindSafe(recheck.work(ask)).catch_unwind().await;
        let pause = match outcome.unwrap_or_else(|_| Err(source_panicked().into())) {
            Ok(pause) => {
                backoff = Backoff::new();
                pause
            }
            Err(Interruption::Failed(error)) if !error.is_transient() => {
                tracing::error!(%error, "the recheck cannot go on");
                board.update(|state| (state.failure, state.answered, state.is_save_due) = (Some(error), ask, true));
                RETRY_INTERVAL
            }
            Err(Interruption::Failed(error) | Interruption::Refused(error)) => {
                tracing::warn!(%error, "the recheck tries again");
                board.update(|state| state.failure = Some(error));
                sleep(backoff.next_pause()).await;
                continue;
            }
            Err(Interruption::RowChanged | Interruption::PositionMoved) => {
                sleep(backoff.next_pause()).await;
                continue;
            }
            Err(Interruption::PossibleErasure) => continue,
        };
        let is_needed = |state: &State| state.asked > state.answered || state.is_retry_due && state.failure.is_none();
        let _ = timeout(pause, board.0.subscribe().wait_for(is_needed)).await;
    }
}

impl Recheck {
    /// Does what is due, answers the calls up to the one with the number `ask` if it can, and returns the next pause.
    async fn work(&mut self, ask: u64) -> Result<Duration, Interruption> {
        let board = self.reconciler.board.clone();
        if self.reconciler.begin() {
            self.tail = None;
        }
        if self.start.may_meet_mend {
            sleep(LAST_INSERT_SENT).await;
            wait_for_running_inserts(&self.reconciler.live.connection).await?;
            self.start.may_meet_mend = false;
        }
        let is_held_back = || board.read(|state| state.record.holds_back() || state.failure.is_some());
        let may_answer = !is_held_back() && board.read(|state| ask > state.answered);
        self.look_at_recent(may_answer).await?;
        self.look_at_tail(may_answer).await?;
        self.retry_streams(may_answer).await?;
        if board.read(|state| state.is_finish_due && state.record.place.is_none() && !state.has_unfolded_rows()) {
            finish(&self.reconciler).await?;
        }
        if may_answer && !is_held_back() {
            board.update(|state| state.answered = ask);
        }
        let interval = u64::try_from(self.interval.as_millis()).unwrap_or(u64::MAX);
        if board.read(|state| {
            state.record.place.is_none() && now().saturating_sub(state.record.rechecked_at.unwrap_or(0)) >= interval
        }) {
            board.update(|state| state.record.start_round(None));
        }
        if is_held_back() || Instant::now() >= self.step_at {
            self.step().await?;
        }
        if board.read(|state| state.failure.is_some()) {
            board.update(|state| (state.failure, state.is_save_due) = (None, true));
        }
        let has_round = board.read(|state| state.record.place.is_some());
        let pause = if has_round { self.step_at.saturating_duration_since(Instant::now()).min(TICK) } else { TICK };
        Ok(if is_held_back() { Duration::ZERO } else { pause })
    }

    async fn step(&mut self) -> Result<(), Interruption> {
        let (board, started) = (self.reconciler.board.clone(), Instant::now());
        let Some(place) = board.read(|state| state.record.place.clone()) else { return Ok(()) };
        self.round.step(&mut self.reconciler, place).await?;
        self.head_start = self.head_start.saturating_sub(started.elapsed());
        self.step_at = Instant::now() + started.elapsed() * PAUSE_PER_WORK;
        // A round that begins after the last key compares nothing in its first step, however long that step takes.
        let has_compared =
            |state: &State| state.record.rechecked_commits > 0 || state.record.place == Some(Place::Store);
        if self.head_start.is_zero() && board.read(has_compared) {
            board.update(|state| state.is_save_due |= take(&mut state.record.is_starting));
        }
        Ok(())
    }

    /// Starts to compare the tail if another release has written over the holder's commits without a trace in the row.
    async fn look_at_recent(&mut self, is_awaited: bool) -> Result<(), Interruption> {
        let (started, due) = (Instant::now(), self.reconciler.board.read(|state| state.recent.due(is_awaited)));
        if due.is_empty() {
            return Ok(());
        }
        let Some(position) = due.find_other_text(&self.reconciler.live.connection).await? else {
            return self.reconciler.note(|state| state.recent.drop_settled(started));
        };
        self.tail = None;
        self.reconciler.note(|state| {
            (state.record.tail, state.record.is_mixed, state.recent) = (Some(position), true, Recent::default());
            state.watch_tail();
        })
    }

    async fn look_at_tail(&mut self, is_awaited: bool) -> Result<(), Interruption> {
        let board = self.reconciler.board.clone();
        let Some(position) = board.read(|state| state.record.tail.clone()) else { return Ok(()) };
        if is_awaited || Instant::now() >= self.tail_at {
            if is_awaited && board.read(|state| state.record.is_mixed) {
                // The other release may have been killed with an insert on its way.
                wait_for_running_inserts(&self.reconciler.live.connection).await?;
            }
            let tail = self.tail.get_or_insert_with(|| Tail::new(self.reconciler.folder.fork(), position));
            tail.look(&mut self.reconciler).await?;
            self.tail_at = Instant::now() + TICK;
            board.update(|state| state.record.tail_looks += 1);
            if board.read(|state| state.tail_until.is_none_or(|until| until < Instant::now())) {
                // Beside a busy store, the last commits are never settled. By now no other release writes those.
                board.update(|state| (state.record.tail, state.record.is_mixed) = (None, false));
                self.tail = None;
            }
        }
        Ok(())
    }

    /// Looks whether the parked, missing and extra streams are still so, and whether a late mend has undone an erasure.
    async fn retry_streams(&mut self, is_awaited: bool) -> Result<(), Interruption> {
        let board = self.reconciler.board.clone();
        if board.read(|state| state.is_retry_due) {
            board.update(|state| state.is_retry_due = false);
            self.retry_at = Instant::now();
            self.tail.iter_mut().for_each(Tail::forget);
        }
        if !is_awaited && self.reconciler.late.is_empty() && Instant::now() < self.retry_at {
            return Ok(());
        }
        let streams = board.read(|State { parked, record, .. }| {
            let named = parked.0.keys().chain(&record.missing.named).chain(&record.extra.named);
            HashSet::from_iter(named.chain(&self.reconciler.late).cloned())
        });
        if !streams.is_empty() {
            self.reconciler.reconcile(self.reconciler.stored(streams).await?, Cause::Suspicion).await?;
        }
        self.retry_at = Instant::now() + RETRY_INTERVAL;
        board.update(State::note_retry);
        // Only a round can tell whether the aggregates without names are still missing or extra.
        let has_no_names = |names: &Names| names.others > 0 && names.named.is_empty();
        if board.read(|State { record, .. }| {
            has_no_names(&record.missing) || record.place.is_none() && has_no_names(&record.extra)
        }) {
            board.update(|state| state.record.start_round(None));
        }
        Ok(())
    }
}
