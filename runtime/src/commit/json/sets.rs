//! Where the JSON has a list in the order of a hash table, which differs from run to run.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::scanner::tokens;

/// A hash of the keys that lead to a value. All elements of a list have the same place. It is never stored.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(pub(crate) u64);

impl Place {
    pub(crate) const STATE: Self = Self(0);
    pub(crate) const EVENT: Self = Self(1);

    /// The place of an object's member with this key or, without a key, of a list's elements.
    pub(crate) fn inner(self, key: Option<&str>) -> Self {
        let mut hasher = DefaultHasher::new();
        (self, key).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// The places of the lists with these numbers, which count the JSON's lists from 0 and are in order.
pub(super) fn places(json: &str, root: Place, numbers: &[usize]) -> Vec<Place> {
    // For each open object or list: its place, whether it is an object, and the key whose value comes next.
    let (mut open, mut lists, mut places) = (Vec::<(Place, bool, Option<&str>)>::new(), 0, Vec::new());
    for token in tokens(json) {
        let place = match open.last_mut() {
            _ if matches!(token, "}" | "]") => {
                open.pop();
                continue;
            }
            Some((_, true, key @ None)) => {
                *key = Some(token);
                continue;
            }
            Some((outer, _, key)) => outer.inner(key.take()),
            None => root,
        };
        if token == "[" {
            places.extend(numbers.binary_search(&lists).is_ok().then_some(place));
            lists += 1;
        }
        open.extend(matches!(token, "{" | "[").then_some((place, token == "{", None)));
    }
    places
}
