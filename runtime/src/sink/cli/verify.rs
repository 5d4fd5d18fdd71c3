//! `verify`.

use serde_json::json;

use super::arguments::Verify;
use super::console::{Outcome, Outcomes, Report, find, with_progress};
use crate::error::Result;
use crate::sink::handle::Sink;
use crate::sink::pipeline::builder::Pipeline;
use crate::sink::pipeline::member::Member;
use crate::sink::server::connection::Extent;
use crate::sink::verify::report::Verification;

pub(super) async fn verify(pipeline: &Pipeline, arguments: &Verify) -> Outcomes<Report> {
    let members = match &arguments.aggregate {
        Some(name) => std::slice::from_ref(find(&pipeline.members, name, |member| member.aggregate_type)?),
        None => &pipeline.members,
    };
    let (mut report, mut aggregates) = (Report::default(), Vec::new());
    for member in members {
        let ty = member.aggregate_type;
        let (outcome, mut json) = match compare(member).await {
            Ok(found) => {
                let numbers = found.to_string();
                let (outcome, word) =
                    if found.is_intact() { (Outcome::Yes, "intact") } else { (Outcome::No, "differs") };
                report.line(0, format!("{ty}: {word}"));
                report.line(2, numbers.lines().next().unwrap_or_default());
                found.examples().iter().for_each(|example| report.line(2, format!("- {example}")));
                if found.missing() + found.extra() + found.different() > 0 {
                    report.line(2, format!("To mend that, run `refold {ty}` with those ids, or with `--all`."));
                }
                (outcome, json!(found))
            }
            Err(error) => {
                report.line(0, format!("{ty}: failed"));
                report.line(2, error.to_string());
                (Outcome::Failed, json!({ "error": error.to_string() }))
            }
        };
        (json["context"], json["aggregate"]) = (ty.context().into(), ty.aggregate().into());
        json["is_intact"] = (outcome == Outcome::Yes).into();
        aggregates.push(json);
        report.outcome = report.outcome.max(outcome);
    }
    Ok(Report { json: json!({ "is_intact": report.outcome == Outcome::Yes, "aggregates": aggregates }), ..report })
}

pub(super) async fn compare(member: &Member) -> Result<Verification> {
    let sink = Sink::<()>::unchecked(member.connection()?);
    let connection = &sink.delivery.connection;
    let sql = format!("SELECT count() FROM {}", connection.schema.qualified(connection.schema.target()));
    let rows = connection.with_short_retries(|| connection.query::<[u64; 1]>(Extent::SomeRows, &sql)).await?;
    // Without the history, the table has a row for each aggregate and not for each commit.
    let total = rows.first().filter(|_| member.options.history).map_or(0, |[rows]| *rows);
    let progress = || (sink.stats().verified_commits, total);
    with_progress((member.aggregate_type, "commits"), progress, sink.verify(member.source.clone())).await
}
