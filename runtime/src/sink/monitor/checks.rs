//! When the schema is checked, and how a check mends it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::refusals::{refuse_plain_database, refuse_unreadable_views, with_advice};
use super::signature::{SoundSchema, signature};
use crate::drift::catalog::Catalog;
use crate::drift::detect::detect;
use crate::drift::difference::{Drift, Severity};
use crate::drift::fix::{Fix, Phase, Risk};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::sink::fill::catch_up::{Action, CatchUp};
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::{ACCESS_DENIED, RACE, has_code};
use crate::sink::timers::{LastPass, sleep_with_jitter};
use crate::view::lineage::Occasion;

/// How often one check may read the catalog and apply fixes. It needs more than three rounds only when writers race.
const ROUNDS: usize = 10;

/// How long a start or a write waits for a catch-up that it has started, so that a short one is done by its end.
const CATCH_UP_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct SchemaMonitor {
    connection: Arc<Connection>,
    pub(crate) catch_up: Arc<CatchUp>,
    /// Writes rely on this while it is valid, and otherwise check the schema first.
    last_pass: LastPass,
    /// Locked for the length of a check, but not for the catch-up that the check asks for.
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each object's UUIDs on each host, to notice an object that was dropped and created again between checks.
    uuids: HashMap<(String, String), HashSet<String>>,
    /// How many more checks will ask for a catch-up when they pass.
    catch_ups_due: u8,
    sound: SoundSchema,
}

