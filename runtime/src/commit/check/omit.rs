//! Removes the fields that a state omits from the copies of that state, inside the state itself or inside an event.

use crate::commit::json::copies::Copies;
use crate::commit::json::edit::{self, Edit};
use crate::commit::json::scanner;
use crate::model::omit::Omit;

/// Removes omitted fields from each of the `copies` that has all the keys that the state always writes. `kept` has the
/// offsets of the values that belong to other types' fields. A member with such a value in it stays.
#[inline]
pub(super) fn omit_from_copies(json: &str, omits: &[Omit], copies: &Copies, kept: Vec<usize>) -> Vec<Edit> {
    if omits.is_empty() { Vec::new() } else { removals(json, omits, copies, kept) }
}

fn removals(json: &str, omits: &[Omit], copies: &Copies, mut kept: Vec<usize>) -> Vec<Edit> {
    let quoted = |keys: &[&str]| Vec::from_iter(keys.iter().flat_map(serde_json::to_string));
    let patterns = Vec::from_iter(omits.iter().map(|omit| quoted(omit.keys)));
    if !patterns.iter().flatten().any(|key| json.contains(key)) {
        return Vec::new();
    }
    let other_keys = Vec::from_iter(omits.iter().map(|omit| quoted(omit.other_keys)));
    kept.sort_unstable();
    let is_kept = |value: &str| {
        let start = scanner::offset(json, value);
        kept.get(kept.partition_point(|&at| at < start)).is_some_and(|&at| at < start + value.len())
    };
    let mut numbers = 0..;
    edit::remove_members(json, |members| {
        if !numbers.next().is_some_and(|number| copies.has(number)) {
            return Vec::new();
        }
        let has = |key: &String| members.iter().any(|member| member.key == key);
        let is_omitted = |member: &edit::Member<'_>| {
            let mut omits = patterns.iter().zip(&other_keys);
            omits.any(|(keys, others)| keys.iter().any(|key| key == member.key) && others.iter().all(has))
                && !is_kept(member.value)
        };
        (0..members.len()).filter(|&at| is_omitted(&members[at])).collect()
    })
}
