//! A field's `#[serde(default)]`, as a row that has the default. A column reads that row as it reads any other.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde_json::value::RawValue;

use crate::column::node::{Content, Node, children};
use crate::model::calendar::{SECONDS_PER_DAY, date, new_year};
use crate::sql::writer::list;

/// How often to call a default. So many calls show a random value, and the random order of even a small `HashSet`.
const CALLS: usize = 32;

pub(super) enum DefaultRow {
    /// The JSON of a row in which the field has its default, with only what the column reads.
    Fixed(String),
    /// The default differs from call to call, or from day to day.
    Varies,
    /// The field has no default, or the derive cannot call it.
    Unknown,
}

/// The default of the field `index`, for the column of the node `target`.
pub(super) fn default_row(nodes: &[Node], index: usize, target: usize) -> DefaultRow {
    let call = |_| Some(part_for(nodes, index, target, &nodes[index].default?()?));
    let Some(mut values) = (0..CALLS).map(call).collect::<Option<Vec<_>>>() else { return DefaultRow::Unknown };
    values.dedup();
    if values.len() > 1 {
        values = values.iter().map(|value| sorted(value)).collect();
        values.dedup();
    }
    let is_time = nodes[target].column.is_some_and(|(ty, _)| ty.scalar.is_time());
    match &values[..] {
        [value] if !(is_time && is_near_today(value)) => DefaultRow::Fixed(within_row(nodes, index, value.clone())),
        _ => DefaultRow::Varies,
    }
}

fn members(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}

fn member(key: &str, value: &str) -> String {
    format!("{}:{value}", serde_json::Value::from(key))
}

/// Removes the fields that do not lead to the target from a node's value.
fn part_for(nodes: &[Node], index: usize, target: usize, json: &str) -> String {
    let child = children(nodes, index).find(|&child| (child..nodes[child].end).contains(&target));
    let (Content::Fields, Some(child)) = (nodes[index].content, child) else { return json.to_owned() };
    match (nodes[child].key, members(json)) {
        (Some((key, _)), Some(object)) => {
            let kept = object.get(key).map(|value| member(key, &part_for(nodes, child, target, value.get())));
            format!("{{{}}}", kept.unwrap_or_default())
        }
        (Some(_), None) => json.to_owned(),
        (None, _) => part_for(nodes, child, target, json),
    }
}

/// The JSON with each list and each object in order.
fn sorted(json: &str) -> String {
    if let Some(object) = members(json) {
        return format!("{{{}}}", list(object.iter().map(|(key, value)| member(key, &sorted(value.get())))));
    }
    let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(json) else { return json.to_owned() };
    let mut elements = Vec::from_iter(elements.iter().map(|element| sorted(element.get())));
    elements.sort();
    format!("[{}]", list(elements))
}

/// Whether the JSON has a date or a Unix time from last year to fifty years on. Such a default is most likely counted
/// from today, as "in 30 days" is, and calls in quick succession agree on it.
fn is_near_today(json: &str) -> bool {
    let this_year = date(UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs() as i64 / SECONDS_PER_DAY)).0;
    let mut years = this_year - 1..this_year + 50;
    let seconds = new_year(years.start) * SECONDS_PER_DAY..new_year(years.end) * SECONDS_PER_DAY;
    let mut numbers = json.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<i64>);
    years.any(|year| json.contains(&format!("\"{year}-")) || json.contains(&format!("[{year},")))
        || numbers.any(|time| [time, time / 1000, time / 1_000_000].iter().any(|time| seconds.contains(time)))
}

/// Puts a node's value under the keys and tags that lead to the node.
fn within_row(nodes: &[Node], index: usize, value: String) -> String {
    let node = &nodes[index];
    if node.scope == index {
        return value;
    }
    let outer = match node.key {
        Some((position, _)) if node.is_position => {
            format!("[{}{value}]", "null,".repeat(position.parse().map_or(0, |position: usize| position - 1)))
        }
        Some((key, _)) => format!("{{{}}}", member(key, &value)),
        None => value,
    };
    let outer = match (node.tag, outer.strip_prefix('{')) {
        (Some((tag, (name, _))), Some(rest)) => {
            format!("{{{},{rest}", member(tag, &serde_json::Value::from(name).to_string()))
        }
        _ => outer,
    };
    within_row(nodes, node.parent, outer)
}
