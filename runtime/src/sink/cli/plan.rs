//! `plan` and `apply`.

use serde_json::{Value, json};

use super::arguments;
use super::console::{Outcome, Outcomes, Report, confirm, count, with_progress};
use super::readers::{Reader, readers};
use super::strays::refuse_live_followers;
use crate::drift::catalog::Failure;
use crate::drift::changes::{ChangedViews, Changes, Column};
use crate::drift::fix::Phase;
use crate::drift::plan::{Plan, Step};
use crate::error::{Error, Result};
use crate::sink::pipeline::builder::Pipeline;
use crate::sink::pipeline::member::Member;
use crate::sink::server::connection::{Connection, Extent};

/// Of a longer list, only so many items are shown. `--json` has all.
const SHOWN: usize = 6;

/// One aggregate's plan.
struct Summary {
    connection: Connection,
    plan: Plan,
    is_new: bool,
    changes: Changes,
    /// It is `None` if the stored rows could not be read.
    failures: Option<Vec<Failure>>,
    readers: Vec<Reader>,
}

pub(super) async fn plan(pipeline: &Pipeline, arguments: &arguments::Plan) -> Outcomes<Report> {
    Ok(report(&summaries(pipeline).await?, arguments.sql))
}

pub(super) async fn apply(
    pipeline: &Pipeline,
    arguments::Apply { sql, consent }: &arguments::Apply,
) -> Outcomes<Report> {
    let summaries = summaries(pipeline).await?;
    let steps = || summaries.iter().flat_map(|summary| summary.plan.steps());
    for Summary { connection, plan, .. } in &summaries {
        if plan.steps().iter().any(|step| step.phase == Phase::Recreate) {
            refuse_live_followers(connection, "would write to a table that is being replaced").await?;
        }
    }
    let mut losses =
        Vec::from_iter(steps().filter(|step| step.needs_consent).map(|step| format!("\n- {}", step.reason())));
    losses.dedup();
    if !losses.is_empty() {
        confirm(consent.yes, &format!("delete data or undo someone's work, to mend this:{}\n", losses.concat()))?;
    }
    for (member, summary) in pipeline.members.iter().zip(&summaries) {
        let outcome = with_progress((member.aggregate_type, ""), || (0, 0), summary.run_steps()).await;
        outcome.map_err(|error| member.name_in(error))?;
    }
    let mut report = report(&summaries, *sql);
    report.line(0, format!("{}Ran {}.", if *sql { "-- " } else { "" }, count(steps().count(), "statement")));
    Ok(report)
}

async fn summaries(pipeline: &Pipeline) -> Result<Vec<Summary>> {
    let mut summaries = Vec::new();
    for member in &pipeline.members {
        let summary = with_progress((member.aggregate_type, ""), || (0, 0), Summary::of(member)).await;
        summaries.push(summary.map_err(|error| member.name_in(error))?);
    }
    Ok(summaries)
}

/// The answer is no if a difference is left that no SQL mends.
fn report(summaries: &[Summary], as_sql: bool) -> Report {
    let mut report = Report::default();
    for summary in summaries {
        match as_sql {
            true => report.text += &summary.plan.to_string(),
            false => summary.describe(&mut report),
        }
    }
    let can_be_mended = summaries.iter().all(|summary| summary.plan.remarks.is_empty());
    let json = json!({ "aggregates": Vec::from_iter(summaries.iter().map(|summary| summary.json(as_sql))) });
    Report { json, outcome: if can_be_mended { Outcome::Yes } else { Outcome::No }, ..report }
}

impl Summary {
    async fn of(member: &Member) -> Result<Self> {
        let connection = member.connection()?;
        let (plan, catalog) = crate::sink::plan::plan(&connection).await?;
        let schema = connection.expected();
        let changes = Changes::of(schema, &catalog);
        let is_new = !catalog.connected.objects.contains_key(schema.state_table());
        let readers = readers(&connection, &changes).await?;
        Ok(Self { connection, plan, is_new, changes, failures: catalog.failures, readers })
    }

    async fn run_steps(&self) -> Result<()> {
        let steps = self.plan.steps();
        for (at, step) in steps.iter().enumerate() {
            let outcome = match step.copies_rows() {
                true => self.connection.insert_select(Extent::WholeTable, step.sql()).await,
                false => self.connection.run_ddl(Extent::Schema, step.sql()).await,
            };
            // A new plan cannot tell that a table which was created again still lacks its rows.
            let unfinished = steps[at..].iter().take_while(|step| step.phase == Phase::Recreate);
            let rest = String::from_iter(unfinished.map(|step| format!("\n{};", step.sql())));
            let advice = if rest.is_empty() { "" } else { "\nRun these statements before any other:" };
            outcome.map_err(|error| Error::new(error.kind(), format!("{error}{advice}{rest}")))?;
        }
        Ok(())
    }

