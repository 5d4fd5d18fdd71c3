//! Changes the rows of `_followers`.
//!
//! Every change is conditional: it applies only if the row is still as this instance last saw it. So no instance saves
//! a position over a database that was dropped or restored, over an erasure, or over another instance's rebuild.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::load::{Checkpoints, is_since, table};
use super::row::{Checkpoint, Contents, Phase, SavedRow, new_run};
use super::text::write_samples;
use super::version::{Change, Since};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::catch_up::COPY_SETTINGS;
use crate::schema::table::TableKind;
use crate::sink::server::connection::{Connection, Extent};
use crate::sql::writer::{list, literal};

/// How often an interruption may lose the race with the follower's own saves.
const INTERRUPTION_ATTEMPTS: usize = 20;

/// How long to wait for a lagging replica of `_followers`.
const REPLICA_WAIT: Duration = Duration::from_secs(5);

/// The columns that an interruption may change.
const EDITABLE: [&str; 6] = ["position", "samples", "last_error", "before_rebuild", "parked", "recheck"];

const NOW: &str = "now64(3, 'UTC')";

/// The SQL for the new value of some columns. The other columns keep their values.
type Assignments = Vec<(&'static str, String)>;

impl Checkpoints<'_> {
    /// Adds the first row. Its version is 0, so it loses to any row that is there.
    pub(crate) async fn create(&self) -> Result<()> {
        let mut assignments = assign_all(&Contents::start(0, Phase::Following));
        assignments.extend([("name", literal(self.name)), ("version", "0".to_owned())]);
        self.insert(&assignments, "").await
    }

    /// Changes the row if it is still `from`, and returns the row as it then is.
    pub(crate) async fn save(&self, from: &SavedRow, to: &Contents, change: Change) -> Result<Option<SavedRow>> {
        let mut assignments = assign_all(to);
        assignments.push(("version", change.version_sql(to.checkpoint.generation)));
        let old = &from.contents.checkpoint;
        let is_unchanged = format!(
            "version BETWEEN {} AND {} AND generation = {} AND run = {} AND phase = {} AND [position] = [{}] \
             AND release = {}",
            from.version.0,
            from.version.last_uninterrupted().0,
            old.generation,
            literal(&old.run),
            literal(old.phase.name()),
            position(old),
            literal(&from.contents.fold.release),
        );
        self.change(from, &assignments, &is_unchanged).await
    }

    /// Makes every instance read its source again from the saved position. `edit` may change that position, the
    /// samples, the last error, the position before a rebuild and the fold's columns.
    pub(crate) async fn interrupt(&self, edit: impl Fn(&mut Contents)) -> Result<Option<SavedRow>> {
        let mut found = self.load().await?;
        for _ in 0..INTERRUPTION_ATTEMPTS {
            let Some(row) = found else { return Ok(None) };
            let mut edited = row.contents.clone();
            edit(&mut edited);
            let mut edits = assign_all(&edited);
            edits.retain(|(name, _)| EDITABLE.contains(name));
            let mut assignments = edits.clone();
            assignments.push(("version", Change::Interruption.version_sql(edited.checkpoint.generation)));
            found = self.change(&row, &assignments, &format!("version = {}", row.version.0)).await?;
            let is_edited = |new: &SavedRow| {
                let new_values = assign_all(&new.contents);
                new.version.since(row.version) == Since::Interrupted && edits.iter().all(|it| new_values.contains(it))
            };
            if found.as_ref().is_some_and(is_edited) {
                return Ok(found);
            }
        }
        let message = format!("the row of the follower {:?} changes too often to be updated", self.name);
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Sends the table's other followers back to the start, since a rebuild has removed their commits. A
    /// follower that is swapping keeps its run, so that it finishes its swap first.
    pub(crate) async fn restart_others(&self) -> Result<()> {
        let [following, swapping] = [Phase::Following, Phase::Swapping].map(|phase| literal(phase.name()));
        let mut assignments = vec![
            ("version", Change::Rewind.version_sql(0)),
            ("run", format!("if(phase = {swapping}, run, {})", literal(&new_run()))),
            ("samples", literal("")),
        ];
        assignments.extend(["position", "newest_commit_time", "caught_up_at"].map(|name| (name, "NULL".to_owned())));
        wait_for_replicas(self.connection).await?;
        let others = format!("name != {} AND phase IN ({following}, {swapping})", literal(self.name));
        self.insert(&assignments, &self.rows_where(&others)).await?;

        // A rebuild that is given up goes on from the position in this column.
        let without_position = "concat('[', JSONExtractRaw(before_rebuild, 1), ',null]')".to_owned();
        let assignments = vec![("version", Change::Rewind.version_sql(0)), ("before_rebuild", without_position)];
        let rebuilding = format!("name != {} AND before_rebuild != ''", literal(self.name));
        self.insert(&assignments, &self.rows_where(&rebuilding)).await
    }

    /// Changes the row `from` if the condition holds, and reads the row. A lagging replica finds no row to change, so
    /// the change is repeated until the row is newer.
    async fn change(&self, from: &SavedRow, assignments: &Assignments, condition: &str) -> Result<Option<SavedRow>> {
        let rows = self.rows_where(&format!("name = {} AND {condition}", literal(self.name)));
        let newer = from.version.after(Change::Position, 0);
        let attempt = || async {
            self.insert(assignments, &rows).await?;
            self.load_since(newer).await
        };
        self.connection.load_balancer.ask_until(attempt, |row| is_since(row, newer)).await
    }

    fn rows_where(&self, condition: &str) -> String {
        format!("FROM {} FINAL WHERE {condition}", table(self.connection))
    }

    /// Inserts a new version of each of the `rows`, which is the SQL from `FROM` on.
    async fn insert(&self, assignments: &Assignments, rows: &str) -> Result<()> {
        let columns = TableKind::Followers.columns();
        let values = list(columns.iter().map(|column| {
            assignments.iter().find(|(name, _)| *name == column.name).map_or(&column.name, |(_, value)| value)
        }));
        let (table, names) = (table(self.connection), TableKind::Followers.column_list());
        let sql = format!("INSERT INTO {table} ({names}) SELECT {values} {rows} {COPY_SETTINGS}");
        self.connection.insert_select(Extent::SomeRows, &sql).await
    }
}

/// Waits briefly until every running replica has the table's rows. A replica that lags for longer is not waited for.
pub(crate) async fn wait_for_replicas(connection: &Connection) -> Result<()> {
    if !connection.is_replicated() {
        return Ok(());
    }
    let mutation = connection.alter_rows(Extent::SomeRows, TableKind::Followers, "DELETE WHERE 0");
    // After the wait, the mutation goes on in the background.
    tokio::time::timeout(REPLICA_WAIT, mutation).await.map_or(Ok(()), |done| done.map(drop))
}

/// Every column but `name` and `version`.
fn assign_all(Contents { checkpoint, freshness, samples, before_rebuild, fold }: &Contents) -> Assignments {
    let before_rebuild = before_rebuild.as_ref().map(|live| json!(live).to_string()).unwrap_or_default();
    vec![
        ("generation", checkpoint.generation.to_string()),
        ("run", literal(&checkpoint.run)),
        ("phase", literal(checkpoint.phase.name())),
        ("position", position(checkpoint)),
        ("newest_commit_time", time(freshness.newest_commit_time)),
        ("caught_up_at", time(freshness.caught_up_at)),
        ("seen_at", NOW.to_owned()),
        ("last_error", literal(&freshness.last_error)),
        ("stopped_at", if freshness.has_stopped { NOW } else { "NULL" }.to_owned()),
        ("samples", literal(&write_samples(samples))),
        ("before_rebuild", literal(&before_rebuild)),
        ("parked", literal(&fold.parked)),
        ("recheck", fold.recheck.as_deref().map_or_else(|| "recheck".to_owned(), literal)),
        ("release", literal(&fold.release)),
    ]
}

fn position(checkpoint: &Checkpoint) -> String {
    checkpoint.position.as_deref().map_or_else(|| "NULL".to_owned(), literal)
}

fn time(time: Option<SystemTime>) -> String {
    match time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
        Some(time) => format!("fromUnixTimestamp64Milli(toInt64({}), 'UTC')", time.as_millis()),
        None => "NULL".to_owned(),
    }
}
