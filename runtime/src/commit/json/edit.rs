//! Changes to JSON that is already written.

use std::ops::Range;

use super::scanner;

/// Replaces the bytes in `range` with `text`.
pub(crate) struct Edit {
    pub(crate) range: Range<usize>,
    pub(crate) text: String,
}

/// Applies edits whose ranges count from `start`. An edit inside the range of another edit is dropped.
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

/// A member of an object. Both parts are slices of the JSON.
pub(crate) struct Member<'a> {
    /// The key as it is written, with its quotes and escapes.
    pub(crate) key: &'a str,
    pub(crate) value: &'a str,
}

/// The edits that remove members from the objects in `json`, found in one pass.
///
/// `choose` is called at each closing bracket with the object's members, or with none for a list. It returns the
/// positions of the members to remove, in ascending order.
pub(crate) fn remove_members(json: &str, mut choose: impl FnMut(&[Member<'_>]) -> Vec<usize>) -> Vec<Edit> {
    /// An object or a list that is not closed yet.
    struct Open<'a> {
        bracket: &'a str,
        first_member: usize,
        /// The key whose value comes next.
        key: Option<&'a str>,
    }

    let (mut edits, mut members, mut open) = (Vec::new(), Vec::new(), Vec::new());
    for token in scanner::tokens(json) {
        let mut value = token;
        if let "{" | "[" = token {
            open.push(Open { bracket: token, first_member: members.len(), key: None });
            continue;
        }
        if let Some(Open { bracket, first_member, .. }) = open.pop_if(|_| matches!(token, "}" | "]")) {
            edits.extend(removals(json, &members[first_member..], choose(&members[first_member..])));
            members.truncate(first_member);
            value = &json[scanner::offset(json, bracket)..=scanner::offset(json, token)];
        }
        if let Some(object) = open.last_mut().filter(|open| open.bracket == "{") {
            match object.key.take() {
                Some(key) => members.push(Member { key, value }),
                None => object.key = Some(value),
            }
        }
    }
    edits
}

/// Each member is removed with the comma before it or, if no earlier member stays, with the comma after it.
fn removals(json: &str, members: &[Member<'_>], positions: Vec<usize>) -> impl Iterator<Item = Edit> {
    let start = |member: &Member<'_>| scanner::offset(json, member.key);
    let end = |member: &Member<'_>| scanner::offset(json, member.value) + member.value.len();
    positions.into_iter().enumerate().map(move |(removed_before, position)| {
        let member = &members[position];
        let range = if position > removed_before {
            end(&members[position - 1])..end(member)
        } else {
            start(member)..members.get(position + 1).map_or(end(member), start)
        };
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
            let json = if round % 2 == 0 { format!("{value}") } else { format!("{value:#}") };
            let edits = remove_members(&json, |members| {
                (0..members.len()).filter(|&at| members[at].key.starts_with("\"x")).collect()
            });
            let mut json = json.into_bytes();
            apply(&mut json, 0, edits);
            assert_eq!(serde_json::from_slice::<Value>(&json).unwrap(), without_x(value));
        }
    }
}