    /// Whether the follower will go round at full speed, as a query of a new column fails until then.
    fn refolds(&self) -> bool {
        self.plan.will_refold && !self.changes.is_empty()
    }

    /// The reasons for the steps that the changes of the views do not explain.
    fn other_reasons(&self) -> Vec<&str> {
        let mut reasons = Vec::from_iter(
            self.plan.steps().iter().filter(|step| step.phase != Phase::View || step.needs_consent).map(Step::reason),
        );
        reasons.dedup();
        reasons
    }

    fn describe(&self, report: &mut Report) {
        let (aggregate, changes) = (self.connection.schema.aggregate_type(), &self.changes);
        let short = |view: &str| view.strip_prefix(&aggregate.name("")).unwrap_or(view).to_owned();
        if self.is_new && self.plan.remarks.is_empty() {
            return report.line(0, format!("{aggregate}: new, with {}", count(changes.added_views.len(), "view")));
        }
        let statements =
            if self.plan.is_empty() { "no change".to_owned() } else { count(self.plan.steps().len(), "statement") };
        report.line(0, format!("{aggregate}: {statements}"));
        let mut list = |indent, title: &str, items: Vec<String>| {
            let more = items.len().checked_sub(SHOWN + 1).map(|more| format!(" and {} more", more + 1));
            if !items.is_empty() {
                report.line(
                    indent,
                    format!("{title}{}{}", items[..items.len().min(SHOWN)].join(", "), more.unwrap_or_default()),
                );
            }
        };
        list(2, "added views: ", changes.added_views.iter().map(|view| short(view)).collect());
        list(2, "removed views: ", changes.removed_views.iter().map(|view| short(view)).collect());
        for ChangedViews { views, columns } in &changes.changed_views {
            let change = |Column { name, ty, was }: &Column| match was {
                Some(was) => format!("{name} from {was} to {ty}"),
                None => format!("{name} reads other keys or forms"),
            };
            list(2, "in ", views.iter().map(|view| short(view)).collect());
            list(4, "added: ", columns.added_columns.iter().map(|it| format!("{} {}", it.name, it.ty)).collect());
            list(4, "changed: ", columns.changed_columns.iter().map(change).collect());
            list(4, "removed: ", columns.removed_columns.clone());
        }
        let failing =
            |it: &Failure| format!("{}.{} on {} of {} rows", short(&it.view), it.column, it.rows, it.all_rows);
        let title = if self.plan.will_refold { "would fail until refolded: " } else { "would fail: " };
        list(2, title, self.failures.iter().flatten().map(failing).collect());
        for Reader { view, reads } in &self.readers {
            list(2, &format!("your view {view} would break, as it reads "), reads.iter().map(|it| short(it)).collect());
        }
        self.other_reasons().iter().take(SHOWN).for_each(|reason| report.line(2, reason));
        self.plan.remarks.iter().for_each(|remark| report.line(2, format!("no SQL mends this: {remark}")));
        if self.failures.is_none() {
            report.line(2, "the stored rows could not be read, so some may fail");
        }
        if self.refolds() {
            report.line(2, "a refold follows");
        } else if self.plan.will_refold {
            report.line(2, "a refold follows only if this release folds differently");
        }
    }

    fn json(&self, with_sql: bool) -> Value {
        let aggregate = self.connection.schema.aggregate_type();
        let failure = |Failure { view, column, rows, all_rows, commit_id }: &Failure| json!({ "view": view, "column": column, "rows": rows, "of_rows": all_rows, "commit_id": commit_id });
        let step = |step: &Step| json!({ "reason": step.reason(), "is_destructive": step.is_destructive(), "sql": with_sql.then(|| step.sql()) });
        json!({
            "context": aggregate.context(),
            "aggregate": aggregate.aggregate(),
            "is_new": self.is_new,
            "changes": self.changes,
            "failing_rows": self.failures.as_ref().map(|failures| Vec::from_iter(failures.iter().map(failure))),
            "broken_views": self.readers,
            "refolds": self.refolds(),
            "steps": Vec::from_iter(self.plan.steps().iter().map(step)),
            "cannot_mend": self.plan.remarks,
        })
    }
}
