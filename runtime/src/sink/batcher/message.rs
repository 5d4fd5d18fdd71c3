//! What the batcher's queue hands to its task, and the errors that both give.

use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::commit::row::Row;
use crate::error::{Error, ErrorKind, Result};

/// The first failure in a lane.
pub(super) type LaneFailure = OnceLock<Error>;

pub(super) enum Message {
    /// A commit, and the permits for the memory that it takes.
    Commit(Entry, OwnedSemaphorePermit),
    Stop,
}

pub(super) struct Entry {
    pub(super) row: Row,
    pub(super) queued_at: Instant,
    pub(super) lane: Option<Arc<LaneFailure>>,
    pub(super) receipt: oneshot::Sender<Result<()>>,
}

pub(super) fn shut_down() -> Error {
    Error::new(ErrorKind::Stopped, "the batcher has shut down, so the commit was not sent")
}

/// For commits that were in the queue when the task was dropped, as it is when its runtime shuts down.
pub(super) fn interrupted() -> Error {
    let message = "the batcher's task ended before it had an answer: queued commits may be stored, and writing them again is safe";
    Error::new(ErrorKind::Stopped, message)
}

pub(super) fn lane_failed(cause: &Error) -> Error {
    let message = format!("an earlier commit of this lane failed, so this one was not sent: {cause}");
    Error::new(ErrorKind::Stopped, message).with_source(cause.clone())
}
