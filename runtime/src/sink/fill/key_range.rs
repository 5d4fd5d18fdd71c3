//! Cuts the history into ranges of keys.

use crate::error::Result;
use crate::schema::catch_up::Scope;
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, not_clickhouse};
use crate::sql::writer::literal;

/// A commit's tenant, aggregate and version, each as SQL.
#[derive(Clone)]
pub(crate) struct Key([String; 3]);

/// The keys after one, up to and including another. `None` is the start or the end of the history.
pub(crate) struct KeyRange {
    after: Option<Key>,
    pub(crate) last: Option<Key>,
}

impl KeyRange {
    /// The range of the next `rows` rows of the history.
    pub(crate) async fn next(connection: &Connection, after: Option<Key>, rows: usize) -> Result<Self> {
        let (schema, rest) = (&connection.schema, Self { after, last: None });
        let sql = format!(
            "SELECT hex(tenant_id), hex(aggregate_id), version FROM {} WHERE {} \
             ORDER BY tenant_id, aggregate_id, version LIMIT 1 OFFSET {}",
            schema.qualified(schema.table_name(TableKind::History)),
            rest.scope(None).commits,
            rows - 1
        );
        let answer = connection.bounded_query(&sql).await?;
        let last = answer.lines().next().map(|row| Key::parse(row).ok_or_else(not_clickhouse)).transpose()?;
        Ok(Self { last, ..rest })
    }

    /// The comparisons are spelled out, as older servers use no index for a comparison of tuples.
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

impl Key {
    fn parse(row: &str) -> Option<Self> {
        let [tenant, aggregate, version] = Vec::from_iter(row.split('\t'))[..] else { return None };
        let text = |hex| format!("unhex({})", literal(hex));
        Some(Self([text(tenant), text(aggregate), version.parse::<u64>().ok()?.to_string()]))
    }
}
