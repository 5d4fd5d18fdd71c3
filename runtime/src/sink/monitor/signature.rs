//! Tells with one cheap query that the schema is as it was at the last full check.

use crate::error::Result;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::literal;

/// How many checks in a row may rely on the signature, which does not show a change of the account's grants.
const MAX_USES: u8 = 9;

/// The server's signature from before a full check that found nothing to do.
#[derive(Default)]
pub(super) struct SoundSchema {
    signature: Option<u64>,
    uses: u8,
}

impl SoundSchema {
    pub(super) fn new(signature: Option<u64>) -> Self {
        Self { signature, uses: 0 }
    }

    /// Whether a server with this signature needs no full check.
    pub(super) fn vouches_for(&mut self, signature: Option<u64>) -> bool {
        self.uses = self.uses.saturating_add(1);
        signature.is_some() && signature == self.signature && self.uses <= MAX_USES
    }
}

/// A hash of the server's version, and of when each of the aggregate's objects was created or altered. It is `None` on
/// a cluster, whose other servers it would not cover, and just after a change, as the server counts whole seconds.
pub(super) async fn signature(connection: &Connection) -> Result<Option<u64>> {
    let schema = &connection.schema;
    let topology = &schema.options().topology;
    if topology.replicated || topology.shards.is_some() || topology.on_cluster.is_some() {
        return Ok(None);
    }
    let sql = format!(
        "SELECT cityHash64(version(), sum(cityHash64(name, uuid, metadata_modification_time))) FROM system.tables \
         WHERE database = {} AND startsWith(name, {}) HAVING max(metadata_modification_time) BETWEEN 1 AND now() - 2",
        literal(schema.database()),
        literal(&schema.aggregate_type().name("_"))
    );
    Ok(connection.query::<[u64; 1]>(Extent::Schema, &sql).await?.pop().map(|[signature]| signature))
}
