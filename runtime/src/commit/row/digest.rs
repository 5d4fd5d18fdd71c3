//! Hashes that tell whether two commits say the same.
//!
//! A `HashMap` or a `HashSet` is written in another order by each process, so equal commits need not have equal text.

use std::collections::BTreeMap;

use twox_hash::XxHash64;

use super::borrowed_row::Row;
use crate::commit::json::scanner::tokens;
use crate::commit::json::sets::Place;

/// The columns that [`Digest::ids`] is a hash of.
pub(crate) const IDS: &str = "command_type, command_id, request_id, correlation_id, causation_id";

/// One number for each part of a commit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Digest {
    pub(crate) millis: i64,
    /// Of the command's type and the four ids.
    pub(crate) ids: u64,
    /// Of the headers and `deleted`.
    pub(crate) headers: u64,
    pub(crate) state: u64,
    /// The sum of the events' hashes, which is 0 without events.
    pub(crate) events: u64,
}

impl Digest {
    /// The order of an object's members does not count, nor the order of the lists at the places `sets`.
    pub(crate) fn of(row: &Row<'_>, sets: &[Place]) -> Self {
        let event = |(parts, sequence): ([&[u8]; 3], u64)| hash_event(sequence, parts, sets);
        Self {
            millis: row.millis,
            ids: hash_texts(row.metadata().ids()),
            headers: hash_headers(row.deleted, &row.metadata().headers),
            state: hash_json(row.state(), Place::STATE, sets),
            events: row.events().zip(1..).map(event).fold(0, u64::wrapping_add),
        }
    }

    /// The names of the parts that differ.
    pub(crate) fn differences(&self, other: &Self) -> Vec<&'static str> {
        let parts = [
            ("state", self.state != other.state),
            ("events", self.events != other.events),
            ("time", self.millis != other.millis),
            ("metadata", (self.ids, self.headers) != (other.ids, other.headers)),
        ];
        parts.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
    }
}

pub(crate) fn hash_texts(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    texts.into_iter().fold(0, |seed, text| XxHash64::oneshot(seed, text.as_ref()))
}

pub(crate) fn hash_headers(deleted: bool, headers: &BTreeMap<String, String>) -> u64 {
    chain(deleted.into(), hash_texts(headers.iter().flat_map(|(name, value)| [name, value])))
}

pub(crate) fn hash_event(sequence: u64, [name, revision, payload]: [&[u8]; 3], sets: &[Place]) -> u64 {
    chain(chain(sequence, hash_texts([name, revision])), hash_json(payload, Place::EVENT, sets))
}

/// An open object or list.
struct Compound<'a> {
    is_object: bool,
    place: Place,
    hash: u64,
    /// The key whose value comes next.
    key: Option<&'a str>,
}

pub(crate) fn hash_json(json: &[u8], root: Place, sets: &[Place]) -> u64 {
    let (mut open, hash) = (Vec::<Compound<'_>>::new(), |seed, token: &str| XxHash64::oneshot(seed, token.as_bytes()));
    let mut whole = json.len() as u64;
    for token in tokens(str::from_utf8(json).unwrap_or_default()) {
        let value = match (token, open.last_mut()) {
            ("{" | "[", outer) => {
                let place = outer.filter(|_| !sets.is_empty()).map_or(root, |outer| outer.place.inner(outer.key));
                open.push(Compound { is_object: token == "{", place, hash: 0, key: None });
                continue;
            }
            ("}" | "]", _) => hash(open.pop().map_or(0, |closed| closed.hash), token),
            (_, Some(Compound { is_object: true, key: key @ None, .. })) => {
                *key = Some(token);
                continue;
            }
            _ => hash(0, token),
        };
        let Some(outer) = open.last_mut() else {
            whole = chain(whole, value);
            continue;
        };
        outer.hash = match outer.key.take() {
            Some(key) => outer.hash.wrapping_add(hash(value, key)),
            None if sets.binary_search(&outer.place).is_ok() => outer.hash.wrapping_add(value),
            None => chain(outer.hash, value),
        };
    }
    whole
}

fn chain(first: u64, second: u64) -> u64 {
    XxHash64::oneshot(first, &second.to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_order_of_members_and_of_unordered_lists_does_not_count() {
        let json = r#"{"a":[1,2],"b":{"c":3,"d":[{"e":4,"f":5},{"e":6,"f":7}]}}"#;
        let are_equal = |other: &str| {
            let hash = |json: &str, sets: &[Place]| hash_json(json.as_bytes(), Place::STATE, sets);
            [&[][..], &[Place::STATE.inner(Some(r#""a""#))]].map(|sets| hash(json, sets) == hash(other, sets))
        };
        assert_eq!(are_equal(r#"{"a":[1,2],"b":{"c":3,"d":[{"e":6,"f":7},{"e":4,"f":5}]}}"#), [false, false]);
        assert_eq!(are_equal(r#"{"b":{"d":[{"f":5,"e":4},{"e":6,"f":7}],"c":3},"a":[1,2]}"#), [true, true]);
        assert_eq!(are_equal(&json.replace("1,2", "2,1")), [false, true]);
        for (old, new) in
            [(r#"4,"f":5"#, r#"5,"f":4"#), (r#"5},{"e":6,"f":7"#, r#"7},{"e":6,"f":5"#), ("[1,2]", "{1:2}")]
        {
            assert_eq!(are_equal(&json.replace(old, new)), [false, false], "{new}");
        }
        for cut in 0..json.len() {
            assert_eq!([&json[..cut], &json[cut + 1..]].map(are_equal), [[false; 2]; 2]);
        }
    }
}
