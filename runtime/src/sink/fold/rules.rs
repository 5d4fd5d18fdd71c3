//! How events become states and commits, without the state's type.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::log::{RecordedEvent, StreamId};
use crate::commit::builder::Commit;
use crate::error::{Error, Result};

/// Applies a recorded event to the state, which is `None` until something in the stream decodes to an event. It makes
/// the commit if the flag is set, or if there is no state yet.
pub(crate) type Step<T> = dyn Fn(&mut Option<T>, &RecordedEvent, bool) -> Result<Option<Commit<T>>> + Send + Sync;

/// One stream's state, inside the function that takes the stream's next [`Step`].
pub(super) type State = Box<dyn FnMut(&RecordedEvent, bool) -> Result<Stepped> + Send>;

pub(super) struct Stepped {
    pub(super) commit: Option<Commit<()>>,
    /// Whether the stream has had an event.
    pub(super) is_aggregate: bool,
}

#[derive(Clone)]
pub(crate) struct Rules {
    pub(super) new_state: Arc<dyn Fn() -> State + Send + Sync>,
    pub(super) state_size: usize,
    /// Without this, a stream may start at 0 or at 1.
    pub(crate) first_version: Option<u64>,
}

/// Why a stream has no commits from some version on.
#[derive(Clone)]
pub(crate) struct Fault {
    pub(crate) stream: StreamId,
    /// The first version without a commit.
    pub(crate) version: u64,
    /// The highest version that was read.
    pub(crate) last_version: u64,
    pub(crate) error: Error,
    /// Whether a version is missing or there twice. A write or an erasure that is under way can look like that.
    pub(super) is_gap: bool,
}

impl Fault {
    pub(crate) fn new(stream: StreamId, version: u64, error: Error) -> Self {
        Self { stream, version, last_version: version, error, is_gap: false }
    }
}

impl Rules {
    pub(crate) fn new<T: Send + 'static>(step: Arc<Step<T>>, first_version: Option<u64>) -> Self {
        let new_state = move || -> State {
            let (step, mut state) = (Arc::clone(&step), None);
            Box::new(move |event, commits| {
                let outcome = catch_unwind(AssertUnwindSafe(|| step(&mut state, event, commits)));
                let commit = outcome.map_err(|_| event.refuse("made the fold panic: see the panic's message"))??;
                let commit = commit.map(|commit| with_events_key(commit.cast(), event)).transpose()?;
                Ok(Stepped { commit, is_aggregate: state.is_some() })
            })
        };
        Self { new_state: Arc::new(new_state), state_size: size_of::<T>(), first_version }
    }
}

/// The recheck finds a row's event by the row's key, so a commit must have its event's id and version. The store's
/// tenant wins over one that `decorate` has set. In a store without tenants, that one stays.
fn with_events_key(commit: Commit<()>, event: &RecordedEvent) -> Result<Commit<()>> {
    let row = commit.row.as_row();
    if (row.aggregate_id, row.version) != (&event.aggregate_id, event.version) {
        return Err(event.refuse(
            "gives a commit with another id or version: pass the event's own to `Commit::new`, and change them in the \
             log if need be, as with `EventTable::query`",
        ));
    }
    let commit = if event.tenant_id.is_empty() { commit } else { commit.tenant_id(&event.tenant_id) };
    commit.check_size().map(|()| commit)
}
