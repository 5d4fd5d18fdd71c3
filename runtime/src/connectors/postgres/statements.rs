//! The queries of one table's events. Each has the columns that `row.rs` reads.

use clickhouse_sink::{EventRange, Result};

use super::catalog::Catalog;
use super::names::{Names, Time};
use super::position::Position;
use super::request::{array, identifier, literal};
use super::row::{self, Forms};
use super::status;

#[derive(Clone)]
pub(super) struct Statements {
    pub(super) names: Names,
    pub(super) status: String,
    pub(super) forms: Forms,
    /// The SQL of each of the row's columns.
    columns: Vec<String>,
    /// The table or the query as `e`, with the conditions of `only`.
    from: String,
    /// The column and the type of the tenant, if there is one, and of the id.
    stream: Vec<(String, String)>,
    /// Whether a row's key has a NULL, if it can have one.
    has_null_key: Option<String>,
    pub(super) has_stream_index: bool,
}

/// Which events a query gives.
#[derive(Clone, Copy)]
pub(super) enum Events<'a> {
    /// The position's own event.
    At(&'a Position),
    /// That event, and the later events with its ordinal.
    From(&'a Position),
    /// The events from before the migration.
    Unnumbered,
    /// The events whose ordinals are above the first number, and at most the second.
    Between(i64, i64),
    /// The events before the position's, the nearest first.
    Before(&'a Position),
}

impl Statements {
    pub(super) fn new(catalog: &Catalog<'_>) -> Result<Self> {
        let names = catalog.names;
        let filters = names.only.iter().map(|(name, value)| format!(" AND {} = {}", column(name), literal(value)));
        let (filters, (columns, forms)) = (String::from_iter(filters), select_list(catalog)?);
        let with_type = |name| Ok((column(name), catalog.column(name, "new")?.ty.clone()));
        let nullable = names.key().filter(|name| catalog.column(name, "new").is_ok_and(|column| column.is_nullable));
        Ok(Self {
            names: names.clone(),
            status: status::query(catalog, &filters),
            forms,
            columns,
            from: format!("FROM {} e WHERE true{filters}", names.source()),
            stream: names.stream().map(with_type).collect::<Result<_>>()?,
            has_null_key: nullable.map(|name| column(name) + " IS NULL").reduce(|all, next| all + " OR " + &next),
            has_stream_index: catalog.has_stream_index(),
        })
    }

    /// At most `limit` events. Those above `last_version` may be left out.
    pub(super) fn events(&self, events: Events<'_>, limit: usize, last_version: Option<u64>) -> String {
        let (ordinal, key) = (column(self.names.ordinal()), self.key());
        let compare = |place: &Position, operator| format!("({key}) {operator} ({})", self.key_of(place).join(", "));
        let is = |operator, number| format!("{ordinal} {operator} {}", self.ordinal(number));
        let condition = match events {
            Events::At(place) => format!("{} AND {}", is("=", place.ordinal), compare(place, "=")),
            // In a join, an index can serve only a condition on the first column alone.
            Events::From(place) if self.names.query.is_some() => {
                let first = format!("{} >= {}", self.stream[0].0, self.key_of(place)[0]);
                format!("{} AND {first} AND {}", is("=", place.ordinal), compare(place, ">="))
            }
            // With that condition too, the planner expects too few rows, and sorts the table's rest for some pages.
            Events::From(place) => format!("{} AND {}", is("=", place.ordinal), compare(place, ">=")),
            Events::Unnumbered => is("=", 0),
            Events::Between(above, last) => format!("{} AND {}", is(">", above), is("<=", last)),
            Events::Before(place) => {
                format!("{} AND ({} OR {})", is("<=", place.ordinal), is("<", place.ordinal), compare(place, "<"))
            }
        };
        let mut order = format!("{ordinal}, {key}");
        if matches!(events, Events::Before(_)) {
            order = self.order().map(|column| column + " DESC").collect::<Vec<_>>().join(", ");
        }
        let version = column(&self.names.version);
        let versions =
            last_version.filter(|_| !self.names.counts_versions()).map(|last| format!(" AND {version} <= {last}"));
        let rows =
            format!("{}{} AND {condition} ORDER BY {order} LIMIT {limit}", self.from, versions.unwrap_or_default());
        if !self.names.counts_versions() {
            return format!("SELECT {} {rows}", self.select(&version));
        } else if let Events::At(place) = events {
            return format!("SELECT {} {rows}", self.select(&place.version.to_string()));
        }

        // Each stream's earlier events are counted once, at its first event among these.
        let in_page = |column: &str| format!("p{}", &column[1..]);
        let stream = || self.stream.iter().map(|(column, _)| column.as_str());
        let window = |name: &dyn Fn(&str) -> String| {
            format!("OVER (PARTITION BY {} ORDER BY {})", Vec::from_iter(stream().map(name)).join(", "), name(&ordinal))
        };
        let is_same_stream = String::from_iter(stream().map(|column| format!(" AND {column} = {}", in_page(column))));
        format!(
            "SELECT {} FROM (SELECT p.*, CASE row_number() {} WHEN 1 THEN \
             (SELECT count(*) {}{is_same_stream} AND {ordinal} <= {}) ELSE 1 END AS sink_step \
             FROM (SELECT e.* {rows}) p) e ORDER BY {order}",
            self.select(&format!("sum(sink_step) {}", window(&str::to_owned))),
            window(&in_page),
            self.from,
            in_page(&ordinal),
        )
    }

    /// The events of some ranges, one range after the other. Where versions are counted, only the events up to the
    /// ordinal `settled` count.
    pub(super) fn ranges(&self, ranges: &[&EventRange], settled: i64, one_by_one: bool) -> String {
        let values = if self.stream.len() == 2 { &["r.tenant", "r.id"][..] } else { &["r.id"] };
        let is_in_stream =
            self.stream.iter().zip(values).map(|((column, ty), text)| format!(" AND {column} = {text}::{ty}"));
        let (ordinal, version) = (column(self.names.ordinal()), column(&self.names.version));
        let (version, condition) = match self.names.counts_versions() {
            true => (format!("row_number() OVER (ORDER BY {ordinal})"), format!("{ordinal} <= {settled}")),
            false => (version.clone(), format!("{version} BETWEEN r.first AND r.last")),
        };
        let number = |version: &u64| i64::try_from(*version).unwrap_or(i64::MAX).to_string();
        format!(
            "SELECT found.* FROM unnest({}::text[], {}::text[], {}::int8[], {}::int8[]) WITH ORDINALITY \
             AS r(tenant, id, first, last, place), LATERAL (SELECT {} {}{} AND {condition}{}) \
             AS found(sink_tenant, sink_id, sink_version) \
             WHERE sink_version BETWEEN r.first AND r.last ORDER BY r.place, 3",
            array(ranges.iter().map(|range| &range.tenant_id)),
            array(ranges.iter().map(|range| &range.aggregate_id)),
            array(ranges.iter().map(|range| number(range.versions.start()))),
            array(ranges.iter().map(|range| number(range.versions.end()))),
            self.select(&version),
            self.from,
            String::from_iter(is_in_stream),
            // `OFFSET` keeps the planner from joining the ranges with the whole table.
            if one_by_one { " OFFSET 0" } else { "" },
        )
    }

    /// An event with this ordinal whose key has a NULL, if the table allows that.
    pub(super) fn null_key(&self, ordinal: i64) -> Option<String> {
        let (select, has_null) = (self.select(&column(&self.names.version)), self.has_null_key.as_ref()?);
        let has_ordinal = format!("{} = {}", column(self.names.ordinal()), self.ordinal(ordinal));
        Some(format!("SELECT {select} {} AND {has_ordinal} AND ({has_null}) LIMIT 1", self.from))
    }

    /// A query that has a row if an event has the version 0. If an ordinal is given, only the events above it count.
    /// With `count`, the planner cannot hope for an early match and scan the whole table.
    pub(super) fn version_zero(&self, above: Option<i64>) -> String {
        let is_above = above.map(|above| format!(" AND {} > {}", column(self.names.ordinal()), self.ordinal(above)));
        let (version, is_above) = (column(&self.names.version), is_above.unwrap_or_default());
        format!("SELECT {} AND {version} = 0{is_above} HAVING count(*) > 0", self.from)
    }

    /// The SQL from `FROM` on for the table's own rows, whose ordinals compare in this way with a number.
    pub(super) fn table_rows(&self, operator: &str, ordinal: i64) -> String {
        format!(
            "FROM {} e WHERE {} {operator} {}",
            self.names.table(),
            column(self.names.ordinal()),
            self.ordinal(ordinal)
        )
    }

    fn ordinal(&self, number: i64) -> String {
        format!("'{number}'::{}", if self.names.position.is_some() { "int8" } else { "xid8" })
    }

    fn select(&self, version: &str) -> String {
        let mut columns = self.columns.clone();
        columns[row::VERSION] = format!("({version})::int8");
        columns.join(", ")
    }

    /// The ordinal, and then the columns that order the events of one ordinal.
    fn order(&self) -> impl Iterator<Item = String> {
        let version = Some(self.names.version.as_str()).filter(|_| !self.names.counts_versions());
        [self.names.ordinal()].into_iter().chain(self.names.stream()).chain(version).map(column)
    }

    fn key(&self) -> String {
        Vec::from_iter(self.order().skip(1)).join(", ")
    }

    /// The values of [`key`](Self::key), in the columns' types so that the indexes serve.
    fn key_of(&self, place: &Position) -> Vec<String> {
        let texts = self.names.tenant.iter().map(|_| &place.tenant_id).chain([&place.aggregate_id]);
        let stream = self.stream.iter().zip(texts).map(|((_, ty), text)| format!("{}::text::{ty}", literal(text)));
        stream.chain((!self.names.counts_versions()).then(|| place.version.to_string())).collect()
    }
}

pub(super) fn column(name: &str) -> String {
    format!("e.{}", identifier(name))
}

/// The columns of an event, but for its version.
fn select_list(catalog: &Catalog<'_>) -> Result<(Vec<String>, Forms)> {
    let names = catalog.names;
    let (mut columns, mut forms) = (vec!["NULL::text".to_owned(); row::COLUMNS], Forms::default());
    columns[row::TENANT] =
        names.tenant.as_deref().map_or_else(|| "''::text".to_owned(), |name| column(name) + "::text");
    columns[row::ID] = column(&names.aggregate_id) + "::text";
    columns[row::ORDINAL] = column(names.ordinal());
    columns[row::XMIN] = if names.query.is_none() && !names.counts_versions() { "e.xmin" } else { "NULL::xid" }.into();
    let mut last = row::XMIN;
    let time = if let Time::Column(name) = &names.time { Some(name) } else { None };
    for (at, named, default, method) in [
        (row::TIME, time, None, "time"),
        (row::PAYLOAD, Some(&names.payload), None, "payload"),
        (row::METADATA, names.metadata.as_ref(), Some("metadata"), "metadata"),
        (row::NAME, names.event_name.as_ref(), Some("event_type"), "event_name"),
        (row::REVISION, names.event_revision.as_ref(), Some("event_version"), "event_revision"),
    ] {
        let Some(name) = named.map(String::as_str).or(default.filter(|name| catalog.has_column(name))) else {
            continue;
        };
        let (found, value) = (catalog.column(name, method)?, column(name));
        let bytes = match found.ty.as_str() {
            "bytea" => Some(value.clone()),
            // A large object needs a grant of its own, so a column that merely has the default's name is left alone.
            "oid" if named.is_some() => Some(format!("lo_get({value})")),
            _ => None,
        };
        forms.is_hex[at] = bytes.is_some();
        last = last.max(at);
        columns[at] = match bytes {
            Some(bytes) => format!("encode({bytes}, 'hex')"),
            None if at == row::TIME && found.is_timestamp() => {
                forms.has_timestamp = true;
                // A double has every microsecond up to the year 2106, and takes less time than a `numeric`.
                format!("CASE WHEN isfinite({value}) THEN (date_part('epoch', {value}) * 1000000)::int8 END")
            }
            None => value + "::text",
        };
    }
    columns.truncate(last + 1);
    Ok((columns, forms))
}