impl SchemaMonitor {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        let catch_up = Arc::new(CatchUp::new(Arc::clone(&connection)));
        let last_pass = LastPass::valid_for(connection.schema.options().check_interval.saturating_mul(2));
        Self { connection, catch_up, last_pass, state: tokio::sync::Mutex::default() }
    }

    /// Makes the next write check the schema first.
    pub(crate) fn invalidate(&self) {
        self.last_pass.expire();
    }

    pub(crate) async fn start(self: &Arc<Self>) -> Result<()> {
        if self.mode() != DdlMode::None {
            fail_on_drift(self.reconcile_with_retries(Occasion::StartUp).await?, self.least_fatal_severity())?;
            self.await_catch_up_briefly().await?;
            tokio::spawn(watch(Arc::downgrade(self), self.connection.schema.options().check_interval));
        }
        Ok(())
    }

    /// Checks now, and waits for any catch-up that is due.
    pub(crate) async fn check(&self) -> Result<()> {
        let drift = self.reconcile_with_retries(Occasion::Recheck).await?;
        if !drift.reaches(Severity::BreaksWrites) {
            self.catch_up.resume().await?;
        }
        fail_on_drift(drift, self.least_fatal_severity())
    }

    /// Checks now, and leaves any catch-up to the background.
    pub(crate) async fn check_without_waiting(&self) -> Result<()> {
        fail_on_drift(self.reconcile_with_retries(Occasion::Recheck).await?, self.least_fatal_severity())?;
        drop(self.spawn_catch_up());
        Ok(())
    }

    async fn reconcile_with_retries(&self, occasion: Occasion) -> Result<Drift> {
        let attempt = || async { self.reconcile(&mut *self.state.lock().await, occasion).await };
        self.connection.with_short_retries(attempt).await
    }

    /// `Auto` tolerates settings that it may not change, as old and new writers disagree on them.
    fn least_fatal_severity(&self) -> Severity {
        if self.mode() == DdlMode::Auto { Severity::BreaksQueries } else { Severity::Harmless }
    }

    /// Fails if the schema would lose writes. It checks only if the periodic check has not passed lately.
    pub(crate) async fn ensure_writable(&self) -> Result<()> {
        let options = self.connection.schema.options();
        if options.ddl == DdlMode::None || self.last_pass.is_valid() {
            return Ok(());
        }
        let Ok(mut state) = timeout(options.request_timeout, self.state.lock()).await else {
            return Err(Error::new(ErrorKind::Unavailable, "another check of the schema is still under way"));
        };
        if self.last_pass.is_valid() {
            return Ok(());
        }
        fail_on_drift(self.reconcile(&mut state, Occasion::Recheck).await?, Severity::BreaksWrites)?;
        drop(state);
        self.resume_catch_up().await;
        Ok(())
    }

    /// Starts any catch-up that is due, and waits for it briefly. Its failure is no failure of the caller's write.
    pub(crate) async fn resume_catch_up(&self) {
        let _ = self.await_catch_up_briefly().await;
    }

    /// Fails if the catch-up fails within the wait.
    async fn await_catch_up_briefly(&self) -> Result<()> {
        let Some(task) = self.spawn_catch_up() else { return Ok(()) };
        let ended = timeout(CATCH_UP_WAIT.min(self.connection.timeout()), task).await;
        ended.ok().and_then(Result::ok).unwrap_or(Ok(()))
    }

    fn spawn_catch_up(&self) -> Option<JoinHandle<Result<()>>> {
        let catch_up = Arc::clone(&self.catch_up);
        let warn = |error: &Error| tracing::warn!(%error, "a catch-up failed, and goes on at the next check");
        self.catch_up.is_due().then(|| tokio::spawn(async move { catch_up.resume().await.inspect_err(warn) }))
    }

    fn mode(&self) -> DdlMode {
        self.connection.schema.options().ddl
    }

    /// The periodic check, which leaves the catalog unread while no object has changed.
    async fn check_if_changed(&self) -> Result<Drift> {
        let state = &mut *self.state.lock().await;
        let signature = signature(&self.connection).await?;
        if state.sound.vouches_for(signature) && state.catch_ups_due == 0 && self.last_pass.is_valid() {
            self.last_pass.record(Instant::now());
            return Ok(Drift::default());
        }
        state.sound = SoundSchema::default();
        let drift = self.reconcile(state, Occasion::Recheck).await?;
        state.sound = SoundSchema::new(signature.filter(|_| drift.is_empty()));
        Ok(drift)
    }

    /// Applies the fixes that the mode allows, and returns the drift that is left.
    async fn reconcile(&self, state: &mut State, occasion: Occasion) -> Result<Drift> {
        let span = tracing::info_span!("clickhouse_sink.check", table = self.connection.schema.target(), ?occasion);
        let check = async {
            self.connection.refresh().await?;
            let drift = self.fix_until_stable(state, occasion).await?;
            if !drift.is_empty() {
                tracing::warn!(%drift, "the schema has drifted");
            }
            if !drift.reaches(Severity::BreaksWrites) {
                if state.catch_ups_due > 0 {
                    state.catch_ups_due -= 1;
                    self.catch_up.request(Action::Fill);
                }
                self.last_pass.record(Instant::now());
            }
            Ok(drift)
        };
        check.instrument(span).await
    }

    /// Reads the catalog and applies fixes until nothing changes.
    async fn fix_until_stable(&self, state: &mut State, occasion: Occasion) -> Result<Drift> {
        let (mut drift, mut applied) = (Drift::default(), Vec::new());
        for _ in 0..ROUNDS {
            let catalog = match self.connection.catalog().await {
                Err(error) if has_code(&error, RACE) => self.connection.catalog().await?,
                catalog => catalog?,
            };
            let findings = detect(self.connection.expected(), &catalog, occasion);
            self.note_gaps(state, &catalog, &findings.fixes);
            if findings.drift.reaches(Severity::BreaksWrites) {
                self.invalidate();
            }

            let mut fixes = findings.fixes;
            if self.mode() == DdlMode::Validate && occasion == Occasion::StartUp && findings.drift.is_empty() {
                for fix in fixes.iter().filter(|fix| fix.phase == Phase::View && fix.risk.is_automatic()) {
                    tracing::warn!(
                        reason = fix.reason,
                        "a view is out of date: run the plan, which has its new statement"
                    );
                }
            }
            fixes.retain(|fix| self.mode() == DdlMode::Auto && fix.risk.is_automatic() && fix.phase < Phase::CatchUp);
            // A difference counts once it is seen twice, as another writer's DDL can be seen half done.
            let is_repeated = findings.drift == drift;
            drift = findings.drift;
            // The views wait for the next round, which shows that no other aggregate created the tables first.
            if !is_repeated && fixes.iter().any(|fix| fix.phase == Phase::Create) {
                fixes.retain(|fix| fix.phase != Phase::View);
            }
            // Only a view is worth a second attempt, as another writer may have replaced the view again.
            fixes.retain(|fix| fix.phase == Phase::View || !is_repeated || !applied.contains(&fix.statements));
            if fixes.is_empty() && (drift.is_empty() || is_repeated) {
                break;
            }
            applied.extend(fixes.iter().map(|fix| fix.statements.clone()));
            if !fixes.is_empty() {
                refuse_plain_database(&self.connection, &catalog).await?;
            }
            if fixes.iter().any(|fix| fix.phase == Phase::View) {
                refuse_unreadable_views(&self.connection).await?;
            }
            match self.apply(&fixes).await {
                Err(error) if has_code(&error, RACE) => tracing::debug!(%error, "lost a race with another writer"),
                outcome => outcome.map_err(|error| with_advice(&self.connection, error))?,
            }
        }
        Ok(drift)
    }

    async fn apply(&self, fixes: &[Fix]) -> Result<()> {
        for fix in fixes {
            if matches!(fix.risk, Risk::Automatic | Risk::AutomaticIfGranted) {
                tracing::info!(reason = fix.reason, "mending the schema");
            } else {
                tracing::warn!(reason = fix.reason, "mending the schema");
            }
            for sql in &fix.statements {
                match self.connection.execute(Extent::Schema, sql).await {
                    Err(error) if fix.risk == Risk::AutomaticIfGranted && error.code() == Some(ACCESS_DENIED) => {
                        tracing::warn!(%error, "the tables are slower until an operator runs the plan");
                    }
                    outcome => _ = outcome?,
                }
            }
        }
        Ok(())
    }

    /// Notes each sign that the state or events table was not being filled for a time.
    fn note_gaps(&self, state: &mut State, catalog: &Catalog, fixes: &[Fix]) {
        let schema = &self.connection.schema;
        let marker = schema.catch_up_marker();
        let before = state.uuids.clone();
        for server in catalog.servers() {
            let names = schema.materialized_views().into_iter().flat_map(|view| [view.name, view.to]);
            for name in names.chain([marker.clone()]) {
                let Some(object) = server.objects.get(&name) else { continue };
                let is_marker = name == marker;
                let key = (server.host.clone(), name);
                if before.get(&key).map_or(is_marker, |uuids| !uuids.contains(&object.uuid)) {
                    state.catch_ups_due = state.catch_ups_due.max(1);
                }
                if is_marker {
                    self.catch_up.note_marker();
                }
                state.uuids.entry(key).or_default().insert(object.uuid.clone());
            }
        }
        if fixes.iter().any(|fix| fix.phase == Phase::MarkCatchUp) {
            // The second catch-up is for inserts that began before the materialized view was back, and ended late.
            state.catch_ups_due = 2;
        }
    }
}

fn fail_on_drift(drift: Drift, least: Severity) -> Result<()> {
    if drift.reaches(least) { Err(drift.into()) } else { Ok(()) }
}

/// Checks at the interval until the sink is gone. An idle writer must check too: if an older writer replaced a view
/// in a race at start-up, only a check puts the newer view back.
async fn watch(monitor: Weak<SchemaMonitor>, interval: Duration) {
    loop {
        sleep_with_jitter(interval).await;
        let Some(monitor) = monitor.upgrade() else { return };
        match monitor.check_if_changed().await {
            Ok(drift) if drift.reaches(Severity::BreaksWrites) => {}
            Ok(_) => drop(monitor.spawn_catch_up()),
            Err(error) => {
                tracing::warn!(%error, "the schema could not be checked");
                monitor.invalidate();
            }
        }
    }
}
