//! A small query that an insert waits for, at most once a second. It has two jobs.
//!
//! - A server that has just restarted accepts inserts before it has loaded the materialized views. Reading
//!   their columns waits until it has.
//! - After rows were erased, the server still remembers their tokens and would drop the same commits. So an
//!   erasure leaves a mark in a column's comment, and every writer adds that mark to its tokens.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::schema::ddl;
use crate::sink::lock::lock;
use crate::sink::server::connection::Connection;
use crate::sql::writer::{list, literal};

/// How long an answer is used. No server restarts in less.
const VALID_FOR: Duration = Duration::from_secs(1);
/// The start of the comment, which is a stored format.
const MARK: &str = "clickhouse-sink tokens/1 ";

/// When the query was last sent, and the mark that it found.
#[derive(Default)]
pub(crate) struct Preflight(Mutex<Option<(Instant, String)>>);

impl Preflight {
    /// Returns what to add to a token.
    pub(crate) async fn run(&self, connection: &Connection) -> Result<String> {
        if let Some((_, mark)) = lock(&self.0).as_ref().filter(|(sent, _)| sent.elapsed() < VALID_FOR) {
            return Ok(mark.clone());
        }
        let schema = &connection.schema;
        let target = literal(schema.target());
        let views = schema.materialized_views().into_iter().map(|view| literal(&view.name));
        let sql = format!(
            "SELECT maxIf(comment, table = {target}) FROM system.columns \
             WHERE database = {} AND table IN ({}) AND name = 'commit_id'",
            literal(schema.database()),
            list(views.chain([target.clone()]))
        );
        let sent = Instant::now();
        let comment = connection.query(&sql).await?;
        let mark = comment.trim_end().strip_prefix(MARK).unwrap_or_default().to_owned();
        *lock(&self.0) = Some((sent, mark.clone()));
        Ok(mark)
    }

    /// Makes the next insert ask again.
    pub(crate) fn invalidate(&self) {
        *lock(&self.0) = None;
    }
}

/// Gives every later insert, from any writer, a token that the server has not seen.
pub(crate) async fn change_all_tokens(connection: &Connection) -> Result<()> {
    let schema = &connection.schema;
    let change = format!("COMMENT COLUMN commit_id '{MARK}{:016x}'", fastrand::u64(..));
    connection.query(&ddl::alter(schema.options(), schema.target(), &change)).await?;
    sleep(VALID_FOR).await;
    Ok(())
}
