//! The task that empties the queue. It writes one batch at a time, and encodes the next batch meanwhile.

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
    /// Runs until the queue is closed and empty, and returns the outcome of the flushes since the queue closed.
    pub(super) async fn run(self) -> Result<()> {
        let (mut outcome, mut encoded) = (Ok(()), None);
        loop {
            if encoded.is_none() {
                encoded = self.queue.next_due().await;
            }
            let Some(batch) = encoded.take() else { return outcome };
            let mut flush = pin!(async {
                let bytes = batch.bytes();
                let flushed = batch.flush(&self.delivery).await;
                self.queue.release(bytes);
                flushed
            });
            let flushed = tokio::select! {
                flushed = &mut flush => flushed,
                Some(next) = self.queue.next_full() => {
                    let format = Arc::clone(self.delivery.connection.format());
                    let (flushed, next) = tokio::join!(flush, spawn_blocking(move || next.encode(&format)));
                    encoded = Some(next.map_err(|_| interrupted())?);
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
