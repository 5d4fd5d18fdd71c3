//! Background work that is requested repeatedly, and tried again after a failure.

use std::sync::Mutex;
use std::time::Duration;

use clickhouse_sink::{Error, ErrorKind, Result};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::query::lock;

/// The shortest and the longest pause after a failure. The pause doubles with each failure in a row.
const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// One run serves all the requests that were made before the run started.
#[derive(Debug, Default)]
pub(super) struct Job {
    requests: Mutex<u64>,
    requested: Notify,
    /// Ends the pause after a failure.
    awaited: Notify,
    /// The number of the last request that a run has answered, and that run's error, if it failed.
    answer: watch::Sender<(u64, Option<Error>)>,
}

/// Why a run failed.
pub(super) enum Failure {
    /// Another run follows after a pause.
    Passing(Error),
    /// Another run follows only on request.
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Passing(error)
    }
}

impl Job {
    pub(super) fn request(&self) {
        *lock(&self.requests) += 1;
        self.requested.notify_one();
    }

    pub(super) async fn serve<F: Future<Output = Result<(), Failure>>>(&self, run: impl Fn() -> F) {
        let mut pause = Duration::ZERO;
        loop {
            self.requested.notified().await;
            let request = *lock(&self.requests);
            let (error, runs_again) = match run().await {
                Ok(()) => (None, false),
                Err(Failure::Passing(error)) => (Some(error), true),
                Err(Failure::Lasting(error)) => (Some(error), false),
            };
            if let Some(error) = &error {
                tracing::warn!(%error, runs_again, "the tables are behind the event store");
            }
            if !error.as_ref().is_some_and(Error::is_transient) {
                self.answer.send_replace((request, error));
            }
            pause = if runs_again { (pause * 2).clamp(BACKOFF[0], BACKOFF[1]) } else { Duration::ZERO };
            if runs_again {
                self.requested.notify_one();
                let _ = timeout(pause, self.awaited.notified()).await;
            }
        }
    }

    /// Waits until the requests so far are answered. If the last run failed, it asks for another run at once.
    pub(super) async fn finished(&self) -> Result<()> {
        let mut answers = self.answer.subscribe();
        if answers.borrow().1.is_some() {
            self.request();
            self.awaited.notify_one();
        }
        let request = *lock(&self.requests);
        let answer = answers.wait_for(|(answered, _)| *answered >= request).await;
        let error = answer.map_err(|_| Error::new(ErrorKind::Stopped, "the task has ended"))?.1.clone();
        error.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    /// How often a job that always fails runs in an hour, and how often after a caller has waited for it too.
    async fn runs(failure: fn(Error) -> Failure) -> [u32; 2] {
        let (job, runs) = (Job::default(), AtomicU32::new(0));
        job.request();
        let run = || async {
            runs.fetch_add(1, Ordering::Relaxed);
            Err(failure(Error::new(ErrorKind::EventStore, "broken")))
        };
        let count = async {
            tokio::time::sleep(Duration::from_secs(3600)).await;
            let in_an_hour = runs.load(Ordering::Relaxed);
            timeout(Duration::from_millis(1), job.finished()).await.unwrap().unwrap_err();
            [in_an_hour, runs.load(Ordering::Relaxed)]
        };
        tokio::select! {
            () = job.serve(run) => unreachable!(),
            counts = count => counts,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_passing_failure_is_retried_unasked_and_a_caller_waits_for_no_pause() {
        assert_eq!(runs(Failure::Passing).await, [65, 66]);
        assert_eq!(runs(Failure::Lasting).await, [1, 2]);
    }
}
