//! Changes to JSON that is already written.

use std::ops::Range;

/// Replaces these bytes with this text.
pub(crate) struct Edit {
    pub(crate) range: Range<usize>,
    pub(crate) text: String,
}

/// Applies edits whose ranges count from `start`. An edit inside another's range is dropped.
pub(crate) fn apply(buffer: &mut Vec<u8>, start: usize, mut edits: Vec<Edit>) {
    if edits.is_empty() {
        return;
    }
    edits.sort_by_key(|edit| edit.range.start);
    let json = buffer.split_off(start);
    let mut copied = 0;
    for Edit { range, text } in edits {
        if range.start >= copied {
            buffer.extend_from_slice(&json[copied..range.start]);
            buffer.extend_from_slice(text.as_bytes());
            copied = range.end;
        }
    }
    buffer.extend_from_slice(&json[copied..]);
}

/// A member of an object, without the commas around it.
pub(crate) struct Member<'a> {
    /// As written: with its quotes and escapes.
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    pub(crate) value_offset: usize,
    range: Range<usize>,
}

/// The edits that remove members from the objects in `json`, found in one pass.
///
/// `choose` gets each object's members, and returns the positions of the members to remove, in ascending order.
pub(crate) fn remove_members(json: &[u8], mut choose: impl FnMut(&[Member<'_>]) -> Vec<usize>) -> Vec<Edit> {
    /// An object or a list that is not closed yet.
    struct Open {
        first_member: usize,
        member_start: usize,
        colon: Option<usize>,
    }

    let (mut edits, mut members, mut open) = (Vec::new(), Vec::new(), Vec::<Open>::new());
    let (mut in_string, mut is_escaped) = (false, false);
    for (at, &byte) in json.iter().enumerate() {
        match (byte, open.last_mut()) {
            _ if in_string => (in_string, is_escaped) = (is_escaped || byte != b'"', !is_escaped && byte == b'\\'),
            (b'"', _) => in_string = true,
            (b'{' | b'[', _) => open.push(Open { first_member: members.len(), member_start: at + 1, colon: None }),
            (b':', Some(inner)) => inner.colon = Some(at),
            (b',' | b'}' | b']', Some(inner)) => {
                if let Some(colon) = inner.colon.take() {
                    let value = json[colon + 1..at].trim_ascii_start();
                    let key = json[inner.member_start..colon].trim_ascii();
                    members.push(Member { key, value, value_offset: at - value.len(), range: inner.member_start..at });
                }
                inner.member_start = at + 1;
                if byte != b',' {
                    let first = inner.first_member;
                    open.pop();
                    edits.extend(removals(&members[first..], choose(&members[first..])));
                    members.truncate(first);
                }
            }
            _ => {}
        }
    }
    edits
}

/// Each member goes with the comma before it or, if no member stays before it, with the one after it.
fn removals(members: &[Member<'_>], positions: Vec<usize>) -> impl Iterator<Item = Edit> {
    positions.into_iter().enumerate().map(|(removed_before, position)| {
        let Range { start, end } = members[position].range;
        let has_next = position + 1 < members.len();
        let range = if position > removed_before { start - 1..end } else { start..end + usize::from(has_next) };
        Edit { range, text: String::new() }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::commit::json::scanner::tests::random;

    fn without_x(value: Value) -> Value {
        match value {
            Value::Array(list) => list.into_iter().map(without_x).collect(),
            Value::Object(object) => {
                object.into_iter().filter(|(key, _)| !key.starts_with('x')).map(|(k, v)| (k, without_x(v))).collect()
            }
            scalar => scalar,
        }
    }

    #[test]
    fn removing_members_agrees_with_a_tree() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..3000 {
            let value = random(&mut rng, 4);
            let mut json = if round % 2 == 0 { format!("{value}") } else { format!("{value:#}") }.into_bytes();
            let edits = remove_members(&json, |members| {
                (0..members.len()).filter(|&at| members[at].key.starts_with(b"\"x")).collect()
            });
            apply(&mut json, 0, edits);
            assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), without_x(value));
        }
    }
}
