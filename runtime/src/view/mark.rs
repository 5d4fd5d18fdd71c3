//! The mark by which a writer recognizes the statement of a live view. The mark is a stored format.
//!
//! It is a string at the start of the view's `SELECT`, as earlier releases allow nothing but the lineage in a comment.

use std::cmp::Ordering;
use std::fmt;

use crate::column::check::checked::MissingKeys;
use crate::sql::fingerprint::Fingerprint;

const PREFIX: &str = "WITH 'clickhouse-sink statement/";

/// Raise the forms with each change to the statements, so that no earlier release changes a view back. A statement
/// without a mark is of form 1. A writer leaves a higher form alone, so none brings the defaults back into the views of
/// a fold.
fn form_for(missing_keys: MissingKeys) -> u64 {
    match missing_keys {
        MissingKeys::AsInSerde => 5,
        MissingKeys::Unknown => 6,
        MissingKeys::UnknownUntilRefolded => 7,
    }
}

/// Identifies a statement of this release's form, by its fingerprint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub(crate) statement: Fingerprint,
    pub(super) missing_keys: MissingKeys,
}

/// How a live view's statement compares with this writer's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LiveStatement {
    EarlierForm,
    Same,
    /// The form is the same. For one definition, the statements then differ in what old rows read, such as a default.
    Different,
    LaterForm,
}

impl Mark {
    /// Compares the statement with a live view's `SELECT`.
    pub(crate) fn compare(self, select: &str) -> LiveStatement {
        match form(select).cmp(&form_for(self.missing_keys)) {
            Ordering::Less => LiveStatement::EarlierForm,
            Ordering::Equal if select.starts_with(&self.to_string()) => LiveStatement::Same,
            Ordering::Equal => LiveStatement::Different,
            Ordering::Greater => LiveStatement::LaterForm,
        }
    }
}

/// Whether a live view says that a fold fills its table.
pub(crate) fn is_folded(select: &str) -> bool {
    form(select) == form_for(MissingKeys::Unknown) || awaits_refold(select)
}

/// Whether this release has made a live view for tables that it did not know to be a fold's.
pub(crate) fn is_unfolded(select: &str) -> bool {
    form(select) == form_for(MissingKeys::AsInSerde)
}

/// Whether a live view has the statement for the time until its rows are refolded.
pub(crate) fn awaits_refold(select: &str) -> bool {
    form(select) == form_for(MissingKeys::UnknownUntilRefolded)
}

fn form(select: &str) -> u64 {
    select.strip_prefix(PREFIX).and_then(|rest| rest.split(' ').next()?.parse().ok()).unwrap_or(1)
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{} {}'", form_for(self.missing_keys), self.statement)
    }
}
