//! Checks and fixes the live schema: at start-up, at an interval, and after the server has refused an insert.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::connection::Connection;
use super::failure::RACE;
use super::lock::lock;
use crate::drift::catalog::Catalog;
use crate::drift::catch_up::{self, Scope};
use crate::drift::detect::detect;
use crate::drift::difference::{Drift, Severity};
use crate::drift::fix::{Fix, Phase, Risk};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::view::lineage::Occasion;

/// How often one check reads the catalog and applies fixes. It needs more than three only when writers race.
const ROUNDS: usize = 10;

pub(super) struct SchemaMonitor {
    connection: Arc<Connection>,
    /// When the last schema check passed. `None` makes the next write check again.
    passed_at: Mutex<Option<Instant>>,
    /// Locked for the length of a check.
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each object's UUIDs on each host, to notice one that was dropped and created again between checks.
    uuids: HashMap<(String, String), HashSet<String>>,
    /// A materialized view or its table may have been missing for a time.
    suspects_gap: bool,
}

impl SchemaMonitor {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, passed_at: Mutex::default(), state: tokio::sync::Mutex::default() }
    }

    /// Makes the next write check first.
    pub(super) fn invalidate(&self) {
        *lock(&self.passed_at) = None;
    }

    pub(super) async fn start(self: &Arc<Self>) -> Result<()> {
        let options = self.connection.schema.options();
        if options.ddl == DdlMode::None {
            return Ok(());
        }
        let attempt = || async { self.reconcile(&mut *self.state.lock().await, Occasion::StartUp).await };
        self.fail_on_drift(self.connection.with_short_retries(attempt).await?)?;
        tokio::spawn(watch(Arc::downgrade(self), options.check_interval));
        Ok(())
    }

    pub(super) async fn check(&self) -> Result<()> {
        let attempt = || async { self.reconcile(&mut *self.state.lock().await, Occasion::Recheck).await };
        self.fail_on_drift(self.connection.with_short_retries(attempt).await?)
    }

    /// Fails if the schema would lose writes. It checks only if the periodic check has not passed lately.
    pub(super) async fn ensure_writable(&self) -> Result<()> {
        let options = self.connection.schema.options();
        let passed_lately = || lock(&self.passed_at).is_some_and(|since| since.elapsed() / 2 < options.check_interval);
        if options.ddl == DdlMode::None || passed_lately() {
            return Ok(());
        }
        let Ok(mut state) = timeout(options.request_timeout, self.state.lock()).await else {
            return Err(Error::new(ErrorKind::Unavailable, "a check of the schema, or a catch-up, is still under way"));
        };
        if passed_lately() {
            return Ok(());
        }
        let drift = self.reconcile(&mut state, Occasion::Recheck).await?;
        if drift.reaches(Severity::BreaksWrites) { Err(drift.into()) } else { Ok(()) }
    }

    pub(super) async fn needs_catch_up(&self) -> Result<bool> {
        self.connection.with_short_retries(|| self.find_gap()).await
    }

    pub(super) async fn catch_up(&self) -> Result<()> {
        self.connection.with_short_retries(|| self.fill_gap()).await
    }

    /// `Auto` tolerates settings that it may not change, as old and new writers disagree on them.
    fn fail_on_drift(&self, drift: Drift) -> Result<()> {
        let least = if self.connection.schema.options().ddl == DdlMode::Auto {
            Severity::BreaksQueries
        } else {
            Severity::Harmless
        };
        if drift.reaches(least) { Err(drift.into()) } else { Ok(()) }
    }

    /// Applies the fixes that the mode allows, and returns the drift that is left.
    async fn reconcile(&self, state: &mut State, occasion: Occasion) -> Result<Drift> {
        let span = tracing::info_span!("clickhouse_sink.check", table = self.connection.schema.target(), ?occasion);
        let check = async {
            let had_suspicion = state.suspects_gap;
            self.connection.forget_settings();
            let (drift, has_caught_up) = self.fix_until_stable(state, occasion).await?;
            if !drift.is_empty() {
                tracing::warn!(%drift, "the schema has drifted");
            }
            if drift.reaches(Severity::BreaksWrites) {
                return Ok(drift);
            }
            // After a catch-up of our own, the next check looks for a gap once more, because inserts
            // that were running during the catch-up may have missed the materialized view.
            if state.suspects_gap && (had_suspicion || !has_caught_up) {
                self.resolve_gap().await?;
                state.suspects_gap = has_caught_up;
            }
            *lock(&self.passed_at) = Some(Instant::now());
            Ok(drift)
        };
        check.instrument(span).await
    }

    /// Reads the catalog and applies fixes until nothing changes. Also returns whether it ran a catch-up.
    async fn fix_until_stable(&self, state: &mut State, occasion: Occasion) -> Result<(Drift, bool)> {
        let is_auto = self.connection.schema.options().ddl == DdlMode::Auto;
        let mut has_caught_up = false;
        let mut drift = Drift::default();
        for _ in 0..ROUNDS {
            let catalog = match self.connection.catalog().await {
                Err(error) if is_race(&error) => self.connection.catalog().await?,
                catalog => catalog?,
            };
            let findings = detect(&self.connection.schema, &catalog, occasion);
            let is_behind = findings.fixes.iter().any(is_catch_up);
            state.suspects_gap |= self.was_replaced(state, &catalog) | is_behind;
            if findings.drift.reaches(Severity::BreaksWrites) {
                self.invalidate();
            }

            let mut fixes: Vec<_> =
                findings.fixes.iter().filter(|fix| is_auto && fix.risk == Risk::Automatic).collect();
            // The view waits for the next round, which shows that the new tables are indeed ours.
            if fixes.iter().any(|fix| fix.phase == Phase::Create) {
                fixes.retain(|fix| fix.phase != Phase::View);
            }
            // A difference counts once it is seen twice, as another writer's DDL can be seen half done.
            let is_repeat = findings.drift == drift && !fixes.iter().any(|fix| fix.phase == Phase::View);
            drift = findings.drift.clone();
            if drift.is_empty() || is_repeat {
                break;
            }
            has_caught_up |= fixes.iter().copied().any(is_catch_up);
            match self.apply(&fixes).await {
                Err(error) if is_race(&error) => tracing::debug!(%error, "lost a race with another writer"),
                outcome => outcome?,
            }
        }
        Ok((drift, has_caught_up))
    }

    async fn apply(&self, fixes: &[&Fix]) -> Result<()> {
        for fix in fixes {
            tracing::info!(reason = fix.reason, "mending the schema");
            for sql in &fix.statements {
                if is_catch_up(fix) {
                    self.connection.scan(sql).await?
                } else {
                    self.connection.query(sql).await?
                };
            }
        }
        Ok(())
    }

    fn was_replaced(&self, state: &mut State, catalog: &Catalog) -> bool {
        let before = state.uuids.clone();
        let mut was_replaced = false;
        for server in catalog.servers() {
            for name in self.connection.schema.materialized_views().into_iter().flat_map(|view| [view.name, view.to]) {
                if let Some(object) = server.objects.get(&name) {
                    let key = (server.host.clone(), name);
                    was_replaced |= before.get(&key).is_some_and(|uuids| !uuids.contains(&object.uuid));
                    state.uuids.entry(key).or_default().insert(object.uuid.clone());
                }
            }
        }
        was_replaced
    }

    async fn resolve_gap(&self) -> Result<()> {
        if self.connection.schema.options().ddl == DdlMode::Auto {
            return self.fill_gap().await;
        }
        if self.find_gap().await? {
            tracing::warn!("the state or events table lacks commits that the history has: call `Sink::catch_up`");
        }
        Ok(())
    }

    async fn find_gap(&self) -> Result<bool> {
        let mut found = false;
        for view in self.connection.schema.materialized_views() {
            let sql = catch_up::missing(&self.connection.schema, view.fills, Scope::All) + " LIMIT 1";
            found = found || !self.connection.scan(&sql).await?.is_empty();
        }
        self.connection.stats.update(|stats| stats.needs_catch_up = found);
        Ok(found)
    }

    async fn fill_gap(&self) -> Result<()> {
        for view in self.connection.schema.materialized_views() {
            self.connection.scan(&catch_up::statement(&self.connection.schema, view.fills, Scope::All)).await?;
        }
        self.connection.stats.update(|stats| stats.needs_catch_up = false);
        Ok(())
    }
}

fn is_catch_up(fix: &Fix) -> bool {
    matches!(fix.phase, Phase::CatchUpBefore | Phase::CatchUpAfter)
}

fn is_race(error: &Error) -> bool {
    error.code().is_some_and(|code| RACE.contains(&code))
}

/// Checks at the interval until the sink is gone. Idle writers must check too, or a view that an older
/// writer won in a race would stay.
async fn watch(monitor: Weak<SchemaMonitor>, interval: Duration) {
    loop {
        // With jitter, so that writers that started together do not race at every check.
        sleep(interval.saturating_sub((interval / 5).mul_f64(fastrand::f64()))).await;
        let Some(monitor) = monitor.upgrade() else { return };
        if let Err(error) = monitor.reconcile(&mut *monitor.state.lock().await, Occasion::Recheck).await {
            tracing::warn!(%error, "the schema could not be checked");
            monitor.invalidate();
        }
    }
}
