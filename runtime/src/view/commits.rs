//! The innermost part of a statement, which gives the commits that the view shows.
//!
//! The views of past states group by the table's key, so that a reader's filter on one aggregate reaches the table.
//! Each value has an aggregate function of its own, so the server keeps only the values that a query reads. Under an
//! `ARRAY JOIN`, the server drops the other values only from a subquery that is inside `view(..)`.

use super::description::View;
use super::past::{self, Storage};
use super::select::{END_OF_TIME, LAST_VERSION};
use super::source::Origin;
use crate::sql::writer::{identifier, list};

pub(super) struct Commits<'a> {
    view: &'a View,
    storage: &'a Storage,
    carried: Vec<Carried>,
}

/// A value that passes through the grouping.
struct Carried {
    name: String,
    sql: String,
    is_list: bool,
}

impl<'a> Commits<'a> {
    pub(super) fn new(view: &'a View, storage: &'a Storage) -> Self {
        Self { view, storage, carried: Vec::new() }
    }

    /// Takes SQL that reads the table, and gives SQL that reads the same value from these commits.
    pub(super) fn carry(&mut self, name: &str, sql: String) -> String {
        self.add(Carried { name: name.to_owned(), sql, is_list: false })
    }

    /// Like [`carry`](Self::carry), for a stored column that an `ARRAY JOIN` reads.
    pub(super) fn carry_list(&mut self, name: &str, sql: String) -> String {
        self.add(Carried { name: name.to_owned(), sql, is_list: true })
    }

    fn add(&mut self, value: Carried) -> String {
        if !self.view.needs_whole_history() {
            return value.sql;
        }
        let outside = format!("s.{}", value.name);
        self.carried.push(value);
        outside
    }

    /// A table or a subquery, with the alias `s`.
    pub(super) fn sql(&self) -> String {
        let table = format!("{}.{} AS s FINAL", identifier(&self.storage.database), identifier(&self.view.table()));
        let select = match self.view.source.origin {
            Origin::StateAt => self.states_at(&table),
            Origin::Timeline => self.timeline(&table),
            Origin::State | Origin::History | Origin::Event(_) => return table,
        };
        format!("{}({select}) AS s", if self.carried.iter().any(|value| value.is_list) { "view" } else { "" })
    }

    /// `ORDER BY .. LIMIT 1 BY` is faster on 26.11 if each aggregate's commits are in one month. But it merges the
    /// months in one thread, so it is slower for aggregates that live longer. And on 24.8 and 25.8, no filter passes
    /// through it to the table's key.
    fn states_at(&self, table: &str) -> String {
        let last = |Carried { name, sql, is_list }: &Carried| match is_list {
            // For an array, `argMax` takes several times as long.
            true => format!(", groupArray({sql})[indexOf(groupArray(s.version), max(s.version))] AS {name}"),
            false => format!(", argMax({sql}, s.version) AS {name}"),
        };
        format!(
            "SELECT {LAST_VERSION}{} FROM {table} WHERE {} <= {} GROUP BY tenant_id, aggregate_id",
            String::from_iter(self.carried.iter().map(last)),
            if self.storage.has_fixed_times { "s.commit_time" } else { "identity(s.commit_time)" },
            past::time_in_parameter(&self.view.name(), self.storage)
        )
    }

    /// A window function would say this more briefly, but no filter passes through a window to the table's key.
    fn timeline(&self, table: &str) -> String {
        let own = ["commit_time", "version", "commit_id", "deleted", "command_type", "headers"];
        let own = own.map(|name| Carried { name: name.to_owned(), sql: format!("s.{name}"), is_list: false });
        let values = || own.iter().chain(&self.carried);
        let groups = format!(
            "SELECT tenant_id, aggregate_id, {}, {} AS each_end, \
             arrayMap((t, e) -> toUnixTimestamp64Milli(t) < e, each_commit_time, each_end) AS was_the_state \
             FROM {table} WHERE {} GROUP BY tenant_id, aggregate_id",
            list(values().map(|Carried { name, sql, .. }| format!("groupArray({sql}) AS each_{name}"))),
            ends(),
            past::has_whole_history(&self.view.name(), self.storage)
        );
        let names = || values().map(|value| value.name.as_str());
        let shown = names().map(|name| match name {
            "command_type" => "toLowCardinality(one_command_type) AS command_type".to_owned(),
            _ => format!("one_{name} AS {name}"),
        });
        // With a `WHERE` in place of these filters, 24.8 does not pass a reader's filter on to the table's key.
        let joined = |name| format!("arrayFilter((x, k) -> k, each_{name}, was_the_state) AS one_{name}");
        format!(
            "SELECT tenant_id, aggregate_id, {}, one_commit_time AS valid_from, \
             fromUnixTimestamp64Milli(one_end, 'UTC') AS valid_to FROM view({groups}) ARRAY JOIN {}",
            list(shown),
            list(names().chain(["end"]).map(joined))
        )
    }
}

/// For each version in a group, the earliest time of any higher version, in milliseconds.
fn ends() -> String {
    let downwards = |array: &str| format!("arrayReverseSort((x, v) -> v, {array}, each_version)");
    // From the highest version down, the time of the next higher version.
    let next = format!(
        "arrayMap(t -> toUnixTimestamp64Milli(t), arrayPushFront(arrayPopBack({}), {END_OF_TIME}))",
        downwards("each_commit_time")
    );
    // The server has no running minimum. A sum of differences that stops at zero is the distance from that minimum.
    let ends = format!("arrayMap((t, d) -> t - d, {next}, arrayCumSumNonNegative(arrayDifference({next})))");
    format!("arraySort((x, i) -> i, {ends}, {})", downwards("arrayEnumerate(each_version)"))
}
