//! Stores the source's batches, and keeps a late insert from undoing an erasure.

use std::collections::BTreeSet;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::Instrument;

use super::reader::{Batch, Reader};
use super::source::Source;
use super::tracker::{Interruption, Tracker};
use crate::commit::row::borrowed_row::Row;
use crate::sink::amend::erase::erase_from_running_replicas;
use crate::sink::block::insert::Insert;
use crate::sink::checkpoint::row::{LAST_INSERT_SENT, Phase, SYNC_INTERVAL};
use crate::sink::server::failure::{MISSING_OBJECT, has_code};
use crate::sink::server::retry::Backoff;
use crate::sink::write::delivery::Delivery;
use crate::sink::write::erasures::Selection;
use crate::sink::write::refused::store_after_refusal;

pub(super) struct Copier<S> {
    reader: Reader<S>,
    stop: watch::Receiver<bool>,
    /// Whether a batch was taken from the source and is not stored.
    pub(super) has_unstored_batch: bool,
    suspects: Option<Suspects>,
}

/// The aggregates of a batch that may have reached the tables after an erasure had ended.
struct Suspects {
    /// The position before the batch.
    after: Option<String>,
    aggregates: BTreeSet<(String, String)>,
}

impl<S> Copier<S> {
    pub(super) fn new(reader: Reader<S>, stop: watch::Receiver<bool>) -> Self {
        Self { reader, stop, has_unstored_batch: false, suspects: None }
    }

    pub(super) fn is_stopping(&self) -> bool {
        *self.stop.borrow() || self.stop.has_changed().is_err()
    }

    pub(super) fn has_late_inserts(&self) -> bool {
        self.suspects.is_some()
    }

    /// Copies the source until a shutdown or, in a rebuild, until the staging tables are up to date.
    pub(super) async fn copy<T: 'static>(
        &mut self,
        tracker: &mut Tracker<'_>,
        delivery: &Delivery,
    ) -> Result<(), Interruption>
    where
        S: Source<T>,
    {
        if tracker.audits.is_due(false) {
            audit(tracker, delivery).await?;
        }
        let mut batches = self.reader.start(tracker.checkpoint().position.clone());
        // Whether the last batch reached the end of the source, and the last call of `caught_up` before such a batch.
        let (mut is_caught_up, mut wait) = (false, 0);
        loop {
            let batch = tokio::select! {
                biased;
                _ = self.stop.wait_for(|stop| *stop) => return Ok(()),
                batch = batches.next(SYNC_INTERVAL) => batch?,
            };
            let is_busy = batch.as_ref().is_some_and(|batch| batch.caught_up_with.is_none());
            if let Some(batch) = batch {
                self.store(tracker, delivery, &batch).await?;
                batches.pool.reclaim(batch.rows);
                if is_caught_up != batch.caught_up_with.is_some() {
                    is_caught_up = !is_caught_up;
                    tracker.pace.make_save_due();
                }
                match batch.error {
                    Some(error) if error.is_transient() => tracker.note_retry(&error),
                    Some(error) => return Err(error.into()),
                    None => tracker.clear_last_error(),
                }
                if let Some(caught_up_with) = batch.caught_up_with {
                    if tracker.checkpoint().phase == Phase::Rebuilding {
                        return Ok(());
                    }
                    batches.pool.free(usize::MAX);
                    tracker.note_caught_up();
                    wait = caught_up_with;
                }
            }

            let is_awaited = !tracker.has_released(wait);
            let is_complete = tracker.audits.is_due(is_awaited) && audit(tracker, delivery).await?;
            if is_complete && is_caught_up && !tracker.audits.losses.is_empty() {
                tracker.audits.losses.clear();
                tracker.clear_last_error();
            }
            if is_complete && is_awaited {
                tracker.note_caught_up();
                tracker.sync().await?;
                tracker.release(wait);
            } else if tracker.pace.is_save_due() && (!is_busy || tracker.pace.is_sync_due()) {
                tracker.sync().await?;
            }
        }
    }

    /// Stores a batch, and then moves the position.
    async fn store(
        &mut self,
        tracker: &mut Tracker<'_>,
        delivery: &Delivery,
        batch: &Batch,
    ) -> Result<(), Interruption> {
        let Some(position) = &batch.position else { return Ok(()) };
        let (rows, delivery, mut is_late) = (batch.rows.rows(), delivery.for_new_commits(), false);
        // The store may have made these commits after it erased the earlier ones, so only a later read can tell.
        let wait_for_erasure = || match delivery.leaves_out_any(&rows) {
            true => Err(Interruption::CheckpointChanged { may_be_erasure: false }),
            false => Ok(()),
        };
        wait_for_erasure()?;
        self.has_unstored_batch = true;
        for insert in &batch.inserts {
            let stored = store_insert(tracker, &delivery, &rows, insert, &mut is_late).await;
            if is_late && matches!(stored, Err(Interruption::CheckpointChanged { may_be_erasure: true })) {
                let aggregates = rows.iter().map(aggregate).collect();
                self.suspects = Some(Suspects { after: tracker.checkpoint().position.clone(), aggregates });
            }
            // After a change of the row, the batch is no longer this instance's to store.
            self.has_unstored_batch = !matches!(stored, Err(Interruption::CheckpointChanged { .. }));
            stored?;
        }
        self.has_unstored_batch = false;
        wait_for_erasure()?;
        tracker.advance(position, &rows, &batch.inserts);
        Ok(())
    }

    /// Reads a late batch from the source again, and erases the aggregates that the source no longer has.
    pub(super) async fn undo_late_inserts<T: 'static>(
        &mut self,
        tracker: &mut Tracker<'_>,
        live: &Delivery,
    ) -> Result<(), Interruption>
    where
        S: Source<T>,
    {
        let Some(suspects) = &mut self.suspects else { return Ok(()) };
        let mut batches = self.reader.start(suspects.after.clone());
        while !suspects.aggregates.is_empty() {
            let Some(batch) = batches.next(SYNC_INTERVAL).await? else { continue };
            batch.rows.rows().iter().for_each(|row| _ = suspects.aggregates.remove(&aggregate(row)));
            match batch.error {
                Some(error) if error.is_transient() => tracker.note_retry(&error),
                Some(error) => return Err(error.into()),
                None if batch.caught_up_with.is_some() => break,
                None => {}
            }
        }
        drop(batches);
        erase_from_running_replicas(live, Selection::of_aggregates(suspects.aggregates.iter().cloned())).await?;
        self.suspects = None;
        Ok(())
    }
}

