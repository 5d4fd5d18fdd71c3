//! What `#[sink(omit)]` leaves out of the JSON.

/// The omitted fields of a struct, or of one variant.
pub struct Omit {
    /// Serde's name for the state's type.
    pub serde_name: &'static str,
    /// How many JSON objects enclose the object that has the omitted fields.
    pub depth: u8,
    /// The omitted fields' keys.
    pub keys: &'static [&'static str],
    /// The omitted fields' names in Rust.
    pub idents: &'static [&'static str],
    /// The other keys that serde always writes in that object. Every copy of the state has them.
    pub other_keys: &'static [&'static str],
}

impl Omit {
    /// Omits no field.
    pub const NOTHING: &'static Self = &Self { serde_name: "", depth: 0, keys: &[], idents: &[], other_keys: &[] };
}
