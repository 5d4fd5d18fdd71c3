//! Looks once more at the commits that the holder has just stored.
//!
//! Another release shows itself when it saves the follower's row. But it saves only after an insert, and may be killed
//! in between. That insert has the same keys as one of the holder's, and only its text gives it away.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::commit::row::borrowed_row::Row;
use crate::commit::row::owned_row::OwnedRow;
use crate::error::Result;
use crate::sink::block::order::last_of_each_key;
use crate::sink::checkpoint::record::Position;
use crate::sink::compare::comparison::Comparison;
use crate::sink::compare::verdicts::Verdict;
use crate::sink::server::connection::Connection;

/// This long after a batch is stored, no other release's insert of its commits is still on its way.
const SETTLED: Duration = Duration::from_secs(10);
/// The most bytes of commits that are kept. Beyond that, the oldest batch is left to the next round.
const MAX_BYTES: usize = 16 << 20;

/// The oldest batch comes first.
#[derive(Clone, Default)]
pub(super) struct Recent(VecDeque<Arc<Batch>>);

struct Batch {
    before: Position,
    rows: Vec<OwnedRow>,
    bytes: usize,
    stored_at: Instant,
}

impl Recent {
    pub(super) fn push(&mut self, before: Position, rows: &[Row<'_>]) {
        let bytes = rows.iter().map(|row| size_of::<OwnedRow>() + row.size()).sum();
        let rows = rows.iter().map(OwnedRow::from).collect();
        self.0.push_back(Arc::new(Batch { before, rows, bytes, stored_at: Instant::now() }));
        while self.0.iter().map(|batch| batch.bytes).sum::<usize>() > MAX_BYTES {
            self.0.pop_front();
        }
    }

    /// The batches to compare now. Unless a caller waits, they are taken ten seconds' worth at a time.
    pub(super) fn due(&self, is_awaited: bool) -> Self {
        let is_due = is_awaited || self.0.front().is_some_and(|batch| batch.stored_at.elapsed() >= 2 * SETTLED);
        let batches = self.0.iter().take_while(|batch| is_due && (is_awaited || batch.stored_at.elapsed() >= SETTLED));
        Self(batches.cloned().collect())
    }

    /// The position before these batches, if the tables have one of their commits with another text.
    pub(super) async fn find_other_text(&self, connection: &Connection) -> Result<Option<Position>> {
        let Some(oldest) = self.0.front() else { return Ok(None) };
        let rows = Vec::from_iter(self.0.iter().flat_map(|batch| &batch.rows).map(OwnedRow::as_row));
        let verdicts = Comparison::new(connection).verdicts_of(&last_of_each_key(&rows), |_| &[]).await?;
        let has_other_text = verdicts.iter().any(|verdict| matches!(verdict, Verdict::Different | Verdict::Displaced));
        Ok(has_other_text.then(|| oldest.before.clone()))
    }

    /// Drops the batches that had settled when a comparison began.
    pub(super) fn drop_settled(&mut self, compared_at: Instant) {
        self.0.retain(|batch| batch.stored_at + SETTLED > compared_at);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
