//! Whether a position still means what it meant, after a restart, a restore or a change of the table.

use clickhouse_sink::{Error, ErrorKind, Result};

use super::position::{History, Position};
use super::request::{has_rows, values};
use super::session::Session;
use super::statements::column;

/// Where reading goes on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resume {
    /// Nothing has happened. If the position's stream is gone, it was erased.
    Unchanged,
    /// The position's event has come through a change.
    AtPosition,
    /// Nothing shows a loss, but events that were not read may sort before the position.
    AtStart,
    /// The table has lost events that were read.
    Never,
}

pub(super) async fn resume(session: &mut Session<'_>, position: &Position) -> Result<Resume> {
    let status = &session.status;
    let is_same_column = position.stamp.column == status.stamp.column;
    let has_xids = is_same_column && status.sequence.is_none();
    if has_xids && status.is_standby && position.ordinal >= status.oldest_xid {
        return Err(Error::new(ErrorKind::Unavailable, "this standby has not come as far as the position yet"));
    }
    if position.stamp.holds_for(&status.stamp) && !(has_xids && position.ordinal >= status.next_xid) {
        return Ok(Resume::Unchanged);
    }
    let Some(found) = session.find(position, position.version).await? else {
        let is_erased = session.find(position, 0).await?.is_none() && can_be_erased(session, position).await?;
        return Ok(if is_erased { Resume::AtStart } else { Resume::Never });
    };
    let today = session.position_after(&found, position.stamp.clone()).await?;
    Ok(if today.digest != position.digest {
        Resume::Never
    } else if today == *position && is_same_column && !has_late_partition(session, position).await? {
        Resume::AtPosition
    } else {
        Resume::AtStart
    })
}

/// What the position says of the table, and what the server says now, if both are of one table.
fn histories(session: &Session<'_>, position: &Position) -> Option<(History, History)> {
    let (then, now) = (&position.stamp, &session.status.stamp);
    then.history.zip(now.history).filter(|_| then.table == now.table)
}

/// Whether the position's stream can be gone for another cause than a restore, a crash or `TRUNCATE`.
async fn can_be_erased(session: &mut Session<'_>, position: &Position) -> Result<bool> {
    let Some((then, now)) = histories(session, position) else { return Ok(false) };
    let has_lost_wal =
        now.wal < then.wal || now.recovered_to != then.recovered_to && (1..then.wal).contains(&now.recovered_to);
    if has_lost_wal || now.files == then.files {
        return Ok(!has_lost_wal);
    }
    // `VACUUM FULL` makes new files too, but keeps each row's transaction.
    let statements = session.statements;
    let (earlier, ordinal) = (statements.table_rows("<=", position.ordinal), column(statements.names.ordinal()));
    let xmin =
        values(&mut session.connection, &format!("SELECT e.xmin {earlier} ORDER BY {ordinal} DESC LIMIT 1")).await?;
    Ok(xmin.into_iter().any(|xmin| !is_since(xmin, then)))
}

/// Whether a partition was attached with rows that sort before the position.
async fn has_late_partition(session: &mut Session<'_>, position: &Position) -> Result<bool> {
    let Some((then, _)) = histories(session, position).filter(|(then, now)| then.files != now.files) else {
        return Ok(false);
    };
    let (names, connection) = (&session.statements.names, &mut *session.connection);
    let attached = values(connection, &format!("{} SELECT attached FROM tree", names.with_tree())).await?;
    let new = Vec::from_iter(attached.into_iter().filter(|&xid| is_since(xid, then)).map(|xid| xid.to_string()));
    // The role may read only the root. With a partition's own constraint, the server looks only into that partition.
    let constraints = format!(
        "{} SELECT coalesce(pg_get_partition_constraintdef(relation), 'tableoid = ' || relation) FROM tree \
         WHERE attached = ANY ('{{{}}}')",
        names.with_tree(),
        new.join(",")
    );
    let earlier = session.statements.table_rows("<=", position.ordinal);
    for constraint in values::<String>(connection, &constraints).await? {
        if has_rows(connection, &format!("SELECT {earlier} AND ({constraint})")).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a row's transaction may have ended after a stamp. A row has only the lower half of the id, which wraps
/// around.
fn is_since(xmin: u32, History { oldest_xid, .. }: History) -> bool {
    xmin.wrapping_sub(oldest_xid as u32).cast_signed() >= 0
}
