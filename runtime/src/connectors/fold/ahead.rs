//! Reads a log's next page while the last one is folded.

use std::panic::resume_unwind;
use std::sync::Arc;

use clickhouse_sink::Result;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::{JoinSet, yield_now};

use super::log::{EventLog, EventPage};

pub(super) struct ReadAhead<L> {
    log: Arc<Mutex<L>>,
    next: Option<NextRead>,
}

struct NextRead {
    after: String,
    limit: usize,
    /// The read ends when this is dropped.
    task: JoinSet<Result<EventPage>>,
}

impl<L: EventLog> ReadAhead<L> {
    pub(super) fn new(log: L) -> Self {
        Self { log: Arc::new(Mutex::new(log)), next: None }
    }

    /// The page after this position, and the limit that it was read with.
    pub(super) async fn read(&mut self, after: Option<&str>, limit: usize) -> Result<(EventPage, usize)> {
        if let Some(mut next) = self.next.take().filter(|next| Some(&*next.after) == after) {
            match next.task.join_next().await {
                // Only a read that begins now can say that the log has nothing more.
                Some(Ok(Ok(EventPage::More(events, end) | EventPage::Last(events, end)))) if end != next.after => {
                    return Ok((EventPage::More(events, end), next.limit));
                }
                Some(Ok(Err(error))) => return Err(error),
                Some(Err(failure)) if failure.is_panic() => resume_unwind(failure.into_panic()),
                _ => {}
            }
        }
        Ok((self.lock().await.read(after, limit).await?, limit))
    }

    pub(super) async fn start(&mut self, after: &str, limit: usize) {
        let (log, position) = (Arc::clone(&self.log), after.to_owned());
        let task = JoinSet::from_iter([async move { log.lock().await.read(Some(&position), limit).await }]);
        self.next = Some(NextRead { after: after.to_owned(), limit, task });
        // A new task waits for this thread, which is about to be busy.
        yield_now().await;
    }

    pub(super) fn cancel(&mut self) {
        self.next = None;
    }

    /// The log, for any other request.
    pub(super) async fn lock(&mut self) -> MutexGuard<'_, L> {
        self.cancel();
        self.log.lock().await
    }
}
