//! The data of one commit, while it is built and until it is written or queued.

use std::fmt::Display;
use std::io::Write;

use serde::Serialize;

use super::borrowed_row::{Metadata, Row};
use crate::commit::json::serializer::write_text;
use crate::commit::json::sets::Place;
use crate::commit::json::writer::{self, Limited};
use crate::error::Result;
use crate::model::omit::Omit;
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

    /// Adds an event. `check` gets the text and where the payload starts in it, and may edit the payload.
    pub(crate) fn push_event<P: Serialize + ?Sized>(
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
            let written = writer::write(&mut self.text, payload, Omit::NOTHING);
            let written = written.map_err(|cause| unserializable(&cause))?;
            written.note_sets(&self.text[revision_end..], Place::EVENT, &mut self.sets);
            check(&mut self.text, revision_end).map_err(|cause| format!("would be misread: {cause}"))?;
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
