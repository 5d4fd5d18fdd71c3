//! What requests need to know about the servers and the account.

use super::settings;
use crate::sql::writer::{list, literal};

pub(super) struct ServerFacts {
    /// The names of the sink's settings that every server knows. Sending an unknown setting is an error.
    pub(super) settings: Vec<String>,
    pub(super) is_cloud: bool,
    /// The client's roles. The official client sends them only with queries, so an insert needs them as a setting.
    pub(super) roles: Vec<String>,
}

/// One server's answer to [`ServerFacts::query`].
pub(super) type Answer = (Vec<String>, u64, Vec<String>);

impl ServerFacts {
    pub(super) fn query() -> String {
        let names = list(settings::INSERT.iter().chain(settings::COPY).map(|(name, _)| literal(name)));
        format!(
            "SELECT groupArray(name), countIf(name = 'cloud_mode' AND value = '1'), arraySort(currentRoles()) \
             FROM system.settings WHERE name IN ('cloud_mode', {names})"
        )
    }

    /// `None` if there is no answer.
    pub(super) fn common_to(mut answers: Vec<Answer>) -> Option<Self> {
        let (mut settings, cloud_mode, roles) = answers.pop()?;
        settings.retain(|name| answers.iter().all(|(known, ..)| known.contains(name)));
        Some(Self { settings, is_cloud: cloud_mode > 0, roles })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn during_a_server_upgrade_only_the_settings_of_both_versions_are_sent() {
        let answer = |names: &[&str]| (Vec::from_iter(names.iter().map(|name| name.to_string())), 0, Vec::new());
        let facts = ServerFacts::common_to(vec![answer(&["old", "both"]), answer(&["both", "new"])]).unwrap();
        assert_eq!(facts.settings, ["both"]);
    }
}
