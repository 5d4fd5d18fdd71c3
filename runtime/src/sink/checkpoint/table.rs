//! Reads and changes the rows of `_followers`.
//!
//! Every change is conditional: it applies only if the row is still as this instance last saw it. So no instance saves
//! a position over a database that was dropped or restored, over an erasure, or over another instance's rebuild.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::row::{Checkpoint, Contents, Freshness, Phase, SavedRow, new_run};
use super::samples::Samples;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::catch_up::COPY_SETTINGS;
use crate::schema::ddl;
use crate::schema::table::{OPTIONAL_FOLLOWER_COLUMNS, TableKind};
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::{list, literal};

/// How much a change adds to the row's `version`. When two changes race, the row with the higher version stays. A
/// change that asks for more work to be done again adds more, because losing that change would leave commits out, or
/// leave stale commits in.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Position = 1,
    /// Makes every instance drop the commits that it has in hand.
    Interruption = 800,
    Phase = 1000,
    /// Sets the position back, because the tables lack commits.
    Rewind = 2000,
    NewRun = 3000,
}

const GENERATION_STEP: u64 = 1 << 32;

/// A version that has grown by less than this has had only positions saved.
const JUMP: u64 = Step::Interruption as u64 / 2;

/// How often an interruption may lose the race with the follower's own saves.
const INTERRUPTION_ATTEMPTS: usize = 20;

/// How long to wait for a lagging replica of `_followers`.
const REPLICA_WAIT: Duration = Duration::from_secs(5);

impl SavedRow {
    /// The version that a save gives this row.
    pub(crate) fn version_after(&self, step: Step, generation: u32) -> u64 {
        (self.version + step as u64).max(u64::from(generation) * GENERATION_STEP)
    }

    /// Whether anything but saves of a position has changed the row since it had this version.
    pub(crate) fn has_jumped_since(&self, version: u64) -> bool {
        self.version >= version + JUMP
    }
}

/// One follower's row.
pub(crate) struct Checkpoints<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) name: &'a str,
}

