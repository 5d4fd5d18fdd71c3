//! Compares the newest commits with the tables, while another release may be writing them too.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::patience::in_time;
use super::reconcile::{Cause, Reconciler};
use crate::commit::row::owned_row::OwnedRow;
use crate::error::Result;
use crate::sink::block::order::compare_keys;
use crate::sink::checkpoint::record::Position;
use crate::sink::compare::comparison::Comparison;
use crate::sink::compare::verdicts::Verdict;
use crate::sink::fold::folder::{Folder, Read};
use crate::sink::fold::log::StreamId;
use crate::sink::follower::interruption::Interruption;

/// This long after a commit is stored, no other instance's insert of that commit is still on its way.
const SETTLED: Duration = Duration::from_secs(3);
/// The most bytes of commits that one look reads.
const MAX_BYTES: usize = 16 << 20;

pub(super) struct Tail {
    folder: Folder,
    /// The position after the last batch.
    position: Position,
    /// The commits that are read, and not settled.
    batches: VecDeque<Batch>,
}

struct Batch {
    /// In the order of their keys.
    rows: Vec<OwnedRow>,
    /// The streams that this release cannot fold, and that the other release may have written.
    faults: Vec<StreamId>,
    end: Position,
    stored_at: Instant,
}

impl Tail {
    pub(super) fn new(folder: Folder, position: Position) -> Self {
        Self { folder, position, batches: VecDeque::new() }
    }

    /// Compares every commit from the saved tail to the end of the store, and moves that tail past the settled commits.
    pub(super) async fn look(&mut self, reconciler: &mut Reconciler) -> Result<(), Interruption> {
        let mut first_stored_at = None;
        while !self.read(reconciler).await? {
            // Far from the store's end, the follower had stored a batch by the time of the first.
            if let Some(batch) = self.batches.back_mut() {
                batch.stored_at = *first_stored_at.get_or_insert(batch.stored_at);
                sleep_until(batch.stored_at + SETTLED).await;
            }
            self.compare(reconciler).await?;
        }
        self.compare(reconciler).await
    }

    /// Reads a batch. Returns whether that has reached the end of the store.
    async fn read(&mut self, reconciler: &Reconciler) -> Result<bool> {
        let (mut rows, mut faults, mut bytes, mut end) = (Vec::new(), Vec::new(), 0, self.position.clone());
        let mut is_at_end = false;
        while !is_at_end && bytes < MAX_BYTES {
            match in_time(&reconciler.live, self.folder.read::<Vec<_>>(end.after.as_deref())).await? {
                Read::Page { content: (commits, faulty), position, is_last } => {
                    bytes += commits.iter().map(|(_, commit)| commit.row.as_row().size()).sum::<usize>();
                    rows.extend(commits.into_iter().map(|(_, commit)| commit.row));
                    faults.extend(faulty.into_iter().map(|fault| fault.stream));
                    is_at_end = is_last || end.after.as_ref() == Some(&position);
                    end.after = Some(position);
                }
                // The saved tail is in a store that was restored since.
                Read::UnknownPosition if end.after.is_some() => end.after = None,
                Read::UnknownPosition | Read::CaughtUp(_) => is_at_end = true,
            }
        }
        if end != self.position {
            rows.sort_by(|one, other| compare_keys(&one.as_row(), &other.as_row()));
            reconciler.wake_ups.read_now().await;
            self.position = end.clone();
            self.batches.push_back(Batch { rows, faults, end, stored_at: Instant::now() });
        }
        Ok(is_at_end)
    }

    /// A commit that differs only casts suspicion on its stream, as this reader's cache may be the one that is wrong.
    async fn compare(&mut self, reconciler: &mut Reconciler) -> Result<(), Interruption> {
        let (started, mut suspects) = (Instant::now(), HashSet::new());
        let comparison = Comparison::new(&reconciler.live.connection);
        for Batch { rows, faults, .. } in &self.batches {
            let verdicts = rows.iter().zip(comparison.verdicts(rows).await?);
            suspects.extend(verdicts.filter(|(_, it)| *it != Verdict::Equal).map(|(row, _)| row.as_row().aggregate()));
            suspects.extend(faults.iter().cloned());
        }
        reconciler.board.read(|state| suspects.retain(|stream| !state.parked.0.contains_key(stream)));
        if !suspects.is_empty() {
            reconciler.reconcile(reconciler.stored(suspects).await?, Cause::Suspicion).await?;
        }
        while self.batches.front().is_some_and(|batch| batch.stored_at + SETTLED <= started) {
            reconciler.note(|state| state.record.tail = self.batches.pop_front().map(|batch| batch.end))?;
        }
        Ok(())
    }

    /// Drops the cached states, after an erasure or a correction.
    pub(super) fn forget(&mut self) {
        self.folder.forget();
    }
}
