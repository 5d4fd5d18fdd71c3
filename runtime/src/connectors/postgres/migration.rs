//! Adds the column of transaction ids and its index, while the application goes on reading and writing.

use std::time::Duration;

use clickhouse_sink::{Error, ErrorKind, Result};
use sqlx::{Executor, PgConnection};
use tokio::time::sleep;

use super::catalog::Catalog;
use super::failure::{failed, refused};
use super::names::{Names, XID};
use super::request::{is_true, literal, rows, text, values};

/// How long others may queue behind a statement that waits for its lock.
const MOMENT: &str = "200ms";
/// Nobody queues behind the lock that a vacuum has. An automatic vacuum gives way after a second.
const FOR_VACUUM: &str = "1500ms";
const ATTEMPTS: usize = 5;
const PAUSE: Duration = Duration::from_millis(500);
const LOCK_NOT_AVAILABLE: &str = "55P03";

pub(super) async fn migrate(connection: &mut PgConnection, names: &Names) -> Result<()> {
    let catalog = Catalog::of_table(connection, names).await?;
    if !catalog.has_xid_column() {
        refuse_publications(connection, names).await?;
        in_a_moment(connection, names, &names.add_column()).await?;
    }
    if !catalog.has_xid_index() {
        build_index(connection, names).await?;
        run(connection, &format!("ANALYZE {}", names.table())).await?;
    }
    Ok(())
}

/// A subscriber stops at the first row with a column that it lacks. A publication that lists its columns leaves the new
/// column out.
async fn refuse_publications(connection: &mut PgConnection, names: &Names) -> Result<()> {
    let sql = format!(
        "{} SELECT DISTINCT pubname FROM pg_publication_tables JOIN pg_publication p USING (pubname) \
         JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON (relnamespace, relname) = (n.oid, tablename) \
         JOIN sink_tree ON relation = c.oid WHERE NOT EXISTS (SELECT FROM pg_publication_rel r \
             WHERE (prpubid, prrelid) = (p.oid, c.oid) AND to_jsonb(r) ->> 'prattrs' IS NOT NULL)",
        names.with_tree()
    );
    let publications = values::<String>(connection, &sql).await?;
    if publications.is_empty() {
        return Ok(());
    }
    Err(refused(format!(
        "{} is in the publications {publications:?}, whose subscribers would stop at a new column. Use \
         `EventTable::position`, which needs none. Otherwise add the column `{XID} xid8` on each subscriber, run this \
         SQL here, and call `migrate` again:\nSET lock_timeout = '{MOMENT}';\n{}",
        names.table(),
        names.add_column()
    )))
}

/// `CONCURRENTLY` is refused for a partitioned table. So each partition gets its index first, and the table's own index
/// then only gathers those.
async fn build_index(connection: &mut PgConnection, names: &Names) -> Result<()> {
    let (table, (index, columns)) = (names.table(), names.index());
    // The build would wait without limit for a transaction that is stuck.
    in_a_moment(connection, names, &format!("LOCK TABLE {table} IN SHARE MODE")).await?;
    let sql = format!(
        "{} SELECT relation::regclass, CASE WHEN attached IS NOT NULL THEN '_' || relation END, relkind = 'r', \
         (SELECT indexrelid::regclass FROM pg_index JOIN pg_class i ON i.oid = indexrelid \
             WHERE indrelid = relation AND NOT indisvalid AND starts_with(i.relname, {}) LIMIT 1) \
         FROM sink_tree JOIN pg_class c ON c.oid = relation",
        names.with_tree(),
        literal(&index)
    );
    for row in rows(connection, &sql).await? {
        if !is_true(&row, 2)? {
            continue;
        }
        // A build that has failed leaves such an index.
        if let Some(invalid) = text(&row, 3)? {
            run(connection, &format!("DROP INDEX CONCURRENTLY IF EXISTS {invalid}")).await?;
        }
        let (part, suffix) = (text(&row, 0)?.unwrap_or_default(), text(&row, 1)?.unwrap_or_default());
        run(connection, &format!("CREATE INDEX CONCURRENTLY IF NOT EXISTS {index}{suffix} ON {part} ({columns})"))
            .await?;
    }
    in_a_moment(connection, names, &format!("CREATE INDEX IF NOT EXISTS {index} ON {table} ({columns})")).await
}

/// Runs a statement that blocks others, if it gets its lock at once.
async fn in_a_moment(connection: &mut PgConnection, names: &Names, statement: &str) -> Result<()> {
    let table = names.table();
    let sql = format!(
        "SET LOCAL lock_timeout = '{FOR_VACUUM}'; LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE; \
         SET LOCAL lock_timeout = '{MOMENT}'; {statement}"
    );
    for _ in 0..ATTEMPTS {
        match connection.execute(sql.as_str()).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(LOCK_NOT_AVAILABLE) => {
                sleep(PAUSE).await
            }
            outcome => return outcome.map(drop).map_err(failed),
        }
    }
    let message = format!(
        "another transaction keeps a lock on {table}, and waiting for it would hold the application up: see \
         `pg_stat_activity`, and call `migrate` again once that transaction has ended"
    );
    Err(Error::new(ErrorKind::Unavailable, message))
}

async fn run(connection: &mut PgConnection, statement: &str) -> Result<()> {
    connection.execute(statement).await.map(drop).map_err(failed)
}
