//! Tells the followers that some aggregates' rows are about to be deleted on purpose.

use crate::error::Result;
use crate::sink::checkpoint::audit::newest_commits;
use crate::sink::checkpoint::row::{Phase, SavedRow};
use crate::sink::checkpoint::samples::Samples;
use crate::sink::checkpoint::table::{self, Checkpoints};
use crate::sink::server::connection::Connection;
use crate::sink::write::erasures::Selection;
use crate::sql::writer::literal;

/// Among how many of the newest commits one is sought that stays.
const STAND_INS: usize = 10_000;

/// Makes each follower drop the commits that it has in hand, and forget its samples of these aggregates. Returns a
/// condition for the followers' earlier rows, which may still name the aggregates. It is `None` without followers.
pub(super) async fn interrupt(live: &Connection, selection: &Selection) -> Result<Option<String>> {
    let mut earlier_rows = Vec::new();
    for name in live.with_retries(|| table::followers(live)).await? {
        let checkpoints = Checkpoints { connection: live, name: &name };
        let row = live.with_retries(|| interrupt_one(&checkpoints, selection)).await?;
        earlier_rows.extend(row.map(|row| format!("name = {} AND version < {}", literal(&name), row.version)));
    }
    Ok((!earlier_rows.is_empty()).then(|| earlier_rows.join(" OR ")))
}

/// If that leaves the follower's newest insert without a sample, the newest commit that stays takes the sample's place.
async fn interrupt_one(checkpoints: &Checkpoints<'_>, selection: &Selection) -> Result<Option<SavedRow>> {
    let forget = |samples: &mut Samples| samples.forget(|tenant, id| selection.contains(tenant, id));
    let row = checkpoints.interrupt(forget).await?;
    let contents = row.as_ref().map(|row| &row.contents);
    // In a rebuild, the samples are of the staging tables.
    if !contents.is_some_and(|it| it.checkpoint.phase == Phase::Following && it.samples.lack_newest()) {
        return Ok(row);
    }
    let newest = newest_commits(checkpoints.connection, STAND_INS).await?;
    let stand_in = newest.iter().find(|commit| !selection.contains(&commit.tenant_id, &commit.aggregate_id));
    checkpoints.interrupt(|samples| samples.stand_in(stand_in)).await
}
