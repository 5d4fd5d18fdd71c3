//! One read of a source: checks the page, and sorts the source's errors into transient and lasting ones.

use std::iter::successors;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::source::{Page, Source};
use crate::commit::row::borrowed_row::Refusal;
use crate::error::{Error, ErrorKind};

/// A place in the store, for a message.
fn place(after: Option<&str>) -> String {
    after.map_or_else(|| "at its start".to_owned(), |position| format!("after the position {position:.200}"))
}

pub(super) fn no_answer(within: Duration, after: Option<&str>) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format!("the event store has not answered a read {} for {within:?}", place(after)),
    )
}

pub(super) fn source_panicked() -> Error {
    Error::new(ErrorKind::EventStore, "the source panicked: see the panic's message")
}

/// Like [`read`], but gives up after this time.
pub(crate) async fn read_within<T>(
    limit: Duration,
    source: &mut impl Source<T>,
    after: Option<&str>,
) -> Result<Page<T>, Error> {
    timeout(limit, read(source, after)).await.unwrap_or_else(|_| Err(no_answer(limit, after)))
}

/// Reads one page. Its error is transient if reading again may help.
pub(crate) async fn read<T, S: Source<T>>(source: &mut S, after: Option<&str>) -> Result<Page<T>, Error> {
    let Ok(outcome) = AssertUnwindSafe(async { source.read(after).await }).catch_unwind().await else {
        return Err(source_panicked());
    };
    let error = match outcome {
        Ok(page) if !page.knows_position => {
            let message = format!(
                "the event store has not come as far as the follower's position, {:.200}, so the tables may have \
                 commits that the store has lost: raise `FollowOptions::generation` to rebuild them from the store, or \
                 run a pipeline's `refold --all`",
                after.unwrap_or_default()
            );
            return Err(Error::new(ErrorKind::EventStore, message));
        }
        Ok(page) if page.position.as_deref() == after && !page.commits.is_empty() => {
            let message =
                format!("the source returned commits and the same position, {after:?}: return the position after them");
            return Err(Error::new(ErrorKind::EventStore, message));
        }
        Ok(page) => return page.commits.iter().try_for_each(|commit| commit.check_size()).map(|()| page),
        Err(error) => error,
    };
    let (is_permanent, error) = (source.is_permanent(&error), error.into());
    let mut causes = successors(Some(&*error as &dyn std::error::Error), |error| error.source());
    let refusal = causes
        .clone()
        .filter_map(|cause| cause.downcast_ref::<Error>())
        .find(|cause| cause.kind() == ErrorKind::Commit);
    if let Some(refusal) = refusal {
        return Err(refusal.clone());
    }
    let kind = match is_permanent {
        // A `#[error(transparent)]` wrapper hides a commit's error, and shows only that error's source.
        _ if causes.any(|cause| cause.is::<Refusal>()) => ErrorKind::Commit,
        true => ErrorKind::EventStore,
        false => ErrorKind::Unavailable,
    };
    Err(Error::new(kind, format!("the event store failed {}: {error}", place(after))).with_source(error))
}
