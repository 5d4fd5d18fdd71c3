//! Finds out that a table has no version 0.
//!
//! A stream may start at 0 or at 1, so the fold looks up the version 0 of each stream that seems to start at 1. In a
//! first load of short streams, that is a quarter of the server's work. One search of the table replaces those look-ups,
//! and each later search covers only the new rows.

use clickhouse_sink::{EventRange, Result};
use sqlx::PgPool;

use super::failure::failed;
use super::request::{costs, has_rows};
use super::statements::Statements;

/// Fewer look-ups take no longer than a search of the new rows.
const FEW_LOOK_UPS: usize = 128;
/// A search may cost this much for each look-up so far, in the planner's units. That is about three times the look-up.
const COST_PER_LOOK_UP: usize = 8;
/// The cost of a search of about 50 million rows, which takes some seconds. No read should wait for longer.
const MAX_COST: usize = 2_000_000;

#[derive(Clone, Copy, Default)]
pub(super) struct VersionZero {
    /// Whether a search has found a version 0, or was given up. No further search is made then.
    may_exist: bool,
    /// No row up to this ordinal has the version 0.
    searched: Option<i64>,
    /// How many look-ups were wanted since the last search.
    look_ups: usize,
}

impl VersionZero {
    /// Drops the ranges that ask only for a version 0, if a search shows that the table has none. No further row can
    /// appear up to the ordinal `settled`.
    pub(super) async fn drop_needless(
        &mut self,
        ranges: &mut Vec<&EventRange>,
        pool: &PgPool,
        statements: &Statements,
        settled: Option<i64>,
    ) -> Result<()> {
        let look_ups = ranges.iter().filter(|range| *range.versions.end() == 0).count();
        if self.may_exist || look_ups < FEW_LOOK_UPS {
            return Ok(());
        }
        self.look_ups += look_ups;
        let (mut connection, sql) = (pool.acquire().await.map_err(failed)?, statements.version_zero(self.searched));
        let most = self.look_ups.saturating_mul(COST_PER_LOOK_UP).min(MAX_COST) as f64;
        if costs(&mut connection, &[&sql]).await?.first().is_some_and(|cost| *cost <= most) {
            self.may_exist = true;
            if !has_rows(&mut connection, &sql).await? {
                *self = Self { searched: settled, ..Self::default() };
                ranges.retain(|range| *range.versions.end() > 0);
            }
        }
        Ok(())
    }
}
