//! Reads the table's columns and indexes, and checks that the table can be followed.

use std::collections::BTreeMap;

use clickhouse_sink::Result;
use sqlx::PgConnection;

use super::failure::{failed, refused};
use super::names::{Names, XID, XID_DEFAULT};

/// The column in which `postgres-es` keeps the kind of aggregate.
const KIND: &str = "aggregate_type";

const COLUMNS: &str = "
    SELECT attname::text, format_type(atttypid, -1), typcategory::text, attnotnull, pg_get_expr(adbin, adrelid)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

const INDEXES: &str = "
    SELECT ARRAY(
        SELECT coalesce(attname::text, '') FROM unnest(indkey) WITH ORDINALITY AS key(number, place)
        LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number) ORDER BY place)
    FROM pg_index WHERE indrelid = to_regclass($1) AND indisvalid AND indpred IS NULL";

pub(super) struct Column {
    /// The type as SQL, without a length.
    pub(super) ty: String,
    category: String,
    pub(super) is_nullable: bool,
    default: Option<String>,
}

impl Column {
    pub(super) fn is_timestamp(&self) -> bool {
        self.category == "D"
    }
}

pub(super) struct Catalog<'a> {
    pub(super) names: &'a Names,
    columns: BTreeMap<String, Column>,
    /// The columns of each index.
    indexes: Vec<Vec<String>>,
}

impl<'a> Catalog<'a> {
    pub(super) async fn read(connection: &mut PgConnection, names: &'a Names) -> Result<Self> {
        let table = names.table();
        if names.only.iter().any(|(_, value)| value.contains('\0')) {
            return Err(refused("a value for `EventTable::only` has a NUL, which PostgreSQL cannot store".to_owned()));
        }
        let columns = sqlx::query_as(COLUMNS).bind(&table).fetch_all(&mut *connection).await.map_err(failed)?;
        let column = |(name, ty, category, is_not_null, default): (String, _, _, bool, _)| {
            (name, Column { ty, category, is_nullable: !is_not_null, default })
        };
        let indexes = sqlx::query_scalar(INDEXES).bind(&table).fetch_all(&mut *connection).await.map_err(failed)?;
        let catalog = Self { names, columns: columns.into_iter().map(column).collect(), indexes };
        catalog.check_columns()?;
        catalog.check_migration()?;
        catalog.check_rows(connection).await?;
        Ok(catalog)
    }

    /// The column that the application has named in a call of `EventTable`'s `method`, or left at its default.
    pub(super) fn column(&self, name: &str, method: &str) -> Result<&Column> {
        self.columns.get(name).ok_or_else(|| {
            let (table, known) = (self.names.table(), Vec::from_iter(self.columns.keys()));
            refused(format!("{table} has no column {name:?}: give `EventTable::{method}` one of {known:?}"))
        })
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    /// Whether an index finds one stream's events.
    pub(super) fn has_stream_index(&self) -> bool {
        let Names { tenant, aggregate_id, .. } = self.names;
        self.has_index(&[aggregate_id], |column| self.names.is_filtered_by(column) || tenant.as_deref() == Some(column))
    }

    /// Whether an index has these columns in a row, with only known columns before them.
    fn has_index(&self, columns: &[&str], is_known: impl Fn(&str) -> bool) -> bool {
        self.indexes.iter().any(|index| {
            let rest = index.iter().skip_while(|column| *column != columns[0] && is_known(column));
            rest.take(columns.len()).eq(columns)
        })
    }

    fn check_columns(&self) -> Result<()> {
        let Names { tenant, aggregate_id, version, only, .. } = self.names;
        let table = self.names.table();
        if self.columns.is_empty() {
            return Err(refused(format!(
                "the database has no table {table}: give its name without quotes, in the case that PostgreSQL has \
                 stored, and as `schema.table` if it is not on the search path"
            )));
        }
        let filters = only.iter().map(|(name, _)| (name, "only"));
        for (name, method) in tenant.iter().map(|name| (name, "tenant")).chain(filters) {
            self.column(name, method)?;
        }
        self.column(aggregate_id, "aggregate_id")?;
        match self.column(version, "version")? {
            Column { category, .. } if category == "N" => Ok(()),
            Column { ty, .. } => Err(refused(format!(
                "the column {version:?} of {table} has the type {ty}: give `EventTable::version` a column of integers"
            ))),
        }
    }

    fn check_migration(&self) -> Result<()> {
        let has_ids = |column: &Column| column.ty == "xid8" && column.default.as_deref() == Some(XID_DEFAULT);
        let order = Vec::from_iter(self.names.order());
        let lacks = if !self.columns.get(XID).is_some_and(has_ids) {
            format!("the column `{XID} xid8 DEFAULT {XID_DEFAULT}`")
        } else if !self.has_index(&order, |column| self.names.is_filtered_by(column)) {
            format!("a valid index on {order:?} (`REINDEX` an index whose build has failed)")
        } else {
            return Ok(());
        };
        let (table, migration) = (self.names.table(), self.names.migration());
        Err(refused(format!("{table} lacks {lacks}: run this SQL, which is `EventTable::migration()`:\n{migration}")))
    }

    /// Refuses a table that would show too few rows or too many, or show them out of order.
    async fn check_rows(&self, connection: &mut PgConnection) -> Result<()> {
        let table = self.names.table();
        let has_kinds = self.has_column(KIND) && self.names.only.is_empty() && self.names.key().all(|it| it != KIND);
        let kinds =
            if has_kinds { format!("(SELECT min({KIND}) <> max({KIND}) FROM {table})") } else { "false".into() };
        let is_replica = "EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = to_regclass($1))";
        let sql = format!("SELECT row_security_active($1), {kinds} IS TRUE, {is_replica}");
        match sqlx::query_as(&sql).bind(&table).fetch_one(connection).await.map_err(failed)? {
            (true, _, _) => Err(refused(format!(
                "row-level security may hide events of {table}: connect as its owner, or as a role with `BYPASSRLS`"
            ))),
            (_, true, _) => Err(refused(format!(
                "{table} has several kinds of aggregate: choose one with `EventTable::only({KIND:?}, ..)`"
            ))),
            (_, _, true) => Err(refused(format!(
                "{table} is a logical replica, whose transaction ids are another server's: follow the publisher's table"
            ))),
            _ => Ok(()),
        }
    }
}
