//! What the server says before a page is read.

use clickhouse_sink::Result;
use sqlx::PgConnection;

use super::catalog::{Catalog, IS_SERIAL};
use super::failure::refused;
use super::names::{Names, XID};
use super::position::{History, Stamp};
use super::request::{identifier, is_true, literal, rows, text, value};

pub(super) struct Status {
    /// Every transaction with a lower id has ended.
    pub(super) oldest_xid: i64,
    /// No transaction with this id or a higher one has ended.
    pub(super) next_xid: i64,
    /// The highest ordinal that an event can have.
    pub(super) newest: Option<i64>,
    pub(super) is_standby: bool,
    /// The sequence of a serial column.
    pub(super) sequence: Option<Sequence>,
    pub(super) stamp: Stamp,
}

#[derive(Clone, Copy)]
pub(super) struct Sequence {
    pub(super) oid: i64,
    pub(super) lowest: i64,
}

/// `filters` is the SQL for the conditions of `only`.
pub(super) fn query(catalog: &Catalog<'_>, filters: &str) -> String {
    let names = catalog.names;
    let (table, oid, ordinal) = (names.table(), names.oid(), identifier(names.ordinal()));
    // Only the migration's index starts with the filtered columns.
    let filters = if names.position.is_none() && names.query.is_none() { filters } else { "" };
    let wal = match catalog.has_wal {
        true => {
            "CASE WHEN NOT is_standby THEN pg_last_wal_replay_lsn() END - '0/0' AS recovered_to, \
             CASE WHEN is_standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0' AS wal"
        }
        false => "0 AS recovered_to, 0 AS wal",
    };
    format!(
        "{} SELECT pg_snapshot_xmin(snapshot) AS oldest_xid, pg_snapshot_xmax(snapshot) AS next_xid, \
         (SELECT {ordinal} FROM {table} e WHERE {ordinal} IS NOT NULL{filters} ORDER BY 1 DESC LIMIT 1) AS newest, \
         extract(epoch FROM pg_postmaster_start_time()) AS started, {oid} AS oid, attnum, is_standby, {wal}, \
         (SELECT {} FROM sink_tree) AS files, \
         EXISTS (SELECT FROM sink_tree JOIN pg_attribute a ON a.attrelid = relation AND a.attname = pg_attribute.attname \
             JOIN pg_attrdef o ON (o.adrelid, o.adnum) = (a.attrelid, a.attnum) \
             WHERE pg_get_expr(o.adbin, o.adrelid) IS DISTINCT FROM pg_get_expr(d.adbin, d.adrelid)) AS has_other_default, \
         EXISTS (SELECT FROM pg_subscription_rel JOIN sink_tree ON srrelid = relation) AS is_subscribed, \
         seqrelid, seqrelid::regclass AS sequence, seqmin, seqcache > 1 AS is_cached, \
         seqcycle OR seqincrement < 0 AS goes_back \
         FROM pg_current_snapshot() snapshot CROSS JOIN pg_is_in_recovery() is_standby \
         LEFT JOIN pg_attribute ON attrelid = {oid} AND attname = {} \
         LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum) \
         LEFT JOIN pg_sequence ON {IS_SERIAL} AND seqrelid = ANY (ARRAY( \
             SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid \
             UNION ALL SELECT pg_get_serial_sequence({}, attname)::regclass::oid WHERE attidentity <> ''))",
        names.with_tree(),
        hash_of_files("seqrelid"),
        literal(names.ordinal()),
        literal(&table),
    )
}

/// The SQL for [`History::files`], over some rows of the tree. `sequence` is the SQL for the sequence's oid.
pub(super) fn hash_of_files(sequence: &str) -> String {
    format!(
        "sum(hashtext(concat_ws('/', relation, attached, pg_relation_filenode(relation), pg_relation_filenode({sequence}))))"
    )
}

impl Status {
    /// Runs the [`query`]. It fails if the table's events may not come in the order of their ordinals.
    pub(super) async fn read(connection: &mut PgConnection, names: &Names, query: &str) -> Result<Self> {
        let rows = rows(connection, query).await?;
        let row = rows.first().ok_or_else(|| refused("PostgreSQL has sent no status".into()))?;
        let number = |column| value::<i64>(row, column).map(Option::unwrap_or_default);
        let (oldest_xid, next_xid, lowest) = (number("oldest_xid")?, number("next_xid")?, number("seqmin")?);
        let history = History {
            recovered_to: number("recovered_to")?,
            files: number("files")?,
            wal: number("wal")?,
            oldest_xid,
            next_xid,
        };
        let status = Self {
            oldest_xid,
            next_xid,
            newest: value(row, "newest")?,
            is_standby: is_true(row, "is_standby")?,
            sequence: value(row, "seqrelid")?.map(|oid| Sequence { oid, lowest }),
            stamp: Stamp {
                started: value(row, "started")?.unwrap_or_default(),
                table: number("oid")?,
                column: number("attnum")?,
                history: Some(history),
            },
        };
        if is_true(row, "is_subscribed")? {
            return Err(refused(format!(
                "{} is a logical replica, whose rows are numbered by another server: follow the publisher's table",
                names.table()
            )));
        }
        let Some(position) = &names.position else { return status.check_xids(names) };
        let sequence = text(row, "sequence")?.unwrap_or_default();
        let fault = if status.sequence.is_none() {
            "it has no sequence as its default. Give it one".to_owned()
        } else if status.is_standby {
            "a standby does not show which transactions have drawn values. Connect to the primary".to_owned()
        } else if is_true(row, "has_other_default")? {
            format!(
                "a partition has a default of its own. Give it `nextval('{sequence}')`, and `setval` past all values"
            )
        } else if is_true(row, "is_cached")? {
            format!("each session keeps values of its sequence for later. Run `ALTER SEQUENCE {sequence} CACHE 1`")
        } else if is_true(row, "goes_back")? {
            format!("its sequence {sequence} cycles or counts down. Change that")
        } else {
            return Ok(status);
        };
        Err(refused(format!(
            "the position {position:?} of {} could skip events, as {fault}, or leave `EventTable::position` out and \
             call `EventTable::migrate`",
            names.table()
        )))
    }

    fn check_xids(self, names: &Names) -> Result<Self> {
        let Some(newest) = self.newest.filter(|newest| *newest >= self.next_xid) else { return Ok(self) };
        Err(refused(format!(
            "the transaction ids have gone back, as after a restore from a dump: {table} has the id {newest}, and the \
             server is at {}, so new events would sort before old ones. Run this SQL, and the next follower reads the \
             table again:\nALTER TABLE {table} DROP COLUMN {XID};\n{}",
            self.next_xid,
            names.migration(),
            table = names.table(),
        )))
    }
}
