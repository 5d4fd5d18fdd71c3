//! Reads the columns and indexes, and checks that the table can be followed.

use std::collections::BTreeMap;

use clickhouse_sink::Result;
use sqlx::postgres::PgRow;
use sqlx::{Column as _, PgConnection, Row};

use super::failure::refused;
use super::names::{Names, XID, XID_DEFAULT};
use super::request::{array, has_rows, identifier, is_true, literal, rows, text, values};

/// The column in which `postgres-es` keeps the kind of aggregate.
const KIND: &str = "aggregate_type";

/// Whether a sequence fills a column, for `pg_attribute` joined with `pg_attrdef`.
pub(super) const IS_SERIAL: &str =
    r"(attidentity <> '' OR pg_get_expr(adbin, adrelid) ~ E'^nextval\\(''.*''::regclass\\)$')";

pub(super) struct Column {
    /// The type as SQL, without a length.
    pub(super) ty: String,
    category: String,
    pub(super) is_nullable: bool,
    default: Option<String>,
    is_serial: bool,
}

type Columns = BTreeMap<String, Column>;

impl Column {
    fn named(row: &PgRow) -> Result<(String, Self)> {
        let owned = |column| text(row, column).map(|text| text.unwrap_or_default().to_owned());
        let (is_nullable, default, is_serial) = (is_true(row, 3)?, text(row, 4)?.map(str::to_owned), is_true(row, 5)?);
        Ok((owned(0)?, Self { ty: owned(1)?, category: owned(2)?, is_nullable, default, is_serial }))
    }

    pub(super) fn is_timestamp(&self) -> bool {
        self.category == "D"
    }
}

pub(super) struct Catalog<'a> {
    pub(super) names: &'a Names,
    of_table: Columns,
    of_query: Option<Columns>,
    /// The columns of each of the table's indexes.
    indexes: Vec<Vec<String>>,
    /// Aurora has a log of its own, and refuses the functions that ask about PostgreSQL's.
    pub(super) has_wal: bool,
}

impl<'a> Catalog<'a> {
    /// Reads all, and refuses what cannot be followed.
    pub(super) async fn read(connection: &mut PgConnection, names: &'a Names) -> Result<Self> {
        let mut catalog = Self::of_table(connection, names).await?;
        match &names.position {
            Some(position) => catalog.check_position(connection, position).await?,
            None => catalog.check_migration()?,
        }
        if names.query.is_some() {
            catalog.of_query = Some(describe_query(connection, names).await?);
            catalog.check_columns()?;
        }
        catalog.check_rows(connection).await?;
        catalog.warn_of_missing_indexes();
        Ok(catalog)
    }

