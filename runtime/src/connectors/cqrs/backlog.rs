//! The aggregates that are behind, and the loop that works them off.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Mutex;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use clickhouse_sink::{Error, ErrorKind, Result};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::query::lock;

/// When this many aggregates are behind, the list is cleared, and a sweep of the event store finds them again.
const MAX_AGGREGATES: usize = 100_000;
/// Commands that arrive within this time share an insert.
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// The pauses after failures in a row. They double from a second to a minute.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new().without_max_times();

/// The aggregates whose events may be missing from the tables.
#[derive(Debug, Default)]
pub(super) struct Behind {
    /// The sequence number of each aggregate's first such event.
    pub(super) aggregates: HashMap<String, usize>,
    pub(super) sweep: Sweep,
}

/// Whether the whole store must be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sweep {
    #[default]
    Done,
    /// The last sweep ended with a fault that lasts. Only a caller who waits gets another sweep.
    ForCaller,
    Due,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    behind: Mutex<Behind>,
    waiters: Mutex<Vec<oneshot::Sender<Result<()>>>>,
    has_work: Notify,
    /// Ends the pause after a failure.
    has_waiter: Notify,
}

impl Backlog {
    pub(super) fn add(&self, aggregates: impl IntoIterator<Item = (String, usize)>, sweep: Sweep) {
        let behind = &mut *lock(&self.behind);
        behind.sweep = behind.sweep.max(sweep);
        for (id, sequence) in aggregates {
            if behind.aggregates.len() == MAX_AGGREGATES {
                *behind = Behind { aggregates: HashMap::new(), sweep: Sweep::Due };
            }
            behind.aggregates.entry(id).and_modify(|first| *first = sequence.min(*first)).or_insert(sequence);
        }
        if !behind.aggregates.is_empty() || behind.sweep == Sweep::Due {
            self.has_work.notify_one();
        }
    }

    /// Passes all that is behind to `attempt`, again and again. An attempt adds back what it has not done.
    pub(super) async fn work_off<F: Future<Output = Result<()>>>(&self, attempt: impl Fn(Behind) -> F) {
        let (mut pauses, mut waiters) = (PAUSES.build(), Vec::new());
        loop {
            self.has_work.notified().await;
            sleep(BATCH_DELAY).await;
            waiters.append(&mut lock(&self.waiters));
            let mut behind = take(&mut *lock(&self.behind));
            if behind.sweep == Sweep::ForCaller && !waiters.is_empty() {
                behind.sweep = Sweep::Due;
            }
            let outcome = attempt(behind).await;
            if !outcome.as_ref().is_err_and(Error::is_transient) {
                waiters.drain(..).for_each(|waiter| _ = waiter.send(outcome.clone()));
            }
            match outcome {
                Ok(()) => pauses = PAUSES.build(),
                Err(error) => {
                    tracing::warn!(%error, "the tables are behind the event store");
                    let _ = timeout(pauses.next().unwrap_or_default(), self.has_waiter.notified()).await;
                }
            }
        }
    }

    /// The outcome of the next attempt that does not end in a temporary fault. That attempt waits for no pause.
    pub(super) async fn worked_off(&self) -> Result<()> {
        let (waiter, outcome) = oneshot::channel();
        lock(&self.waiters).push(waiter);
        self.has_work.notify_one();
        self.has_waiter.notify_one();
        outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Stopped, "the task has ended")))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// How often a sweep that always fails runs in an hour, and how often after a caller has waited for it too.
    async fn sweeps(after_failure: Sweep) -> [u32; 2] {
        let (backlog, sweeps) = (&Backlog::default(), &Cell::new(0));
        backlog.add([], Sweep::Due);
        let attempt = |behind: Behind| async move {
            sweeps.set(sweeps.get() + u32::from(behind.sweep == Sweep::Due));
            backlog.add([], after_failure);
            Err(Error::new(ErrorKind::EventStore, "broken"))
        };
        let count = async {
            sleep(Duration::from_secs(3600)).await;
            let in_an_hour = sweeps.get();
            timeout(2 * BATCH_DELAY, backlog.worked_off()).await.unwrap().unwrap_err();
            [in_an_hour, sweeps.get()]
        };
        tokio::select! {
            () = backlog.work_off(attempt) => unreachable!(),
            counts = count => counts,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_sweep_that_is_due_is_repeated_unasked_and_a_caller_waits_for_no_pause() {
        assert_eq!(sweeps(Sweep::Due).await, [65, 66]);
        assert_eq!(sweeps(Sweep::ForCaller).await, [1, 2]);
    }
}