impl Checkpoints<'_> {
    /// The newest row that any replica has.
    pub(crate) async fn load(&self) -> Result<Option<SavedRow>> {
        let rows = self.connection.replicas.ask_each(|| self.load_from_one()).await?;
        Ok(rows.into_iter().flatten().max_by_key(|row| row.version))
    }

    /// The row, from a replica that has at least this version if there is one. Any other replica lags.
    pub(crate) async fn load_since(&self, version: u64) -> Result<Option<SavedRow>> {
        self.connection.replicas.ask_until(|| self.load_from_one(), |row| is_since(row, version)).await
    }

    async fn load_from_one(&self) -> Result<Option<SavedRow>> {
        let schema = &self.connection.schema;
        let sql = format!(
            "SELECT version, generation, run, phase, position, toUnixTimestamp64Milli(newest_commit_time), \
             toUnixTimestamp64Milli(caught_up_at), [COLUMNS('^stopped_at$')], [COLUMNS('^samples$')], \
             (SELECT sum(cityHash64(uuid, total_rows, total_bytes)) FROM system.tables \
             WHERE database = {} AND name IN ({})) FROM {} FINAL WHERE name = {}",
            literal(schema.database()),
            list(schema.table_kinds().iter().map(|&kind| literal(schema.table_name(kind)))),
            table(self.connection),
            literal(self.name)
        );
        type Columns = (u64, u32, String, String, Option<String>, Millis, Millis, Optional, Optional, Option<u64>);
        type Millis = Option<u64>;
        type Optional = Vec<Option<String>>;
        let Some(row) = self.connection.query::<Columns>(Extent::SomeRows, &sql).await?.pop() else { return Ok(None) };
        let (version, generation, run, phase, position, newest, caught_up, stopped_at, samples, table_sizes) = row;
        let time = |millis: Millis| Some(UNIX_EPOCH + Duration::from_millis(millis?));
        let contents = Contents {
            samples: Samples::read(samples.iter().flatten().next().map_or("", String::as_str), newest.is_some()),
            checkpoint: Checkpoint { generation, run, phase: Phase::named(&phase)?, position },
            freshness: Freshness {
                newest_commit_time: time(newest),
                caught_up_at: time(caught_up),
                last_error: String::new(),
                has_stopped: stopped_at.iter().any(Option::is_some),
            },
        };
        let has_optional_columns = !stopped_at.is_empty() && !samples.is_empty();
        Ok(Some(SavedRow { contents, version, has_optional_columns, table_sizes }))
    }

    /// Adds the first row. Its version is 0, so it loses to any row that is there.
    pub(crate) async fn create(&self) -> Result<()> {
        let first = values(&Contents::start(0, Phase::Following), false);
        self.insert(false, &format!("SELECT {}, 0, {first}", literal(self.name))).await
    }

    /// Changes the row if it is still `from`, and returns the row as it then is.
    pub(crate) async fn save(&self, from: &SavedRow, to: &Contents, step: Step) -> Result<Option<SavedRow>> {
        let old = &from.contents.checkpoint;
        let select = format!(
            "SELECT name, greatest(version + {}, {}), {} FROM {} FINAL WHERE name = {} AND version BETWEEN {} AND {} \
             AND generation = {} AND run = {} AND phase = {} AND [position] = [{}]",
            step as u64,
            u64::from(to.checkpoint.generation) * GENERATION_STEP,
            values(to, from.has_optional_columns),
            table(self.connection),
            literal(self.name),
            from.version,
            from.version + JUMP - 1,
            old.generation,
            literal(&old.run),
            literal(old.phase.name()),
            position(old),
        );
        self.change(from, &select).await
    }

    /// Makes every instance read its source again from the saved position. `edit` changes the samples.
    pub(crate) async fn interrupt(&self, edit: impl Fn(&mut Samples)) -> Result<Option<SavedRow>> {
        let mut found = self.load().await?;
        for _ in 0..INTERRUPTION_ATTEMPTS {
            let Some(row) = found else { return Ok(None) };
            let mut samples = row.contents.samples.clone();
            edit(&mut samples);
            let optional = format!(", stopped_at, {}", literal(&samples.text()));
            let select = format!(
                "SELECT name, version + {}, generation, run, phase, position, newest_commit_time, caught_up_at, \
                 seen_at, last_error{} FROM {} FINAL WHERE name = {} AND version = {}",
                Step::Interruption as u64,
                if row.has_optional_columns { &optional } else { "" },
                table(self.connection),
                literal(self.name),
                row.version
            );
            found = self.change(&row, &select).await?;
            if found.as_ref().is_some_and(|new| new.has_jumped_since(row.version) && new.contents.samples == samples) {
                return Ok(found);
            }
        }
        let message = format!("the row of the follower {:?} changes too often to be updated", self.name);
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Sends the table's other followers back to the start, since a rebuild has removed their commits. A
    /// follower that is swapping keeps its run, so that it finishes its swap first.
    pub(crate) async fn restart_others(&self, own_row: &SavedRow) -> Result<()> {
        let select = format!(
            "SELECT name, version + {}, generation, if(phase = {swapping}, run, {}), phase, NULL, NULL, NULL, \
             seen_at, last_error{} FROM {} FINAL WHERE name != {} AND phase IN ({}, {swapping})",
            Step::Rewind as u64,
            literal(&new_run()),
            if own_row.has_optional_columns { ", stopped_at, ''" } else { "" },
            table(self.connection),
            literal(self.name),
            literal(Phase::Following.name()),
            swapping = literal(Phase::Swapping.name()),
        );
        wait_for_replicas(self.connection).await?;
        self.insert(own_row.has_optional_columns, &select).await
    }

    /// Runs a change of the row `from`, and reads the row. A lagging replica finds no row to change, so the change is
    /// repeated until the row is newer.
    async fn change(&self, from: &SavedRow, select: &str) -> Result<Option<SavedRow>> {
        let attempt = || async {
            self.insert(from.has_optional_columns, select).await?;
            self.load_since(from.version + 1).await
        };
        self.connection.replicas.ask_until(attempt, |row| is_since(row, from.version + 1)).await
    }

    async fn insert(&self, with_optional_columns: bool, select: &str) -> Result<()> {
        let columns = TableKind::Followers.columns().into_iter().map(|column| column.name);
        let columns =
            list(columns.filter(|name| with_optional_columns || !OPTIONAL_FOLLOWER_COLUMNS.contains(&&**name)));
        let sql = format!("INSERT INTO {} ({columns}) {select} {COPY_SETTINGS}", table(self.connection));
        self.connection.execute(Extent::SomeRows, &sql).await.map(drop)
    }
}