    /// Leaves out any query, which may need the migration's column.
    pub(super) async fn of_table(connection: &mut PgConnection, names: &'a Names) -> Result<Self> {
        let (table, oid) = (names.table(), names.oid());
        if [&table, &names.source()].into_iter().chain(names.only.iter().map(|it| &it.1)).any(|it| it.contains('\0')) {
            return Err(refused(
                "a name or a value of the `EventTable` has a NUL, which PostgreSQL cannot take".into(),
            ));
        }
        let columns = format!(
            "SELECT attname, format_type(atttypid, -1), typcategory, NOT attnotnull, pg_get_expr(adbin, adrelid), \
             {IS_SERIAL} FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
             LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) \
             WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped"
        );
        let of_table: Columns = rows(connection, &columns).await?.iter().map(Column::named).collect::<Result<_>>()?;
        if of_table.is_empty() {
            return Err(refused(format!(
                "the database has no table {table}: give its name without quotes, in the case that PostgreSQL has \
                 stored, and as `schema.table` if it is not on the search path"
            )));
        }
        let indexes = format!(
            "SELECT (SELECT json_agg(coalesce(attname, '') ORDER BY place) \
             FROM unnest(indkey) WITH ORDINALITY AS key(number, place) \
             LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number)) \
             FROM pg_index WHERE indrelid = {oid} AND indisvalid AND indpred IS NULL"
        );
        let indexes = values::<String>(connection, &indexes).await?;
        let indexes = indexes.iter().flat_map(|columns| serde_json::from_str(columns)).collect();
        let has_wal = has_rows(connection, "SELECT WHERE to_regproc('aurora_version') IS NULL").await?;
        let catalog = Self { names, of_table, of_query: None, indexes, has_wal };
        if names.query.is_none() {
            catalog.check_columns()?;
        }
        Ok(catalog)
    }

    /// The column that the application has named in a call of `EventTable`'s `method`, or left at its default.
    pub(super) fn column(&self, name: &str, method: &str) -> Result<&Column> {
        self.columns().get(name).ok_or_else(|| {
            let owner = if self.of_query.is_some() { "the query".to_owned() } else { self.names.table() };
            let known = Vec::from_iter(self.columns().keys());
            refused(format!("{owner} has no column {name:?}: give `EventTable::{method}` one of {known:?}"))
        })
    }

    /// The columns that events are read from.
    fn columns(&self) -> &Columns {
        self.of_query.as_ref().unwrap_or(&self.of_table)
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.columns().contains_key(name)
    }

    pub(super) fn has_xid_column(&self) -> bool {
        self.of_table.get(XID).is_some_and(|it| it.ty == "xid8" && it.default.as_deref() == Some(XID_DEFAULT))
    }

    pub(super) fn has_xid_index(&self) -> bool {
        let is_known = |column: &str| self.names.query.is_none() && self.names.is_filtered_by(column);
        self.has_index(&Vec::from_iter(self.names.indexed()), is_known)
    }

    /// Whether an index is known to find one stream's events.
    pub(super) fn has_stream_index(&self) -> bool {
        let Names { query, tenant, aggregate_id, .. } = self.names;
        let is_known = |column: &str| self.names.is_filtered_by(column) || tenant.as_deref() == Some(column);
        query.is_none() && self.has_index(&[aggregate_id], is_known)
    }

    /// Whether an index has these columns in a row, with only known columns before them.
    fn has_index(&self, columns: &[&str], is_known: impl Fn(&str) -> bool) -> bool {
        self.indexes.iter().any(|index| {
            let rest = index.iter().skip_while(|column| *column != columns[0] && is_known(column));
            rest.take(columns.len()).eq(columns)
        })
    }

    fn warn_of_missing_indexes(&self) {
        let table = self.names.table();
        if self.names.query.is_none() && !self.has_stream_index() {
            let columns = Vec::from_iter(self.names.key());
            tracing::warn!(table, ?columns, "no index finds a stream's events: add one, or call `only`");
        }
        if let Some(column) = self.names.position.as_deref().filter(|column| !self.has_index(&[column], |_| false)) {
            tracing::warn!(table, column, "no index has the position first, so each poll scans the table: add one");
        }
    }

    fn check_columns(&self) -> Result<()> {
        let Names { tenant, aggregate_id, version, only, .. } = self.names;
        let filters = only.iter().map(|(name, _)| (name, "only"));
        for (name, method) in tenant.iter().map(|name| (name, "tenant")).chain(filters) {
            self.column(name, method)?;
        }
        self.column(aggregate_id, "aggregate_id")?;
        let (table, ordinal, Column { category, ty, .. }) =
            (self.names.table(), self.names.ordinal(), self.column(version, "version")?);
        if category != "N" {
            return Err(refused(format!(
                "the column {version:?} has the type {ty}: give `EventTable::version` a column of integers"
            )));
        } else if self.of_query.is_some() && !self.has_column(ordinal) {
            return Err(refused(format!("the query must give the column {ordinal:?} of {table}, under that name")));
        }
        Ok(())
    }

    fn serial_columns(&self) -> Vec<&String> {
        self.of_table.iter().filter(|(_, column)| column.is_serial).map(|(name, _)| name).collect()
    }

    /// Each read checks the column's sequence.
    async fn check_position(&self, connection: &mut PgConnection, position: &str) -> Result<()> {
        let (table, serial) = (self.names.table(), self.serial_columns());
        let nulls = format!("SELECT FROM {table} WHERE {} IS NULL", identifier(position));
        let fault = match self.of_table.get(position) {
            None => "is not there",
            Some(Column { is_serial: false, .. }) => {
                "has no sequence as its default, so its values may come in any order"
            }
            Some(Column { is_nullable: true, .. }) if has_rows(connection, &nulls).await? => "is NULL in some rows",
            Some(_) => return Ok(()),
        };
        let others = Vec::from_iter(serial.into_iter().filter(|name| *name != position));
        let other = if others.is_empty() { String::new() } else { format!("name one of {others:?}, or ") };
        Err(refused(format!(
            "the position {position:?} of {table} {fault}: {other}leave `EventTable::position` out and call \
             `EventTable::migrate`"
        )))
    }

    fn check_migration(&self) -> Result<()> {
        let lacks = if !self.has_xid_column() {
            format!("the column `{XID} xid8 DEFAULT {XID_DEFAULT}`")
        } else if !self.has_xid_index() {
            format!("a valid index on {:?}", Vec::from_iter(self.names.indexed()))
        } else {
            return Ok(());
        };
        let position = self.serial_columns().first().map_or_else(String::new, |column| {
            format!("call `EventTable::position({column:?})`, which needs no change of the table. Otherwise ")
        });
        Err(refused(format!(
            "{} lacks {lacks}: {position}call `EventTable::migrate`, or run this SQL, which is \
             `EventTable::migration()`:\n{}",
            self.names.table(),
            self.names.migration()
        )))
    }

    /// Refuses a table that would show too few rows or too many.
    async fn check_rows(&self, connection: &mut PgConnection) -> Result<()> {
        let (table, Names { query, only, .. }) = (self.names.table(), self.names);
        let secured = format!("SET LOCAL row_security = on; SELECT WHERE row_security_active({})", literal(&table));
        if has_rows(connection, &secured).await? {
            return Err(refused(format!(
                "row-level security may hide events of {table}: connect as its owner, or as a role with `BYPASSRLS`"
            )));
        }
        let may_mix =
            self.has_column(KIND) && query.is_none() && only.is_empty() && self.names.key().all(|it| it != KIND);
        if may_mix && has_rows(connection, &format!("SELECT FROM {table} HAVING min({KIND}) <> max({KIND})")).await? {
            return Err(refused(format!(
                "{table} has several kinds of aggregate: choose one with `EventTable::only({KIND:?}, ..)`"
            )));
        }
        Ok(())
    }
}

/// The server does not run a query that is joined on `false`, and still gives a row with that query's columns.
async fn describe_query(connection: &mut PgConnection, names: &Names) -> Result<Columns> {
    let nulls =
        rows(connection, &format!("SELECT e.* FROM (SELECT) one LEFT JOIN {} e ON false", names.source())).await?;
    let columns = || nulls.iter().flat_map(Row::columns);
    let sql = format!(
        "SELECT name, format_type(oid, -1), typcategory, true, NULL, false \
         FROM unnest({}::text[], {}::oid[]) AS c(name, type) JOIN pg_type ON oid = type",
        array(columns().map(|column| column.name())),
        array(columns().map(|column| column.type_info().oid().unwrap_or_default().0.to_string()))
    );
    rows(connection, &sql).await?.iter().map(Column::named).collect()
}
