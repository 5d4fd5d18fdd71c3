//! Tells by their Rust types which objects in the JSON may be copies of the state.

/// The names by which a serializer knows the state's type.
#[derive(Clone, Copy)]
pub(crate) struct StateType {
    /// As [`std::any::type_name`] gives it.
    pub(crate) type_name: &'static str,
    pub(crate) serde_name: &'static str,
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

/// The objects that may be copies of the state.
pub(crate) enum Copies {
    /// For each object, how many objects and lists close before it. The numbers are in order.
    Numbered(Vec<usize>),
    /// The whole value was passed as JSON, and so has no types to go by.
    Any,
}

impl StateType {
    /// Whether the state may be what writes this object, for a value of the Rust type `of_value`.
    ///
    /// That type is the state's or a pointer to it, unless serde puts a tag before the state's fields. Only the
    /// struct's name shows the state then.
    pub(super) fn may_write(self, of_value: &str, object: Object) -> bool {
        let is_in_path = |c: char| c.is_alphanumeric() || c == '_';
        let is_whole = |(at, name): (usize, &str)| !of_value[at + name.len()..].starts_with(is_in_path);
        match object {
            Object::Flattened => true,
            Object::Named(name) if name == self.serde_name => true,
            _ => of_value.contains(self.type_name) && of_value.match_indices(self.type_name).any(is_whole),
        }
    }
}

impl Copies {
    pub(crate) fn has(&self, number: usize) -> bool {
        match self {
            Self::Numbered(numbers) => numbers.binary_search(&number).is_ok(),
            Self::Any => true,
        }
    }
}
