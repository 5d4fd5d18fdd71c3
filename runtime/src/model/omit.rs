//! What `#[sink(omit)]` leaves out of the JSON.

/// The omitted fields of a struct, or of one variant.
pub struct Omit {
    /// How many objects are around the one that has the fields.
    pub(crate) depth: u8,
    pub(crate) keys: &'static [&'static str],
    /// The other keys that serde always writes beside them. They identify a nested copy of the state.
    pub(crate) other_keys: &'static [&'static str],
}

impl Omit {
    /// No field.
    pub const NOTHING: &'static Self = &Self::new(0, &[], &[]);

    /// These keys, in the object at this depth that also has `other_keys`.
    pub const fn new(depth: u8, keys: &'static [&'static str], other_keys: &'static [&'static str]) -> Self {
        Self { depth, keys, other_keys }
    }
}
