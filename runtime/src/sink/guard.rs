//! Keeps the live schema in order: at start-up, at an interval, and after the server has refused an insert.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::failure::{ACCESS_DENIED, RACE};
use super::retry::retry;
use super::{Writer, lock};
use crate::drift::catalog::Catalog;
use crate::drift::catch_up::{self, Scope};
use crate::drift::difference::Drift;
use crate::drift::difference::Harm;
use crate::drift::plan::Plan;
use crate::drift::survey::{Mend, Phase, Risk, Survey};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::view::lineage::Occasion;

/// A wrong URL should not hold up a start for the minutes that a write may wait.
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// How often one check looks and mends. It needs more than three looks only when writers race.
const ROUNDS: usize = 10;

#[derive(Default)]
pub(super) struct Guard {
    /// When the schema was last found fit for writes, unless something has cast doubt on it since.
    trusted_since: Mutex<Option<Instant>>,
    /// Held for the length of a check.
    memory: tokio::sync::Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// Each object's UUIDs on each host, to notice one that was dropped and made again between checks.
    identities: HashMap<(String, String), HashSet<String>>,
    /// A table may have gone unfed for a time.
    suspects_gap: bool,
}

impl Guard {
    /// Makes the next write check first.
    pub(super) fn distrust(&self) {
        *lock(&self.trusted_since) = None;
    }
}

impl Writer {
    pub(super) async fn start(self: &Arc<Self>) -> Result<()> {
        let options = self.schema.options();
        if options.ddl == DdlMode::None {
            return Ok(());
        }
        let attempt = || async { self.reconcile(&mut *self.guard.memory.lock().await, Occasion::StartUp).await };
        self.judge(self.patiently(attempt).await?)?;
        tokio::spawn(watch(Arc::downgrade(self), options.check_interval));
        Ok(())
    }

    pub(super) async fn check(&self) -> Result<()> {
        let attempt = || async { self.reconcile(&mut *self.guard.memory.lock().await, Occasion::Recheck).await };
        self.judge(self.patiently(attempt).await?)
    }

    /// Fails unless the schema is fit for writes. Normally the timer has seen to that.
    pub(super) async fn ensure_schema(&self) -> Result<()> {
        let options = self.schema.options();
        let is_trusted =
            || lock(&self.guard.trusted_since).is_some_and(|since| since.elapsed() / 2 < options.check_interval);
        if options.ddl == DdlMode::None || is_trusted() {
            return Ok(());
        }
        let Ok(mut memory) = timeout(options.request_timeout, self.guard.memory.lock()).await else {
            return Err(Error::new(ErrorKind::Unavailable, "a check of the schema, or a catch-up, is still under way"));
        };
        if is_trusted() {
            return Ok(());
        }
        let drift = self.reconcile(&mut memory, Occasion::Recheck).await?;
        if drift.harms(Harm::Writes) { Err(drift.into()) } else { Ok(()) }
    }

    pub(super) async fn drift(&self) -> Result<Drift> {
        Ok(Drift::between(&self.schema, &self.patiently(|| self.catalog()).await?))
    }

    pub(super) async fn plan(&self) -> Result<Plan> {
        let attempt = || async {
            match self.connection.query(&Catalog::query_with_parts(&self.schema)).await {
                Err(error) if error.code() == Some(ACCESS_DENIED) => self.catalog().await,
                rows => rows?.parse(),
            }
        };
        Ok(Plan::new(&self.schema, &self.patiently(attempt).await?))
    }

    pub(super) async fn needs_catch_up(&self) -> Result<bool> {
        self.patiently(|| self.find_gap()).await
    }

    pub(super) async fn catch_up(&self) -> Result<()> {
        self.patiently(|| self.fill_gap()).await
    }

