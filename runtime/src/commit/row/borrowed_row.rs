//! A commit's data, whatever its state's type and wherever it is kept.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use crate::commit::json::serializer::MAX_BYTES;
use crate::error::{Error, ErrorKind, Result};
use crate::sql::fingerprint::Fingerprint;

/// The most bytes that a commit may become in the tables.
const MAX_STORED_BYTES: usize = 64 << 20;

/// About how many bytes a row of `_events` takes besides its text.
const EVENT_ROW_BYTES: usize = 64;

/// Why a commit cannot be stored. It is the source of every [`ErrorKind::Commit`] error, so that such an
/// error can be recognized inside an application's own.
#[derive(Debug)]
pub(crate) struct Refusal(String);

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

/// A commit's data, borrowed from one commit or from a buffer of many commits.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) tenant_id: &'a str,
    pub(crate) aggregate_id: &'a str,
    pub(crate) version: u64,
    pub(crate) millis: i64,
    pub(crate) deleted: bool,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) metadata: Option<&'a Metadata>,
    /// The state's JSON, then each event's name, revision and payload, in UTF-8.
    pub(crate) text: &'a [u8],
    pub(crate) state_len: usize,
    /// Where each event's three parts end in `text`.
    pub(crate) event_ends: &'a [[usize; 3]],
}

/// What a commit may say about the command behind it.
#[derive(Clone, Default)]
pub(crate) struct Metadata {
    pub(crate) command_type: String,
    pub(crate) command_id: String,
    pub(crate) request_id: String,
    pub(crate) correlation_id: String,
    pub(crate) causation_id: String,
    /// Sorted, so that equal commits are stored as equal rows.
    pub(crate) headers: BTreeMap<String, String>,
}

static NO_METADATA: Metadata = Metadata {
    command_type: String::new(),
    command_id: String::new(),
    request_id: String::new(),
    correlation_id: String::new(),
    causation_id: String::new(),
    headers: BTreeMap::new(),
};

impl Metadata {
    /// The command's type and the four ids.
    pub(crate) fn ids(&self) -> [&str; 5] {
        [&self.command_type, &self.command_id, &self.request_id, &self.correlation_id, &self.causation_id]
    }

    fn ids_size(&self) -> usize {
        self.ids().iter().map(|id| id.len()).sum()
    }

    fn size(&self) -> usize {
        self.ids_size() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }
}

impl<'a> Row<'a> {
    /// The error that says why this commit cannot be stored.
    #[cold]
    pub(crate) fn refuse(&self, cause: impl Display) -> Error {
        let id: String = self.aggregate_id.chars().take(100).collect();
        Error::new(ErrorKind::Commit, format!("version {} of {id:?} cannot be stored: {cause}", self.version))
            .with_source(Refusal(cause.to_string()))
    }

    /// The tenant and the id.
    #[cfg(feature = "client")]
    pub(crate) fn aggregate(&self) -> (String, String) {
        (self.tenant_id.to_owned(), self.aggregate_id.to_owned())
    }

    pub(crate) fn commit_id(&self) -> String {
        format!("{}/{}@{}", self.tenant_id, self.aggregate_id, self.version)
    }

    pub(crate) fn state(&self) -> &'a [u8] {
        &self.text[..self.state_len]
    }

    /// Each event's name, revision and payload.
    pub(crate) fn events(&self) -> impl ExactSizeIterator<Item = [&'a [u8]; 3]> + use<'a> {
        let (text, mut next) = (self.text, self.state_len);
        self.event_ends.iter().map(move |&[name, revision, payload]| {
            let start = std::mem::replace(&mut next, payload);
            [&text[start..name], &text[name..revision], &text[revision..payload]]
        })
    }

    #[inline]
    pub(crate) fn metadata(&self) -> &'a Metadata {
        self.metadata.unwrap_or(&NO_METADATA)
    }

    /// The bytes of all the commit's text.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.text.len() + self.tenant_id.len() + self.aggregate_id.len() + self.metadata.map_or(0, Metadata::size)
    }

    /// About how many bytes the commit becomes in the tables, where each event's row repeats the commit's ids.
    #[inline]
    pub(crate) fn stored_size(&self) -> usize {
        // `commit_id` has the tenant and the aggregate's id a second time.
        let ids = 2 * (self.tenant_id.len() + self.aggregate_id.len()) + self.metadata.map_or(0, Metadata::ids_size);
        self.size().saturating_add((ids + EVENT_ROW_BYTES).saturating_mul(self.event_ends.len()))
    }

    #[inline]
    pub(crate) fn check_size(&self) -> Result<()> {
        match (self.size(), self.stored_size()) {
            (0..=MAX_BYTES, 0..=MAX_STORED_BYTES) => Ok(()),
            (0..=MAX_BYTES, size) => Err(self.refuse(format_args!(
                "its ids are stored again with each of its {} events, which makes {size} bytes, and the limit is \
                 64 MiB: shorten the ids, or put fewer events in one commit",
                self.event_ends.len()
            ))),
            (size, _) => Err(self.refuse(format_args!("it has {size} bytes, and the limit is 16 MiB"))),
        }
    }
}
