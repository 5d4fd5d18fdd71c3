//! Writes for commits that take a while to load from the store.

use std::fmt;
use std::marker::PhantomData;

use super::write::delivery::Delivery;
use crate::commit::builder::Commit;
use crate::error::Result;

/// Keeps commits that were loaded before an erasure from bringing the erased aggregate back. Take one from
/// [`Sink::erasure_guard`](crate::Sink::erasure_guard) before you load the commits.
///
/// ```no_run
/// # use clickhouse_sink::{Commit, Sink};
/// # async fn load<T>() -> Vec<Commit<T>> { Vec::new() }
/// # async fn run<T>(sink: Sink<T>) -> clickhouse_sink::Result<()> {
/// let guard = sink.erasure_guard();
/// let commits = load().await;
/// guard.write_missing(&commits).await?;
/// # Ok(()) }
/// ```
pub struct ErasureGuard<T> {
    pub(super) delivery: Delivery,
    pub(super) state: PhantomData<fn() -> T>,
}

impl<T> ErasureGuard<T> {
    /// Like [`Sink::write_missing`](crate::Sink::write_missing), but leaves out each aggregate that the sink or one of
    /// its clones has erased since the guard was taken.
    ///
    /// # Errors
    ///
    /// As for [`Sink::write`](crate::Sink::write).
    pub async fn write_missing(&self, commits: &[Commit<T>]) -> Result<usize> {
        self.delivery.write_missing(&Vec::from_iter(commits.iter().map(|commit| commit.row.as_row()))).await
    }
}

impl<T> fmt::Debug for ErasureGuard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ErasureGuard").finish_non_exhaustive()
    }
}
