use std::fmt::Display;

use serde::Serialize;

use crate::column::layout::columns::Columns;
use crate::column::node::{Node, ROOT, children, name};
use crate::commit::check::columns::describe_missing;
use crate::commit::check::event::event_content;
use crate::commit::check::value::{Rounding, describe_invalid, round_decimal};
use crate::commit::check::walk::{Absence, Field, Finding, walk};
use crate::commit::json::nested::{Passed, inner_payload};
use crate::commit::json::scanner;
use crate::commit::json::writer;
use crate::model::omit::Omit;
use crate::model::shape::Form;
use crate::model::ty::Scalar;
use crate::view::event::{SinkEvent, is_object};
use crate::view::state::ClickHouseSink;

/// Panics if the sample's JSON is not what the columns expect. The message lists every mismatch.
///
/// A commit refuses a value that a column would read wrong. This function also reports JSON that a commit accepts but
/// that is unlikely to be meant: an unknown key or variant, a missing key in a Nullable column, and digits past a
/// `scale`. It checks only what the sample contains, so fill in the sample's `Option`s, and check a sample of each
/// variant.
#[track_caller]
pub fn assert_sample<T: ClickHouseSink>(sample: &T) {
    let nodes = <T::Layout as Columns<T>>::TREE.nodes;
    assert_no_mistakes(T::AGGREGATE_TYPE, sample, sample.__omitted(), |json| mistakes(nodes, ROOT, json));
}

/// Does for an event what [`assert_sample`] does for a state.
#[track_caller]
pub fn assert_event_sample<E: SinkEvent>(sample: &E) {
    let name = sample.event_name();
    let ty = E::__TYPE.owner_of(name).unwrap_or(E::__TYPE);
    let nodes = ty.layout.tree.nodes;
    let event = ty.events.iter().zip(children(nodes, ROOT)).find(|(event, _)| event.names[0] == name);
    assert_no_mistakes(name, sample, Omit::NOTHING, |json| {
        let inner = inner_payload(E::__TYPE, name, json, Passed::AsThatType);
        let json = inner.as_ref().map_or(json, |inner| &inner.json);
        let content =
            event.and_then(|(event, scope)| Some((scope, event_content(json, event, is_object(nodes, scope))?)));
        content.map_or_else(Vec::new, |(scope, json)| mistakes(nodes, scope, json))
    });
}

#[track_caller]
fn assert_no_mistakes(
    name: impl Display,
    sample: &impl Serialize,
    omit: &'static Omit,
    check: impl Fn(&str) -> Vec<String>,
) {
    let mut json = Vec::new();
    let mistakes = match writer::write(&mut json, sample, omit, None) {
        Ok(_) => check(&String::from_utf8_lossy(&json)),
        Err(cause) => vec![format!("it cannot be serialized: {cause}")],
    };
    assert!(
        mistakes.is_empty(),
        "the JSON of a sample of {name} disagrees with its columns:\n  - {}",
        mistakes.join("\n  - ")
    );
}

fn mistakes(nodes: &'static [Node], root: usize, json: &str) -> Vec<String> {
    let mut mistakes = Vec::new();
    walk(nodes, root, json, |finding| {
        mistakes.extend(match finding {
            Finding::Value { node, json, value, .. } => check_value(nodes, node, json, value.is_some()),
            Finding::Missing { node, absence } => (nodes[node].reads_zero_if_missing() || absence > Absence::Allowed)
                .then(|| describe_missing(nodes, node)),
            Finding::Member { key, field: Field::Unknown, .. } => {
                Some(format!("the JSON has the key {key:?}, which no field accounts for"))
            }
            _ => None,
        });
    });
    mistakes
}

fn check_value(nodes: &[Node], index: usize, value: &str, is_valid: bool) -> Option<String> {
    let ((ty, form), name) = (nodes[index].column?, name(nodes, index));
    match (ty.scalar, form) {
        _ if !is_valid => Some(describe_invalid(&name, ty, form, value)),
        (_, Form::UnixMillis) if (100_000_000..10_000_000_000).contains(&value.parse::<i64>().ok()?) => {
            Some(format!("the column `{name}` reads {value} as milliseconds, early in 1970: is it `UnixSeconds`?"))
        }
        (_, Form::UnixMicros) if (100_000_000..10_000_000_000_000).contains(&value.parse::<i64>().ok()?) => {
            Some(format!("the column `{name}` reads {value} as microseconds, early in 1970: is it `UnixMillis`?"))
        }
        (Scalar::Decimal(scale), Form::Plain) => {
            let text = match round_decimal(value, scale) {
                Rounding::Replace(text) => text,
                _ => scanner::string(value).as_deref().unwrap_or(value).to_owned(),
            };
            let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
            let digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
            (digits as i64 - exponent.parse::<i64>().ok()? > scale.into()).then(|| {
                format!("the column `{name}` cuts {text} to {scale} digits after the point: raise its `scale`")
            })
        }
        _ => None,
    }
}
