//! Which aggregates the tables have, and at which versions.

use std::collections::HashMap;

use super::keys::{in_pieces, is_aggregate_among};
use crate::error::Result;
use crate::sink::block::order::compare_aggregates;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::literal;

/// A tenant and an id.
type Aggregate = (String, String);

/// The version of each of these aggregates that any running replica has.
pub(crate) async fn versions_of(connection: &Connection, aggregates: &[Aggregate]) -> Result<HashMap<Aggregate, u64>> {
    let look_up = |piece: &[Aggregate]| {
        let sql = select(connection, &is_among(piece));
        async move { connection.query_all(Extent::SomeRows, &sql).await }
    };
    Ok(highest(in_pieces(aggregates, |(tenant, id)| ((tenant, id, 0), 0), look_up).await?).collect())
}

/// Those of these aggregates that any table has. An erasure that was cut off can leave rows in any one table.
#[cfg(feature = "cli")]
pub(crate) async fn in_tables(connection: &Connection, aggregates: &[Aggregate]) -> Result<Vec<Aggregate>> {
    let (schema, mut found) = (&connection.schema, Vec::new());
    for table in schema.table_kinds().iter().map(|&kind| schema.qualified(schema.table_name(kind))) {
        let look_up = |piece: &[Aggregate]| {
            let sql = format!("SELECT DISTINCT tenant_id, aggregate_id FROM {table} WHERE {}", is_among(piece));
            async move { connection.query_all::<Aggregate>(Extent::SomeRows, &sql).await }
        };
        found.extend(in_pieces(aggregates, |(tenant, id)| ((tenant, id, 0), 0), look_up).await?);
    }
    Ok(found)
}

fn is_among(aggregates: &[Aggregate]) -> String {
    is_aggregate_among(&Vec::from_iter(aggregates.iter().map(|(tenant, id)| (&**tenant, &**id, 0))))
}

/// At most this many aggregates after a key, in order, with their versions.
pub(crate) async fn versions_after(
    connection: &Connection,
    after: Option<&Aggregate>,
    limit: usize,
) -> Result<Vec<(Aggregate, u64)>> {
    let condition = after.map_or_else(
        || "1".to_owned(),
        |(tenant, id)| {
            format!("tenant_id > {0} OR tenant_id = {0} AND aggregate_id > {1}", literal(tenant), literal(id))
        },
    );
    let sql = format!("{} ORDER BY tenant_id, aggregate_id LIMIT {limit}", select(connection, &condition));
    Ok(highest(connection.query(Extent::SomeRows, &sql).await?).collect())
}

fn select(connection: &Connection, condition: &str) -> String {
    let table = connection.schema.qualified(connection.schema.state_table());
    format!("SELECT tenant_id, aggregate_id, version FROM {table} WHERE {condition}")
}

/// Until a merge, the table has several versions of an aggregate.
fn highest(mut rows: Vec<(String, String, u64)>) -> impl Iterator<Item = (Aggregate, u64)> {
    rows.sort_by(|a, b| compare_aggregates((&a.0, &a.1), (&b.0, &b.1)).then(b.2.cmp(&a.2)));
    rows.dedup_by(|a, b| compare_aggregates((&a.0, &a.1), (&b.0, &b.1)).is_eq());
    rows.into_iter().map(|(tenant, id, version)| ((tenant, id), version))
}
