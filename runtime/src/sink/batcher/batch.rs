//! Commits that are written together, and the callers who wait for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::options::BatchOptions;
use super::outcome::{Outcome, lane_failed};
use crate::commit::row::owned_row::OwnedRow;
use crate::error::{Error, Result};
use crate::sink::block::insert::{self, Insert};
use crate::sink::block::native::Format;
use crate::sink::block::row_buffer::RowBuffer;
use crate::sink::stats::{Counters, Queued};
use crate::sink::write::delivery::Delivery;
use crate::sink::write::erasures::ErasedSince;

/// The first failure in a lane.
pub(super) type LaneFailure = OnceLock<Error>;

/// Identifies a lane by the address of its [`LaneFailure`]. `None` stands for all commits without a lane.
type LaneId = Option<usize>;

pub(super) struct Batch {
    rows: RowBuffer,
    /// The lane of each row.
    lane_ids: Vec<LaneId>,
    groups: BTreeMap<LaneId, Group>,
    queued: Queued,
    /// The erasures since its commits came. Commits that come after an erasure start a new batch.
    pub(super) erased: Arc<ErasedSince>,
    /// The partitions that its commits go to.
    months: BTreeSet<i64>,
    started: Instant,
    /// The inserts of all its rows, if they were encoded ahead.
    encoded: Option<Vec<Insert>>,
}

/// The commits of one lane in a batch. They all have the same outcome.
struct Group {
    lane: Option<Arc<LaneFailure>>,
    sender: watch::Sender<Option<Result<()>>>,
}

impl Group {
    fn new(lane: Option<Arc<LaneFailure>>) -> Self {
        Self { lane, sender: watch::Sender::new(None) }
    }

    fn earlier_failure(&self) -> Option<&Error> {
        self.lane.as_ref()?.get()
    }

    /// Tells the callers their outcome, and returns it.
    fn finish(self, written: &Result<()>) -> Result<()> {
        let outcome = self.earlier_failure().map_or_else(|| written.clone(), |cause| Err(lane_failed(cause)));
        if let (Some(lane), Err(error)) = (self.lane, &outcome) {
            lane.get_or_init(|| error.clone());
        }
        self.sender.send_replace(Some(outcome.clone()));
        outcome
    }
}

impl Batch {
    pub(super) fn new(stats: Arc<Counters>, erased: Arc<ErasedSince>) -> Self {
        Self {
            rows: RowBuffer::default(),
            lane_ids: Vec::new(),
            groups: BTreeMap::new(),
            queued: Queued::new(stats),
            erased,
            months: BTreeSet::new(),
            started: Instant::now(),
            encoded: None,
        }
    }

    pub(super) fn push(&mut self, row: OwnedRow, bytes: usize, lane: Option<&Arc<LaneFailure>>) -> Outcome {
        let lane_id = lane.map(|lane| Arc::as_ptr(lane).addr());
        self.months.insert(insert::month(&row.as_row()));
        self.rows.push(row);
        self.lane_ids.push(lane_id);
        self.queued.add(bytes);
        self.groups.entry(lane_id).or_insert_with(|| Group::new(lane.cloned())).sender.subscribe()
    }

    pub(super) fn commits(&self) -> usize {
        self.rows.len()
    }

    /// What its commits count against the queue's capacity.
    pub(super) fn bytes(&self) -> usize {
        self.queued.bytes()
    }

    /// How long its first commit has waited.
    pub(super) fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn is_full(&self, options: &BatchOptions) -> bool {
        options.is_full(self.commits(), self.bytes(), self.months.len())
    }

    pub(super) fn is_bulk_load(&self, options: &BatchOptions) -> bool {
        options.is_bulk_load(self.months.len())
    }

    /// Encodes the inserts ahead, while the server stores an earlier batch.
    pub(super) fn encode(self, format: &Arc<Format>) -> Self {
        let inserts = insert::split(&self.rows.rows(), format).collect();
        Self { encoded: Some(inserts), ..self }
    }

    /// Writes the commits whose lanes have not failed, and tells every caller.
    pub(super) async fn flush(self, delivery: &Delivery) -> Result<()> {
        let delivery = delivery.leaving_out(self.erased);
        let mut is_accepted = self.lane_ids.iter().map(|lane_id| self.groups[lane_id].earlier_failure().is_none());
        let mut rows = self.rows.rows();
        rows.retain(|_| is_accepted.next() == Some(true));
        let written = match self.encoded.filter(|_| rows.len() == self.rows.len()) {
            Some(inserts) => delivery.write_inserts(&rows, inserts.into_iter()).await,
            None => delivery.write_inserts(&rows, insert::split(&rows, delivery.connection.format())).await,
        };
        drop(self.queued);
        self.groups.into_values().map(|group| group.finish(&written)).fold(written.clone(), Result::and)
    }
}
