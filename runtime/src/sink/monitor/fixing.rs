//! Which fixes each round of a check applies, and how they are applied.

use super::refusals::{refuse_plain_database, refuse_unreadable_views, with_advice};
use crate::drift::catalog::Catalog;
use crate::drift::difference::Drift;
use crate::drift::findings::Findings;
use crate::drift::fix::{Fix, Phase, Risk};
use crate::error::Result;
use crate::schema::options::DdlMode;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::{ACCESS_DENIED, RACE, has_code};

/// What the rounds of one check have seen and done so far.
#[derive(Default)]
pub(super) struct Rounds {
    /// The drift that the last round found.
    pub(super) drift: Drift,
    /// The statements of each fix that was applied.
    applied: Vec<Vec<String>>,
}

pub(super) enum Next {
    /// Apply these fixes, which may be none, and look again.
    Apply(Vec<Fix>),
    /// The schema is sound, or no further fix can be applied.
    Stop,
}

impl Rounds {
    pub(super) fn next(&mut self, Findings { drift, mut fixes, .. }: Findings, mode: DdlMode) -> Next {
        fixes.retain(|fix| mode == DdlMode::Auto && fix.risk.is_automatic() && fix.phase < Phase::CatchUp);
        // A difference counts once it is seen twice, as another writer's DDL can be seen half done.
        let is_repeated = drift == self.drift;
        self.drift = drift;
        if is_repeated {
            // Only a view is worth a second attempt, as another writer may have replaced the view again.
            fixes.retain(|fix| fix.phase == Phase::View || !self.applied.contains(&fix.statements));
        } else if fixes.iter().any(|fix| fix.phase == Phase::Create) {
            // The views wait for the next round, which shows that no other aggregate created the tables first.
            fixes.retain(|fix| fix.phase != Phase::View);
        }
        if fixes.is_empty() && (self.drift.is_empty() || is_repeated) {
            return Next::Stop;
        }
        self.applied.extend(fixes.iter().map(|fix| fix.statements.clone()));
        Next::Apply(fixes)
    }
}

/// Applies the fixes in order. Losing a race with another writer ends the round, and is no error.
pub(super) async fn apply(connection: &Connection, catalog: &Catalog, fixes: &[Fix]) -> Result<()> {
    if !fixes.is_empty() {
        refuse_plain_database(connection, catalog).await?;
    }
    if fixes.iter().any(|fix| fix.phase == Phase::View) {
        refuse_unreadable_views(connection).await?;
    }
    for fix in fixes {
        match apply_one(connection, fix).await {
            Err(error) if has_code(&error, RACE) => {
                tracing::debug!(%error, "lost a race with another writer");
                break;
            }
            outcome => outcome.map_err(|error| with_advice(connection, error))?,
        }
    }
    Ok(())
}

async fn apply_one(connection: &Connection, fix: &Fix) -> Result<()> {
    if matches!(fix.risk, Risk::Automatic | Risk::AutomaticIfGranted) {
        tracing::info!(reason = fix.reason, "mending the schema");
    } else {
        tracing::warn!(reason = fix.reason, "mending the schema");
    }
    for sql in &fix.statements {
        let outcome = match fix.phase {
            Phase::BackFill => connection.start_mutation(sql).await,
            _ => connection.run_ddl(Extent::Schema, sql).await,
        };
        match outcome {
            Err(error) if fix.risk == Risk::AutomaticIfGranted && error.code() == Some(ACCESS_DENIED) => {
                tracing::warn!(%error, "the tables are slower until an operator runs the plan");
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

/// A view whose statement is out of date is no drift, so `Validate` would not mention the view otherwise.
pub(super) fn warn_of_outdated_views(findings: &Findings) {
    let is_for_view = |fix: &&Fix| fix.phase == Phase::View && fix.risk.is_automatic();
    for fix in findings.fixes.iter().filter(is_for_view).filter(|_| findings.drift.is_empty()) {
        tracing::warn!(reason = fix.reason, "a view is out of date: run the plan, which has its new statement");
    }
}
