//! Compares many commits that are mostly stored as they should be. The rows' hashes settle nearly all of them, and only
//! the rest have their text read.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::comparison::Comparison;
use super::finding::Status;
use super::keys::{in_pieces, is_aggregate_among, is_commit_among};
use super::retentions::Retentions;
use super::row_hashes::{RowHashes, row_hash};
use super::wanted::{Tables, Wanted};
use crate::commit::json::sets::Place;
use crate::commit::row::borrowed_row::Row;
use crate::commit::row::owned_row::OwnedRow;
use crate::error::Result;
use crate::schema::sink_schema::SinkSchema;
use crate::schema::table::TableKind;
use crate::sink::block::order::{have_same_aggregate, key};
use crate::sink::server::connection::Extent;

/// If so many texts of the right length all differ, the other texts are not read. Writing a commit costs less.
const SAMPLE: usize = 64;

/// How the tables have a commit, from the best case to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    /// A commit that a TTL has deleted counts as equal too.
    Equal,
    /// The text differs and has the same length, as when a hash table was written in another order. No caller gets
    /// this.
    MayBeReordered,
    /// A table lacks the commit.
    Missing,
    /// Writing the commit again mends it. A row that a type with other columns has written counts as different.
    Different,
    /// A table has rows that writing the commit again would leave: further events, or the commit at another time.
    Displaced,
    /// No table has a row of the commit's aggregate.
    NoAggregate,
}

/// A row's version, hash and time, and the length of its JSON. That length is 0 for a row of another definition.
type Hashed = (u64, u64, i64, usize);

/// How the tables that keep history answer.
#[derive(Clone, Copy)]
enum Detail {
    Rows,
    /// One [`Hashed`] for an aggregate: the number of its rows, the sum of their hashes, 0, and the least length.
    Sums,
}

/// One replica's reply: the number of a table, a tenant, an id and the rows.
type Answer = Vec<(u8, String, String, Vec<Hashed>)>;

/// One replica's rows, by the number of their table, their tenant and their id. They are in the order of their
/// versions.
type Replica<'a> = HashMap<(u8, &'a str, &'a str), &'a [Hashed]>;

