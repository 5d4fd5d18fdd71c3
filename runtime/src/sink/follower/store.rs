//! Stores one batch, and keeps a late insert from undoing an erasure.

use std::collections::BTreeSet;

use tokio::time::sleep;
use tracing::Instrument;

use super::interruption::Interruption;
use super::reached::Waiters;
use super::reader::{Batch, Reader};
use super::source::Source;
use super::tracker::Tracker;
use crate::commit::row::borrowed_row::Row;
use crate::sink::amend::erase::erase_from_running_replicas;
use crate::sink::block::insert::{Insert, split};
use crate::sink::checkpoint::row::{LAST_INSERT_SENT, Phase, SYNC_INTERVAL};
use crate::sink::fold::rules::Fault;
use crate::sink::server::retry::Backoff;
use crate::sink::write::delivery::Delivery;
use crate::sink::write::erasures::Selection;
use crate::sink::write::refused::{may_be_one_commits_fault, store_after_refusal};

/// If a first load's last batch has more commits than this, the recheck takes no second look at that batch. The round
/// covers it, as it covers the load's other batches.
const LARGE_BATCH: usize = 10_000;

/// What the last batch has left to do.
pub(super) struct Storer {
    pub(super) waiters: Waiters,
    /// Whether a batch was taken from the source and is not stored.
    pub(super) has_unstored_batch: bool,
    late_batch: Option<LateBatch>,
}

/// A batch that may have reached the tables after an erasure had ended.
struct LateBatch {
    /// The position before the batch.
    after: Option<String>,
    /// The batch's aggregates that the source may no longer have.
    aggregates: BTreeSet<(String, String)>,
}

/// The inserts of one batch, on their way.
struct Sending<'a> {
    delivery: &'a Delivery,
    rows: &'a [Row<'a>],
    /// Whether an attempt may have reached the server later than an erasure waits for.
    is_late: bool,
}

impl Storer {
    pub(super) fn new(waiters: Waiters) -> Self {
        Self { waiters, has_unstored_batch: false, late_batch: None }
    }

    pub(super) fn has_late_batch(&self) -> bool {
        self.late_batch.is_some()
    }

    /// Stores a batch, and then moves the position. A fold's batch is stored without the commits of parked streams.
    pub(super) async fn store(
        &mut self,
        tracker: &mut Tracker<'_>,
        delivery: &Delivery,
        batch: &Batch,
    ) -> Result<(), Interruption> {
        let Some(position) = &batch.position else { return Ok(()) };
        let (delivery, mut rows) = (delivery.for_new_commits(), batch.rows());
        let (mut faults, mut own_inserts) = (batch.faults.clone(), None);
        let before = tracker.checkpoint().position.clone();
        loop {
            if tracker.board.park(faults, &mut rows)? {
                own_inserts = Some(Vec::from_iter(split(&rows, delivery.connection.format())));
            }
            let inserts = own_inserts.as_ref().unwrap_or(&batch.inserts);
            match self.send(tracker, Sending { delivery: &delivery, rows: &rows, is_late: false }, inserts).await? {
                Some(refused) if tracker.duty.is_some() => faults = vec![refused],
                Some(refused) => return Err(refused.error.into()),
                None => break tracker.advance(position, &rows, inserts),
            }
        }
        let ends_first_load = rows.len() > LARGE_BATCH && tracker.own.freshness.caught_up_at.is_none();
        if batch.caught_up_with.is_some() && !ends_first_load {
            tracker.board.note_stored(before, &rows);
        }
        if tracker.checkpoint().phase == Phase::Following && !delivery.connection.is_replicated() {
            self.waiters.note_stored(&rows);
        }
        Ok(())
    }

