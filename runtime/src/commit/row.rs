//! A commit's data, whatever its state's type.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Write;

use serde::Serialize;

use super::json::{self, Limited};
use super::serializer::{MAX_BYTES, write_text};
use crate::error::{Error, ErrorKind, Result};
use crate::model::omit::Omit;
use crate::sql::fingerprint::Fingerprint;

/// The most bytes that a commit may become in the tables.
const MAX_STORED_BYTES: usize = 64 << 20;

/// About what a row of `_events` takes besides its text.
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

#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) tenant_id: String,
    pub(crate) aggregate_id: String,
    pub(crate) version: u64,
    pub(crate) millis: i64,
    pub(crate) deleted: bool,
    pub(crate) fingerprint: Fingerprint,
    /// Boxed, as a row is moved many times on its way to the server.
    metadata: Option<Box<Metadata>>,
    /// The state's JSON, then each event's name, revision and payload: UTF-8, in one allocation.
    pub(super) text: Vec<u8>,
    pub(super) state_len: usize,
    /// Where each event's three parts end in `text`.
    event_ends: Vec<[usize; 3]>,
}

/// What a commit may say about the command behind it.
#[derive(Clone)]
pub(crate) struct Metadata {
    pub(super) command_type: String,
    pub(super) command_id: String,
    pub(super) request_id: String,
    pub(super) correlation_id: String,
    pub(super) causation_id: String,
    /// Sorted, so that equal commits give equal bytes and tokens.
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
    fn ids_size(&self) -> usize {
        let ids = [&self.command_type, &self.command_id, &self.request_id, &self.correlation_id, &self.causation_id];
        ids.iter().map(|id| id.len()).sum()
    }

    fn size(&self) -> usize {
        self.ids_size() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }
}

impl Row {
    pub(super) fn new(aggregate_id: String, version: u64, fingerprint: Fingerprint) -> Self {
        Self {
            tenant_id: String::new(),
            aggregate_id,
            version,
            millis: 0,
            deleted: false,
            fingerprint,
            metadata: None,
            text: Vec::with_capacity(768),
            state_len: 0,
            event_ends: Vec::new(),
        }
    }

    /// Adds an event. `check` gets the text and where the payload starts in it, and may edit the payload.
    pub(super) fn push_event<P: Serialize + ?Sized>(
        &mut self,
        name: &str,
        revision: impl Display,
        payload: &P,
        check: impl FnOnce(&mut Vec<u8>, usize) -> Result<(), String>,
    ) -> Result<()> {
        let push = || {
            let unserializable = |cause: &dyn Display| format!("cannot be serialized: {cause}");
            Limited(&mut self.text).write_all(name.as_bytes()).map_err(|cause| unserializable(&cause))?;
            let name_end = self.text.len();
            write_text(&mut self.text, revision).map_err(|cause| unserializable(&cause))?;
            let revision_end = self.text.len();
            json::write(&mut self.text, payload, Omit::NOTHING).map_err(|cause| unserializable(&cause))?;
            check(&mut self.text, revision_end).map_err(|cause| format!("would be misread: {cause}"))?;
            self.event_ends.push([name_end, revision_end, self.text.len()]);
            Ok(())
        };
        push().map_err(|cause: String| {
            let name: String = name.chars().take(100).collect();
            self.refuse(format_args!("its event {name:?} {cause}"))
        })?;
        self.check_size()
    }

    pub(crate) fn refuse(&self, cause: impl Display) -> Error {
        let id: String = self.aggregate_id.chars().take(100).collect();
        Error::new(ErrorKind::Commit, format!("version {} of {id:?} cannot be stored: {cause}", self.version))
            .with_source(Refusal(cause.to_string()))
    }

    pub(crate) fn commit_id(&self) -> String {
        format!("{}/{}@{}", self.tenant_id, self.aggregate_id, self.version)
    }

    pub(crate) fn state(&self) -> &[u8] {
        &self.text[..self.state_len]
    }

    /// Each event's name, revision and payload.
    pub(crate) fn events(&self) -> impl ExactSizeIterator<Item = [&[u8]; 3]> {
        let mut start = self.state_len;
        self.event_ends.iter().map(move |ends| ends.map(|end| &self.text[std::mem::replace(&mut start, end)..end]))
    }

    #[inline]
    pub(crate) fn metadata(&self) -> &Metadata {
        self.metadata.as_deref().unwrap_or(&NO_METADATA)
    }

    pub(super) fn metadata_mut(&mut self) -> &mut Metadata {
        self.metadata.get_or_insert_with(|| Box::new(NO_METADATA.clone()))
    }

    /// The bytes of all its text.
    pub(crate) fn size(&self) -> usize {
        let metadata = self.metadata.as_deref().map_or(0, Metadata::size);
        self.text.len() + self.tenant_id.len() + self.aggregate_id.len() + metadata
    }

    /// About how many bytes it becomes in the tables, where each event's row repeats the commit's ids.
    pub(crate) fn stored_size(&self) -> usize {
        // `commit_id` has the tenant and the aggregate's id a second time.
        let per_event =
            2 * (self.tenant_id.len() + self.aggregate_id.len()) + self.metadata().ids_size() + EVENT_ROW_BYTES;
        self.size().saturating_add(per_event.saturating_mul(self.event_ends.len()))
    }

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
