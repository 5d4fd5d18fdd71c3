//! What the servers report about a schema's objects.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::clauses::Clauses;
use crate::column::stored::PARSE;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;
use crate::sql::writer::{list, literal};
use crate::view::lineage::FlatLineage;
use crate::view::mark;

/// What the servers report about a schema's objects: the input of [`Drift`](crate::Drift) and
/// [`Plan`](crate::Plan).
///
/// Run [`Catalog::query`] with any client. The result has one `String` column. Join its rows with line ends, as the
/// format `TSVRaw` does, and [`parse`](str::parse) that text.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// The server that answered the query.
    pub(crate) connected: Server,
    /// Every reachable server of the cluster, if the topology names one.
    pub(crate) cluster: Vec<Server>,
    /// The columns that would fail on stored rows. It is `None` unless the rows were read.
    pub(crate) failures: Option<Vec<Failure>>,
}

/// The stored rows that one column or `rows` field of a view cannot read.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) view: String,
    pub(crate) column: String,
    pub(crate) rows: u64,
    pub(crate) all_rows: u64,
    /// The commit of one such row.
    pub(crate) commit_id: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Server {
    pub(crate) host: String,
    pub(super) is_connected: bool,
    pub(crate) is_cloud: bool,
    pub(crate) has_database: bool,
    pub(crate) objects: BTreeMap<String, Object>,
    /// The views that have this aggregate's prefix and mention its tables, but that this writer's schema does not have.
    pub(crate) other_views: BTreeMap<String, Object>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Object {
    pub(crate) uuid: String,
    pub(crate) engine: String,
    pub(crate) engine_full: String,
    pub(crate) partition_key: String,
    pub(crate) sorting_key: String,
    pub(crate) comment: String,
    /// The `CREATE` of a view, a materialized view or a replicated table.
    pub(crate) create: String,
    /// The `SELECT` of a view.
    pub(crate) select: String,
    pub(crate) has_rows: bool,
    /// Each column's type, and `MATERIALIZED` or the like.
    pub(crate) columns: BTreeMap<String, (String, String)>,
    pub(crate) column_comments: BTreeMap<String, String>,
    pub(super) shortcuts: BTreeMap<String, Shortcuts>,
    /// How many active parts hold each column. Empty unless the query was `query_with_parts`.
    pub(super) parts: BTreeMap<String, u64>,
}

/// What makes the expression of a stored column quick. A column's name says nothing about that.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Shortcuts {
    /// The column that has the type of the expression's parse, or nothing.
    pub(super) parse: String,
    /// Whether it skips the rows of today's definition.
    pub(super) trusts_fingerprint: bool,
    /// Whether it trusts a mark in the insert's query id, as some columns of commit d253290 do.
    pub(super) trusts_query_id: bool,
}

impl Object {
    /// Whether this is the view of a past state.
    pub(super) fn has_parameter(&self) -> bool {
        self.select.contains("{at:")
    }

    /// Whether this view was dropped while the catalog was read. 24.8 replaces a view by dropping the view first.
    pub(super) fn is_dropped_view(&self) -> bool {
        self.engine == "View" && self.select.is_empty()
    }
}

impl Catalog {
    /// Whether the live flat view says that a fold fills the tables.
    pub(crate) fn shows_a_fold(&self, schema: &SinkSchema) -> bool {
        self.connected.objects.get(schema.state_flat_view()).is_some_and(|view| mark::is_folded(&view.select))
    }

    /// The query that reads the catalog. Any account that can select from the schema's objects can run it. Where the
    /// topology names a cluster, the account also needs the `REMOTE` grant.
    pub fn query(schema: &SinkSchema) -> String {
        query(schema, false)
    }

    /// Like [`query`](Self::query), and also finds the stored columns that old rows still lack, so that a plan can
    /// offer to back-fill them. The account needs `SELECT` on `system.parts_columns`.
    pub fn query_with_parts(schema: &SinkSchema) -> String {
        query(schema, schema.is_stored())
    }

    /// The server that answered, and then the servers of the cluster.
    pub(crate) fn servers(&self) -> impl Iterator<Item = &Server> {
        [&self.connected].into_iter().chain(&self.cluster)
    }
}