    /// Stores the inserts, up to any commit that the server refuses.
    async fn send(
        &mut self,
        tracker: &mut Tracker<'_>,
        mut sending: Sending<'_>,
        inserts: &[Insert],
    ) -> Result<Option<Fault>, Interruption> {
        sending.yield_to_erasure()?;
        self.has_unstored_batch = true;
        let stored = sending.store_all(tracker, inserts).await;
        // After a change of the row, the batch is no longer this instance's to store.
        self.has_unstored_batch = matches!(stored, Err(Interruption::Failed(_)));
        if sending.is_late && matches!(stored, Err(Interruption::PossibleErasure)) {
            let after = tracker.checkpoint().position.clone();
            self.late_batch = Some(LateBatch { after, aggregates: sending.rows.iter().map(Row::aggregate).collect() });
        }
        let refused = stored?;
        sending.yield_to_erasure().map(|()| refused)
    }

    /// Reads a late batch from the source again, and erases the aggregates that the source no longer has.
    pub(super) async fn undo_late_batch<T: 'static>(
        &mut self,
        reader: &Reader<impl Source<T>>,
        tracker: &mut Tracker<'_>,
        live: &Delivery,
    ) -> Result<(), Interruption> {
        let Some(late) = &mut self.late_batch else { return Ok(()) };
        reader.states.mark_outdated();
        let mut batches = reader.start(late.after.clone());
        while !late.aggregates.is_empty() {
            let Some(batch) = batches.next(SYNC_INTERVAL).await? else { continue };
            batch.rows().iter().for_each(|row| _ = late.aggregates.remove(&row.aggregate()));
            match batch.error {
                Some(error) if error.is_transient() => tracker.note_retry(&error),
                Some(error) => return Err(error.into()),
                None if batch.caught_up_with.is_some() => break,
                None => {}
            }
        }
        drop(batches);
        reader.states.mark_outdated();
        erase_from_running_replicas(live, Selection::of_aggregates(late.aggregates.iter().cloned())).await?;
        self.late_batch = None;
        Ok(())
    }
}

impl Sending<'_> {
    /// Interrupts the follower if this sink is erasing one of the batch's aggregates. The store may have made the
    /// batch's commits after it erased the earlier commits, so only a later read can tell whether they belong.
    fn yield_to_erasure(&self) -> Result<(), Interruption> {
        if self.delivery.leaves_out_any(self.rows) { Err(Interruption::RowChanged) } else { Ok(()) }
    }

    /// Retries each insert with its token for as long as it takes. After a late insert, the row must show at once
    /// whether an erasure has come in between.
    async fn store_all(
        &mut self,
        tracker: &mut Tracker<'_>,
        inserts: &[Insert],
    ) -> Result<Option<Fault>, Interruption> {
        for insert in inserts {
            let mut backoff = Backoff::new();
            let refused = loop {
                match self.attempt(tracker, insert).await {
                    Ok(refused) => break refused,
                    Err(interruption) => wait_out(interruption, tracker, &mut backoff).await?,
                }
            };
            while self.is_late
                && let Err(interruption) = tracker.sync().await
            {
                wait_out(interruption, tracker, &mut backoff).await?;
            }
            if refused.is_some() {
                return Ok(refused);
            }
        }
        Ok(None)
    }

    async fn attempt(&mut self, tracker: &mut Tracker<'_>, insert: &Insert) -> Result<Option<Fault>, Interruption> {
        tracker.before_insert().await?;
        let span = self.delivery.span(insert.positions.len());
        let stored = match self.delivery.store(self.rows, insert).instrument(span).await {
            Err(error) if may_be_one_commits_fault(&error) => {
                store_after_refusal(self.delivery, &insert.rows(self.rows)).await
            }
            outcome => outcome.map(|()| None),
        };
        self.is_late |= stored.is_err() || tracker.pace.since_sync() > LAST_INSERT_SENT;
        Ok(stored?)
    }
}

/// Pauses after a temporary fault, and passes any other interruption on.
async fn wait_out(
    interruption: Interruption,
    tracker: &mut Tracker<'_>,
    backoff: &mut Backoff,
) -> Result<(), Interruption> {
    match interruption {
        Interruption::Failed(error) if error.is_transient() => tracker.note_retry(&error),
        other => return Err(other),
    }
    sleep(backoff.next_pause()).await;
    Ok(())
}
