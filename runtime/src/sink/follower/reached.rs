//! Waits for one commit.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::recheck::board::Board;
use super::wake_ups::WakeUps;
use crate::commit::row::borrowed_row::Row;
use crate::drift::retention::Retention;
use crate::error::Result;
use crate::schema::table::TableKind;
use crate::sink::block::order::key;
use crate::sink::compare::comparison::Comparison;
use crate::sink::compare::finding::Finding;
use crate::sink::compare::keys::{Key, is_commit_among};
use crate::sink::compare::wanted::{Tables, Wanted};
use crate::sink::fill::running_inserts::wait_for_running_inserts;
use crate::sink::lock::lock;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::retry::Backoff;

/// How long a caller counts on this instance, before it looks whether another instance has stored the commit.
const PATIENCE: Duration = Duration::from_millis(250);
/// The longest pause between look-ups.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// A commit's tenant, id and version, and the way to its caller.
type Waiter = ((String, String, u64), oneshot::Sender<()>);

/// The calls of `reached` that are waiting.
#[derive(Clone, Default)]
pub(super) struct Waiters(Arc<Mutex<Vec<Waiter>>>);

impl Waiters {
    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).iter().all(|(_, caller)| caller.is_closed())
    }

    /// Answers the callers who wait for one of these commits, which every replica of the live tables has.
    pub(super) fn note_stored(&self, rows: &[Row<'_>]) {
        let is_stored =
            |((tenant, id, version), _): &mut Waiter| rows.iter().any(|row| key(row) == (tenant, id, *version));
        lock(&self.0).extract_if(.., is_stored).for_each(|(_, caller)| _ = caller.send(()));
    }

    /// Returns once the commit is stored, and fails if its stream is parked before that commit.
    pub(super) async fn wait(
        &self,
        connection: &Connection,
        wake_ups: &WakeUps,
        board: &Board,
        key: Key<'_>,
    ) -> Result<()> {
        let (caller, is_stored) = oneshot::channel();
        {
            let mut waiters = lock(&self.0);
            waiters.retain(|(_, caller)| !caller.is_closed());
            waiters.push(((key.0.to_owned(), key.1.to_owned(), key.2), caller));
        }
        let look_up = async {
            let (_, mut backoff) = (timeout(PATIENCE, wake_ups.read_now()).await, Backoff::new());
            loop {
                match has_commit(connection, key).await {
                    Ok(true) => return Ok(()),
                    Err(error) if !error.is_transient() => return Err(error),
                    _ => board.read(|state| state.parked.refuse(key))?,
                }
                wake_ups.wake();
                sleep(backoff.next_pause().min(LOOK_AGAIN)).await;
            }
        };
        tokio::select! {
            biased;
            Ok(()) = is_stored => Ok(()),
            outcome = look_up => outcome,
        }
    }
}

/// Whether every running replica has this version or a later one in the state table, and the commit's other rows.
async fn has_commit(connection: &Connection, key: Key<'_>) -> Result<bool> {
    let (wanted, comparison) =
        ([Wanted { key, millis: None, tables: Tables::ALL, content: None }], Comparison::new(connection));
    let is_lag = |finding: &Finding| finding.is_fault() && !finding.is_lost();
    let findings = comparison.compare(&wanted).await?.concat();
    let lacks = |table| findings.iter().any(|finding| finding.table == table && finding.is_fault());
    if lacks(TableKind::State) || findings.iter().any(is_lag) {
        Ok(false)
    } else if !findings.iter().any(Finding::is_fault) {
        Ok(true)
    } else if !lacks(TableKind::History) && comparison.retentions().await?.of(TableKind::Events) == Retention::Forever {
        let history = connection.schema.qualified(connection.schema.table_name(TableKind::History));
        let sql = format!("SELECT 1 FROM {history} FINAL WHERE {} AND empty(events)", is_commit_among(&[key]));
        connection.has_rows(Extent::SomeRows, &sql).await
    } else {
        // The commit may have expired, or the source may skip versions. But its insert may also be under way still.
        wait_for_running_inserts(connection).await?;
        Ok(!comparison.compare(&wanted).await?.concat().iter().any(is_lag))
    }
}
