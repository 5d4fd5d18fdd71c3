//! The write path, whatever the state's type.

use std::sync::Arc;

use clickhouse::Client;
use tracing::Instrument;

use super::batch::{self, Batch};
use super::connection::{Connection, Views};
use super::doubts::Doubts;
use super::guard::Guard;
use super::retry::retry;
use super::stats::Counters;
use crate::commit::row::Row;
use crate::error::{Error, Result};
use crate::schema::sink_schema::SinkSchema;

pub(crate) struct Writer {
    pub(crate) schema: SinkSchema,
    pub(super) connection: Connection,
    pub(super) guard: Guard,
    pub(super) stats: Counters,
    pub(super) doubts: Doubts,
}

impl Writer {
    pub(super) fn new(client: Client, schema: SinkSchema) -> Self {
        let connection = Connection::new(client, &schema);
        Self { schema, connection, guard: Guard::default(), stats: Counters::default(), doubts: Doubts::default() }
    }

    pub(super) async fn connect(client: Client, schema: SinkSchema) -> Result<Arc<Self>> {
        let writer = Arc::new(Self::new(client, schema));
        writer.start().await?;
        Ok(writer)
    }

    pub(super) async fn write(&self, rows: Vec<&Row>) -> Result<()> {
        let sizes = rows.iter().try_for_each(|row| row.check_size());
        sizes.inspect_err(|_| self.stats.update(|stats| stats.failures += 1))?;
        self.insert(rows.len(), batch::split(rows, self.schema.options())).await
    }

    pub(super) async fn insert(&self, commits: usize, batches: impl Iterator<Item = Batch>) -> Result<()> {
        let span = tracing::info_span!("clickhouse_sink.write", table = self.schema.target(), commits);
        let write = async {
            for batch in batches {
                self.store(batch).await.map_err(advise)?;
            }
            Ok(())
        };
        write.instrument(span.clone()).await.inspect_err(|error: &Error| {
            tracing::error!(parent: &span, %error, "commits were not stored");
            self.stats.update(|stats| stats.failures += 1);
        })
    }

    async fn store(&self, mut batch: Batch) -> Result<()> {
        let is_in_doubt = self.send(&mut batch, Views::Fed).await?;
        // Replicated tables record a token and its rows at once.
        if is_in_doubt && !self.schema.options().topology.replicated {
            self.confirm(&batch).await?;
        }
        self.doubts.settle(&batch.token);
        tracing::debug!(commits = batch.commits, bytes = batch.body.len(), token = batch.token, "stored");
        self.stats.update(|stats| {
            stats.commits += batch.commits as u64;
            stats.bytes += batch.body.len() as u64;
            stats.inserts += 1;
        });
        Ok(())
    }

    /// Sends the body until it is acknowledged, and says whether an earlier attempt had no good answer.
    pub(super) async fn send(&self, batch: &mut Batch, views: Views) -> Result<bool> {
        let Batch { ref body, ref token, ref mut compressed, .. } = *batch;
        let attempt = |compressed| async move {
            self.ensure_schema().await?;
            let is_in_doubt = self.doubts.raise(token);
            let sent = self.connection.insert(body.clone(), compressed, token, views).await;
            if sent.as_ref().is_err_and(|error| !error.is_transient()) {
                self.guard.distrust();
            }
            sent.map(|()| is_in_doubt)
        };
        retry(self.schema.options().retry_for, &self.stats, || attempt(compressed.take())).await
    }
}

fn advise(error: Error) -> Error {
    let advice = if error.is_transient() {
        "Some of the commits may be stored. Writing the same commits again is safe, and may succeed."
    } else {
        "Some of the commits may be stored. Writing the same commits again is safe, but fails until the cause is mended."
    };
    error.with_advice(advice)
}
