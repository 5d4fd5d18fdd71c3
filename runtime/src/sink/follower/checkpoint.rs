//! A follower's row in the table `_followers`. It is a stored format.
//!
//! Every change is conditional: it applies only if the row is still as this instance last saw it. So no
//! instance saves a position over a database that was dropped or restored, or over another instance's rebuild.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::error::{Error, ErrorKind, Result};
use crate::schema::catch_up::COPY_SETTINGS;
use crate::schema::table::TableKind;
use crate::sink::random::random_u64;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::literal;

// When two changes race, the row with the higher `version` stays. A change that asks for more work to be done again
// adds more to the version, because losing that change would leave commits out, or leave stale commits in.
const POSITION_STEP: u64 = 1;
const PHASE_STEP: u64 = 1000;
/// For a restart, after another follower's rebuild has removed this follower's commits.
const RESTART_STEP: u64 = 2000;
const NEW_RUN_STEP: u64 = 3000;
const GENERATION_STEP: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// Commits go to the live tables.
    Following,
    /// A rebuild is yet to start.
    RebuildDue,
    /// Commits go to the staging tables.
    Rebuilding,
    /// The staging tables are complete, and their rows are replacing the live tables' rows.
    Swapping,
}

const PHASES: [(Phase, &str); 4] = [
    (Phase::Following, "following"),
    (Phase::RebuildDue, "rebuild due"),
    (Phase::Rebuilding, "rebuilding"),
    (Phase::Swapping, "swapping"),
];

/// What instances of a follower must agree on.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Checkpoint {
    pub(super) generation: u32,
    /// Tells one pass through the store from another, and names a rebuild's tables.
    pub(super) run: String,
    pub(super) phase: Phase,
    pub(super) position: Option<String>,
}

/// What the row tells analysts.
#[derive(Clone, Default)]
pub(super) struct Freshness {
    pub(super) newest_commit_time: Option<SystemTime>,
    pub(super) caught_up_at: Option<SystemTime>,
    pub(super) last_error: String,
}

impl Phase {
    fn sql(self) -> String {
        literal(PHASES.iter().find(|(phase, _)| *phase == self).map_or("", |(_, name)| name))
    }
}

fn new_run() -> String {
    format!("{:08x}", random_u64() as u32)
}

impl Checkpoint {
    /// A new pass from the start of the store.
    pub(super) fn start(generation: u32, phase: Phase) -> Self {
        Self { generation, run: new_run(), phase, position: None }
    }

    fn position_sql(&self) -> String {
        self.position.as_deref().map_or_else(|| "NULL".to_owned(), literal)
    }
}

pub(super) struct Checkpoints<'a> {
    pub(super) connection: &'a Connection,
    pub(super) name: &'a str,
}

impl Checkpoints<'_> {
    pub(super) async fn load(&self) -> Result<Option<(Checkpoint, Freshness)>> {
        let sql = format!(
            "SELECT generation, run, phase, position, toUnixTimestamp64Milli(newest_commit_time), \
             toUnixTimestamp64Milli(caught_up_at) FROM {} FINAL WHERE name = {}",
            self.table(),
            literal(self.name)
        );
        let row: Option<(_, _, String, _, _, _)> = self.connection.query(Extent::SomeRows, &sql).await?.pop();
        let Some((generation, run, phase, position, newest, caught_up)) = row else { return Ok(None) };
        let (phase, _) = PHASES.into_iter().find(|(_, name)| *name == phase).ok_or_else(|| unknown_phase(&phase))?;
        let time = |millis: Option<u64>| Some(UNIX_EPOCH + Duration::from_millis(millis?));
        Ok(Some((
            Checkpoint { generation, run, phase, position },
            Freshness { newest_commit_time: time(newest), caught_up_at: time(caught_up), last_error: String::new() },
        )))
    }

    /// Adds the first row. Its version is 0, so it loses to any row that is there.
    pub(super) async fn create(&self) -> Result<()> {
        let first = values(&Checkpoint::start(0, Phase::Following), &Freshness::default());
        self.insert(&format!("SELECT {}, 0, {first}", literal(self.name))).await
    }

    /// Changes the row, if it is still `from`.
    pub(super) async fn save(&self, from: &Checkpoint, to: &Checkpoint, freshness: &Freshness) -> Result<()> {
        let step = match (from.run == to.run, from.phase == to.phase) {
            (true, true) => POSITION_STEP,
            (true, false) => PHASE_STEP,
            (false, _) => NEW_RUN_STEP,
        };
        self.insert(&format!(
            "SELECT name, greatest(version + {step}, {}), {} FROM {} FINAL \
             WHERE name = {} AND generation = {} AND run = {} AND phase = {} AND [position] = [{}]",
            u64::from(to.generation) * GENERATION_STEP,
            values(to, freshness),
            self.table(),
            literal(self.name),
            from.generation,
            literal(&from.run),
            from.phase.sql(),
            from.position_sql(),
        ))
        .await
    }

    /// Sends the table's other followers back to the start, since a rebuild has removed their commits. A
    /// follower that is swapping keeps its run, so that it finishes its swap first.
    pub(super) async fn restart_others(&self) -> Result<()> {
        self.insert(&format!(
            "SELECT name, version + {RESTART_STEP}, generation, if(phase = {1}, run, {0}), phase, NULL, NULL, NULL, \
             seen_at, last_error FROM {2} FINAL WHERE name != {3} AND phase IN ({4}, {1})",
            literal(&new_run()),
            Phase::Swapping.sql(),
            self.table(),
            literal(self.name),
            Phase::Following.sql()
        ))
        .await
    }

    async fn insert(&self, select: &str) -> Result<()> {
        let sql =
            format!("INSERT INTO {} ({}) {select} {COPY_SETTINGS}", self.table(), TableKind::Followers.column_list());
        self.connection.execute(Extent::SomeRows, &sql).await
    }

    fn table(&self) -> String {
        self.connection.schema.qualified(self.connection.schema.followers_table())
    }
}

/// The columns after `name` and `version`.
fn values(checkpoint: &Checkpoint, freshness: &Freshness) -> String {
    let time = |time: Option<SystemTime>| match time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
        Some(time) => format!("fromUnixTimestamp64Milli(toInt64({}), 'UTC')", time.as_millis()),
        None => "NULL".to_owned(),
    };
    format!(
        "{}, {}, {}, {}, {}, {}, now64(3, 'UTC'), {}",
        checkpoint.generation,
        literal(&checkpoint.run),
        checkpoint.phase.sql(),
        checkpoint.position_sql(),
        time(freshness.newest_commit_time),
        time(freshness.caught_up_at),
        literal(&freshness.last_error)
    )
}

fn unknown_phase(phase: &str) -> Error {
    let message =
        format!("the follower's saved phase, {phase:?}, is not known to this release: upgrade clickhouse-sink");
    Error::new(ErrorKind::Rejected, message)
}
