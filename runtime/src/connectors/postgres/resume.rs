//! Whether a position still means what it meant, after a restart, a restore or a change of the table.

use clickhouse_sink::{Error, ErrorKind, Result};

use super::position::{History, Position};
use super::request::{has_rows, values};
use super::session::Session;
use super::statements::column;
use super::status::hash_of_files;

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

/// Whether a serial column has given out values again that the position has passed. `setval` leaves no other trace.
pub(super) async fn has_reused_values(session: &mut Session<'_>, position: &Position) -> Result<bool> {
    let Some((then, _)) = histories(session, position).filter(|_| session.status.sequence.is_some()) else {
        return Ok(false);
    };
    let (earlier, ordinal) =
        (session.statements.table_rows("<=", position.ordinal), session.statements.names.ordinal());
    let nearest = format!("SELECT e.xmin::text::int8 AS writer {earlier} ORDER BY {} DESC LIMIT 1", column(ordinal));
    has_rows(&mut session.connection, &format!("SELECT FROM ({nearest}) e WHERE {}", is_since("writer", then.next_xid)))
        .await
}

/// What the position says of the table, and what the server says now, if both are of one table.
fn histories(session: &Session<'_>, position: &Position) -> Option<(History, History)> {
    let (then, now) = (&position.stamp, &session.status.stamp);
    then.history.zip(now.history).filter(|_| then.table == now.table)
}

/// Whether the position's stream can be gone for another cause than a restore, a crash or `TRUNCATE`.
async fn can_be_erased(session: &mut Session<'_>, position: &Position) -> Result<bool> {
    let Some((then, now)) = histories(session, position) else { return Ok(false) };
    let (statements, status, connection) = (session.statements, &session.status, &mut *session.connection);
    let has_restarted = position.stamp.started != status.stamp.started || now.recovered_to != then.recovered_to;
    let resumed_at = match now.recovered_to {
        // After a clean stop, the last checkpoint is where the log has ended, until the next checkpoint.
        0 if has_restarted && now.wal > 0 && !status.is_standby => {
            values(connection, "SELECT checkpoint_lsn - '0/0' FROM pg_control_checkpoint()").await?.pop().unwrap_or(0)
        }
        recovered_to if has_restarted && recovered_to > 0 => recovered_to,
        _ => now.wal,
    };
    // A query can leave out a row that is still there, as when its stream was archived.
    let is_whole_row = status.sequence.is_some() && statements.names.query.is_none();
    let is_value_reused = format!("SELECT {}", statements.table_rows("=", position.ordinal));
    if resumed_at < then.wal || has_restarted && is_whole_row && has_rows(connection, &is_value_reused).await? {
        return Ok(false);
    }

    let (tree, sequence) = (statements.names.with_tree(), status.sequence.map_or(0, |sequence| sequence.oid));
    let (files, is_new) = (hash_of_files(&sequence.to_string()), is_since("attached", then.oldest_xid));
    let of_old_partitions = format!("{tree} SELECT {files} FROM sink_tree WHERE {is_new} IS NOT TRUE");
    if now.files == then.files || values::<i64>(connection, &of_old_partitions).await? == [then.files] {
        return Ok(true);
    }
    // `VACUUM FULL` makes new files too, but keeps each row's transaction. Of partitions, any one may have lost its
    // rows.
    let (earlier, is_new) =
        (statements.table_rows("<=", position.ordinal), is_since("e.xmin::text::int8", then.next_xid));
    let has_old_row = format!("{tree} SELECT {earlier} AND NOT {is_new} AND (SELECT count(*) FROM sink_tree) = 1");
    has_rows(connection, &has_old_row).await
}

/// Whether a partition was attached with rows that sort before the position.
async fn has_late_partition(session: &mut Session<'_>, position: &Position) -> Result<bool> {
    let Some((then, _)) = histories(session, position).filter(|(then, now)| then.files != now.files) else {
        return Ok(false);
    };
    // The role may read only the root. With a partition's own constraint, the server looks only into that partition.
    let constraints = format!(
        "{} SELECT coalesce(pg_get_partition_constraintdef(relation), 'tableoid = ' || relation) FROM sink_tree WHERE {}",
        session.statements.names.with_tree(),
        is_since("attached", then.oldest_xid)
    );
    let earlier = session.statements.table_rows("<=", position.ordinal);
    for constraint in values::<String>(&mut session.connection, &constraints).await? {
        if has_rows(&mut session.connection, &format!("SELECT {earlier} AND ({constraint})")).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The SQL for whether a row's transaction is this one or a later one. A row has only the id's lower half, which wraps.
fn is_since(xmin: &str, xid: i64) -> String {
    format!("(({xmin} - {xid}) & {} = 0)", 1_u32 << 31)
}
