//! What requests need to know about the servers and the account.

use std::time::Instant;

use super::settings;
use crate::error::{Error, ErrorKind, Result};
use crate::sql::writer::{list, literal};

/// The deduplication token that the query of the facts is sent with, to see whether settings arrive.
pub(super) const PROBE: &str = "clickhouse-sink";

pub(super) struct ServerFacts {
    /// The names of the sink's settings that every server knows. Sending an unknown setting is an error.
    pub(super) settings: Vec<String>,
    pub(super) is_cloud: bool,
    /// The client's roles. The official client sends them only with queries, so an insert needs them as a setting.
    pub(super) roles: Vec<String>,
    /// The cluster that has all replicas of the tables, if there are replicas and one query can ask them all.
    pub(super) cluster: Option<String>,
    /// When to ask again, if a stopped server has kept the cluster from being known.
    pub(super) expires_at: Option<Instant>,
}

/// One server's answer to [`ServerFacts::query`]: the settings that it knows, whether it is Cloud, the roles, and the
/// deduplication token that has arrived.
pub(super) type Answer = (Vec<String>, u64, Vec<String>, String);

impl ServerFacts {
    pub(super) fn query() -> String {
        let names = list(settings::INSERT.iter().chain(settings::COPY).map(|(name, _)| literal(name)));
        format!(
            "SELECT groupArray(name), countIf(name = 'cloud_mode' AND value = '1'), arraySort(currentRoles()), \
             getSetting('{}') FROM system.settings WHERE name IN ('cloud_mode', {names})",
            settings::TOKEN
        )
    }

    /// The facts that hold for all these servers, without the cluster.
    pub(super) fn common_to(first: Answer, others: &[Answer]) -> Result<Self> {
        if others.iter().chain([&first]).any(|(.., token)| token != PROBE) {
            let message = "a proxy before ClickHouse drops the settings in a request's URL, as chproxy does. Without \
                           those settings the server would silently lose commits: give the client the server's own \
                           URL, or that of a proxy which passes the whole query string on";
            return Err(Error::new(ErrorKind::Options, message));
        }
        let (mut settings, cloud_mode, roles, _) = first;
        settings.retain(|name| others.iter().all(|(known, ..)| known.contains(name)));
        Ok(Self { settings, is_cloud: cloud_mode > 0, roles, cluster: None, expires_at: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn during_a_server_upgrade_only_the_settings_of_both_versions_are_sent() {
        let answer = |names: [&str; 2]| (Vec::from(names.map(str::to_owned)), 0, Vec::new(), PROBE.to_owned());
        let facts = ServerFacts::common_to(answer(["old", "both"]), &[answer(["both", "new"])]).unwrap();
        assert_eq!(facts.settings, ["both"]);
    }
}
