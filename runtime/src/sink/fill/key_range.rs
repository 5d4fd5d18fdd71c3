//! Cuts the table that takes the inserts into ranges of keys.

use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::literal;

/// The most commits that the server compares at once.
pub(crate) const COMMITS_PER_RANGE: usize = 50_000;

/// A commit's tenant, aggregate and version, each as SQL.
#[derive(Clone)]
pub(crate) struct Key([String; 3]);

/// The keys after `after`, up to and including `last`. `None` is the start or the end of the table.
pub(crate) struct KeyRange {
    after: Option<Key>,
    pub(crate) last: Option<Key>,
}

impl KeyRange {
    /// The range of the next `rows` rows of the table.
    pub(crate) async fn next(connection: &Connection, after: Option<Key>, rows: usize) -> Result<Self> {
        let (schema, rest) = (&connection.schema, Self { after, last: None });
        let sql = format!(
            "SELECT hex(tenant_id), hex(aggregate_id), version FROM {} WHERE {} \
             ORDER BY tenant_id, aggregate_id, version LIMIT 1 OFFSET {}",
            schema.qualified(schema.target()),
            rest.scope(None).commits,
            rows - 1
        );
        let text = |hex: String| format!("unhex({})", literal(&hex));
        let key = |(tenant, id, version): (_, _, u64)| Key([text(tenant), text(id), version.to_string()]);
        let last = connection.query(Extent::SomeRows, &sql).await?.pop().map(key);
        Ok(Self { last, ..rest })
    }

    /// The range as SQL. The comparisons are spelled out, as older servers use no index for a comparison of tuples.
    pub(crate) fn scope(&self, ttl_seconds: Option<u64>) -> Scope {
        let mut scope = Scope::all(ttl_seconds);
        if let Some(Key([tenant, id, version])) = &self.after {
            scope.aggregates +=
                &format!(" AND (tenant_id > {tenant} OR tenant_id = {tenant} AND aggregate_id >= {id})");
            scope.commits += &format!(" AND (tenant_id != {tenant} OR aggregate_id != {id} OR version > {version})");
        }
        if let Some(Key([tenant, id, version])) = &self.last {
            scope.aggregates +=
                &format!(" AND (tenant_id < {tenant} OR tenant_id = {tenant} AND aggregate_id <= {id})");
            scope.commits += &format!(" AND (tenant_id != {tenant} OR aggregate_id != {id} OR version <= {version})");
        }
        Scope { commits: format!("{} AND {}", scope.aggregates, scope.commits), ..scope }
    }
}
