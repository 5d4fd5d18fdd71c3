//! Whether the stored aggregates are on the shards that their next versions would go to.

use std::collections::BTreeMap;

use crate::drift::difference::{Difference, DifferenceKind, Drift, Severity};
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::{MISSING_OBJECT, has_code};
use crate::sql::writer::{list, literal};

/// How many aggregates of each shard are looked at. An added shard moves at least half of all aggregates.
const SAMPLE: usize = 32;

const MOVED: &str = "has aggregates that the cluster now sends to other shards, so a write would make the views show \
    them twice: restore the cluster's shards and weights, or copy the rows to a new database";

/// The difference that an added shard or a changed weight makes, which no catalog shows. `drift` is what the catalog
/// does show, as broken tables may be unreadable.
pub(crate) async fn moved_aggregates(connection: &Connection, drift: &Drift) -> Result<Option<Difference>> {
    let Some(cluster) = &connection.schema.options().topology.shards else { return Ok(None) };
    let have_moved = !drift.reaches(Severity::BreaksWrites) && has_moved_aggregates(connection, cluster).await?;
    Ok(have_moved.then(|| Difference {
        kind: DifferenceKind::Sharding,
        object: connection.schema.state_table().to_owned(),
        detail: MOVED.to_owned(),
        host: None,
        severity: Severity::BreaksWrites,
    }))
}

async fn has_moved_aggregates(connection: &Connection, cluster: &str) -> Result<bool> {
    let mut keys_by_shard = BTreeMap::<u32, Vec<u64>>::new();
    for (shard, key) in sample(connection).await? {
        keys_by_shard.entry(shard).or_default().push(key);
    }
    if keys_by_shard.is_empty() {
        return Ok(false);
    }
    let selects = Vec::from_iter(keys_by_shard.iter().map(|(&shard, keys)| select_routes(cluster, shard, keys)));
    let routes = connection.query::<(u32, u32)>(Extent::Schema, &selects.join(" UNION ALL ")).await?;
    Ok(routes.iter().any(|(stored_on, sent_to)| stored_on != sent_to))
}

/// The shard's number and the value of the sharding key, for some aggregates of each running shard.
async fn sample(connection: &Connection) -> Result<Vec<(u32, u64)>> {
    let table = connection.schema.qualified(connection.schema.state_table());
    let sql = format!(
        "SELECT _shard_num, {} FROM {table} LIMIT {SAMPLE} \
         SETTINGS distributed_group_by_no_merge = 1, skip_unavailable_shards = 1",
        TableKind::State.sharding_key()
    );
    match connection.query(Extent::Schema, &sql).await {
        // The table was dropped since the catalog was read. The next write fails, and so brings another check.
        Err(error) if has_code(&error, MISSING_OBJECT) => Ok(Vec::new()),
        rows => rows,
    }
}

/// A row for each running shard that the cluster sends any of these keys to, beside the number `stored_on`.
///
/// Reading the weights from `system.clusters` would need a grant, so the server routes the keys itself. It computes the
/// sharding key for each value in the `IN`, and asks only the shards of those keys.
fn select_routes(cluster: &str, stored_on: u32, keys: &[u64]) -> String {
    format!(
        "(SELECT {stored_on}, shard FROM (SELECT _shard_num AS shard \
         FROM cluster({}, system, one, toUInt64([{}][dummy + 1])) WHERE dummy IN ({}) \
         SETTINGS optimize_skip_unused_shards = 1, force_optimize_skip_unused_shards = 1, \
         optimize_skip_unused_shards_rewrite_in = 0, skip_unavailable_shards = 1))",
        literal(cluster),
        list(keys.iter().map(u64::to_string)),
        list((0..keys.len()).map(|index| index.to_string()))
    )
}
