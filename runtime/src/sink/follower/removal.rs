//! Keeps a rebuild whose source reads the wrong rows from emptying the tables.

use super::interruption::Interruption;
use crate::error::{Error, ErrorKind};
use crate::sink::checkpoint::load::followers;
use crate::sink::server::connection::{Connection, Extent};

/// So many of the live aggregates are looked up in the staging tables, to tell how many a swap would keep.
const SAMPLED_AGGREGATES: u64 = 10_000;

const KEY: &str = "tenant_id, aggregate_id";

/// Fails if the swap would remove most aggregates.
pub(super) async fn refuse_removal(live: &Connection, staging: &Connection) -> Result<(), Interruption> {
    let [old, new] = [live, staging].map(|tables| tables.schema.qualified(tables.schema.state_table()) + " FINAL");
    let count = async |rows: &str| {
        let counts = live.query_all::<[u64; 1]>(Extent::WholeTable, &format!("SELECT count() FROM {rows}")).await;
        counts.map(|counts| counts.into_iter().flatten().max().unwrap_or(0))
    };
    let all = count(&old).await?;
    // Other followers store their aggregates again after the swap, and one aggregate says too little.
    let (kept, of_those) = if all > 1 && followers(live).await?.len() <= 1 {
        let sample = format!("SELECT {KEY} FROM {old} ORDER BY cityHash64({KEY}) LIMIT {SAMPLED_AGGREGATES}");
        let found = count(&format!("{new} WHERE ({KEY}) GLOBAL IN ({sample})")).await?;
        (found * all / all.min(SAMPLED_AGGREGATES), " of those")
    } else {
        (count(&new).await?, "")
    };
    if kept * 2 >= all {
        return Ok(());
    }
    let message = format!(
        "the rebuild would remove most aggregates: the tables have {all}, and the source gives {kept}{of_those}. \
         Correct the source's table or filters, and rebuild in a higher generation. If the removal is meant, set \
         `FollowOptions::allow_removal`"
    );
    Err(Interruption::Refused(Error::new(ErrorKind::Options, message)))
}
