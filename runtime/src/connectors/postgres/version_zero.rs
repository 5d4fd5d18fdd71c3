//! Finds out that a table has no version 0.
//!
//! A stream may start at 0 or at 1, so the fold looks up the version 0 of each stream that seems to start at 1. In a
//! first load of short streams, that is a quarter of the server's work. One search of the table replaces those
//! look-ups, and each later search covers only the new rows.

use clickhouse_sink::{RecordedEvent, Result};

use super::names::Names;
use super::request::{costs, has_rows};
use super::session::Session;

/// Fewer look-ups take no longer than a search of the new rows.
const FEW_LOOK_UPS: usize = 128;
/// A search may cost this much for each look-up so far, in the planner's units. That is about three times the look-up.
const COST_PER_LOOK_UP: usize = 8;
/// The cost of a search of about 50 million rows. A longer search would risk the time-out of a read.
const MAX_COST: f64 = 2_000_000.0;

#[derive(Clone, Copy, Default)]
pub(super) struct VersionZero {
    /// Whether a version 0 was seen, or a search was given up. No further search is made then.
    may_exist: bool,
    /// No row up to this ordinal has the version 0.
    searched: Option<i64>,
    /// How many look-ups were wanted since the last search.
    look_ups: usize,
}

impl VersionZero {
    /// Notes a page's events. An edit of an old row would escape the later searches, so they end with the load.
    pub(super) fn note_page(&mut self, events: &[RecordedEvent], is_last: bool) {
        self.may_exist |= events.iter().any(|event| event.version == 0);
        if is_last {
            (self.searched, self.look_ups) = (None, 0);
        }
    }

    /// Whether a search may replace this many look-ups. Through a join, an old row can appear at any time.
    pub(super) fn may_spare(&self, look_ups: usize, names: &Names) -> bool {
        look_ups >= FEW_LOOK_UPS && !self.may_exist && names.query.is_none()
    }

    /// Whether a search is worth its cost, and finds no version 0. No further row can appear up to the ordinal
    /// `settled`.
    pub(super) async fn is_absent(
        &mut self,
        Session { connection, statements, status }: &mut Session<'_>,
        look_ups: usize,
        settled: Option<i64>,
    ) -> Result<bool> {
        self.look_ups += look_ups;
        // `setval` can set a sequence back.
        let sql = statements.version_zero(self.searched.filter(|searched| Some(*searched) <= status.newest));
        let cost = costs(connection, &[&sql]).await?.first().copied().unwrap_or(f64::INFINITY);
        if cost > MAX_COST {
            self.may_exist = true;
            return Ok(false);
        } else if cost > self.look_ups.saturating_mul(COST_PER_LOOK_UP) as f64 {
            return Ok(false);
        }
        self.may_exist = true;
        if !has_rows(connection, &sql).await? {
            *self = Self { searched: settled.min(status.newest), ..Self::default() };
        }
        Ok(!self.may_exist)
    }
}
