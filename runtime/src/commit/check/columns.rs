//! Checks a commit's JSON against the columns that will read it, and corrects what can be corrected.

use std::ops::Range;

use super::omit::omit_from_copies;
use super::value::{Rounding, Value, describe_invalid, has_digits_past, has_own_form, round_decimal};
use super::walk::{Absence, Field, Finding, look_alike, walk};
use crate::column::node::{Content, Node, ROOT, name};
use crate::commit::json::copies::Copies;
use crate::commit::json::edit::{self, Edit};
use crate::commit::json::scanner;
use crate::model::omit::Omit;
use crate::model::shape::Form;
use crate::model::ty::Scalar;

/// What the JSON of a state or an event must be.
pub(crate) struct Expected<'a> {
    pub(crate) nodes: &'static [Node],
    /// The node that stands for the whole JSON.
    pub(crate) root: usize,
    /// A missing value of a Nullable column is refused if its absence is at least this suspect.
    pub(crate) refused_absence: Absence,
    /// The fields to remove from nested copies of the state.
    pub(crate) omits: &'static [Omit],
    pub(crate) copies: &'a Copies,
    /// An omitted field that the serializer did not meet. The JSON may have that field under another key.
    pub(crate) unseen_omit: Option<&'static Omit>,
}

/// Checks the JSON in `buffer[range]`, and edits it. An error is the reason to refuse the commit.
pub(crate) fn check(buffer: &mut Vec<u8>, range: Range<usize>, expected: &Expected<'_>) -> Result<(), String> {
    let start = range.start;
    let json = str::from_utf8(&buffer[range]).map_err(|error| error.to_string())?;
    let Expected { nodes, root, refused_absence, omits, copies, unseen_omit } = *expected;
    let may_hide_omitted = |depth| unseen_omit.filter(|omit| depth <= omit.depth);
    let (mut edits, mut kept, mut refusal) = (Vec::new(), Vec::new(), None);

    walk(nodes, root, json, |finding| {
        let cause = match finding {
            _ if refusal.is_some() => return,
            Finding::Element { .. } | Finding::Unusual { .. } => return,
            Finding::Value { node, json: value, value: read, is_ambiguous } => {
                let at = scanner::offset(json, value);
                kept.extend((!omits.is_empty()).then_some(at));
                match check_value(nodes, node, value, read.as_ref(), is_ambiguous) {
                    Ok(text) => return edits.extend(text.map(|text| Edit { range: at..at + value.len(), text })),
                    Err(cause) => Some(cause),
                }
            }
            Finding::Missing { node, absence } => (absence >= refused_absence || nodes[node].reads_zero_if_missing())
                .then(|| describe_missing(nodes, node)),
            Finding::Member { field: Field::Known, value, .. } => {
                // An event may describe the state that it contains with `as`, and name the omitted field there.
                return kept.extend((!omits.is_empty() && root == ROOT).then(|| scanner::offset(json, value)));
            }
            Finding::Member { field: Field::Possible, .. } => return,
            Finding::Member { field: Field::Unknown, key, depth, .. } => {
                may_hide_omitted(depth).map(|omit| describe_unseen(omit, &format!("has the unknown key `{key:.64}`")))
            }
            Finding::NotAnObject { depth } => {
                may_hide_omitted(depth).map(|omit| describe_unseen(omit, "is not an object of its fields"))
            }
        };
        refusal = cause;
    });
    if let Some(cause) = refusal {
        return Err(cause);
    }
    edits.extend(omit_from_copies(json, omits, copies, kept));
    edit::apply(buffer, start, edits);
    Ok(())
}

/// `read` is what the column reads from the value. Returns the text to write in the value's place, if it needs
/// correcting.
#[inline]
fn check_value(
    nodes: &[Node],
    index: usize,
    value: &str,
    read: Option<&Value<'_>>,
    is_ambiguous: bool,
) -> Result<Option<String>, String> {
    let node = &nodes[index];
    let Some((ty, form)) = node.column else { return Ok(None) };
    let is_valid = match read {
        Some(Value::Unusual) => !node.is_strict() || has_own_form(ty.scalar, value),
        usual => usual.is_some(),
    };
    if !is_valid {
        // A Rust time can be outside its column's range, and an `as` can be wrong. Any other invalid value in an
        // untagged enum more likely belongs to another variant.
        let may_be_own = node.declared || matches!(ty.scalar, Scalar::Date32 | Scalar::DateTime64(_));
        let is_harmless = reads_as_written(node, value) || is_ambiguous && !may_be_own;
        return if is_harmless { Ok(None) } else { Err(describe_invalid(&name(nodes, index), ty, form, value)) };
    }
    let (Scalar::Decimal(scale), Form::Plain) = (ty.scalar, form) else { return Ok(None) };
    let rounded = match round_decimal(value, scale) {
        Rounding::Keep => None,
        Rounding::Replace(text) => Some(text),
        Rounding::Refuse => {
            return Err(format!(
                "the column `{}` ({ty}) has more digits than its float can give it: \
                 write the decimal as a string, or lower its `scale`",
                name(nodes, index)
            ));
        }
    };
    let may_be_cut = matches!(read, Some(Value::Unusual)) && !node.truncates;
    if may_be_cut && has_digits_past(scale, rounded.as_deref().unwrap_or(value)) {
        return Err(format!(
            "the column `{}` ({ty}) would cut off digits of its value: raise the field's `scale`, round the value, or \
             add `#[sink(truncate)]` if those digits may go",
            name(nodes, index)
        ));
    }
    Ok(rounded)
}

/// Whether the column returns an unexpected value as it is written, which is no reason to refuse a commit. A string
/// column does so for any JSON, and an enum's column for any name.
fn reads_as_written(node: &Node, value: &str) -> bool {
    match (node.column, scanner::string(value)) {
        (Some((ty, Form::Plain)), _) => ty.scalar == Scalar::String && value != "null" && !node.is_strict(),
        // The columns of the variants' fields would fail.
        _ if node.is_strict() && matches!(node.content, Content::Variants) => false,
        (Some((_, Form::Variant(_))), name) => name.is_some(),
        // Under a misspelled tag, the columns of that variant would read NULL.
        (Some((_, Form::Tag(_, variants))), Some(name)) => {
            matches!(node.content, Content::Value) || !variants.iter().any(|names| look_alike(names[0], &name))
        }
        _ => false,
    }
}

#[cold]
pub(crate) fn describe_missing(nodes: &[Node], index: usize) -> String {
    format!(
        "the {} `{}` reads a key that the JSON does not have, or has in another form; if `Serialize` is written by hand, \
         give the field the `#[serde(rename)]` that it follows, or `#[sink(nullable)]` or `skip`",
        if nodes[index].column.is_some() { "column" } else { "`rows` field" },
        name(nodes, index)
    )
}

#[cold]
fn describe_unseen(omit: &Omit, problem: &str) -> String {
    format!(
        "`omit` did not find all of the keys {:?}, and the JSON {problem}, so it may contain the secret; \
         give the omitted field the `#[serde(rename)]` that its `Serialize` follows",
        omit.keys
    )
}