/// The names of all followers that have a row.
pub(crate) async fn followers(connection: &Connection) -> Result<BTreeSet<String>> {
    if !connection.has_table(connection.schema.followers_table()).await? {
        return Ok(BTreeSet::new());
    }
    let sql = format!("SELECT DISTINCT name FROM {}", table(connection));
    Ok(connection.query_each::<[String; 1]>(Extent::SomeRows, &sql).await?.into_iter().flatten().collect())
}

/// The checkpoint of each of these followers that has not stopped, and has written its row within this time.
pub(crate) async fn running_followers(
    connection: &Connection,
    names: &BTreeSet<String>,
    within: Duration,
) -> Result<Vec<Checkpoint>> {
    let (table, seconds, mut running) = (table(connection), within.as_secs(), Vec::new());
    for name in names {
        let sql = format!("SELECT 1 FROM {table} WHERE name = {} AND seen_at > now() - {seconds}", literal(name));
        let row = Checkpoints { connection, name }.load().await?;
        if let Some(row) = row.filter(|row| !row.contents.freshness.has_stopped)
            && connection.has_rows(Extent::SomeRows, &sql).await?
        {
            running.push(row.contents.checkpoint);
        }
    }
    Ok(running)
}

/// Waits briefly until every running replica has the table's rows. A replica that lags for longer is not waited for.
pub(crate) async fn wait_for_replicas(connection: &Connection) -> Result<()> {
    if connection.is_replicated() { delete(connection, "0").await } else { Ok(()) }
}

/// Deletes the rows that match from the disk, and waits briefly for every running replica.
pub(crate) async fn delete(connection: &Connection, condition: &str) -> Result<()> {
    let (schema, change) = (&connection.schema, format!("DELETE WHERE {condition}"));
    let sql = ddl::alter_rows(schema.options(), &schema.local_name(TableKind::Followers), &change);
    // After the wait, the mutation goes on in the background.
    tokio::time::timeout(REPLICA_WAIT, connection.execute(Extent::SomeRows, &sql))
        .await
        .map_or(Ok(()), |done| done.map(drop))
}

fn is_since(row: &Option<SavedRow>, version: u64) -> bool {
    row.as_ref().is_some_and(|row| row.version >= version)
}

fn table(connection: &Connection) -> String {
    connection.schema.qualified(connection.schema.followers_table())
}

fn position(checkpoint: &Checkpoint) -> String {
    checkpoint.position.as_deref().map_or_else(|| "NULL".to_owned(), literal)
}

/// The columns after `name` and `version`.
fn values(Contents { checkpoint, freshness, samples }: &Contents, with_optional_columns: bool) -> String {
    const NOW: &str = "now64(3, 'UTC')";
    let time = |time: Option<SystemTime>| match time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
        Some(time) => format!("fromUnixTimestamp64Milli(toInt64({}), 'UTC')", time.as_millis()),
        None => "NULL".to_owned(),
    };
    let mut values = vec![
        checkpoint.generation.to_string(),
        literal(&checkpoint.run),
        literal(checkpoint.phase.name()),
        position(checkpoint),
        time(freshness.newest_commit_time),
        time(freshness.caught_up_at),
        NOW.to_owned(),
        literal(&freshness.last_error),
    ];
    if with_optional_columns {
        values.extend([if freshness.has_stopped { NOW } else { "NULL" }.to_owned(), literal(&samples.text())]);
    }
    list(values)
}
