//! Reads the source and encodes batches, while the last batch is being stored.

use std::iter::successors;
use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::source::{Page, Source};
use crate::commit::row::borrowed_row::Refusal;
use crate::error::{Error, ErrorKind};
use crate::sink::block::insert::{self, Insert};
use crate::sink::block::row_buffer::{ChunkPool, RowBuffer};
use crate::sink::server::connection::Connection;
use crate::sink::server::retry::Backoff;
use crate::sink::write::delivery::new_token;

/// A batch takes no further page once it has this many commits, or this many bytes of text.
const FULL: (usize, usize) = (10_000, 8 << 20);

/// Whole pages, and what came after them.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) rows: RowBuffer,
    pub(super) inserts: Vec<Insert>,
    /// The position after the last page, if there is one.
    pub(super) position: Option<String>,
    /// The source had nothing more, in a read that began after the wake-up with this number.
    pub(super) caught_up_with: Option<u64>,
    /// The next read failed. Unless the error is transient, this is the last batch.
    pub(super) error: Option<Error>,
    bytes: usize,
}

pub(super) struct Reader<S> {
    pub(super) source: Arc<Mutex<S>>,
    pub(super) position: Option<String>,
    pub(super) connection: Arc<Connection>,
    pub(super) pool: Arc<ChunkPool>,
    pub(super) poll_interval: Duration,
    pub(super) wake_ups: watch::Receiver<u64>,
    /// It holds one batch. While that is encoded and waits, the next one grows.
    pub(super) batches: mpsc::Sender<JoinHandle<Batch>>,
}

impl<S> Reader<S> {
    /// Runs until a read fails permanently, or the receiver is gone.
    pub(super) async fn run<T>(mut self) -> Option<()>
    where
        S: Source<T>,
    {
        let mut source = Arc::clone(&self.source).lock_owned().await;
        let (mut batch, mut backoff) = (Batch::default(), Backoff::new());
        loop {
            let wake_up = *self.wake_ups.borrow_and_update();
            let page = {
                let mut read = pin!(read(&mut *source, self.position.as_deref()));
                // The pages so far need not wait for a slow read.
                tokio::select! {
                    biased;
                    page = &mut read => page,
                    slot = self.batches.reserve(), if batch.position.is_some() => {
                        slot.ok()?.send(take(&mut batch).encode(Arc::clone(&self.connection)));
                        read.await
                    }
                }
            };
            match page {
                Ok(Page { commits, position, is_last }) => {
                    let has_moved = position.is_some() && position != self.position;
                    if has_moved {
                        for commit in commits {
                            batch.bytes += commit.row.as_row().size();
                            batch.rows.push(commit.row, &self.pool);
                        }
                        (batch.position, self.position) = (position.clone(), position);
                    }
                    backoff = Backoff::new();
                    if is_last || !has_moved {
                        self.send(Batch { caught_up_with: Some(wake_up), ..take(&mut batch) }).await?;
                        timeout(self.poll_interval, self.wake_ups.changed()).await.unwrap_or(Ok(())).ok()?;
                    } else if batch.rows.len() >= FULL.0 || batch.bytes >= FULL.1 {
                        self.send(take(&mut batch)).await?;
                        // Waits until that batch is taken, so that no more than two full ones are in memory.
                        self.batches.reserve().await.ok()?;
                    }
                    // A source in memory never waits, and must not keep the thread.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    let is_transient = error.is_transient();
                    self.send(Batch { error: Some(error), ..take(&mut batch) }).await?;
                    is_transient.then_some(())?;
                    sleep(backoff.next_pause()).await;
                }
            }
        }
    }

    async fn send(&self, batch: Batch) -> Option<()> {
        self.batches.reserve().await.ok()?.send(batch.encode(Arc::clone(&self.connection)));
        Some(())
    }
}

impl Batch {
    /// A follower looks after its own retries, and what it reads again it must store again, as after an
    /// erasure or a crash. So its tokens are random.
    fn encode(self, connection: Arc<Connection>) -> JoinHandle<Self> {
        spawn_blocking(move || {
            let options = connection.schema.options();
            let inserts = connection.prepare(insert::split_with(&self.rows.rows(), options, |_| new_token()));
            Self { inserts, ..self }
        })
    }
}

async fn read<T, S: Source<T>>(source: &mut S, after: Option<&str>) -> Result<Page<T>, Error> {
    let error = match source.read(after).await {
        Ok(page) if page.position.as_deref() == after && !page.commits.is_empty() => {
            let message =
                format!("the source returned commits and the same position, {after:?}: return the one after them");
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
        // An error that only forwards ours has our message and our source.
        _ if causes.any(|cause| cause.is::<Refusal>()) => ErrorKind::Commit,
        true => ErrorKind::EventStore,
        false => ErrorKind::Unavailable,
    };
    let place =
        after.map_or_else(|| "at its start".to_owned(), |position| format!("after the position {position:.200}"));
    Err(Error::new(kind, format!("the event store failed {place}: {error}")).with_source(error))
}
