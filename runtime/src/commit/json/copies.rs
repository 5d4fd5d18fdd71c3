//! Tells by their Rust types which objects in the JSON may be copies of the state.

use super::scanner;

/// The names by which a serializer knows the state's type.
#[derive(Clone, Copy)]
pub(crate) struct StateType {
    /// As [`std::any::type_name`] gives it.
    pub(crate) type_name: &'static str,
    pub(crate) serde_name: &'static str,
    /// In an event, a type that has the state's name may be a tagged enum with the state in it.
    pub(crate) is_in_event: bool,
}

/// What serde says of an object that it is about to write.
#[derive(Clone, Copy)]
pub(super) enum Object {
    /// A struct, or a variant with fields, and the name of its type.
    Named(&'static str),
    Map,
    /// A struct with `#[serde(flatten)]`. Serde does not say which types it has flattened.
    Flattened,
}

/// For each object that may be a copy of the state, how many objects and lists close before it. The numbers are in
/// order.
#[derive(Default)]
pub(crate) struct Copies(Vec<usize>);

impl StateType {
    /// Whether the state may be what writes this object, for a value of the Rust type `of_value`.
    ///
    /// That type is the state's or a pointer to it, unless serde puts a tag before the state's fields. Only the
    /// struct's name shows the state then. A `serde_json::Value` may have been made from any type, and so may the
    /// `Content` in which serde buffers a variant that it must tag or flatten.
    pub(super) fn may_write(self, of_value: &str, object: Object) -> bool {
        let names = |path: &str| {
            let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
            let is_whole = |(at, _): (usize, &str)| {
                !of_value[..at].ends_with(is_in_name) && !of_value[at + path.len()..].starts_with(is_in_name)
            };
            of_value.contains(path) && of_value.match_indices(path).any(is_whole)
        };
        match object {
            Object::Flattened => true,
            Object::Map => names(self.type_name) || names("serde_json"),
            Object::Named(name) => {
                let may_be_under_tag = name == self.serde_name && (self.is_in_event || !names(name));
                names(self.type_name) || may_be_under_tag || names("ser::content::Content")
            }
        }
    }
}

impl Copies {
    pub(super) fn push(&mut self, number: usize) {
        self.0.push(number);
    }

    /// The copies in the JSON that follows this text, as numbered from there.
    pub(crate) fn after(&self, text: &str) -> Self {
        if self.0.is_empty() {
            return Self::default();
        }
        let closed = scanner::tokens(text).filter(|token| matches!(*token, "}" | "]")).count();
        Self(self.0.iter().filter_map(|number| number.checked_sub(closed)).collect())
    }

    pub(crate) fn has(&self, number: usize) -> bool {
        self.0.binary_search(&number).is_ok()
    }
}
