//! A commit's data, whatever its state's type.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use serde::Serialize;

use super::json;
use crate::error::{Error, ErrorKind, Result};
use crate::model::omit::Omit;
use crate::sql::fingerprint::Fingerprint;

const MAX_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) tenant_id: String,
    pub(crate) aggregate_id: String,
    pub(crate) version: u64,
    pub(crate) millis: i64,
    pub(crate) deleted: bool,
    pub(crate) command_type: String,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) command_id: String,
    pub(crate) request_id: String,
    pub(crate) correlation_id: String,
    pub(crate) causation_id: String,
    /// Sorted, so that equal commits give equal bytes and tokens.
    pub(crate) headers: BTreeMap<String, String>,
    /// The state's JSON, then each event's name, revision and payload: UTF-8, in one allocation.
    pub(super) text: Vec<u8>,
    pub(super) state_len: usize,
    /// Where each event's three parts end in `text`.
    event_ends: Vec<[usize; 3]>,
}

impl Row {
    pub(super) fn new(aggregate_id: String, version: u64, fingerprint: Fingerprint) -> Self {
        Self {
            tenant_id: String::new(),
            aggregate_id,
            version,
            millis: 0,
            deleted: false,
            command_type: String::new(),
            fingerprint,
            command_id: String::new(),
            request_id: String::new(),
            correlation_id: String::new(),
            causation_id: String::new(),
            headers: BTreeMap::new(),
            text: Vec::with_capacity(768),
            state_len: 0,
            event_ends: Vec::new(),
        }
    }

    pub(super) fn push_event<P: Serialize + ?Sized>(
        &mut self,
        name: &str,
        revision: impl Display,
        payload: &P,
    ) -> serde_json::Result<()> {
        struct Text<'a>(&'a mut Vec<u8>);

        impl Write for Text<'_> {
            fn write_str(&mut self, text: &str) -> std::fmt::Result {
                self.0.extend_from_slice(text.as_bytes());
                Ok(())
            }
        }

        self.text.extend_from_slice(name.as_bytes());
        let name_end = self.text.len();
        write!(Text(&mut self.text), "{revision}").map_err(<serde_json::Error as serde::ser::Error>::custom)?;
        let revision_end = self.text.len();
        json::write(&mut self.text, payload, Omit::NOTHING)?;
        self.event_ends.push([name_end, revision_end, self.text.len()]);
        Ok(())
    }

    pub(crate) fn refuse(&self, cause: impl Display) -> Error {
        let id: String = self.aggregate_id.chars().take(100).collect();
        Error::new(ErrorKind::Commit, format!("version {} of {id:?} cannot be stored: {cause}", self.version))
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

    pub(crate) fn message_ids(&self) -> [&String; 4] {
        [&self.command_id, &self.request_id, &self.correlation_id, &self.causation_id]
    }

    /// The bytes of all its text.
    pub(crate) fn size(&self) -> usize {
        let ids = self.message_ids().into_iter().chain([&self.tenant_id, &self.aggregate_id, &self.command_type]);
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.len());
        self.text.len() + ids.map(String::len).chain(headers).sum::<usize>()
    }

    pub(crate) fn check_size(&self) -> Result<()> {
        match self.size() {
            0..=MAX_BYTES => Ok(()),
            size => Err(self.refuse(format_args!("it has {size} bytes, and the limit is 16 MiB"))),
        }
    }
}