fn aggregate(row: &Row<'_>) -> (String, String) {
    (row.tenant_id.to_owned(), row.aggregate_id.to_owned())
}

async fn audit(tracker: &mut Tracker<'_>, delivery: &Delivery) -> Result<bool, Interruption> {
    // The cause of a loss may be a materialized view that was dropped.
    tracker.audit(&delivery.connection).await.inspect_err(|_| delivery.monitor.invalidate())
}

/// Retries the insert with its token for as long as it takes. `is_late` is set if an attempt may have reached the
/// server later than an erasure waits for.
async fn store_insert(
    tracker: &mut Tracker<'_>,
    delivery: &Delivery,
    rows: &[Row<'_>],
    insert: &Insert,
    is_late: &mut bool,
) -> Result<(), Interruption> {
    let (mut backoff, mut is_stored) = (Backoff::new(), false);
    loop {
        let attempt = async {
            if !is_stored {
                tracker.before_insert().await?;
                let stored = match delivery.store(rows, insert).instrument(delivery.span(insert.positions.len())).await
                {
                    Err(error)
                        if !error.is_transient() && error.code().is_some() && !has_code(&error, MISSING_OBJECT) =>
                    {
                        store_after_refusal(delivery, &insert.rows(rows)).await
                    }
                    outcome => outcome,
                };
                *is_late |= stored.is_err() || tracker.pace.since_sync() > LAST_INSERT_SENT;
                stored?;
                is_stored = true;
            }
            if *is_late { tracker.sync().await } else { Ok(()) }
        };
        match attempt.await {
            Err(Interruption::Failed(error)) if error.is_transient() => tracker.note_retry(&error),
            outcome => return outcome,
        }
        sleep(backoff.next_pause()).await;
    }
}
