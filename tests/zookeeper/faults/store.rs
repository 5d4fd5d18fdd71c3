//! An event store of accounts, in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use clickhouse_sink::{ClickHouseSink, Commit, Page, SinkEvent, Source};
use serde::Serialize;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

const ACCOUNTS: u64 = 200;
pub const PAGE: usize = 100;

/// What [`Store::fold`] gives, from the views. An id in place of each `''` leaves that account out.
pub const FOLD: &str = "SELECT \
    (SELECT (count(), sum(balance)) FROM $db.bank_account_state_flat WHERE aggregate_id != ''), \
    (SELECT (count(), sum(balance)) FROM $db.bank_account_history_flat WHERE aggregate_id != ''), \
    (SELECT (count(), sum(cents)) FROM $db.bank_account_event_booked WHERE aggregate_id != '')";

#[derive(Serialize, ClickHouseSink)]
#[sink(context = "bank", aggregate = "account", history_views, events = Booked)]
pub struct Account {
    balance: u64,
}

#[derive(Serialize, SinkEvent)]
struct Booked {
    cents: u64,
}

/// The store as one release of the application reads it.
#[derive(Clone, Default)]
pub struct Store {
    log: Arc<Mutex<Log>>,
    gate: Arc<RwLock<()>>,
    /// Each booking is worth one cent more than this, so each generation gives other values.
    pub generation: u32,
}

#[derive(Default)]
struct Log {
    /// The account and the version of each booking. `None` for a booking that was erased.
    bookings: Vec<Option<(u64, u64)>>,
    erased: Vec<u64>,
    delivered: usize,
}

impl Store {
    /// The accounts take turns.
    pub fn append(&self, count: u64) {
        let log = &mut *self.log.lock().unwrap();
        let numbers = (log.bookings.len() as u64..).take(count as usize);
        let bookings = numbers.map(|number| (number % ACCOUNTS, number / ACCOUNTS + 1));
        log.bookings.extend(bookings.map(|booking| Some(booking).filter(|(account, _)| !log.erased.contains(account))));
    }

    pub fn erase(&self, account: u64) {
        let log = &mut *self.log.lock().unwrap();
        log.erased.push(account);
        log.bookings.iter_mut().for_each(|booking| _ = booking.take_if(|(id, _)| *id == account));
    }

    /// No read ends until the guard is dropped.
    pub async fn pause(&self) -> OwnedRwLockWriteGuard<()> {
        Arc::clone(&self.gate).write_owned().await
    }

    /// How many commits all reads have found.
    pub fn delivered(&self) -> usize {
        self.log.lock().unwrap().delivered
    }

    /// The number and the sum of the states, of the history's states, and of the events.
    pub fn fold(&self) -> String {
        let bookings = Vec::from_iter(self.log.lock().unwrap().bookings.iter().flatten().copied());
        let (latest, count, cents) = (BTreeMap::from_iter(bookings.clone()), bookings.len() as u64, self.cents());
        let (states, history): (u64, u64) = (latest.values().sum(), bookings.iter().map(|(_, version)| version).sum());
        format!("({},{})\t({count},{})\t({count},{})", latest.len(), states * cents, history * cents, count * cents)
    }

    fn cents(&self) -> u64 {
        u64::from(self.generation) + 1
    }
}

impl Source<Account> for Store {
    type Error = Box<dyn std::error::Error + Send + Sync>;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<Account>, Self::Error> {
        // So that a fault can come in the middle of a load.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let _open = self.gate.read().await;
        let (start, mut log) = (after.map_or(Ok(0), str::parse)?, self.log.lock().unwrap());
        let end = log.bookings.len().min(start + PAGE);
        let commit = |&(account, version): &(u64, u64)| {
            let time = UNIX_EPOCH + Duration::from_secs(1_700_000_000 + version * 2 * 86_400);
            let commit = Commit::new(account.to_string(), version, time, &Account { balance: version * self.cents() })?;
            commit.typed_event(&Booked { cents: self.cents() })
        };
        let commits = log.bookings[start..end].iter().flatten().map(commit).collect::<Result<Vec<_>, _>>()?;
        log.delivered += commits.len();
        Ok(Page::new(commits, end.to_string()))
    }
}
