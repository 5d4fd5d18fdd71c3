//! The background mode: a command only notes that its aggregate is behind, and a task writes the missing events.

use std::sync::Arc;

use async_trait::async_trait;
use clickhouse_sink::{ClickHouseSink, Error, Result};
use cqrs_es::persist::{EventUpcaster, PersistedEventRepository};
use cqrs_es::{Aggregate, EventEnvelope, EventStore, Query};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::backlog::{Backlog, Behind, Sweep};
use super::catch_up::{Outcome, catch_panic};
use super::query::SinkQuery;

/// A query that never makes a command wait: see [`SinkQuery::in_background`]. Clones share the background tasks, which
/// end when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct BackgroundQuery {
    /// The aggregates of the latest commands, until one of them fails by itself.
    recent: Arc<Backlog>,
    /// The sweep, and the aggregates that have failed. Here they delay no other aggregate.
    overdue: Arc<Backlog>,
    _tasks: Arc<JoinSet<()>>,
}

impl<A: Aggregate + 'static, E: EventStore<A> + 'static, S: ClickHouseSink + 'static> SinkQuery<A, E, S> {
    /// Takes ClickHouse off the command path. A command only records its aggregate's id in memory. A task then loads
    /// that aggregate's events and writes the events that the tables lack, and keeps trying for as long as it takes.
    ///
    /// The recorded ids are lost in a crash, so a task also sweeps the whole event store once at start-up, with
    /// [`catch_up_all`](Self::catch_up_all). The sweep needs the store's `repository` and `upcasters`.
    ///
    /// An aggregate that cannot be loaded, folded or stored is retried on its own, and delays no other aggregate.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn in_background(
        self,
        repository: impl PersistedEventRepository + 'static,
        upcasters: Vec<Box<dyn EventUpcaster>>,
    ) -> BackgroundQuery {
        let ([recent, overdue], mut tasks) = (<[Arc<Backlog>; 2]>::default(), JoinSet::new());
        overdue.add([], Sweep::Due);
        let (query, first, later) = (self.clone(), Arc::clone(&recent), Arc::clone(&overdue));
        tasks.spawn(async move {
            // The loop of the overdue aggregates reports any failure that lasts.
            let attempt = |behind| async { query.write_behind(behind, [&first, &later]).await.map(drop) };
            first.work_off(attempt).await;
        });
        let later = Arc::clone(&overdue);
        tasks.spawn(async move {
            let attempt = |mut behind: Behind| async {
                let swept = self.sweep_if_due(&mut behind, &repository, &upcasters).await;
                self.write_behind(behind, [&later; 2]).await?.and(swept)
            };
            later.work_off(attempt).await;
        });
        BackgroundQuery { recent, overdue, _tasks: Arc::new(tasks) }
    }

    /// Adds the aggregates that the sweep could not store.
    async fn sweep_if_due(
        &self,
        behind: &mut Behind,
        repository: &impl PersistedEventRepository,
        upcasters: &[Box<dyn EventUpcaster>],
    ) -> Result<()> {
        if behind.sweep != Sweep::Due {
            return Ok(());
        }
        let Outcome { failed, unreadable, .. } = catch_panic(self.sweep(repository, upcasters)).await?;
        behind.aggregates.extend(failed.into_keys().map(|id| (id, 1)));
        behind.sweep = if unreadable.is_some() { Sweep::ForCaller } else { Sweep::Done };
        unreadable.map_or(Ok(()), Err)
    }

    /// Writes the aggregates' missing events. After an outage, which is the outer error, they go back to their `own`
    /// backlog. Any other failure is the inner error, and leaves its aggregates to `overdue`.
    async fn write_behind(
        &self,
        Behind { mut aggregates, sweep }: Behind,
        [own, overdue]: [&Backlog; 2],
    ) -> Result<Result<()>> {
        let span = tracing::info_span!("clickhouse_sink.cqrs.background", aggregates = aggregates.len());
        let (mut outcome, report) = (Outcome::default(), |id: &str, error: &Error| self.report(id, error.clone()));
        let written = catch_panic(self.write_missing(Vec::from_iter(aggregates.clone()), &mut outcome, report));
        let written = written.instrument(span).await;
        if let Some(outage) = written.as_ref().err().filter(|error| error.is_transient()) {
            own.add(aggregates, sweep);
            return Err(outage.clone());
        }
        aggregates.retain(|id, _| written.is_err() || outcome.failed.contains_key(id));
        overdue.add(aggregates, sweep);
        for (id, error) in &outcome.failed {
            tracing::warn!(id, %error, "an aggregate is behind the event store");
        }
        Ok(written.and(outcome.into_result()).map(drop))
    }
}

impl BackgroundQuery {
    /// Waits until the events of every command so far are stored, and the sweep is done. Call this before the program
    /// ends. While ClickHouse is down, it keeps waiting.
    ///
    /// # Errors
    ///
    /// If the event store fails or ClickHouse refuses the rows. The background tasks still keep trying.
    pub async fn caught_up(&self) -> Result<()> {
        self.recent.worked_off().await?;
        self.overdue.worked_off().await
    }
}

#[async_trait]
impl<A: Aggregate> Query<A> for BackgroundQuery {
    async fn dispatch(&self, aggregate_id: &str, events: &[EventEnvelope<A>]) {
        self.recent.add(events.first().map(|first| (aggregate_id.to_owned(), first.sequence)), Sweep::Done);
    }
}
