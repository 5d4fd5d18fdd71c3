//! What a commit holds, for an application's tests.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::builder::Commit;

impl<T> Commit<T> {
    /// The [tenant](Self::tenant_id).
    pub fn get_tenant_id(&self) -> &str {
        &self.row.tenant_id
    }

    /// The aggregate's id.
    pub fn aggregate_id(&self) -> &str {
        self.row.as_row().aggregate_id
    }

    /// The aggregate's version.
    pub fn version(&self) -> u64 {
        self.row.as_row().version
    }

    /// The commit's time, cut to milliseconds.
    pub fn commit_time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.row.millis.unsigned_abs())
    }

    /// Whether the aggregate is [deleted](Self::deleted) at this version.
    pub fn is_deleted(&self) -> bool {
        self.row.deleted
    }

    /// The state as it is stored, without its omitted fields and secrets.
    pub fn state_json(&self) -> &str {
        text(self.row.as_row().state())
    }

    /// Each event's name, revision and JSON.
    pub fn events(&self) -> impl ExactSizeIterator<Item = (&str, &str, &str)> {
        self.row.as_row().events().map(|parts| parts.map(text).into())
    }

    /// The [command's type](Self::command_type).
    pub fn get_command_type(&self) -> &str {
        &self.row.as_row().metadata().command_type
    }

    /// The [command's id](Self::command_id).
    pub fn get_command_id(&self) -> &str {
        &self.row.as_row().metadata().command_id
    }

    /// The [request's id](Self::request_id).
    pub fn get_request_id(&self) -> &str {
        &self.row.as_row().metadata().request_id
    }

    /// The [correlation id](Self::correlation_id).
    pub fn get_correlation_id(&self) -> &str {
        &self.row.as_row().metadata().correlation_id
    }

    /// The [causation id](Self::causation_id).
    pub fn get_causation_id(&self) -> &str {
        &self.row.as_row().metadata().causation_id
    }

    /// Each [header](Self::header)'s value, by its name.
    pub fn headers(&self) -> &BTreeMap<String, String> {
        &self.row.as_row().metadata().headers
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("a commit's text is written from strings")
}
