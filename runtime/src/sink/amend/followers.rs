//! Tells the followers that rows are about to be deleted or changed on purpose, so that no follower takes their absence
//! for a loss, or brings them back from a page or a cached state that it has in hand.

use std::collections::BTreeSet;

use tokio::time::sleep;

use super::delete::mutate;
use crate::commit::row::borrowed_row::Row;
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::checkpoint::load::{Checkpoints, followers};
use crate::sink::checkpoint::row::{Contents, LAST_INSERT_SENT, Phase};
use crate::sink::compare::wanted::Tables;
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::server::connection::Connection;
use crate::sink::write::erasures::Selection;
use crate::sql::writer::literal;

/// Returns whether there are any followers.
pub(super) async fn announce_erasure(live: &Connection, selection: &Selection) -> Result<bool> {
    let edit = |Contents { checkpoint, samples, .. }: &mut Contents| {
        samples.forget(|tenant, id| selection.contains(tenant, id));
        while let Some(unproven) = samples.first_unproven() {
            checkpoint.position = samples.rewind_to(unproven);
        }
    };
    Ok(interrupt(live, edit).await?.is_some())
}

/// Removes the erased ids from each follower's row, and deletes the row's earlier versions. It comes once the other
/// tables have lost those ids, as a recheck could read them there again.
pub(super) async fn finish_erasure(live: &Connection, selection: &Selection) -> Result<()> {
    let Some(earlier_rows) = interrupt(live, |contents| contents.erase(selection)).await? else { return Ok(()) };
    mutate(live, TableKind::Followers, &format!("DELETE WHERE {earlier_rows}")).await.map(drop)
}

/// After this wait, no follower has a state or a commit from before an announcement.
pub(super) async fn wait_for_last_inserts(live: &Connection) -> Result<()> {
    sleep(LAST_INSERT_SENT).await;
    live.with_retries(|| wait_for_running_inserts(live)).await
}

/// The corrections are in the order of their keys. Returns whether there are any followers.
pub(super) async fn announce_corrections(live: &Connection, corrections: &[Row<'_>]) -> Result<bool> {
    let kept_in = Tables::of(live.schema.table_kinds());
    let aggregates = BTreeSet::from_iter(corrections.iter().map(|row| (row.tenant_id, row.aggregate_id)));
    let edit = |contents: &mut Contents| match contents.checkpoint.phase {
        Phase::Following => contents.samples.correct(corrections, kept_in),
        // These samples are of a rebuild's tables, which get no correction.
        _ => contents.samples.forget(|tenant, id| aggregates.contains(&(tenant, id))),
    };
    Ok(interrupt(live, edit).await?.is_some())
}

/// Returns a condition for the earlier versions of the rows. It is `None` without followers.
async fn interrupt(live: &Connection, edit: impl Fn(&mut Contents)) -> Result<Option<String>> {
    let mut earlier_rows = Vec::new();
    for name in live.with_retries(|| followers(live)).await? {
        let checkpoints = Checkpoints { connection: live, name: &name };
        let row = live.with_retries(|| checkpoints.interrupt(&edit)).await?;
        earlier_rows.extend(row.map(|row| format!("name = {} AND version < {}", literal(&name), row.version.0)));
    }
    Ok((!earlier_rows.is_empty()).then(|| earlier_rows.join(" OR ")))
}
