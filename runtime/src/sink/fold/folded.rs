//! A state that takes each version of its stream once, in order.

use std::mem::take;
use std::sync::{Mutex, PoisonError};

use super::log::RecordedEvent;
use super::rules::{Fault, Rules, State, Stepped};
use crate::commit::builder::Commit;

/// A stream's state, and the version that must come next.
pub(super) struct Folded {
    /// It is never locked. The mutex lets a reader be shared although a state need not be `Sync`.
    state: Mutex<State>,
    next: u64,
    /// Whether the stream is still empty, and may start at 1 as well as at 0.
    may_start_at_one: bool,
    /// Whether the stream was taken to have no version 0.
    pub(super) has_skipped_zero: bool,
    /// The commits of the versions before the stream's first event. They are stored only along with that event's
    /// commit, so that a stream without events is no aggregate.
    pub(super) early: Vec<Commit<()>>,
    /// The length of the state's JSON in its last commit.
    pub(super) json_bytes: usize,
    /// Tells this state from the other states in a reader's [memory](super::memory).
    pub(super) number: u64,
    /// That memory's count of jumps when the state was last used.
    pub(super) jumps: u64,
    /// Whether the state must see its last event again before it goes on.
    pub(super) is_in_doubt: bool,
    pub(super) last_event: u64,
}

impl Folded {
    /// The state before the first event.
    pub(super) fn new(rules: &Rules, number: u64) -> Self {
        Self {
            state: (rules.new_state)().into(),
            next: rules.first_version.unwrap_or(0),
            may_start_at_one: rules.first_version.is_none(),
            has_skipped_zero: false,
            early: Vec::new(),
            json_bytes: 0,
            number,
            jumps: 0,
            is_in_doubt: false,
            last_event: 0,
        }
    }

    /// The lowest version that the state can take.
    pub(super) fn next_version(&self) -> u64 {
        self.next
    }

    /// Applies the event, and makes its commit if `commits` is set. A state that took any other version than the next
    /// would be wrong and look right. After a fault, the state is of no use.
    pub(super) fn apply(&mut self, event: &RecordedEvent, commits: bool) -> Result<Option<Commit<()>>, Fault> {
        // The early commits are not stored either, so the stream is parked before them.
        self.try_apply(event, commits).map_err(|fault| {
            let first_unstored = self.early.first().map_or(fault.version, |early| early.row.as_row().version);
            Fault { version: fault.version.min(first_unstored), ..fault }
        })
    }

    fn try_apply(&mut self, event: &RecordedEvent, commits: bool) -> Result<Option<Commit<()>>, Fault> {
        if take(&mut self.is_in_doubt) {
            // A gap makes the reader fold the stream from its start.
            let is_last_event = (event.version.saturating_add(1), event.digest()) == (self.next, self.last_event);
            return if is_last_event { Ok(None) } else { Err(out_of_order(event, self.next)) };
        }
        let expected = if self.may_start_at_one { event.version.min(1) } else { self.next };
        if event.version != expected {
            return Err(out_of_order(event, expected));
        }
        self.has_skipped_zero |= event.version > self.next;
        (self.next, self.may_start_at_one) = (event.version.saturating_add(1), false);
        let step = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        let Stepped { mut commit, is_aggregate } =
            step(event, commits).map_err(|error| Fault::new(event.stream_id(), event.version, error))?;
        self.json_bytes = commit.as_ref().map_or(self.json_bytes, |commit| commit.row.state_len);
        if !is_aggregate {
            self.early.extend(commit.take());
        } else if !commits {
            self.early.clear();
        }
        Ok(commit)
    }
}

fn out_of_order(event: &RecordedEvent, expected: u64) -> Fault {
    let error = match event.version > expected {
        true => event.refuse(format_args!(
            "gives no state, as its stream lacks version {expected}: restore that event, or delete the whole stream"
        )),
        false => event.refuse(
            "is there twice, or is below the first version: if the store has several tenants or kinds of aggregate, \
             make the source tell them apart",
        ),
    };
    Fault { is_gap: true, ..Fault::new(event.stream_id(), expected.min(event.version), error) }
}
