//! The streams that stay at their last good versions. The text of the column `parked` is a stored format: a JSON list
//! of `[tenant, id, first version without a commit, last version that was read, cause]`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::commit::row::borrowed_row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::compare::keys::Key;
use crate::sink::fold::log::StreamId;
use crate::sink::fold::rules::Fault;

/// How many streams an error names. Only their causes are saved.
pub(crate) const EXAMPLES: usize = 5;

#[derive(Clone, Default)]
pub(crate) struct Parked(pub(crate) BTreeMap<StreamId, Fault>);

/// What the recheck has found out about a stream.
#[derive(Clone)]
pub(crate) enum News {
    Parked(Fault),
    /// The tables have all of the stream up to this version.
    Cured(StreamId, u64),
}

impl Parked {
    pub(crate) fn parse(text: &str) -> Self {
        let entries: Vec<(String, String, u64, u64, String)> = serde_json::from_str(text).unwrap_or_default();
        let fault = |(tenant, id, version, last_version, cause): (String, String, u64, u64, String)| {
            let cause = if cause.is_empty() { format!("version {version} of {id:?} cannot be stored") } else { cause };
            let mut fault = Fault::new((tenant, id), version, Error::new(ErrorKind::EventStore, cause));
            fault.last_version = last_version;
            (fault.stream.clone(), fault)
        };
        Self(entries.into_iter().map(fault).collect())
    }

    pub(crate) fn text(&self) -> String {
        let entry = |(at, Fault { stream, version, last_version, error, .. }): (usize, &Fault)| {
            let cause = if at < EXAMPLES { format!("{:.2000}", error.to_string()) } else { String::new() };
            json!([stream.0, stream.1, version, last_version, cause])
        };
        Value::from_iter(self.0.values().enumerate().map(entry)).to_string()
    }

    /// Returns whether the news parks a stream, moves it or frees it.
    pub(crate) fn apply(&mut self, news: &News) -> bool {
        match news {
            News::Parked(fault) => {
                let mut fault = fault.clone();
                let known = self.0.remove(&fault.stream);
                fault.last_version = fault.last_version.max(known.as_ref().map_or(0, |known| known.last_version));
                let is_new = known.is_none_or(|known| known.version != fault.version);
                self.0.insert(fault.stream.clone(), fault);
                is_new
            }
            // A later version may have been held back while the stream was mended.
            News::Cured(stream, version) => {
                self.0.get(stream).is_some_and(|fault| fault.last_version <= *version)
                    && self.0.remove(stream).is_some()
            }
        }
    }

    /// Removes the commits that parked streams must not get. Returns whether there were any.
    pub(crate) fn hold_back(&mut self, rows: &mut Vec<Row<'_>>) -> bool {
        let count = rows.len();
        if !self.0.is_empty() {
            rows.retain(|row| {
                let fault = self.0.get_mut(&row.aggregate()).filter(|fault| fault.version <= row.version);
                fault.map(|fault| fault.last_version = fault.last_version.max(row.version)).is_none()
            });
        }
        rows.len() < count
    }

    /// The fault of this aggregate's stream. In a store without tenants, the fold may have given the tenant.
    fn of(&self, tenant: &str, id: &str) -> Option<&Fault> {
        [tenant, ""].into_iter().find_map(|tenant| self.0.get(&(tenant.to_owned(), id.to_owned())))
    }

    /// The fault of this commit's stream, if the stream is parked before the commit.
    pub(crate) fn holding_back(&self, (tenant, id, version): Key<'_>) -> Option<&Fault> {
        self.of(tenant, id).filter(|fault| fault.version <= version)
    }

    /// Fails if this commit's stream is parked before the commit.
    pub(crate) fn refuse(&self, key: Key<'_>) -> Result<()> {
        let fault = self.holding_back(key);
        fault.map_or(Ok(()), |fault| Err(describe("the stream is parked at its last good version", [fault])))
    }

    /// The error that names the first few streams, after this summary.
    pub(crate) fn error(&self, summary: &str) -> Option<Error> {
        (!self.0.is_empty()).then(|| describe(summary, self.0.values().take(EXAMPLES)))
    }
}

fn describe<'a>(summary: &str, faults: impl IntoIterator<Item = &'a Fault>) -> Error {
    let causes = Vec::from_iter(faults.into_iter().map(|fault| &fault.error));
    let lines = String::from_iter(causes.iter().map(|cause| format!("\n- {cause}")));
    Error::new(causes[0].kind(), format!("{summary}:{lines}"))
        .with_code(causes[0].code())
        .with_source(causes[0].clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_frozen_and_a_stream_is_freed_only_with_all_that_was_held_back() {
        let text = r#"[["t","a",2,4,"why"]]"#;
        let mut parked = Parked::parse(text);
        assert_eq!(parked.text(), text);
        assert_eq!(
            [3, 4, 4].map(|last| parked.apply(&News::Cured(("t".into(), "a".into()), last))),
            [false, true, false]
        );
    }
}
