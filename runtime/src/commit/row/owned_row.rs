//! The data of one commit, while it is built and until it is written or queued.

use std::fmt::Display;
use std::io::Write;

use super::borrowed_row::{Metadata, Row};
use crate::commit::json::serializer::write_text;
use crate::commit::json::sets::Place;
use crate::commit::json::writer::Limited;
use crate::error::Result;
use crate::sql::fingerprint::Fingerprint;

/// The owned form of a [`Row`], whose documentation describes the fields.
#[derive(Clone)]
pub(crate) struct OwnedRow {
    pub(crate) tenant_id: String,
    aggregate_id: String,
    version: u64,
    pub(crate) millis: i64,
    pub(crate) deleted: bool,
    fingerprint: Fingerprint,
    /// Boxed, because each of a commit's setters moves the whole row.
    pub(crate) metadata: Option<Box<Metadata>>,
    pub(crate) text: Vec<u8>,
    pub(crate) state_len: usize,
    event_ends: Vec<[usize; 3]>,
    /// Where the state or an event has a list in the order of a hash table.
    pub(crate) sets: Vec<Place>,
}

impl OwnedRow {
    #[inline]
    pub(crate) fn new(aggregate_id: String, version: u64, fingerprint: Fingerprint) -> Self {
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
            sets: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn as_row(&self) -> Row<'_> {
        Row {
            tenant_id: &self.tenant_id,
            aggregate_id: &self.aggregate_id,
            version: self.version,
            millis: self.millis,
            deleted: self.deleted,
            fingerprint: self.fingerprint,
            metadata: self.metadata.as_deref(),
            text: &self.text,
            state_len: self.state_len,
            event_ends: &self.event_ends,
        }
    }

    /// Adds an event. `write_payload` appends the payload to the text, and may add places of sets.
    pub(crate) fn push_event(
        &mut self,
        name: &str,
        revision: impl Display,
        write_payload: impl FnOnce(&mut Vec<u8>, &mut Vec<Place>) -> Result<(), String>,
    ) -> Result<()> {
        let push = || {
            let unserializable = |cause: &dyn Display| format!("cannot be serialized: {cause}");
            Limited(&mut self.text).write_all(name.as_bytes()).map_err(|cause| unserializable(&cause))?;
            let name_end = self.text.len();
            write_text(&mut self.text, revision).map_err(|cause| unserializable(&cause))?;
            let revision_end = self.text.len();
            write_payload(&mut self.text, &mut self.sets)?;
            self.event_ends.push([name_end, revision_end, self.text.len()]);
            Ok(())
        };
        push().map_err(|cause: String| {
            let name: String = name.chars().take(100).collect();
            self.as_row().refuse(format_args!("its event {name:?} {cause}"))
        })?;
        self.as_row().check_size()
    }

    pub(crate) fn metadata_mut(&mut self) -> &mut Metadata {
        self.metadata.get_or_insert_default()
    }
}

/// A borrowed row does not know where its sets are.
impl From<&Row<'_>> for OwnedRow {
    fn from(row: &Row<'_>) -> Self {
        Self {
            tenant_id: row.tenant_id.to_owned(),
            aggregate_id: row.aggregate_id.to_owned(),
            version: row.version,
            millis: row.millis,
            deleted: row.deleted,
            fingerprint: row.fingerprint,
            metadata: row.metadata.cloned().map(Box::new),
            text: row.text.to_vec(),
            state_len: row.state_len,
            event_ends: row.event_ends.to_vec(),
            sets: Vec::new(),
        }
    }
}
