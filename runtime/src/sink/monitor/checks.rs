//! When the schema is checked, and who waits for a check and for its catch-up.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;

use super::fixing::{Next, Rounds, apply, warn_of_outdated_views};
use super::gaps::Gaps;
use super::shards::moved_aggregates;
use super::signature::{SoundSchema, signature};
use crate::drift::detect::detect;
use crate::drift::difference::{Drift, Severity};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::options::DdlMode;
use crate::sink::fill::catch_up::{Action, CatchUp};
use crate::sink::server::connection::Connection;
use crate::sink::server::failure::{RACE, has_code};
use crate::sink::server::retry::Backoff;
use crate::sink::timers::{LastPass, sleep_with_jitter};
use crate::view::lineage::Occasion;

/// A check that has not settled after this many rounds pauses, so that any racing writers can finish.
const ROUNDS_BETWEEN_PAUSES: usize = 3;
/// How often one check may read the catalog and apply fixes. The seven pauses add up to at least three seconds.
const ROUNDS: usize = 8 * ROUNDS_BETWEEN_PAUSES;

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
    gaps: Gaps,
    sound: SoundSchema,
    /// The views that this writer does not have, and that were there at its start. A view that appears later is a newer
    /// release's, and dropping it at each check would take it from that release.
    leftover_views: BTreeSet<String>,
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
        if state.sound.vouches_for(signature) && !state.gaps.is_catch_up_due() && self.last_pass.is_valid() {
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
            let mut drift = self.fix_until_stable(state, occasion).await?;
            drift.differences.extend(moved_aggregates(&self.connection, &drift).await?);
            if !drift.is_empty() {
                tracing::warn!(%drift, "the schema has drifted");
            }
            if drift.reaches(Severity::BreaksWrites) {
                self.invalidate();
            } else {
                if state.gaps.take_catch_up() {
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
        let (schema, mut rounds, mut backoff) = (self.connection.expected(), Rounds::default(), Backoff::new());
        for round in 0..ROUNDS {
            if round > 0 && round % ROUNDS_BETWEEN_PAUSES == 0 {
                sleep(backoff.next_pause()).await;
            }
            let mut catalog = match self.connection.catalog().await {
                Err(error) if has_code(&error, RACE) => self.connection.catalog().await?,
                catalog => catalog?,
            };
            for server in [&mut catalog.connected].into_iter().chain(&mut catalog.cluster) {
                match occasion {
                    Occasion::StartUp => state.leftover_views.extend(server.other_views.keys().cloned()),
                    Occasion::Recheck => server.other_views.retain(|name, _| state.leftover_views.contains(name)),
                }
            }
            let findings = detect(schema, &catalog, occasion);
            state.gaps.note(schema, &catalog, &findings.fixes);
            if catalog.servers().any(|server| server.objects.contains_key(&schema.catch_up_marker())) {
                self.catch_up.note_marker();
            }
            if findings.drift.reaches(Severity::BreaksWrites) {
                self.invalidate();
            }
            if self.mode() == DdlMode::Validate && occasion == Occasion::StartUp {
                warn_of_outdated_views(&findings);
            }
            match rounds.next(findings, self.mode()) {
                Next::Apply(fixes) => apply(&self.connection, &catalog, &fixes).await?,
                Next::Stop => break,
            }
        }
        Ok(rounds.drift)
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