impl Comparison<'_> {
    /// A verdict for each commit. The commits must be in the order of their keys.
    pub(crate) async fn verdicts(&self, commits: &[OwnedRow]) -> Result<Vec<Verdict>> {
        self.verdicts_of(&Vec::from_iter(commits.iter().map(OwnedRow::as_row)), |at| &commits[at].sets).await
    }

    /// `sets` gives the places of the unordered lists in the commit at an index.
    pub(crate) async fn verdicts_of<'a>(
        &self,
        rows: &[Row<'a>],
        sets: impl Fn(usize) -> &'a [Place],
    ) -> Result<Vec<Verdict>> {
        let aggregates = Vec::from_iter(rows.chunk_by(have_same_aggregate));
        let mut verdicts = in_pieces(&aggregates, |rows| (key(&rows[0]), 0), |piece| self.by_hashes(piece)).await?;

        let mut unsettled = Vec::from_iter((0..rows.len()).filter(|&at| verdicts[at] == Verdict::MayBeReordered));
        unsettled.iter().for_each(|&at| verdicts[at] = Verdict::Different);
        fastrand::shuffle(&mut unsettled);
        let (sample, others) = unsettled.split_at(unsettled.len().min(SAMPLE));
        for mut places in [sample, others].map(<[_]>::to_vec) {
            places.sort_unstable();
            let wanted = Vec::from_iter(places.iter().map(|&at| Wanted::content_of(&rows[at], sets(at))));
            for (&at, findings) in places.iter().zip(self.compare(&wanted).await?) {
                if !findings.iter().any(|finding| matches!(finding.worst, Status::Different(_))) {
                    verdicts[at] = Verdict::Equal;
                }
            }
            if sample.iter().all(|&at| verdicts[at] == Verdict::Different) {
                break;
            }
        }
        Ok(verdicts)
    }

    /// The sums of whole aggregates come first, as they take far less to send.
    async fn by_hashes(&self, aggregates: &[&[Row<'_>]]) -> Result<Vec<Verdict>> {
        let (tables, mut is_equal) = (self.connection.schema.table_kinds(), vec![false; aggregates.len()]);
        if !self.expects_differences.load(Ordering::Relaxed) {
            let answers = self.read_hashes(aggregates, Detail::Sums).await?;
            let replicas = by_aggregate(&answers);
            is_equal = aggregates.iter().map(|rows| has_equal_sums(rows, tables, &replicas)).collect();
        }
        let others =
            Vec::from_iter(aggregates.iter().zip(&is_equal).filter(|(_, is_equal)| !**is_equal).map(|(rows, _)| *rows));
        self.expects_differences.store(others.len() > aggregates.len() / 2, Ordering::Relaxed);
        let answers = self.read_hashes(&others, Detail::Rows).await?;
        let replicas = by_aggregate(&answers);
        let judge_all = |retentions| {
            let judge = |(rows, is_equal): (&&[Row<'_>], &bool)| match is_equal {
                true => vec![Verdict::Equal; rows.len()],
                false => judge_aggregate(rows, tables, &replicas, retentions),
            };
            Vec::from_iter(aggregates.iter().zip(&is_equal).flat_map(judge))
        };
        let verdicts = judge_all(None);
        Ok(if verdicts.contains(&Verdict::Missing) { judge_all(Some(self.retentions().await?)) } else { verdicts })
    }

    async fn read_hashes(&self, aggregates: &[&[Row<'_>]], detail: Detail) -> Result<Vec<Answer>> {
        if aggregates.is_empty() {
            return Ok(Vec::new());
        }
        let schema = &self.connection.schema;
        let selects = Vec::from_iter(schema.table_kinds().iter().map(|&kind| select(schema, kind, aggregates, detail)));
        self.connection.query_each(Extent::SomeRows, &selects.join(" UNION ALL ")).await
    }
}

fn by_aggregate(answers: &[Answer]) -> Vec<Replica<'_>> {
    let entries = answers
        .iter()
        .map(|answer| answer.iter().map(|(table, tenant, id, rows)| ((*table, &**tenant, &**id), &rows[..])));
    entries.map(Replica::from_iter).collect()
}

fn select(schema: &SinkSchema, kind: TableKind, aggregates: &[&[Row<'_>]], detail: Detail) -> String {
    let keys = Vec::from_iter(aggregates.iter().flat_map(|rows| rows.iter().map(key)));
    let firsts = Vec::from_iter(aggregates.iter().map(|rows| key(&rows[0])));
    let [first, last] = [Iterator::min, Iterator::max].map(|end| end(keys.iter().map(version)).unwrap_or(0));
    let condition = match kind {
        TableKind::State => is_aggregate_among(&firsts),
        // The server's work grows with the keys, so whole streams are selected by their aggregates.
        _ if keys.len() <= 2 * firsts.len() => is_commit_among(&keys),
        _ => format!("{} AND version BETWEEN {first} AND {last}", is_aggregate_among(&firsts)),
    };
    let [plain, stored] = schema.statements.flat_fingerprints;
    let length = match kind {
        TableKind::Events => "length(payload)".to_owned(),
        _ => format!("length(state) * (state_fingerprint IN ('{plain}', '{stored}'))"),
    };
    let (hashed, modifier) = match detail {
        // A duplicate spoils the sum, and the aggregate's rows are then read. That is rare, and `FINAL` is slow.
        Detail::Sums if kind.keeps_history() => ("[(count(), sum(row_hash), toInt64(0), min(bytes))]", ""),
        _ => ("arraySort(row -> row.1, groupArray((version, row_hash, millis, bytes)))", " FINAL"),
    };
    // With this setting, a commit that is stored in two months gives two rows.
    format!(
        "SELECT {} AS table_number, CAST(tenant_id AS String) AS tenant, aggregate_id, {hashed} AS hashed \
         FROM (SELECT tenant_id, aggregate_id, version, {} AS row_hash, toUnixTimestamp64Milli(commit_time) AS millis, \
         {length} AS bytes FROM {}{modifier} WHERE {condition} \
         SETTINGS do_not_merge_across_partitions_select_final = 1) GROUP BY tenant, aggregate_id",
        Tables::number_of(kind),
        row_hash(kind),
        schema.qualified(schema.table_name(kind)),
    )
}

fn version(key: &(&str, &str, u64)) -> u64 {
    key.2
}

/// Whether every table on every replica has these commits of one aggregate, and none between them.
fn has_equal_sums(rows: &[Row<'_>], tables: &[TableKind], replicas: &[Replica<'_>]) -> bool {
    let hashes = Vec::from_iter(rows.iter().map(RowHashes::of));
    let is_equal = |kind: TableKind, replica: &Replica<'_>| {
        let stored = replica
            .get(&(Tables::number_of(kind), rows[0].tenant_id, rows[0].aggregate_id))
            .copied()
            .unwrap_or_default();
        let count =
            if kind == TableKind::Events { rows.iter().map(|row| row.events().len()).sum() } else { rows.len() };
        let sum = hashes.iter().map(|hashes| hashes.in_table(kind)).fold(0, u64::wrapping_add);
        match (kind, stored) {
            (TableKind::State, _) => {
                rows.iter().zip(&hashes).all(|(row, &hashes)| judge(kind, row, hashes, stored) == Some(Verdict::Equal))
            }
            (_, []) => count == 0,
            _ => matches!(*stored, [(rows, hash, _, 1..)] if (rows, hash) == (count as u64, sum)),
        }
    };
    replicas.iter().all(|replica| tables.iter().all(|&kind| is_equal(kind, replica)))
}

fn judge_aggregate(
    rows: &[Row<'_>],
    tables: &[TableKind],
    replicas: &[Replica<'_>],
    retentions: Option<&Retentions>,
) -> Vec<Verdict> {
    let in_table = |kind: TableKind| {
        let key = (Tables::number_of(kind), rows[0].tenant_id, rows[0].aggregate_id);
        (kind, Vec::from_iter(replicas.iter().map(|replica| replica.get(&key).copied().unwrap_or_default())))
    };
    let stored = Vec::from_iter(tables.iter().copied().map(in_table));
    if stored.iter().flat_map(|(_, replicas)| replicas).all(|rows| rows.is_empty()) {
        return vec![Verdict::NoAggregate; rows.len()];
    }
    let of_commit = |row: &Row<'_>| {
        let hashes = RowHashes::of(row);
        let of_table = |(kind, replicas): &(TableKind, Vec<&[Hashed]>)| {
            // Where any replica has the commit, the others fetch it by themselves.
            let worst = replicas.iter().filter_map(|stored| judge(*kind, row, hashes, stored)).max();
            worst.unwrap_or_else(|| {
                if retentions.is_none_or(|it| it.of(*kind).keeps(row.millis)) {
                    Verdict::Missing
                } else {
                    Verdict::Equal
                }
            })
        };
        stored.iter().map(of_table).max().unwrap_or(Verdict::Equal)
    };
    rows.iter().map(of_commit).collect()
}

/// How one table on one replica has a commit, given its rows of the commit's aggregate. `None` if it lacks the commit.
fn judge(kind: TableKind, row: &Row<'_>, hashes: RowHashes, stored: &[Hashed]) -> Option<Verdict> {
    let from_version = &stored[stored.partition_point(|stored| stored.0 < row.version)..];
    let own = &from_version[..from_version.partition_point(|stored| stored.0 == row.version)];
    let (count, bytes) = match kind {
        TableKind::Events => (row.events().len(), row.events().map(|[.., payload]| payload.len()).sum()),
        _ => (1, row.state().len()),
    };
    let is_superseded = kind == TableKind::State && !from_version.is_empty();
    if own.is_empty() {
        return (count == 0 || is_superseded).then_some(Verdict::Equal);
    }
    Some(if own.len() > count || own.iter().any(|stored| stored.2 != row.millis) {
        Verdict::Displaced
    } else if own.len() < count || own.iter().map(|stored| stored.3).sum::<usize>() != bytes {
        Verdict::Different
    } else if own.iter().map(|stored| stored.1).fold(0, u64::wrapping_add) != hashes.in_table(kind) {
        Verdict::MayBeReordered
    } else {
        Verdict::Equal
    })
}
