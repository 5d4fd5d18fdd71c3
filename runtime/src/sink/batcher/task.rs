//! The task that empties the queue. It writes one batch at a time, and encodes the next one meanwhile.

use std::pin::pin;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::outcome::interrupted;
use super::queue::Queue;
use crate::error::Result;
use crate::sink::write::delivery::Delivery;

pub(super) struct Task {
    pub(super) queue: Arc<Queue>,
    pub(super) delivery: Arc<Delivery>,
}

impl Task {
    /// Runs until the queue is closed and empty, and gives the outcome of what was flushed since it closed.
    pub(super) async fn run(self) -> Result<()> {
        let (mut outcome, mut prepared) = (Ok(()), None);
        loop {
            if prepared.is_none() {
                prepared = self.queue.next_due().await;
            }
            let Some(batch) = prepared.take() else { return outcome };
            let mut flush = pin!(async {
                let bytes = batch.bytes();
                let flushed = batch.flush(&self.delivery, &self.queue.pool).await;
                self.queue.release(bytes);
                flushed
            });
            let flushed = tokio::select! {
                flushed = &mut flush => flushed,
                Some(next) = self.queue.next_full() => {
                    let connection = Arc::clone(&self.delivery.connection);
                    let (flushed, next) = tokio::join!(flush, spawn_blocking(move || next.prepare(&connection)));
                    prepared = Some(next.map_err(|_| interrupted())?);
                    flushed
                }
            };
            if self.queue.is_closed() {
                outcome = outcome.and(flushed);
            }
        }
    }
}

/// If the task is dropped with its runtime, every caller gets an error and none waits for ever.
impl Drop for Task {
    fn drop(&mut self) {
        self.queue.close();
        while self.queue.pop().is_some() {}
    }
}
