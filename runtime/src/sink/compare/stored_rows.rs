//! Reads the rows that each replica has of some commits, and tells from those rows how a table has a commit.

use std::collections::{BTreeMap, HashMap};

use super::finding::Status;
use super::keys::{Key, is_aggregate_among, is_commit_among};
use super::wanted::{Content, Tables, Wanted};
use crate::commit::json::sets::Place;
use crate::commit::row::digest::{Digest, IDS, hash_event, hash_headers, hash_json, hash_texts};
use crate::error::Result;
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;
use crate::sink::block::insert::month_of;
use crate::sink::server::connection::{Connection, Extent};

/// A row of the query: the number of its [`Tables`], its commit's key, the blocks of its part, and its text.
type Found = (u8, String, String, u64, u64, u64, Vec<Text>);

/// The time, the ids, `deleted`, the headers, the state and the events. What a table lacks is empty.
type Text = (i64, Vec<String>, u8, Vec<(String, String)>, String, Vec<(u64, String, String, String)>);

/// What one table on one replica has of a commit.
#[derive(Default)]
struct Rows {
    /// The first block of the newest part that has a row of the commit. All replicas number the blocks alike.
    first_block: u64,
    /// The last block of that part. A merged part spans the blocks of its source parts.
    last_block: u64,
    /// Each row's text, if the commit's content is wanted.
    texts: Vec<Text>,
}

/// For each table, tenant and id, the rows of each version.
type Replica = HashMap<(u8, String, String), BTreeMap<u64, Rows>>;

pub(super) struct StoredRows(Vec<Replica>);

impl StoredRows {
    /// One query of all tables on all running replicas.
    pub(super) async fn read(connection: &Connection, commits: &[Wanted<'_>]) -> Result<Self> {
        let selects = selects(&connection.schema, commits);
        if selects.is_empty() {
            return Ok(Self(Vec::new()));
        }
        let has_content = commits.iter().any(|commit| commit.content.is_some());
        let extent = if has_content { Extent::WholeTable } else { Extent::SomeRows };
        let by_key = |answer: Vec<Found>| {
            let mut replica = Replica::new();
            for (table, tenant_id, aggregate_id, version, first_block, last_block, texts) in answer {
                let rows = replica.entry((table, tenant_id, aggregate_id)).or_default().entry(version).or_default();
                rows.first_block = rows.first_block.max(first_block);
                rows.last_block = rows.last_block.max(last_block);
                rows.texts.extend(texts);
            }
            replica
        };
        Ok(Self(connection.query_each(extent, &selects.join(" UNION ALL ")).await?.into_iter().map(by_key).collect()))
    }

    /// How this table has the commit, on each replica. A commit that a TTL has deleted counts as missing here.
    pub(super) fn statuses(&self, kind: TableKind, commit: &Wanted<'_>) -> Vec<Status> {
        let (tenant_id, aggregate_id, version) = commit.key;
        let aggregate = (Tables::number_of(kind), tenant_id.to_owned(), aggregate_id.to_owned());
        let found = Vec::from_iter(self.0.iter().map(|replica| match kind {
            TableKind::State => replica.get(&aggregate)?.range(version..).next_back(),
            _ => replica.get(&aggregate)?.get_key_value(&version),
        }));
        let has_newer_copy = |version: &u64, own: &Rows| {
            found.iter().flatten().any(|(other, rows)| *other == version && rows.first_block > own.last_block)
        };
        let status = |found: &Option<(&u64, &Rows)>| match (*found, &commit.content) {
            (Some((found, rows)), None) if has_newer_copy(found, rows) => Status::Outdated,
            (Some((found, _)), _) if *found > version => Status::Superseded,
            (Some(_), None) => Status::Stored,
            (Some((_, rows)), Some(content)) => match digest(kind, &rows.texts, content).differences(&content.digest) {
                parts if parts.is_empty() => Status::Stored,
                parts => Status::Different(parts),
            },
            (None, Some(content)) if kind == TableKind::Events && content.digest.events == 0 => Status::Stored,
            (None, _) => Status::Missing,
        };
        found.iter().map(status).collect()
    }
}

/// The commits that one `SELECT` of a table looks for.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Search {
    /// A `SELECT` for each month lets the server look for a key only in the parts of that key's month.
    KeysInMonth(i64),
    Keys,
    /// What a reader sees, whichever month has it.
    Contents,
}

