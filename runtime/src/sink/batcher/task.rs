//! The task that empties the queue. It writes one batch at a time, and so that the server need not wait,
//! prepares the next meanwhile.

use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::BatchOptions;
use super::queue::{Entry, Message, after, shut_down};
use crate::error::Result;
use crate::sink::Writer;
use crate::sink::batch::{self, Batch};

pub(super) struct Inbox {
    pub(super) messages: mpsc::UnboundedReceiver<Message>,
    pub(super) waiters: watch::Receiver<usize>,
}

impl Inbox {
    /// The next message, unless the time runs out or a caller waits for room.
    async fn next_within(&mut self, patience: Duration) -> Option<Message> {
        if patience.is_zero() {
            return None;
        }
        tokio::select! {
            message = timeout(patience, self.messages.recv()) => message.ok().flatten(),
            _ = self.waiters.wait_for(|count| *count > 0) => None,
        }
    }
}

/// Commits that will be written together.
#[derive(Default)]
struct Gathered {
    entries: Vec<Entry>,
    room: Option<OwnedSemaphorePermit>,
    /// The inserts of all its entries. Once there are any, no commit may join.
    prepared: Vec<Batch>,
}

/// Gives the outcome of what was flushed on shutdown.
pub(super) async fn run(
    writer: Arc<Writer>,
    mut inbox: Inbox,
    room: Arc<Semaphore>,
    options: BatchOptions,
) -> Result<()> {
    let mut outcome = Ok(());
    let mut next = Gathered::default();
    loop {
        next.fill(&mut inbox, &options, true).await;
        if next.entries.is_empty() {
            return outcome;
        }
        let mut flush = pin!(take(&mut next).flush(&writer));
        let flushed = tokio::select! {
            flushed = &mut flush => flushed,
            () = next.fill(&mut inbox, &options, false) => {
                let writer = Arc::clone(&writer);
                let (flushed, prepared) = tokio::join!(flush, spawn_blocking(move || next.prepare(&writer)));
                next = prepared.map_err(|_| shut_down())?;
                flushed
            }
        };
        if room.is_closed() {
            outcome = outcome.and(flushed);
        }
    }
}

impl Gathered {
    /// Takes commits until it is full, or the queue is closed and empty. If the writer is idle, it also
    /// stops when its first commit is due or a caller waits for room. Dropping the future loses none.
    async fn fill(&mut self, inbox: &mut Inbox, options: &BatchOptions, is_writer_idle: bool) {
        while self.prepared.is_empty() && !options.is_full(self.entries.len(), self.bytes()) {
            let first = self.entries.first().filter(|_| is_writer_idle);
            let message = match (inbox.messages.try_recv(), first) {
                (Ok(message), _) => Some(message),
                (Err(_), None) => inbox.messages.recv().await,
                (Err(_), Some(first)) => {
                    inbox.next_within(options.max_delay.saturating_sub(first.queued_at.elapsed())).await
                }
            };
            match message {
                Some(Message::Commit(entry, permit)) => {
                    self.entries.push(entry);
                    match &mut self.room {
                        Some(room) => room.merge(permit),
                        None => self.room = Some(permit),
                    }
                }
                Some(Message::Stop) => inbox.messages.close(),
                None => return,
            }
        }
    }

    fn bytes(&self) -> usize {
        self.room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    fn prepare(self, writer: &Writer) -> Self {
        let rows = self.entries.iter().map(|entry| &entry.row).collect();
        Self { prepared: batch::split(rows, writer.schema.options()).map(Batch::compress).collect(), ..self }
    }

    /// Writes the commits whose lanes are whole, and tells every caller.
    async fn flush(mut self, writer: &Writer) -> Result<()> {
        let refusals: Vec<_> = self.entries.iter().map(|entry| entry.lane.as_ref()?.get().map(after)).collect();
        let whole = self.entries.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let rows: Vec<_> = whole.map(|(entry, _)| &entry.row).collect();
        let written = if rows.len() == self.entries.len() && !self.prepared.is_empty() {
            writer.insert(rows.len(), self.prepared.drain(..)).await
        } else {
            writer.insert(rows.len(), batch::split(rows, writer.schema.options())).await
        };

        writer.stats.dequeue(self.entries.len(), self.bytes());
        let mut all = Ok(());
        for (Entry { lane, receipt, .. }, refusal) in self.entries.into_iter().zip(refusals) {
            let outcome = refusal.map_or_else(|| written.clone(), Err);
            if let (Some(lane), Err(error)) = (lane, &outcome) {
                lane.get_or_init(|| error.clone());
            }
            all = all.and(outcome.clone());
            // A caller that has gone needs no answer.
            let _ = receipt.send(outcome);
        }
        all
    }
}