    async fn patiently<T, F: Future<Output = Result<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        retry(self.schema.options().retry_for.min(CONNECT_LIMIT), &self.stats, attempt).await
    }

    /// `Auto` bears with settings that it may not change, as old and new writers disagree on them.
    fn judge(&self, drift: Drift) -> Result<()> {
        let least = if self.schema.options().ddl == DdlMode::Auto { Harm::Queries } else { Harm::None };
        if drift.harms(least) { Err(drift.into()) } else { Ok(()) }
    }

    /// Mends what the mode allows, and gives the drift that is left.
    async fn reconcile(&self, memory: &mut Memory, occasion: Occasion) -> Result<Drift> {
        let span = tracing::info_span!("clickhouse_sink.check", table = self.schema.target(), ?occasion);
        let check = async {
            let had_suspicion = memory.suspects_gap;
            self.connection.forget_settings();
            let (drift, has_caught_up) = self.settle(memory, occasion).await?;
            if !drift.is_empty() {
                tracing::warn!(%drift, "the schema has drifted");
            }
            if drift.harms(Harm::Writes) {
                return Ok(drift);
            }
            // After a catch-up of our own, the suspicion stays until the next check, for the sake of
            // inserts that were under way.
            if memory.suspects_gap && (had_suspicion || !has_caught_up) {
                self.resolve_gap().await?;
                memory.suspects_gap = has_caught_up;
            }
            *lock(&self.guard.trusted_since) = Some(Instant::now());
            Ok(drift)
        };
        check.instrument(span).await
    }

    /// Looks and mends until nothing changes. Also says whether that took a catch-up.
    async fn settle(&self, memory: &mut Memory, occasion: Occasion) -> Result<(Drift, bool)> {
        let is_auto = self.schema.options().ddl == DdlMode::Auto;
        let mut has_caught_up = false;
        let mut drift = Drift::default();
        for _ in 0..ROUNDS {
            let catalog = match self.catalog().await {
                Err(error) if is_race(&error) => self.catalog().await?,
                catalog => catalog?,
            };
            let survey = Survey::of(&self.schema, &catalog, occasion);
            let is_behind = survey.mends.iter().any(is_catch_up);
            memory.suspects_gap |= self.was_replaced(memory, &catalog) | is_behind;
            if survey.drift.harms(Harm::Writes) {
                self.guard.distrust();
            }

            let mut mends: Vec<_> =
                survey.mends.iter().filter(|mend| is_auto && mend.risk == Risk::Automatic).collect();
            // The view waits for another look, which shows that the new tables are indeed ours.
            if mends.iter().any(|mend| mend.phase == Phase::Create) {
                mends.retain(|mend| mend.phase != Phase::View);
            }
            // A difference counts once it is seen twice, as another writer's DDL can be seen half done.
            let is_repeat = survey.drift == drift && !mends.iter().any(|mend| mend.phase == Phase::View);
            drift = survey.drift.clone();
            if drift.is_empty() || is_repeat {
                break;
            }
            has_caught_up |= mends.iter().copied().any(is_catch_up);
            match self.apply(&mends).await {
                Err(error) if is_race(&error) => tracing::debug!(%error, "lost a race with another writer"),
                outcome => outcome?,
            }
        }
        Ok((drift, has_caught_up))
    }

    async fn apply(&self, mends: &[&Mend]) -> Result<()> {
        for mend in mends {
            tracing::info!(reason = mend.reason, "mending the schema");
            for sql in &mend.statements {
                if is_catch_up(mend) {
                    self.connection.scan(sql).await?
                } else {
                    self.connection.query(sql).await?
                };
            }
        }
        Ok(())
    }

    pub(super) async fn catalog(&self) -> Result<Catalog> {
        self.connection.query(&Catalog::query(&self.schema)).await?.parse()
    }

    fn was_replaced(&self, memory: &mut Memory, catalog: &Catalog) -> bool {
        let before = memory.identities.clone();
        let mut was_replaced = false;
        for server in catalog.cluster.iter().chain([&catalog.connected]) {
            for name in self.schema.feeds().into_iter().flat_map(|feed| [feed.name, feed.to]) {
                if let Some(object) = server.objects.get(&name) {
                    let key = (server.host.clone(), name);
                    was_replaced |= before.get(&key).is_some_and(|uuids| !uuids.contains(&object.uuid));
                    memory.identities.entry(key).or_default().insert(object.uuid.clone());
                }
            }
        }
        was_replaced
    }

    async fn resolve_gap(&self) -> Result<()> {
        if self.schema.options().ddl == DdlMode::Auto {
            return self.fill_gap().await;
        }
        if self.find_gap().await? {
            tracing::warn!("the state or events table lacks commits that the history has: call `Sink::catch_up`");
        }
        Ok(())
    }

    async fn find_gap(&self) -> Result<bool> {
        let mut found = false;
        for feed in self.schema.feeds() {
            let sql = catch_up::missing(&self.schema, feed.fills, Scope::All) + " LIMIT 1";
            found = found || !self.connection.scan(&sql).await?.is_empty();
        }
        self.stats.update(|stats| stats.needs_catch_up = found);
        Ok(found)
    }

    async fn fill_gap(&self) -> Result<()> {
        for feed in self.schema.feeds() {
            self.connection.scan(&catch_up::statement(&self.schema, feed.fills, Scope::All)).await?;
        }
        self.stats.update(|stats| stats.needs_catch_up = false);
        Ok(())
    }
}

impl Drift {
    fn harms(&self, least: Harm) -> bool {
        self.differences.iter().any(|difference| difference.harm >= least)
    }
}

fn is_catch_up(mend: &Mend) -> bool {
    matches!(mend.phase, Phase::CatchUpBefore | Phase::CatchUpAfter)
}

fn is_race(error: &Error) -> bool {
    error.code().is_some_and(|code| RACE.contains(&code))
}

/// Checks at the interval until the sink is gone. Idle writers must check too, or a view that an older
/// writer won in a race would stay.
async fn watch(writer: Weak<Writer>, interval: Duration) {
    loop {
        // With jitter, so that writers that started together do not race at every check.
        sleep(interval.saturating_sub((interval / 5).mul_f64(fastrand::f64()))).await;
        let Some(writer) = writer.upgrade() else { return };
        if let Err(error) = writer.reconcile(&mut *writer.guard.memory.lock().await, Occasion::Recheck).await {
            tracing::warn!(%error, "the schema could not be checked");
            writer.guard.distrust();
        }
    }
}