fn selects(schema: &SinkSchema, commits: &[Wanted<'_>]) -> Vec<String> {
    let mut selects = Vec::new();
    for &kind in schema.table_kinds() {
        let mut searches = BTreeMap::<_, Vec<_>>::new();
        for commit in commits.iter().filter(|commit| commit.tables.has(kind)) {
            let search = match (commit.content, commit.millis) {
                (Some(_), _) => Search::Contents,
                (None, Some(millis)) if kind.keeps_history() => Search::KeysInMonth(month_of(millis)),
                (None, _) => Search::Keys,
            };
            searches.entry(search).or_default().push(commit.key);
        }
        let contents = searches.remove(&Search::Contents);
        selects
            .extend(contents.map(|keys| select(kind, &text(kind), &rows_of(schema, kind, &Search::Contents, &keys))));
        // The server takes longer to plan a `SELECT` than to run it, so the months share the outer one.
        let keys = Vec::from_iter(searches.iter().map(|(search, keys)| rows_of(schema, kind, search, keys)));
        selects.extend((!keys.is_empty()).then(|| select(kind, "[]", &keys.join(" UNION ALL "))));
    }
    selects
}

/// In a query of all replicas, the server fails on a constant that comes from another shard. So `rows` has none.
fn select(kind: TableKind, texts: &str, rows: &str) -> String {
    format!(
        "SELECT {} AS table_number, CAST(tenant_id AS String) AS tenant, aggregate_id, version, \
         toUInt64(splitByChar('_', part)[2]) AS first_block, toUInt64(splitByChar('_', part)[3]) AS last_block, \
         {texts} AS texts FROM ({rows})",
        Tables::number_of(kind),
    )
}

fn rows_of(schema: &SinkSchema, kind: TableKind, search: &Search, keys: &[Key<'_>]) -> String {
    let mut condition = if kind == TableKind::State { is_aggregate_among(keys) } else { is_commit_among(keys) };
    if let Search::KeysInMonth(month) = search {
        condition += &format!(" AND {} = {month}", kind.partition_key());
    }
    let table = schema.qualified(schema.table_name(kind));
    match search {
        Search::Contents => format!("SELECT *, _part AS part FROM {table} FINAL WHERE {condition}"),
        _ => format!("SELECT DISTINCT tenant_id, aggregate_id, version, _part AS part FROM {table} WHERE {condition}"),
    }
}

/// The SQL for a list of one [`Text`].
fn text(kind: TableKind) -> String {
    let headers = "arrayZip(mapKeys(headers), mapValues(headers))";
    let rest = match kind {
        TableKind::Events => "0, [], '', [(sequence, event_name, event_revision, payload)]".to_owned(),
        TableKind::History => format!(
            "toUInt8(deleted), {headers}, state, arrayMap((e, n) -> (n, e.1, e.2, e.3), events, arrayEnumerate(events))"
        ),
        _ => format!("toUInt8(deleted), {headers}, state, []"),
    };
    format!("[(toUnixTimestamp64Milli(commit_time), [{IDS}], {rest})]")
}

/// The digest of a commit's rows in one table. The parts that this table does not have are as expected.
fn digest(kind: TableKind, rows: &[Text], Content { digest: expected, sets, .. }: &Content<'_>) -> Digest {
    let mut digest = Digest { events: if kind == TableKind::State { expected.events } else { 0 }, ..*expected };
    for (millis, ids, deleted, headers, state, events) in rows {
        // Each event's row repeats the time and the ids, and one wrong row is enough.
        if (digest.millis, digest.ids) == (expected.millis, expected.ids) {
            (digest.millis, digest.ids) = (*millis, hash_texts(ids));
        }
        if kind != TableKind::Events {
            digest.headers = hash_headers(*deleted != 0, &headers.iter().cloned().collect());
            digest.state = hash_json(state.as_bytes(), Place::STATE, sets);
        }
        for (sequence, name, revision, payload) in events {
            let parts = [name, revision, payload].map(String::as_bytes);
            digest.events = digest.events.wrapping_add(hash_event(*sequence, parts, sets));
        }
    }
    digest
}
