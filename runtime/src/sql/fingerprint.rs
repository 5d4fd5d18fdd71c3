use std::fmt;

use sha2::{Digest, Sha256};

/// The identity of a flat view: the first 64 bits of the SHA-256 of its `SELECT`.
///
/// It prints as 16 lower-case hex digits. It depends on neither the database nor the topology.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub(crate) u64);

impl Fingerprint {
    /// The fingerprint of a `SELECT`, such as [`SinkSchema::flat_select`](crate::SinkSchema::flat_select).
    pub fn of(select: &str) -> Self {
        let digest = Sha256::digest(select);
        Self(digest[..8].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// The 64 bits, for comparisons in a `const`.
    pub const fn to_u64(self) -> u64 {
        self.0
    }

    /// Reads 16 hex digits.
    pub(crate) const fn parse(text: &str) -> Option<Self> {
        match u64::from_str_radix(text, 16) {
            Ok(bits) if text.len() == 16 && text.as_bytes()[0] != b'+' => Some(Self(bits)),
            _ => None,
        }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0.to_be_bytes()))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}
