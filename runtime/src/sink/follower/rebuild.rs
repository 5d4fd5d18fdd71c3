//! The phases of a rebuild, which loads the store into staging tables and swaps their partitions into the live tables.

use std::mem::{replace, take};
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::audits::replica_lags;
use super::interruption::Interruption;
use super::options::FollowOptions;
use super::removal::refuse_removal;
use super::swap;
use super::tracker::Tracker;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::amend::staging;
use crate::sink::checkpoint::row::{Checkpoint, Contents, LAST_INSERT_SENT, Phase};
use crate::sink::checkpoint::samples::Samples;
use crate::sink::checkpoint::table::wait_for_replicas;
use crate::sink::checkpoint::version::Change;
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::monitor::checks::SchemaMonitor;
use crate::sink::monitor::live_views::end_holes;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::{BAD_ARGUMENTS, INCOMPATIBLE_COLUMNS, has_code};
use crate::sink::write::delivery::Delivery;

/// While a rebuild waits for a replica, it looks this often whether the replica's missing rows still exist.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// A part that only a stopped or emptied replica had may show in no sample, as when later states supersede its states.
/// The other replicas would wait for that part for ever. So while no replica is seen to lag, a rebuild waits for only
/// this long before it starts again.
const LEAST_WAIT: Duration = Duration::from_secs(20);
/// Each commit adds this to the wait, which is several times what loading the commit again takes.
const WAIT_PER_COMMIT: Duration = Duration::from_micros(50);

pub(super) struct Rebuild<'a> {
    live: &'a Connection,
    monitor: &'a SchemaMonitor,
    options: &'a FollowOptions,
    /// Whether staging tables may be left from an earlier run.
    may_have_leftovers: bool,
    /// Whether the server has refused a swap. New staging tables mend that once, or not at all.
    was_refused: bool,
}

impl<'a> Rebuild<'a> {
    pub(super) fn new(live: &'a Delivery, options: &'a FollowOptions) -> Self {
        Self { live: &live.connection, monitor: &live.monitor, options, may_have_leftovers: true, was_refused: false }
    }

    fn tables_of(&self, run: &str) -> Result<Connection> {
        staging::of_run(self.live, &self.options.name, run)
    }

    /// The staging tables of the follower's run, unless one of them is gone or does not replicate.
    pub(super) async fn staging(&self, tracker: &Tracker<'_>) -> Result<Option<Connection>> {
        let staging = self.tables_of(&tracker.checkpoint().run)?;
        if !staging::is_complete(&staging).await? {
            return Ok(None);
        }
        tracker.reporter.note_rebuild(count_commits(&staging).await?, count_commits(self.live).await?);
        Ok(Some(staging))
    }

    /// Starts a new run, in new staging tables.
    pub(super) async fn start(&mut self, tracker: &mut Tracker<'_>) -> Result<(), Interruption> {
        self.may_have_leftovers = true;
        let phase = if self.is_needed().await? { Phase::Rebuilding } else { Phase::Following };
        let mut start = Contents::start(self.options.generation, phase);
        start.before_rebuild = match tracker.checkpoint() {
            _ if phase == Phase::Following => None,
            Checkpoint { phase: Phase::Following, generation, position, .. } => Some((*generation, position.clone())),
            _ => tracker.own.before_rebuild.clone(),
        };
        let new_tables = self.tables_of(&start.checkpoint.run)?;
        // These are listed before the new run is saved, so that none of them can belong to a later rebuild.
        let mut abandoned = staging::existing(self.live, Some(&self.options.name)).await?;
        if phase == Phase::Rebuilding {
            staging::create(self.live, &new_tables).await?;
        } else {
            end_holes(self.live, self.monitor).await?;
        }
        let saved = tracker.start_over(start).await;
        if saved.is_err() {
            // The save may have applied all the same, and another instance may have gone on with the run.
            abandoned = self.unused(tracker, vec![new_tables]).await?;
        }
        for staging in abandoned {
            staging::drop_all(&staging).await?;
        }
        saved
    }

