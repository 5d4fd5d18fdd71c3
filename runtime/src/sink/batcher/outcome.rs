//! What the batcher's callers wait for, and the errors that only a batcher gives.

use tokio::sync::watch;

use crate::error::{Error, ErrorKind, Result};

/// The result of a write, which is `None` until the write has ended. Any number of callers can wait for it.
pub(super) type Outcome = watch::Receiver<Option<Result<()>>>;

pub(super) async fn wait_for(mut outcome: Outcome) -> Result<()> {
    let ended = outcome.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone());
    ended.unwrap_or_else(|| Err(interrupted()))
}

pub(super) fn shut_down() -> Error {
    Error::new(ErrorKind::Stopped, "the batcher has shut down, so the commit was not sent")
}

/// For commits that were in the queue when the task was dropped, as it is when its runtime shuts down.
pub(super) fn interrupted() -> Error {
    let message = "the batcher's task ended before it had an answer: queued commits may be stored, \
                   and writing them again is safe";
    Error::new(ErrorKind::Stopped, message)
}

pub(super) fn lane_failed(cause: &Error) -> Error {
    let message = format!("an earlier commit of this lane failed, so this commit was not sent: {cause}");
    Error::new(ErrorKind::Stopped, message).with_source(cause.clone())
}
