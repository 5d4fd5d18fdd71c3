//! What `#[sink(omit)]` leaves out of the JSON.

/// The keys to leave out of the objects that are `depth` levels inside a value.
#[derive(Clone, Copy)]
pub struct Omit {
    depth: u8,
    keys: &'static [&'static str],
}

impl Omit {
    /// No key.
    pub const NOTHING: Self = Self::new(0, &[]);

    /// These keys, at this depth.
    pub const fn new(depth: u8, keys: &'static [&'static str]) -> Self {
        Self { depth, keys }
    }

    #[inline]
    pub(crate) fn here(self) -> &'static [&'static str] {
        if self.depth == 0 { self.keys } else { &[] }
    }

    #[inline]
    pub(crate) fn inside(self) -> Self {
        self.depth.checked_sub(1).map_or(Self::NOTHING, |depth| Self { depth, ..self })
    }
}
