//! Asks the tables whether they have certain commits.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Writer;
use super::retry::retry;
use super::row_binary::Key;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::objects::Holds;
use crate::sql::writer::{list, literal};

/// How far this machine's clock may be from the server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
/// The server's time to read a list of keys grows faster than the list.
pub(super) const KEYS_PER_QUERY: usize = 4096;

/// By tenant and aggregate.
type Versions = HashMap<(String, String), HashSet<u64>>;

/// A commit that some table should have and does not.
pub(super) struct Lack<'a> {
    pub(super) key: Key<'a>,
    pub(super) is_in_history: bool,
    /// A materialized view has passed it on, and the history would keep it long enough to fill the rest.
    pub(super) is_downstream: bool,
}

impl Key<'_> {
    fn may_have_outlived(&self, ttl_seconds: Option<u64>) -> bool {
        let committed = UNIX_EPOCH + Duration::from_millis(self.millis.unsigned_abs());
        let age = (SystemTime::now() + CLOCK_SKEW).duration_since(committed).unwrap_or_default();
        ttl_seconds.is_some_and(|ttl| age.as_secs() >= ttl)
    }
}

impl Writer {
    pub(super) async fn lacks<'a>(&self, keys: &[Key<'a>]) -> Result<Vec<Lack<'a>>> {
        let options = self.schema.options();
        let catalog = self.catalog().await.ok();
        // An operator may have set another TTL than the options have.
        let live_ttl = |holds| catalog.as_ref()?.ttl_seconds(&self.schema.local_name(holds));
        let [history_ttl, events_ttl] =
            [Holds::Commits, Holds::Events].map(|holds| live_ttl(holds).or(options.ttl_seconds()));

        let mut lacks = Vec::new();
        for keys in keys.chunks(KEYS_PER_QUERY) {
            let look = async |holds| match self.schema.holdings().contains(&holds) {
                true => retry(options.retry_for, &self.stats, || self.versions(holds, keys)).await,
                false => Ok(Versions::new()),
            };
            let tables = [look(Holds::Commits).await?, look(Holds::Events).await?, look(Holds::State).await?];
            for &key in keys {
                let aggregate = (key.tenant_id.to_owned(), key.aggregate_id.to_owned());
                let [history, events, state] = tables.each_ref().map(|table| table.get(&aggregate));
                let [in_history, in_events, in_state] = [history, events, state]
                    .map(|versions| versions.is_some_and(|versions| versions.contains(&key.version)));
                let is_history_due = options.history && !key.may_have_outlived(history_ttl);
                let are_events_due = key.has_events && !key.may_have_outlived(events_ttl);
                let is_state_due = state.and_then(|versions| versions.iter().max()) < Some(&key.version);
                if is_history_due && !in_history || are_events_due && !in_events || is_state_due {
                    let is_downstream = is_history_due && (in_events || in_state);
                    lacks.push(Lack { key, is_in_history: in_history, is_downstream });
                }
            }
        }
        Ok(lacks)
    }

    /// The versions that a table has of the rows' aggregates, as far as they bear on these rows.
    async fn versions(&self, holds: Holds, rows: &[Key<'_>]) -> Result<Versions> {
        let aggregates: HashSet<_> = rows.iter().map(|row| (row.tenant_id, row.aggregate_id)).collect();
        let (Some(lowest), Some(highest)) =
            (rows.iter().map(|row| row.version).min(), rows.iter().map(|row| row.version).max())
        else {
            return Ok(HashMap::new());
        };
        let sql = format!(
            "SELECT toJSONString([tenant_id, aggregate_id, toString(version)]) FROM {} \
             WHERE (tenant_id, aggregate_id) IN ({}) AND version BETWEEN {lowest} AND {} \
             SETTINGS skip_unavailable_shards = 0",
            self.schema.qualified(self.schema.table_name(holds)),
            list(aggregates.iter().map(|(tenant, aggregate)| format!("({}, {})", literal(tenant), literal(aggregate)))),
            if holds == Holds::State { u64::MAX } else { highest },
        );
        let mut versions = Versions::new();
        for line in self.connection.query(&sql).await?.lines() {
            let row = serde_json::from_str::<[String; 3]>(line).ok();
            let row = row.and_then(|[tenant, aggregate, version]| Some(((tenant, aggregate), version.parse().ok()?)));
            let (key, version) =
                row.ok_or_else(|| Error::new(ErrorKind::Unavailable, "ClickHouse's answer broke off"))?;
            versions.entry(key).or_default().insert(version);
        }
        Ok(versions)
    }
}