/// Each server gives one row: a JSON list of facts, each a list of strings that starts with its kind.
fn query(schema: &SinkSchema, with_parts: bool) -> String {
    let database = literal(schema.database());
    let optional = [
        schema.catch_up_marker(),
        schema.holes_marker(),
        schema.local_name(TableKind::History),
        schema.followers_table().to_owned(),
        schema.local_name(TableKind::Followers),
    ];
    let names = schema.expected().into_iter().map(|object| object.name).chain(optional);
    let names = list(names.map(|name| literal(&name)));
    let mut facts = vec![
        format!("SELECT ['database'] AS fact FROM system.databases WHERE name = {database}"),
        "SELECT ['cloud'] WHERE getSetting('cloud_mode')".to_owned(),
        format!(
            "SELECT ['object', name, toString(uuid), engine, engine_full, partition_key, sorting_key, comment, \
             if(match(engine, 'View$|^Replicated'), create_table_query, ''), as_select, \
             toString(ifNull(total_rows, 0))] \
             FROM system.tables WHERE database = {database} AND name IN ({names})"
        ),
        format!(
            "SELECT ['column', table, name, type, default_kind, comment] \
             FROM system.columns WHERE database = {database} AND table IN ({names})"
        ),
        format!(
            "SELECT ['shortcuts', table, name, extract(default_expression, 'Type[(]({PARSE}[0-9a-f]{{16}})[)]'), \
             toString(position(default_expression, '{}') > 0), \
             toString(position(default_expression, 'position(initialQueryID()') > 0)] \
             FROM system.columns WHERE database = {database} AND table IN ({}) AND default_kind = 'MATERIALIZED'",
            schema.statements.flat_fingerprints[0],
            list([schema.state_table(), &schema.local_name(TableKind::State)].map(literal))
        ),
        format!(
            "SELECT ['other view', name, comment, as_select] FROM system.tables \
             WHERE database = {database} AND startsWith(name, {}) AND name NOT IN ({names}) AND engine = 'View' \
             AND position(as_select, {}) > 0",
            literal(&schema.aggregate_type().name("_")),
            literal(schema.state_table())
        ),
    ];
    if with_parts {
        facts.push(format!(
            "SELECT ['parts', table, column, toString(count())] FROM system.parts_columns \
             WHERE active AND database = {database} AND table IN ({}) GROUP BY table, column",
            list([TableKind::State, TableKind::History].map(|kind| literal(&schema.local_name(kind))))
        ));
    }
    let facts = facts.join("\nUNION ALL ");
    let server = |role: &str| {
        format!(
            "SELECT toJSONString(groupArray(fact)) AS facts FROM (\n{facts}\nUNION ALL SELECT ['{role}', hostName()])"
        )
    };
    let topology = &schema.options().topology;
    match topology.shards.as_ref().or(topology.on_cluster.as_ref()) {
        None => server("connected"),
        Some(cluster) => format!(
            "SELECT facts FROM ({}\nUNION ALL SELECT facts FROM clusterAllReplicas({}, view({})))\n\
             SETTINGS skip_unavailable_shards = 1",
            server("connected"),
            literal(cluster),
            server("member")
        ),
    }
}

impl FromStr for Catalog {
    type Err = Error;

    fn from_str(rows: &str) -> Result<Self> {
        let invalid = || Error::new(ErrorKind::Rejected, "this is not the answer to `Catalog::query` as `TSVRaw`");
        let servers = rows.lines().filter(|row| !row.trim().is_empty()).map(Server::parse);
        let mut cluster: Vec<_> = servers.collect::<Option<_>>().ok_or_else(invalid)?;
        let connected = cluster.iter().position(|server| server.is_connected).ok_or_else(invalid)?;
        Ok(Self { connected: cluster.remove(connected), cluster, failures: None })
    }
}

impl Server {
    fn parse(row: &str) -> Option<Self> {
        let mut server = Self::default();
        for fact in serde_json::from_str::<Vec<Vec<String>>>(row).ok()? {
            match (fact.first()?.as_str(), &fact[1..]) {
                (role @ ("connected" | "member"), [host]) => {
                    (server.host, server.is_connected) = (host.clone(), role == "connected");
                }
                ("cloud", []) => server.is_cloud = true,
                ("database", []) => server.has_database = true,
                (
                    "object",
                    [name, uuid, engine, engine_full, partition_key, sorting_key, comment, create, select, rows],
                ) => {
                    let object = server.objects.entry(name.clone()).or_default();
                    *object = Object {
                        uuid: uuid.clone(),
                        engine: engine.clone(),
                        engine_full: engine_full.clone(),
                        partition_key: partition_key.clone(),
                        sorting_key: sorting_key.clone(),
                        comment: lineage_in(create).unwrap_or_else(|| comment.clone()),
                        create: create.clone(),
                        select: select.clone(),
                        has_rows: rows != "0",
                        ..std::mem::take(object)
                    };
                }
                ("column", [table, name, ty, kind, comment]) => {
                    let object = server.objects.entry(table.clone()).or_default();
                    object.columns.insert(name.clone(), (ty.clone(), kind.clone()));
                    object.column_comments.insert(name.clone(), comment.clone());
                }
                ("shortcuts", [table, name, parse, fingerprint, query_id]) => {
                    let (trusts_fingerprint, trusts_query_id) = (fingerprint == "1", query_id == "1");
                    let shortcuts = Shortcuts { parse: parse.clone(), trusts_fingerprint, trusts_query_id };
                    server.objects.entry(table.clone()).or_default().shortcuts.insert(name.clone(), shortcuts);
                }
                ("other view", [name, comment, select]) => {
                    let view = Object { comment: comment.clone(), select: select.clone(), ..Object::default() };
                    server.other_views.insert(name.clone(), view);
                }
                ("parts", [table, column, count]) => {
                    server.objects.entry(table.clone()).or_default().parts.insert(column.clone(), count.parse().ok()?);
                }
                _ => return None,
            }
        }
        // The system tables are not read at one instant. An object that is in only one of `system.tables` and
        // `system.columns` was being created or dropped, unless it is a view with a parameter, which never shows
        // columns.
        server
            .objects
            .retain(|_, object| !object.engine.is_empty() && (!object.columns.is_empty() || object.has_parameter()));
        Some(server)
    }
}

/// The comment in a view's `CREATE`, if that comment is a lineage. While a writer replaces the view, the column
/// `comment` can still have the old view's lineage beside the new view's statement.
fn lineage_in(create: &str) -> Option<String> {
    Clauses::of(create).comment().filter(|comment| !FlatLineage::parse(comment).definitions().is_empty())
}
