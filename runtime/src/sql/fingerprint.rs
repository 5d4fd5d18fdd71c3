use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind};

/// The identity of a view: the first 64 bits of the SHA-256 of its `SELECT`.
///
/// It prints as 16 lower-case hex digits. It depends on neither the database nor the topology.
///
/// ```
/// use clickhouse_sink::Fingerprint;
///
/// let fingerprint = Fingerprint::of("SELECT 1");
/// assert_eq!(fingerprint.to_string().parse::<Fingerprint>()?, fingerprint);
/// # Ok::<(), clickhouse_sink::Error>(())
/// ```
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

/// Parses the 16 hex digits that `Display` prints. Any other text is an [`ErrorKind::Options`].
impl FromStr for Fingerprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| Error::new(ErrorKind::Options, "a fingerprint is exactly 16 hex digits"))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:016x}", self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}
