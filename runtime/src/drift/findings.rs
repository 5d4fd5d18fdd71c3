//! Collects each difference together with its fix.

use super::catalog::{Catalog, Server};
use super::difference::{Difference, DifferenceKind, Drift, Severity};
use super::fix::{Fix, Risk};
use crate::schema::sink_schema::SinkSchema;
use crate::view::lineage::{Occasion, ViewAction};

/// All that a comparison with a catalog found.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) drift: Drift,
    pub(crate) fixes: Vec<Fix>,
    /// The differences that no SQL should fix.
    pub(crate) remarks: Vec<String>,
}

/// The comparison of one server with the schema.
pub(super) struct ServerCheck<'a> {
    pub(super) schema: &'a SinkSchema,
    pub(super) catalog: &'a Catalog,
    pub(super) server: &'a Server,
    /// Whether this is a member of the cluster, rather than the server that answered.
    pub(super) is_remote: bool,
    /// The most that a difference on this server puts at risk.
    pub(super) worst_severity: Severity,
    pub(super) occasion: Occasion,
    /// What this writer does about the flat view of the server that answered.
    pub(super) flat_view_action: ViewAction,
    pub(super) findings: &'a mut Findings,
    /// Whether a difference breaks writes and has no safe fix.
    pub(super) needs_operator: bool,
}

impl ServerCheck<'_> {
    /// Whether a newer writer defined the flat view. This writer must then not undo what the newer writer set up.
    pub(super) fn is_outdated(&self) -> bool {
        self.flat_view_action == ViewAction::Leave
    }

    /// Records a difference, and adds its fix to the plan.
    pub(super) fn report(
        &mut self,
        kind: DifferenceKind,
        object: &str,
        severity: Severity,
        detail: impl Into<String>,
        fix: Option<Fix>,
    ) {
        let severity = severity.min(self.worst_severity);
        let mut difference =
            Difference { kind, object: object.to_owned(), detail: detail.into(), host: None, severity };
        if self.is_remote {
            // The server that answered is a member of the cluster too, and other members often have the same
            // difference.
            if self.findings.drift.differences.contains(&difference) {
                return;
            }
            difference.host = Some(self.server.host.clone());
        }
        self.needs_operator |=
            severity == Severity::BreaksWrites && fix.as_ref().is_none_or(|fix| fix.risk == Risk::Destructive);
        match fix {
            // Destructive statements are built for one server, and would be wrong on the server that answered.
            Some(fix) if fix.risk == Risk::Destructive && !self.is_reached_by_ddl() => {
                self.findings
                    .remarks
                    .push(format!("{difference}: connect to that server, and run the plan that it gives"));
            }
            Some(fix) => self.offer(difference.to_string(), fix),
            None => self.findings.remarks.push(difference.to_string()),
        }
        self.findings.drift.differences.push(difference);
    }

    /// Adds a fix to the plan, unless the plan has it already. `DdlMode::Auto` applies the fix if its `Risk` is
    /// automatic.
    pub(super) fn offer(&mut self, reason: String, mut fix: Fix) {
        if !self.is_reached_by_ddl() {
            fix.risk = fix.risk.left_to_operator();
        }
        if !self.findings.fixes.iter().any(|known| known.phase == fix.phase && known.statements == fix.statements) {
            self.findings.fixes.push(Fix { reason, ..fix });
        }
    }

    /// Whether a statement that is sent to the server that answered also runs on the server that is being checked.
    pub(super) fn is_reached_by_ddl(&self) -> bool {
        !self.is_remote || self.schema.options().topology.on_cluster.is_some()
    }
}
