//! What `#[sink(omit)]` leaves out of the JSON.

/// The omitted fields of a struct, or of one variant.
pub struct Omit {
    /// How many JSON objects enclose the object that has the omitted fields.
    pub(crate) depth: u8,
    pub(crate) keys: &'static [&'static str],
    /// The other keys that serde always writes in that object. They identify a nested copy of the state.
    pub(crate) other_keys: &'static [&'static str],
}

impl Omit {
    /// Omits no field.
    pub const NOTHING: &'static Self = &Self::new(0, &[], &[]);

    /// Omits `keys` from the object that is at this depth and also has `other_keys`.
    pub const fn new(depth: u8, keys: &'static [&'static str], other_keys: &'static [&'static str]) -> Self {
        Self { depth, keys, other_keys }
    }
}
