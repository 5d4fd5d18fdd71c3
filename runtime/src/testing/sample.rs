use serde_json::Value;

use crate::column::flat_column::FlatColumn;
use crate::column::layout::columns::Columns;
use crate::column::node::{Content, Node, ROOT, common_ancestor};
use crate::commit::locate::{Found, locate, nodes_of, spellings};
use crate::commit::{check, json};
use crate::model::shape::Form;
use crate::model::ty::Scalar;
use crate::view::state::ClickHouseSink;

/// Panics, and lists each case, if the sample's JSON is not what the flat columns expect.
///
/// The derive cannot see a hand-written `Serialize`, nor whether `#[sink(as = ..)]` tells the truth. This
/// can, as far as the sample goes: fill in its `Option`s, and give one for each variant.
#[track_caller]
pub fn assert_sample<T: ClickHouseSink>(sample: &T) {
    let mistakes = mistakes(sample).unwrap_or_else(|cause| vec![format!("it cannot be serialized: {cause}")]);
    assert!(
        mistakes.is_empty(),
        "the JSON of a sample of {} disagrees with its columns:\n  - {}",
        T::AGGREGATE_TYPE,
        mistakes.join("\n  - ")
    );
}

fn mistakes<T: ClickHouseSink>(sample: &T) -> Result<Vec<String>, String> {
    let mut text = Vec::new();
    json::write(&mut text, sample, sample.__omitted()).map_err(|error| error.to_string())?;
    let json = json::read(&text)?;

    let mut mistakes = Vec::new();
    for column in T::FLAT_COLUMNS {
        for (nodes, index) in nodes_of(column) {
            let node = &nodes[index];
            match locate(nodes, index, &json) {
                _ if is_uncertain(nodes, index, &json) => {}
                Found::Value(value) => {
                    mistakes.extend(check::check(column, node, value).err().or_else(|| loss(column, node, value)))
                }
                Found::Missing if !node.optional => mistakes.push(check::missing(column)),
                Found::Missing | Found::Elsewhere => {}
            }
        }
    }
    let nodes = <T::Layout as Columns<T>>::TREE.nodes;
    for index in (0..nodes.len()).filter(|&index| index == ROOT || nodes[index].key.is_some()) {
        if let Found::Value(Value::Object(object)) = locate(nodes, index, &json)
            && let Some(known) = keys_of(nodes, index, &json)
        {
            let unknown = object.keys().filter(|key| !known.contains(&key.as_str()));
            mistakes.extend(unknown.map(|key| format!("the JSON has the key {key:?}, which no field accounts for")));
        }
    }
    Ok(mistakes)
}

/// Whether the node's key is absent and may be, as it lies in an untagged variant or a flattened `Option`.
fn is_uncertain(nodes: &[Node], index: usize, json: &Value) -> bool {
    let is_unmarked = |node: &Node| node.optional && node.key.is_none() && node.tag.is_none();
    let is_inside = |outer: &usize| common_ancestor(nodes, *outer, index) == *outer;
    let is_absent = nodes[index].key.is_none() || matches!(locate(nodes, index, json), Found::Missing);
    is_absent && (0..=index).filter(is_inside).any(|outer| is_unmarked(&nodes[outer]))
}

/// The keys that the object at this node may have, if they are all known.
fn keys_of(nodes: &[Node], index: usize, json: &Value) -> Option<Vec<&'static str>> {
    if matches!(nodes[index].content, Content::Value) {
        return None;
    }
    let mut keys = Vec::new();
    for (child, node) in nodes.iter().enumerate().skip(index + 1).filter(|(_, node)| node.parent == index) {
        match node.key {
            Some(names) => keys.extend(spellings(names)),
            None if matches!(locate(nodes, child, json), Found::Elsewhere) => {}
            None => keys.extend(keys_of(nodes, child, json)?),
        }
    }
    Some(keys)
}

/// What the column would read without complaint, but is unlikely to be meant.
fn loss(column: &FlatColumn, node: &Node, value: &Value) -> Option<String> {
    let name = column.name();
    match node.column? {
        (_, Form::UnixMillis) if (100_000_000..10_000_000_000).contains(&value.as_i64()?) => {
            Some(format!("the column `{name}` reads {value} as milliseconds, early in 1970: is it `UnixSeconds`?"))
        }
        (ty, _) => {
            let Scalar::Decimal(scale) = ty.scalar else { return None };
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
            let digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
            (digits as i64 - exponent.parse::<i64>().ok()? > scale.into()).then(|| {
                format!("the column `{name}` cuts {text} to {scale} digits after the point: raise its `scale`")
            })
        }
    }
}
