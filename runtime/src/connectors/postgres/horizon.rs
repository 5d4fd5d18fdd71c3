//! Up to which ordinal no further event can appear.
//!
//! An ordinal is handed out before its transaction commits, so event 8 can appear after event 9. But the server knows
//! which transactions are running, and which of those have drawn from a sequence: each keeps a lock on that sequence
//! until it ends, also after a rollback to a savepoint.

use std::time::Duration;

use clickhouse_sink::{Error, ErrorKind, Result};
use sqlx::PgConnection;
use tokio::time::{Instant, sleep};

use super::request::{array, rows, text, value, values};
use super::statements::{Statements, column};
use super::status::{Sequence, Status};

/// How long a read waits for running transactions, before it says which one it waits for.
const PATIENCE: Duration = Duration::from_secs(5);
/// The first and the longest pause between looks at the running transactions.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];
/// While a transaction may have drawn a value, so many rows are searched for a gap.
const ROWS_SEARCHED: usize = 16_384;

/// The SQL that says which session has the `pid`.
const SESSION: &str = "concat(' (process ', pid, ', open since ' || date_trunc('second', xact_start), ')')";
const NO_SESSION: &str = " (see `pg_prepared_xacts`, or the primary server)";

/// The highest ordinal up to which every event is visible now, without waiting. `known` is such an ordinal.
pub(super) async fn settled(
    connection: &mut PgConnection,
    statements: &Statements,
    status: &Status,
    known: Option<i64>,
) -> Result<i64> {
    let Some(sequence) = status.sequence else { return Ok(status.oldest_xid - 1) };
    let (newest, known) = (status.newest.unwrap_or(i64::MIN), known.unwrap_or(sequence.lowest.saturating_sub(1)));
    if newest <= known || holders(connection, sequence, "true").await?.is_empty() {
        return Ok(newest);
    }
    // Each value is drawn once, so nothing can appear in a run of values without a gap.
    let ordinal = column(statements.names.ordinal());
    let sql = format!(
        "SELECT max(ordinal) FROM (SELECT {ordinal} AS ordinal, dense_rank() OVER (ORDER BY {ordinal}) AS place {} \
         ORDER BY 1 LIMIT {ROWS_SEARCHED}) next WHERE ordinal - place = '{known}'::int8",
        statements.table_rows(">", known)
    );
    Ok(values(connection, &sql).await?.pop().unwrap_or(known).min(newest))
}

/// A wait until every transaction has ended that had drawn a value from the sequence when the wait began. After an
/// error it can go on, so that writers which overlap do not keep it from ending.
#[derive(Clone, Default)]
pub(super) struct Holders {
    /// The transactions that were running at the last look. It is `None` before the first look.
    awaited: Option<Vec<(String, Option<i32>)>>,
    /// A transaction that is prepared meanwhile may go on under another name. So the wait ends with those that are
    /// prepared.
    awaits_prepared: bool,
}

impl Holders {
    pub(super) async fn wait(&mut self, connection: &mut PgConnection, sequence: Sequence) -> Result<()> {
        let mut patience = Patience::new();
        loop {
            let condition = match &self.awaited {
                Some(awaited) => format!("virtualtransaction = ANY ({})", array(awaited.iter().map(|(name, _)| name))),
                None if self.awaits_prepared => "pid IS NULL".to_owned(),
                None => "true".to_owned(),
            };
            match self.awaited.insert(holders(connection, sequence, &condition).await?).first() {
                None if self.awaits_prepared => return Ok(()),
                None => *self = Self { awaited: None, awaits_prepared: true },
                Some((_, process)) if patience.is_over() => {
                    let sql = format!("SELECT {SESSION} FROM pg_stat_activity WHERE pid = {}", process.unwrap_or(0));
                    return Err(holds_back("an open transaction", values(connection, &sql).await?.pop()));
                }
                Some(_) => patience.pause().await,
            }
        }
    }
}

/// The name and the process of each transaction that has drawn from the sequence.
async fn holders(
    connection: &mut PgConnection,
    sequence: Sequence,
    condition: &str,
) -> Result<Vec<(String, Option<i32>)>> {
    let sql = format!(
        "SELECT virtualtransaction, pid FROM pg_locks WHERE relation = {} AND mode = 'RowExclusiveLock' AND granted \
         AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND {condition}",
        sequence.oid
    );
    let holder = |row| Ok((text(row, 0)?.unwrap_or_default().to_owned(), value(row, 1)?));
    rows(connection, &sql).await?.iter().map(holder).collect()
}

/// An id that is higher than that of any running transaction.
pub(super) async fn newest_xid(connection: &mut PgConnection) -> Result<i64> {
    // A snapshot does not show a running transaction whose id is higher than any that has ended. A new id is higher
    // than all. A standby hands out no ids.
    let sql = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_snapshot_xmax(pg_current_snapshot()) \
               ELSE pg_current_xact_id() END";
    Ok(values(connection, sql).await?.pop().unwrap_or_default())
}

/// Waits until every transaction up to this one has ended.
pub(super) async fn wait_until_ended(connection: &mut PgConnection, xid: i64) -> Result<()> {
    let mut patience = Patience::new();
    loop {
        let oldest = values::<i64>(connection, "SELECT pg_snapshot_xmin(pg_current_snapshot())").await?;
        let Some(oldest) = oldest.into_iter().find(|oldest| *oldest <= xid) else { return Ok(()) };
        if patience.is_over() {
            let sql = format!("SELECT {SESSION} FROM pg_stat_activity WHERE backend_xid::text = '{}'", oldest as u32);
            return Err(holds_back(&format!("the open transaction {oldest}"), values(connection, &sql).await?.pop()));
        }
        patience.pause().await;
    }
}

fn holds_back(transaction: &str, session: Option<String>) -> Error {
    let session = session.as_deref().unwrap_or(NO_SESSION);
    let message = format!("{transaction}{session} holds reading back, as it may yet add events: commit it or end it");
    Error::new(ErrorKind::Unavailable, message)
}

struct Patience {
    start: Instant,
    pause: Duration,
}

impl Patience {
    fn new() -> Self {
        Self { start: Instant::now(), pause: PAUSES[0] }
    }

    fn is_over(&self) -> bool {
        self.start.elapsed() > PATIENCE
    }

    async fn pause(&mut self) {
        sleep(self.pause).await;
        self.pause = PAUSES[1].min(self.pause * 2);
    }
}
