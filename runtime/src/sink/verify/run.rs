//! The steps of a verification.

use std::collections::BTreeSet;
use std::io;
use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};

use super::confirm::Confirmation;
use super::record;
use super::report::Verification;
use super::sorter::Sorter;
use super::suspects::Search;
use crate::commit::builder::Commit;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::checkpoint::load::{Checkpoints, followers};
use crate::sink::checkpoint::parked::Parked;
use crate::sink::checkpoint::row::Phase;
use crate::sink::compare::comparison::Comparison;
use crate::sink::compare::fixed_times::has_fixed_times;
use crate::sink::follower::read::read_within;
use crate::sink::follower::source::Source;
use crate::sink::lock::lock;
use crate::sink::server::connection::Connection;
use crate::sink::server::reply::rows_without_names;

/// A follower that has not written its row for this long counts as dead, and its lag as missing commits.
const SIGN_OF_LIFE: Duration = Duration::from_secs(120);

type SharedSorter = Arc<Mutex<Sorter>>;

pub(crate) async fn verify<T: 'static>(connection: &Connection, source: impl Source<T>) -> Result<Verification> {
    // The tables have every commit up to these positions before they are read.
    let positions = connection.with_retries(|| positions_of_followers(connection)).await?;
    let sorter = SharedSorter::default();
    let mut drain = Drain { connection, source: source.into(), sorter: &sorter, commits: 0, parked: Parked::default() };
    let (end, replicas) =
        tokio::try_join!(drain.after(None, positions.contains(&None)), hash_tables(connection, &sorter))?;
    // Any row that was read is of a commit that the source has by now.
    let mut has_read_rest = false;
    for position in positions.into_iter().flatten() {
        match drain.after(Some(position), true).await {
            // The position may be of another store, or of one that was restored since.
            Err(error) if error.kind() == ErrorKind::EventStore => tracing::warn!(%error, "ignoring a follower"),
            outcome => has_read_rest = outcome.map(|_| true)?,
        }
    }
    if !has_read_rest {
        drain.after(end, true).await?;
    }
    let parked = take(&mut drain.parked);
    drop(drain);

    let records = joined(spawn_blocking(move || take(&mut *lock(&sorter)).finish().map_err(file_failed))).await?;
    let has_fixed_times = connection.schema.options().history && has_fixed_times(connection).await?;
    let confirmation = Confirmation { connection, comparison: Comparison::new(connection), has_fixed_times, parked };
    let retentions = connection.with_retries(|| confirmation.comparison.retentions()).await?.clone();
    let mut search = Search::new(records, connection.schema.table_kinds(), replicas, retentions);
    confirmation.parked.0.values().for_each(|fault| search.report.add_parked(&fault.error));
    loop {
        let suspects;
        let next = move || Ok((search.next_suspects().map_err(file_failed)?, search));
        (suspects, search) = joined(spawn_blocking(next)).await?;
        if suspects.is_empty() {
            return Ok(search.report);
        }
        confirmation.report(&suspects, &mut search.report).await?;
    }
}

/// The position of each running follower.
async fn positions_of_followers(connection: &Connection) -> Result<Vec<Option<String>>> {
    let names = followers(connection).await?;
    if names.is_empty() && connection.is_followed() {
        // The sink's follower has yet to make its row.
        return Ok(vec![None]);
    }
    let mut positions = Vec::new();
    for name in &names {
        let row = Checkpoints { connection, name }.load().await?;
        let Some(running) = row.filter(|row| !row.contents.freshness.has_stopped && row.age < SIGN_OF_LIFE) else {
            continue;
        };
        if running.contents.checkpoint.phase != Phase::Following {
            let message = "a rebuild is under way: verify once the follower has caught up";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        positions.push(running.contents.checkpoint.position);
    }
    // A follower at the start would excuse every commit, also those that another follower has stored.
    positions.retain(|position| position.is_some() || names.len() == 1);
    Ok(positions)
}

/// Adds a record for each row on each running replica, and returns those replicas.
async fn hash_tables(connection: &Connection, sorter: &SharedSorter) -> Result<BTreeSet<u64>> {
    let (schema, replicas) = (&connection.schema, connection.with_retries(|| connection.replica_ids()).await?);
    for &kind in schema.table_kinds() {
        let sql = record::hash_query(kind, &schema.qualified(schema.table_name(kind)), connection.replica_id());
        let add = |lines: Vec<u8>| {
            joined(add_to(sorter, move || {
                Ok(rows_without_names(&lines)?.into_iter().map(|row| record::of_row(kind, row)).collect())
            }))
        };
        // The sorter drops the records that a retry repeats.
        connection.with_retries(|| connection.stream_each(&replicas, &sql, add)).await?;
    }
    Ok(replicas)
}

/// Reads the source into the sorter.
struct Drain<'a, S> {
    connection: &'a Connection,
    source: tokio::sync::Mutex<S>,
    sorter: &'a SharedSorter,
    /// How many commits were read.
    commits: u64,
    /// The streams that a fold could not finish, and why.
    parked: Parked,
}

impl<S> Drain<'_, S> {
    /// Reads from this position to the end, and returns the position of the end.
    async fn after<T: 'static>(&mut self, mut position: Option<String>, are_recent: bool) -> Result<Option<String>>
    where
        S: Source<T>,
    {
        let (limit, mut adding) = (self.connection.timeout(), None);
        loop {
            let after = position.as_deref();
            let attempt = || async { read_within(limit, &mut *self.source.lock().await, after).await };
            let page = self.connection.with_retries(attempt).await;
            if let Some(earlier_page) = adding.take() {
                joined(earlier_page).await?;
            }
            let mut page = page?;
            self.parked.0.extend(page.faults.drain(..).map(|fault| (fault.stream.clone(), fault)));
            let is_last = page.is_last() || page.position() == after;
            position = page.position().map(str::to_owned).or(position);
            let numbers = self.commits..;
            self.commits += page.commits.len() as u64;
            self.connection.stats.update(|stats| stats.verified_commits += page.commits.len() as u64);
            let record = move |(commit, number): (&Commit<T>, _)| record::of_commit(&commit.row, number, are_recent);
            let task = add_to(self.sorter, move || Ok(page.commits.iter().zip(numbers).map(record).collect()));
            if is_last {
                return joined(task).await.map(|()| position);
            }
            adding = Some(task);
            // A source in memory never waits, and must not keep the thread.
            tokio::task::yield_now().await;
        }
    }
}

/// Makes records and adds them, on a thread that may block.
fn add_to(
    sorter: &SharedSorter,
    make: impl FnOnce() -> Result<Vec<Vec<u8>>> + Send + 'static,
) -> JoinHandle<Result<()>> {
    let sorter = Arc::clone(sorter);
    spawn_blocking(move || {
        let records = make()?;
        lock(&sorter).add(records).map_err(file_failed)
    })
}

async fn joined<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(|cause| Error::new(ErrorKind::Stopped, format!("the verification was cut off: {cause}")))?
}

fn file_failed(cause: io::Error) -> Error {
    let message = format!("`verify` cannot use its temporary file: set `TMPDIR` to a folder with free space: {cause}");
    Error::new(ErrorKind::Options, message).with_source(cause)
}
