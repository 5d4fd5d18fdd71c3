//! Followers, rebuilds and erasure on a sound server. With faults, they are in `own_server`.

mod erasure;
mod follower;
mod losses;
mod rebuild;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clickhouse_sink::{ClickHouseSink, Commit, FollowOptions, Page, Sink, Source};
use test_server::Database;

use crate::support::*;

/// An event store in memory, whose position is a count of commits.
pub struct Journal<T = Order> {
    /// `None` for a commit that was erased.
    commits: Arc<Mutex<Vec<Option<Commit<T>>>>>,
    /// How many commits all reads have found.
    delivered: Arc<AtomicUsize>,
    pub is_down: Arc<AtomicBool>,
    /// If not 0, a read from this position on finds its page, and does not return.
    pub hangs_at: Arc<AtomicUsize>,
}

impl<T> Clone for Journal<T> {
    fn clone(&self) -> Self {
        let Self { commits, delivered, is_down, hangs_at } = self;
        Self {
            commits: commits.clone(),
            delivered: delivered.clone(),
            is_down: is_down.clone(),
            hangs_at: hangs_at.clone(),
        }
    }
}

impl Default for Journal {
    fn default() -> Self {
        Self::of([])
    }
}

impl<T> Journal<T> {
    pub fn of(commits: impl IntoIterator<Item = Commit<T>>) -> Self {
        let (delivered, is_down, hangs_at) = Default::default();
        let journal = Self { commits: Arc::default(), delivered, is_down, hangs_at };
        journal.append(commits);
        journal
    }

    pub fn append(&self, commits: impl IntoIterator<Item = Commit<T>>) {
        self.commits.lock().unwrap().extend(commits.into_iter().map(Some));
    }

    pub fn erase(&self, id: &str) {
        for commit in self.commits.lock().unwrap().iter_mut() {
            commit.take_if(|commit| commit.commit_id().starts_with(&format!("/{id}@")));
        }
    }

    /// How many commits were read since the last call.
    pub fn take_delivered(&self) -> usize {
        self.delivered.swap(0, Ordering::Relaxed)
    }
}

impl<T: 'static> Source<T> for Journal<T> {
    type Error = &'static str;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<T>, Self::Error> {
        let start: usize = after.map_or(0, |position| position.strip_prefix("it's ").unwrap().parse().unwrap());
        let (page, end) = {
            let commits = self.commits.lock().unwrap();
            let end = commits.len().min(start + 10);
            let Some(page) = commits.get(start..end) else { return Ok(Page::unknown_position()) };
            (Vec::from_iter(page.iter().flatten().cloned()), end)
        };
        self.delivered.fetch_add(page.len(), Ordering::Relaxed);
        while (1..=start).contains(&self.hangs_at.load(Ordering::Relaxed)) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if self.is_down.load(Ordering::Relaxed) {
            return Err("the journal is down");
        }
        Ok(if end == start { Page::caught_up() } else { Page::new(page, format!("it's {end}")) })
    }
}

pub fn orders(generation: u32) -> FollowOptions {
    FollowOptions::new("orders").generation(generation).poll_interval(Duration::from_millis(50))
}

/// Follows the journal until the tables are up to date.
pub async fn load<T: ClickHouseSink + 'static>(sink: &Sink<T>, journal: &Journal<T>, generation: u32) {
    let follower = sink.follow(journal.clone(), orders(generation).allow_removal(true)).unwrap();
    follower.caught_up().await.unwrap();
    follower.shutdown().await.unwrap();
}

/// Every row of the three tables, under `FINAL`.
pub async fn tables(db: &Database) -> [String; 3] {
    let all = async |table| db.query(&format!("SELECT * FROM $db.sales_order_{table} FINAL ORDER BY ALL")).await;
    [all("state_events").await, all("state").await, all("events").await]
}

/// The tables after a first load of the journal.
pub async fn first_load(journal: &Journal) -> [String; 3] {
    let (db, commits) = (Database::new(), Vec::from_iter(journal.commits.lock().unwrap().iter().flatten().cloned()));
    connect(&db).await.write(&commits).await.unwrap();
    tables(&db).await
}
