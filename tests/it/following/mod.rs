//! Followers, rebuilds and erasure on a sound server. With faults, they are in `own_server`.

mod erasure;
mod follower;
mod rebuild;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clickhouse_sink::{Commit, FollowOptions, Page, Source};
use test_server::Database;

use crate::support::*;

/// An event store in memory, whose position is a count of commits.
#[derive(Clone, Default)]
pub struct Journal {
    pub commits: Arc<Mutex<Vec<Commit<Order>>>>,
    pub is_down: Arc<AtomicBool>,
    /// If not 0, a read from this position on never returns.
    pub hangs_at: Arc<AtomicUsize>,
}

impl Journal {
    pub fn of(commits: impl IntoIterator<Item = Commit<Order>>) -> Self {
        let journal = Self::default();
        journal.append(commits);
        journal
    }

    pub fn append(&self, commits: impl IntoIterator<Item = Commit<Order>>) {
        self.commits.lock().unwrap().extend(commits);
    }
}

impl Source<Order> for Journal {
    type Error = &'static str;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Order>, Self::Error> {
        let start: usize = after.map_or(0, |position| position.strip_prefix("it's ").unwrap().parse().unwrap());
        while (1..=start).contains(&self.hangs_at.load(Ordering::Relaxed)) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if self.is_down.load(Ordering::Relaxed) {
            return Err("the journal is down");
        }
        let page = Vec::from_iter(self.commits.lock().unwrap().iter().skip(start).take(10).cloned());
        let position = format!("it's {}", start + page.len());
        Ok(if page.is_empty() { Page::caught_up() } else { Page::new(page, position) })
    }
}

pub fn orders(generation: u32) -> FollowOptions {
    FollowOptions::new("orders").generation(generation).poll_interval(Duration::from_millis(50))
}

/// Every row of the three tables, under `FINAL`.
pub async fn tables(db: &Database) -> [String; 3] {
    let all = async |table| db.query(&format!("SELECT * FROM $db.sales_order_{table} FINAL ORDER BY ALL")).await;
    [all("state_events").await, all("state").await, all("events").await]
}

/// The tables after a first load of the journal.
pub async fn first_load(journal: &Journal) -> [String; 3] {
    let (db, commits) = (Database::new(), journal.commits.lock().unwrap().clone());
    connect(&db).await.write(&commits).await.unwrap();
    tables(&db).await
}
