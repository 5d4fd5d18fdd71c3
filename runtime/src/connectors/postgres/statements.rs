//! The queries of one table. Each query of events has the columns that `row.rs` reads.

use clickhouse_sink::Result;

use super::catalog::Catalog;
use super::names::{Names, Time, XID, identifier, literal};

#[derive(Clone, Debug)]
pub(super) struct Statements {
    /// Gives a [`Status`](super::position::Status).
    pub(super) status: String,
    /// The first `$2` events below the transaction `$1`. Like the next two, it leaves out the versions above any limit.
    pub(super) first_page: String,
    /// The same, from the place `$3` to `$6` on: a transaction, a tenant, an id and a version.
    pub(super) page: String,
    /// The last `$2` events before that place.
    pub(super) before: String,
    /// The events of some ranges, which are given as arrays of tenants, ids, first versions and last versions.
    pub(super) ranges: String,
    /// An event of the transaction `$1` whose key has a NULL, if the table allows that.
    pub(super) null_key: Option<String>,
    /// Whether the time is given in microseconds, as a timestamp's is.
    pub(super) has_timestamp: bool,
}

impl Statements {
    pub(super) fn new(catalog: &Catalog<'_>, last_version: Option<u64>) -> Result<Self> {
        let (names, table, xid) = (catalog.names, catalog.names.table(), column(XID));
        let (select, has_timestamp) = select_list(catalog)?;
        let filters = names.only.iter().map(|(name, value)| format!(" AND {} = {}", column(name), literal(value)));
        let from = format!("FROM {table} e WHERE true{}", String::from_iter(filters));

        // Keys are sent as text, and converted to the columns' types so that the indexes serve.
        let stream = |tenant: &str, id: &str| -> Result<Vec<(String, String)>> {
            let columns = names.tenant.iter().map(|name| (name, tenant)).chain([(&names.aggregate_id, id)]);
            columns
                .map(|(name, text)| Ok((column(name), format!("{text}::{}", catalog.column(name, "new")?.ty))))
                .collect()
        };
        let order = Vec::from_iter(names.order().map(column));
        let (ascending, descending) = (order.join(", "), order.join(" DESC, ") + " DESC");
        let place = String::from_iter(stream("$4::text", "$5::text")?.iter().map(|(_, value)| format!("{value}, ")));
        let place = format!("($3::text::xid8, {place}$6::int8)");
        let versions =
            last_version.map(|last| format!(" AND {} <= {last}", column(&names.version))).unwrap_or_default();
        let events = |condition: &str, order: &str| {
            format!("SELECT {select} {from}{versions} AND {xid} < $1::text::xid8{condition} ORDER BY {order} LIMIT $2")
        };

        let in_stream = stream("r.tenant", "r.id")?.into_iter().map(|(name, value)| format!(" AND {name} = {value}"));
        // With an index, `OFFSET` keeps the planner from reading the whole table for each page.
        let fence = if catalog.has_stream_index() { " OFFSET 0" } else { "" };
        let version = column(&names.version);
        let ranges = format!(
            "SELECT found.* FROM unnest($1::text[], $2::text[], $3::int8[], $4::int8[]) WITH ORDINALITY \
             AS r(tenant, id, first, last, place), \
             LATERAL (SELECT {select} {from}{} AND {version} BETWEEN r.first AND r.last{fence}) found \
             ORDER BY r.place, 3",
            String::from_iter(in_stream)
        );

        let nullable = names.key().filter(|name| catalog.column(name, "new").is_ok_and(|column| column.is_nullable));
        let is_null = Vec::from_iter(nullable.map(|name| column(name) + " IS NULL")).join(" OR ");
        let null_key = format!("SELECT {select} {from} AND {xid} = $1::text::xid8 AND ({is_null}) LIMIT 1");

        let relation = format!("{}::regclass", literal(&table));
        let status = format!(
            "SELECT pg_snapshot_xmin(snapshot)::text::int8, pg_snapshot_xmax(snapshot)::text::int8, \
             (SELECT {xid} {from} ORDER BY {xid} DESC LIMIT 1)::text::int8, \
             concat(extract(epoch FROM pg_postmaster_start_time()), '/', {relation}::oid), \
             (SELECT attnum::int8 FROM pg_attribute WHERE attrelid = {relation} AND attname = '{XID}') \
             FROM pg_current_snapshot() snapshot"
        );
        Ok(Self {
            status,
            first_page: events("", &ascending),
            page: events(&format!(" AND ({ascending}) >= {place}"), &ascending),
            before: events(&format!(" AND ({ascending}) < {place}"), &descending),
            ranges,
            null_key: (!is_null.is_empty()).then_some(null_key),
            has_timestamp,
        })
    }
}

fn column(name: &str) -> String {
    format!("e.{}", identifier(name))
}

/// The columns of an event, and whether its time comes from a timestamp.
fn select_list(catalog: &Catalog<'_>) -> Result<(String, bool)> {
    let Names { tenant, aggregate_id, version, payload, time, metadata, event_name, event_revision, .. } =
        catalog.names;
    let text = |name: &str, method| -> Result<String> {
        let is_binary = catalog.column(name, method)?.ty == "bytea";
        Ok(if is_binary { format!("convert_from({}, 'UTF8')", column(name)) } else { column(name) + "::text" })
    };
    let optional = |name: &Option<String>, default, method| match name.as_deref() {
        None if !catalog.has_column(default) => Ok("NULL::text".to_owned()),
        name => text(name.unwrap_or(default), method),
    };
    let (time, has_timestamp) = match time {
        Time::Column(name) if catalog.column(name, "time")?.is_timestamp() => {
            let time = column(name);
            (format!("CASE WHEN isfinite({time}) THEN (extract(epoch FROM {time}) * 1000000)::int8::text END"), true)
        }
        Time::Column(name) => (text(name, "time")?, false),
        Time::Metadata(_) => ("NULL::text".to_owned(), false),
    };
    let columns = [
        tenant.as_deref().map_or_else(|| "''::text".to_owned(), |name| column(name) + "::text"),
        column(aggregate_id) + "::text",
        column(version) + "::int8",
        time,
        text(payload, "payload")?,
        optional(metadata, "metadata", "metadata")?,
        optional(event_name, "event_type", "event_name")?,
        optional(event_revision, "event_version", "event_revision")?,
        column(XID) + "::text",
        "e.xmin::text".to_owned(),
    ];
    Ok((columns.join(", "), has_timestamp))
}
