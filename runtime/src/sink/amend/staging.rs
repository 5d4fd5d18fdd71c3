//! The staging tables, which a rebuild loads before it swaps their rows into the live tables.
//!
//! They are named `rebuild_<hash of the live tables' name>_<hash of the follower's name>_<run>_state` and so
//! on, which is short whatever the live tables are called.

use crate::error::Result;
use crate::model::aggregate::{AggregateType, STATE};
use crate::schema::options::DdlMode;
use crate::schema::sink_schema::SinkSchema;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::fingerprint::Fingerprint;
use crate::sql::writer::literal;

/// A connection to the staging tables of one run of one follower.
pub(crate) fn of_run(live: &Connection, follower: &str, run: &str) -> Result<Connection> {
    connect(live, &format!("{}_{run}", short_hash(follower)))
}

/// A connection to each set of staging tables that exists: of this follower or, with `None`, of all followers.
pub(crate) async fn existing(live: &Connection, follower: Option<&str>) -> Result<Vec<Connection>> {
    let context = context(live) + "_";
    let sql = format!(
        "SELECT name FROM system.tables WHERE database = {} AND startsWith(name, {})",
        literal(live.schema.database()),
        literal(&(context.clone() + &follower.map(short_hash).unwrap_or_default()))
    );
    let names = live.query::<[String; 1]>(Extent::Schema, &sql).await?;
    let aggregates = names.iter().filter_map(|[name]| name.strip_prefix(&context)?.strip_suffix(STATE));
    aggregates.map(|aggregate| connect(live, aggregate)).collect()
}

fn connect(live: &Connection, aggregate: &str) -> Result<Connection> {
    let options = live.schema.options().clone().ddl(DdlMode::None).followed(false);
    Ok(live.with_schema(SinkSchema::new(AggregateType::new(context(live), aggregate), &options, [], 0, false)?))
}

fn context(live: &Connection) -> String {
    format!("rebuild_{}", short_hash(live.schema.state_table()))
}

fn short_hash(name: &str) -> String {
    format!("{:.10}", Fingerprint::of(name))
}
