//! The task that empties the queue. It writes one batch at a time, and encodes the next one meanwhile.

use std::collections::BTreeSet;
use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::message::{Entry, Message, interrupted, lane_failed};
use super::options::BatchOptions;
use crate::error::Result;
use crate::sink::delivery::Delivery;
use crate::sink::insert::{self, Insert};

/// How long commits gather once the queue is empty. To wake the task for each would cost more than to encode it.
const PAUSE: Duration = Duration::from_millis(1);

/// How long a back-fill waits for its next commit. Its producer may be waking up from a full queue.
const BACK_FILL_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Inbox {
    pub(super) messages: mpsc::UnboundedReceiver<Message>,
    pub(super) waiters: watch::Receiver<usize>,
}

impl Inbox {
    /// The next message, unless the time runs out or a caller waits for room.
    async fn next_within(&mut self, limit: Duration) -> Option<Message> {
        if limit.is_zero() {
            return None;
        }
        tokio::select! {
            message = timeout(limit, self.messages.recv()) => message.ok().flatten(),
            _ = self.waiters.wait_for(|count| *count > 0) => None,
        }
    }
}

/// Commits that will be written together.
#[derive(Default)]
struct Batch {
    entries: Vec<Entry>,
    permits: Option<OwnedSemaphorePermit>,
    /// The partitions that its entries go to.
    months: BTreeSet<i64>,
    /// The inserts of all its entries. Once there are any, no commit may join.
    prepared: Vec<Insert>,
}

/// Gives the outcome of what was flushed on shutdown.
pub(super) async fn run(
    delivery: Arc<Delivery>,
    mut inbox: Inbox,
    free_bytes: Arc<Semaphore>,
    options: BatchOptions,
) -> Result<()> {
    let mut outcome = Ok(());
    let mut next = Batch::default();
    loop {
        next.fill(&mut inbox, &options, true).await;
        if next.entries.is_empty() {
            return outcome;
        }
        let mut flush = pin!(take(&mut next).flush(&delivery));
        let flushed = tokio::select! {
            flushed = &mut flush => flushed,
            () = next.fill(&mut inbox, &options, false) => {
                let delivery = Arc::clone(&delivery);
                let (flushed, prepared) = tokio::join!(flush, spawn_blocking(move || next.prepare(&delivery)));
                next = prepared.map_err(|_| interrupted())?;
                flushed
            }
        };
        if free_bytes.is_closed() {
            outcome = outcome.and(flushed);
        }
    }
}

impl Batch {
    /// Takes commits until it is full, or the queue is closed and empty. If no write is running, it also
    /// stops when its first commit is due or a caller waits for room. Dropping the future loses none.
    async fn fill(&mut self, inbox: &mut Inbox, options: &BatchOptions, is_idle: bool) {
        let (start, mut has_paused) = (Instant::now(), false);
        while self.prepared.is_empty() && !options.is_full(self.entries.len(), self.bytes(), self.months.len()) {
            let first = self.entries.first().filter(|_| is_idle);
            let message = match (inbox.messages.try_recv(), first) {
                (Ok(message), _) => Some(message),
                (Err(TryRecvError::Empty), _) if !has_paused && self.can_pause(options, is_idle) => {
                    has_paused = true;
                    sleep(PAUSE).await;
                    continue;
                }
                (Err(_), None) => inbox.messages.recv().await,
                (Err(_), Some(first)) => {
                    match inbox.next_within(options.max_delay.saturating_sub(first.queued_at.elapsed())).await {
                        None if options.is_back_fill(self.months.len()) && start.elapsed() < options.max_delay => {
                            timeout(BACK_FILL_PAUSE, inbox.messages.recv()).await.ok().flatten()
                        }
                        message => message,
                    }
                }
            };
            match message {
                Some(Message::Commit(entry, permit)) => {
                    has_paused = false;
                    self.months.insert(insert::month(&entry.row));
                    self.entries.push(entry);
                    match &mut self.permits {
                        Some(permits) => permits.merge(permit),
                        None => self.permits = Some(permit),
                    }
                }
                Some(Message::Stop) => inbox.messages.close(),
                None => return,
            }
        }
    }

    fn can_pause(&self, options: &BatchOptions, is_idle: bool) -> bool {
        self.entries.first().is_some_and(|first| !is_idle || first.queued_at.elapsed() + PAUSE < options.max_delay)
    }

    fn bytes(&self) -> usize {
        self.permits.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    fn prepare(self, delivery: &Delivery) -> Self {
        let rows = Vec::from_iter(self.entries.iter().map(|entry| &entry.row));
        let prepared = insert::split(&rows, delivery.connection.schema.options()).collect();
        Self { prepared, ..self }
    }

    /// Writes the commits whose lanes have not failed, and tells every caller.
    async fn flush(mut self, delivery: &Delivery) -> Result<()> {
        let refusals: Vec<_> = self.entries.iter().map(|entry| entry.lane.as_ref()?.get().map(lane_failed)).collect();
        let accepted = self.entries.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let rows: Vec<_> = accepted.map(|(entry, _)| &entry.row).collect();
        let written = if rows.len() == self.entries.len() && !self.prepared.is_empty() {
            delivery.write_inserts(&rows, self.prepared.drain(..)).await
        } else {
            delivery.write(&rows).await
        };

        delivery.connection.stats.dequeue(self.entries.len(), self.bytes());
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
