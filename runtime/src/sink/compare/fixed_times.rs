//! Whether each commit must have one time.

use crate::error::Result;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::literal;
use crate::view::statement::FIXED_TIME_SETTINGS;

/// Whether this writer promises fixed times, or a view of another writer relies on that promise.
pub(crate) async fn has_fixed_times(connection: &Connection) -> Result<bool> {
    let schema = &connection.schema;
    let sql = format!(
        "SELECT 1 FROM system.tables WHERE database = {} AND startsWith(name, {}) AND engine = 'View' \
         AND position(as_select, {}) > 0 AND position(as_select, {}) > 0",
        literal(schema.database()),
        literal(&schema.aggregate_type().name("_")),
        literal(schema.state_events_table()),
        literal(FIXED_TIME_SETTINGS)
    );
    Ok(schema.options().fixed_commit_times
        || connection.with_retries(|| connection.has_rows(Extent::Schema, &sql)).await?)
}
