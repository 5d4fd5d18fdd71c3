//! One log for several readers, each of which can read its next page while it folds the last one.

use std::panic::resume_unwind;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::task::{JoinSet, yield_now};

use super::log::{EventLog, EventPage, EventRange, RecordedEvent};
use crate::error::Result;

type Each<'a> = &'a mut (dyn FnMut(RecordedEvent) + Send);

/// [`EventLog`] as a trait object.
trait AnyLog: Send {
    fn read<'a>(&'a mut self, after: Option<&'a str>, limit: usize) -> BoxFuture<'a, Result<EventPage>>;
    fn read_up_to<'a>(
        &'a mut self,
        version: u64,
        after: Option<&'a str>,
        limit: usize,
    ) -> BoxFuture<'a, Result<EventPage>>;
    fn load<'a>(&'a mut self, ranges: &'a [EventRange], each: Each<'a>) -> BoxFuture<'a, Result<()>>;
    fn wait_for_writers(&mut self) -> BoxFuture<'_, Result<()>>;
}

impl<L: EventLog> AnyLog for L {
    fn read<'a>(&'a mut self, after: Option<&'a str>, limit: usize) -> BoxFuture<'a, Result<EventPage>> {
        EventLog::read(self, after, limit).boxed()
    }

    fn read_up_to<'a>(
        &'a mut self,
        version: u64,
        after: Option<&'a str>,
        limit: usize,
    ) -> BoxFuture<'a, Result<EventPage>> {
        self.read_up_to_version(version, after, limit).boxed()
    }

    fn load<'a>(&'a mut self, ranges: &'a [EventRange], each: Each<'a>) -> BoxFuture<'a, Result<()>> {
        EventLog::load(self, ranges, each).boxed()
    }

    fn wait_for_writers(&mut self) -> BoxFuture<'_, Result<()>> {
        EventLog::wait_for_writers(self).boxed()
    }
}

pub(super) struct SharedLog {
    log: Arc<Mutex<dyn AnyLog>>,
    next: Option<NextRead>,
}

struct NextRead {
    after: String,
    limit: usize,
    /// The read ends when this is dropped.
    task: JoinSet<Result<EventPage>>,
}

impl SharedLog {
    pub(super) fn new(log: impl EventLog) -> Self {
        Self { log: Arc::new(Mutex::new(log)), next: None }
    }

    /// The same log, for another reader.
    pub(super) fn share(&self) -> Self {
        Self { log: Arc::clone(&self.log), next: None }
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
        Ok((self.log.lock().await.read(after, limit).await?, limit))
    }

    pub(super) async fn read_up_to(&mut self, version: u64, after: Option<&str>, limit: usize) -> Result<EventPage> {
        self.log.lock().await.read_up_to(version, after, limit).await
    }

    pub(super) async fn read_ahead(&mut self, after: &str, limit: usize) {
        let (log, position) = (Arc::clone(&self.log), after.to_owned());
        let task = JoinSet::from_iter([async move { log.lock().await.read(Some(&position), limit).await }]);
        self.next = Some(NextRead { after: after.to_owned(), limit, task });
        // A new task waits for this thread, which is about to be busy.
        yield_now().await;
    }

    pub(super) fn cancel(&mut self) {
        self.next = None;
    }

    pub(super) async fn load(&mut self, ranges: &[EventRange], each: Each<'_>) -> Result<()> {
        self.cancel();
        if ranges.is_empty() { Ok(()) } else { self.log.lock().await.load(ranges, each).await }
    }

    pub(super) async fn wait_for_writers(&mut self) -> Result<()> {
        self.cancel();
        self.log.lock().await.wait_for_writers().await
    }
}
