//! Puts commits into the tables that lack them, and into no other.
//!
//! A plain table records an insert's token just before it takes the rows. If the server dies in between,
//! that table acknowledges every retry and stores none, while the other tables do.

use super::Writer;
use super::batch::Batch;
use super::connection::Views;
use super::failure::ACCESS_DENIED;
use super::presence::{KEYS_PER_QUERY, Lack};
use super::retry::retry;
use super::row_binary::{self, Key};
use crate::drift::catch_up::{self, Scope};
use crate::error::{Error, ErrorKind, Result};

/// A repair can meet a crash of its own.
const ROUNDS: usize = 2;

impl Writer {
    /// After a fault, an acknowledgement may only mean that the server knows the token. So we look.
    pub(super) async fn confirm(&self, batch: &Batch) -> Result<()> {
        let lacks = match self.lacks_of(batch).await {
            Err(error) if error.code() == Some(ACCESS_DENIED) => {
                tracing::warn!(%error, "a retried insert cannot be confirmed without `SELECT`");
                return Ok(());
            }
            lacks => lacks?,
        };
        if !lacks.is_empty() {
            tracing::warn!(commits = lacks.len(), "a table lacks commits that the server acknowledged; repairing it");
            self.stats.update(|stats| stats.repairs += 1);
            // The cause may be a materialized view that is gone.
            self.guard.distrust();
        }
        self.complete(lacks).await
    }

    /// Writes those of the rows that a table lacks, whatever tokens the server remembers, and counts them.
    #[cfg(feature = "cqrs-es")]
    pub(crate) async fn write_absent(&self, rows: Vec<&crate::commit::row::Row>) -> Result<usize> {
        let mut total = 0;
        for batch in super::batch::split(rows, self.schema.options()) {
            let lacks = self.lacks_of(&batch).await?;
            let count = lacks.len();
            self.complete(lacks).await?;
            self.stats.update(|stats| stats.commits += count as u64);
            total += count;
        }
        Ok(total)
    }

    async fn lacks_of<'a>(&self, batch: &'a Batch) -> Result<Vec<Lack<'a>>> {
        self.lacks(&row_binary::keys(&batch.body, self.schema.options().history)).await
    }

    async fn complete(&self, mut lacks: Vec<Lack<'_>>) -> Result<()> {
        let mut rounds = 0..ROUNDS;
        while !lacks.is_empty() {
            if rounds.next().is_none() {
                let message = "ClickHouse acknowledges commits that its tables do not show: \
                               look for a row policy, or a TTL of its own";
                return Err(Error::new(ErrorKind::Rejected, message));
            }
            self.repair(&lacks).await?;
            // Another look could reach a replica that lags.
            if self.schema.options().topology.replicated {
                break;
            }
            lacks = self.lacks(&Vec::from_iter(lacks.iter().map(|lack| lack.key))).await?;
        }
        Ok(())
    }

    async fn repair(&self, lacks: &[Lack<'_>]) -> Result<()> {
        let select =
            |is_chosen: fn(&&Lack<'_>) -> bool| Vec::from_iter(lacks.iter().filter(is_chosen).map(|lack| lack.key));
        self.resend(&select(|lack| !lack.is_in_history && !lack.is_downstream), Views::Fed).await?;
        self.resend(&select(|lack| !lack.is_in_history && lack.is_downstream), Views::Bypassed).await?;

        for keys in select(|lack| lack.is_in_history || lack.is_downstream).chunks(KEYS_PER_QUERY) {
            let keys: Vec<_> = keys.iter().map(|key| (key.tenant_id, key.aggregate_id, key.version)).collect();
            for feed in self.schema.feeds() {
                let sql = catch_up::statement(&self.schema, feed.fills, Scope::Only(&keys));
                retry(self.schema.options().retry_for, &self.stats, || self.connection.fill(&sql)).await?;
            }
        }
        Ok(())
    }

    /// Under a token that the server has never seen.
    async fn resend(&self, keys: &[Key<'_>], views: Views) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let body = Vec::from_iter(keys.iter().map(|key| key.row)).concat().into();
        let token = format!("repair-{:032x}", fastrand::u128(..));
        let mut batch = Batch { commits: keys.len(), body, token, compressed: None };
        let sent = self.send(&mut batch, views).await;
        self.doubts.settle(&batch.token);
        sent.map(drop)
    }
}