    /// Whether the live tables have any row. If they have none, a plain load does what a rebuild would.
    async fn is_needed(&self) -> Result<bool, Interruption> {
        let schema = &self.live.schema;
        for &kind in schema.table_kinds() {
            let table = schema.qualified(schema.table_name(kind));
            if !self.live.has_rows(Extent::SomeRows, &format!("SELECT 1 FROM {table} LIMIT 1")).await? {
                continue;
            }
            if !schema.options().topology.ddl_reaches_all_shards() {
                let message = "a rebuild creates tables on every shard: add `on_cluster` to the topology, \
                               or truncate the tables on each server before you raise `generation`";
                return Err(Interruption::Refused(Error::new(ErrorKind::Options, message)));
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Gives up a newer generation's rebuild, and goes on where the live tables are.
    pub(super) async fn abandon(&mut self, tracker: &mut Tracker<'_>) -> Result<(), Interruption> {
        tracing::warn!("no follower of the newer generation is running: giving up its rebuild");
        let mut start = Contents::start(self.options.generation, Phase::Following);
        start.checkpoint.position = tracker.own.before_rebuild.clone().and_then(|(_, position)| position);
        if start.checkpoint.position.is_some() {
            start.samples = Samples::unsampled();
        }
        self.may_have_leftovers = true;
        // The rebuild's row does not say which streams are parked in the live tables.
        tracker.duty.iter_mut().for_each(|duty| duty.needs_round = true);
        tracker.start_over(start).await
    }

    pub(super) async fn finish_loading(&self, tracker: &mut Tracker<'_>) -> Result<(), Interruption> {
        tracker.sync().await?;
        if !self.options.allow_removal {
            let staging = self.tables_of(&tracker.checkpoint().run)?;
            await_replicas(tracker, &staging).await?;
            refuse_removal(self.live, &staging).await?;
        }
        // After these waits, an instance of the old generation has seen the new generation and sent its last insert.
        wait_for_replicas(self.live).await?;
        sleep(LAST_INSERT_SENT).await;
        wait_for_running_inserts(self.live).await?;
        tracker.save_phase(Phase::Swapping).await
    }

    /// Swaps the partitions. The staging tables stay until the live tables are shown to have their rows.
    pub(super) async fn swap(&mut self, tracker: &mut Tracker<'_>) -> Result<(), Interruption> {
        let (live, staging) = (self.live, self.tables_of(&tracker.checkpoint().run)?);
        if !staging::is_marked_as_swapped(&staging).await? {
            if !staging::is_complete(&staging).await? || !staging::is_like_live(live, &staging).await? {
                tracing::warn!("the staging tables are incomplete, or the live tables were altered: rebuilding again");
                return self.start(tracker).await;
            }
            await_replicas(tracker, &staging).await?;
            match swap::replace_partitions(live, &staging).await {
                Err(error)
                    if has_code(&error, &[BAD_ARGUMENTS, INCOMPATIBLE_COLUMNS])
                        && !replace(&mut self.was_refused, true) =>
                {
                    tracing::warn!(%error, "the server has refused the swap: rebuilding again");
                    return self.start(tracker).await;
                }
                outcome => outcome?,
            }
            // A replica that has just started may have taken part in the swap before it had the staging tables' rows.
            await_replicas(tracker, &staging).await?;
            swap::confirm(live, &staging).await?;
            tracker.checkpoints.restart_others().await?;
            staging::mark_as_swapped(&staging).await?;
        }
        // The drop waits for a swap that another instance is still running, which would undo later commits.
        staging::drop_tables(&staging).await?;
        end_holes(live, self.monitor).await?;
        (self.may_have_leftovers, self.was_refused) = (true, false);
        tracker.save_phase(Phase::Following).await
    }

    /// Drops what earlier runs have left, such as a table whose `CREATE` timed out. A failure does not stop the
    /// follower, as the next start tries again.
    pub(super) async fn drop_leftovers(&mut self, tracker: &Tracker<'_>) {
        if !take(&mut self.may_have_leftovers) {
            return;
        }
        let drop_all = async {
            let existing = staging::existing(self.live, Some(&self.options.name)).await?;
            for staging in self.unused(tracker, existing).await? {
                staging::drop_all(&staging).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = drop_all.await {
            tracing::warn!(%error, "the staging tables of an earlier rebuild could not be dropped");
            self.may_have_leftovers = error.is_transient();
        }
    }

    /// The sets of staging tables that the saved run does not use.
    async fn unused(&self, tracker: &Tracker<'_>, mut sets: Vec<Connection>) -> Result<Vec<Connection>> {
        if sets.is_empty() {
            return Ok(sets);
        }
        let saved = tracker.checkpoints.load().await?.map(|row| row.contents.checkpoint);
        if let Some(saved) = saved.filter(|saved| saved.phase != Phase::Following) {
            let in_use = self.tables_of(&saved.run)?;
            sets.retain(|staging| staging.schema.target() != in_use.schema.target());
        }
        Ok(sets)
    }
}

/// The rows in the table that takes the inserts. A replayed commit counts twice until a merge.
async fn count_commits(tables: &Connection) -> Result<u64> {
    let sql = format!("SELECT count() FROM {}", tables.schema.qualified(tables.schema.target()));
    Ok(tables.query::<[u64; 1]>(Extent::SomeRows, &sql).await?.as_flattened().iter().sum())
}

/// Returns once the staging tables have all their rows, on every running replica.
async fn await_replicas(tracker: &mut Tracker<'_>, staging: &Connection) -> Result<(), Interruption> {
    let (mut fetched, mut lagged_at) = (pin!(swap::prepare(staging)), Instant::now());
    loop {
        if let Ok(outcome) = timeout(LOOK_AGAIN, &mut fetched).await {
            outcome?;
            return if tracker.audit(staging).await? { Ok(()) } else { Err(replica_lags().into()) };
        }
        if !tracker.audit(staging).await? {
            lagged_at = Instant::now();
        } else if lagged_at.elapsed() > LEAST_WAIT + WAIT_PER_COMMIT.mul_f64(count_commits(staging).await? as f64) {
            let message = "the replicas do not finish fetching a rebuild's tables, so the rebuild starts again: see \
                           `system.replication_queue` and `system.mutations` on each replica";
            tracker.note_retry(&Error::new(ErrorKind::Unavailable, message));
            let mut contents = tracker.own.clone();
            contents.checkpoint.phase = Phase::RebuildDue;
            tracker.save(contents, Change::Rewind).await?;
            return Err(Interruption::RowChanged);
        }
        tracker.sync().await?;
    }
}
