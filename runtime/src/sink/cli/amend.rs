//! `refold` and `erase`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use serde_json::json;

use super::arguments::{Aggregates, Refold};
use super::console::{Outcome, Outcomes, Report, Stop, confirm, count, find, with_progress};
use super::strays::strays;
use super::verify::compare;
use crate::error::{ErrorKind, Result};
use crate::sink::amend::refold::refold as refold_streams;
use crate::sink::compare::state_table::in_tables;
use crate::sink::fold::log::StreamId;
use crate::sink::follower::read::read;
use crate::sink::follower::source::Source;
use crate::sink::handle::Sink;
use crate::sink::pipeline::builder::Pipeline;
use crate::sink::pipeline::member::Member;
use crate::sink::server::connection::{Connection, Extent};
use crate::sink::server::failure::UNKNOWN_IDENTIFIER;
use crate::sql::writer::{list, literal};

/// How many ids one query names, and how many a message names.
const IDS_PER_QUERY: usize = 500;
const IDS_SHOWN: usize = 5;

/// The SQL functions that an id goes through before it is compared.
const EXACTLY: &str = "toString";
const IN_ANY_CASE: &str = "lower";

type Streams = BTreeSet<StreamId>;

pub(super) async fn refold(pipeline: &Pipeline, arguments: &Refold) -> Outcomes<Report> {
    let Aggregates { aggregate, consent, .. } = &arguments.aggregates;
    let member = find(&pipeline.members, aggregate, |member| member.aggregate_type)?;
    let Some(folder) = member.source.__folder() else {
        let message =
            format!("the source of {} is no fold: raise its `FollowOptions::generation`", member.aggregate_type);
        return Err(Stop(Outcome::No, message));
    };
    if arguments.all {
        return rebuild(member, arguments).await;
    }
    let (streams, connection) = (streams(&arguments.aggregates)?, member.connection()?);
    let not_in_store = Vec::from_iter(streams.difference(&in_store(member, &streams).await?).cloned());
    let erased = Streams::from_iter(in_tables(&connection, &not_in_store).await?);
    let unknown = Streams::from_iter(not_in_store.into_iter().filter(|stream| !erased.contains(stream)));
    if !unknown.is_empty() {
        let message = format!(
            "neither the store nor the tables have {}: check the ids and `--tenant`, or run `erase` to finish an \
             erasure that was cut off",
            some_of(&unknown)
        );
        return Err(Stop(Outcome::No, message));
    } else if !erased.is_empty() {
        confirm(consent.yes, &format!("erase {}, which the store does not have", some_of(&erased)))?;
    }
    let (sink, rewritten) = (Sink::<()>::start(connection).await?, streams.len() - erased.len());
    let work = refold_streams(sink.delivery.for_new_commits(), folder, streams);
    with_progress((member.aggregate_type, "commits"), || (sink.stats().commits, 0), work).await?;
    let text = format!("Refolded {}, and erased {}.\n", count(rewritten, "aggregate"), erased.len());
    Ok(Report { text, json: json!({ "refolded": rewritten, "erased": erased.len() }), ..Report::default() })
}

/// A follower that is running stands by, and its pipeline starts it again in the new generation.
async fn rebuild(member: &Member, arguments: &Refold) -> Outcomes<Report> {
    if !arguments.aggregates.consent.yes {
        let extra = compare(member).await?.extra() as usize;
        confirm(extra == 0, &format!("remove {} that the store does not have", count(extra, "commit")))?;
    }
    let sink = member.connect().await?;
    let (options, row) = member.follower_row(&sink.delivery.connection).await?;
    // An unfinished rebuild is not resumed, as the store or the filter may have been corrected since.
    let saved = row.map_or(0, |row| row.contents.checkpoint.generation);
    let generation = options.get_generation().max(saved).saturating_add(1);
    let follower = member.follow(&sink, options.generation(generation).allow_removal(arguments.allow_removal))?;
    let progress =
        || Some(follower.status()).map_or((0, 0), |status| (status.rebuilt_commits, status.commits_to_rebuild));
    let caught_up = with_progress((member.aggregate_type, "commits"), progress, follower.caught_up()).await;
    match caught_up.and(follower.shutdown().await) {
        Err(refusal) if refusal.kind() == ErrorKind::Options => {
            return Err(Stop(Outcome::No, format!("{refusal}, or add `--allow-removal`")));
        }
        outcome => outcome?,
    }
    let commits = sink.stats().commits as usize;
    let text = format!("Rebuilt {} from {}.\n", member.aggregate_type, count(commits, "commit"));
    Ok(Report { text, json: json!({ "commits": commits }), ..Report::default() })
}

pub(super) async fn erase(pipeline: &Pipeline, arguments: &Aggregates) -> Outcomes<Report> {
    let member = find(&pipeline.members, &arguments.aggregate, |member| member.aggregate_type)?;
    let (streams, ty) = (streams(arguments)?, member.aggregate_type);
    let kept = with_progress((ty, ""), || (0, 0), in_store(member, &streams)).await?;
    if !kept.is_empty() {
        let message = format!("the store still has {}, which would come back: delete that there first", some_of(&kept));
        return Err(Stop(Outcome::No, message));
    }
    let sink = Sink::<()>::unchecked(member.connection()?);
    let connection = &*sink.delivery.connection;
    let stored = Streams::from_iter(in_tables(connection, &Vec::from_iter(streams.iter().cloned())).await?);
    confirm(arguments.consent.yes, &format!("erase {} of {ty}", some_of(&streams)))?;
    with_progress((ty, ""), || (0, 0), sink.erase_many(streams.iter().cloned())).await?;

    let in_tenant = arguments.tenant.as_deref().map(|tenant| format!("tenant_id = {}", literal(tenant)));
    let absent = Vec::from_iter(streams.difference(&stored));
    let is_mistyped = seems_mistyped(connection, in_tenant.as_deref(), &absent).await?;
    let (in_tenant, mut others) = (in_tenant.as_deref().unwrap_or("1"), Vec::new());
    let strays = strays(pipeline).await?;
    for table in strays.iter().filter(|stray| stray.owner.context() == ty.context()).flat_map(|stray| &stray.tables) {
        // No `Distributed` table leads to such a table on the other shards.
        if connection.schema.options().topology.shards.is_some() && table.contains("_local_replaced_") {
            others.push(table.as_str());
            continue;
        }
        match has_any(connection, (table, EXACTLY), in_tenant, &Vec::from_iter(&streams)).await {
            // A table of followers has no such columns.
            Err(error) if error.code() == Some(UNKNOWN_IDENTIFIER) => {}
            has_id => others.extend(has_id?.then_some(table.as_str())),
        }
    }
    let json = json!({ "erased": stored.len(), "seems_mistyped": is_mistyped, "still_in": others });
    let mut report = Report { json, ..Report::default() };
    report.line(0, format!("Erased {} from the tables of {ty}.", count(stored.len(), "aggregate")));
    if is_mistyped {
        report.line(0, "An id was not found, but is there in another tenant or case: check the ids and `--tenant`.");
        report.outcome = Outcome::No;
    }
    if !others.is_empty() {
        report.line(0, "The erasure is not complete. These tables belong to no aggregate of the pipeline, and still have such an id:");
        report.line(2, others.join(", "));
        report.line(0, "Drop them with `retire`, or delete their rows.");
        report.outcome = Outcome::No;
    }
    Ok(report)
}

/// Whether the tables have one of these absent ids in another case, or in a tenant that was forgotten or mistyped.
/// `in_tenant` is the condition for the tenant that was given.
async fn seems_mistyped(connection: &Connection, in_tenant: Option<&str>, absent: &[&StreamId]) -> Result<bool> {
    let state = connection.schema.state_table();
    // A mistyped tenant has no rows.
    let may_be_meant = in_tenant.map_or("1".to_owned(), |in_tenant| {
        format!("({in_tenant} OR (SELECT count() FROM {} WHERE {in_tenant}) = 0)", connection.schema.qualified(state))
    });
    has_any(connection, (state, IN_ANY_CASE), &may_be_meant, absent).await
}

/// The aggregates that the arguments or standard input name.
fn streams(Aggregates { ids, tenant, .. }: &Aggregates) -> Outcomes<Streams> {
    let wrong = |message: String| Stop(Outcome::WrongArguments, message);
    let mut all = Vec::from_iter(ids.iter().filter(|id| *id != "-").cloned());
    if all.len() < ids.len() || ids.is_empty() && !io::stdin().is_terminal() {
        let text = io::read_to_string(io::stdin())
            .map_err(|error| wrong(format!("standard input cannot be read: {error}")))?;
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        all.extend(lines.filter(|id| !id.is_empty()).map(str::to_owned));
    }
    if all.is_empty() {
        return Err(wrong("no id is given: name some, or pass one on each line of standard input".to_owned()));
    }
    Ok(all.into_iter().map(|id| (tenant.clone().unwrap_or_default(), id)).collect())
}

/// Those of the aggregates that the store has. A source that is no fold must be read to its end for that.
async fn in_store(member: &Member, streams: &Streams) -> Result<Streams> {
    let mut found = Streams::new();
    if let Some(folder) = member.source.__folder() {
        let mut pieces = folder.streams(streams.iter().map(|stream| (stream.clone(), 0)));
        while let Some(piece) = pieces.next().await? {
            piece.refuse_other_spelling()?;
            found.extend(
                piece.ended.into_iter().filter(|it| it.versions.is_some() || it.fault.is_some()).map(|it| it.key),
            );
        }
        return Ok(found);
    }
    let (mut source, mut position) = (member.source.clone(), None::<String>);
    loop {
        let page = read(&mut source, position.as_deref()).await?;
        found.extend(
            page.commits().iter().map(|commit| commit.row.as_row().aggregate()).filter(|it| streams.contains(it)),
        );
        if page.is_last() || page.position() == position.as_deref() {
            return Ok(found);
        }
        position = page.position().map(str::to_owned);
    }
}

/// Whether the table has a row of one of these ids, for which the condition holds.
async fn has_any(
    connection: &Connection,
    (table, form): (&str, &str),
    condition: &str,
    streams: &[&StreamId],
) -> Result<bool> {
    for some in streams.chunks(IDS_PER_QUERY) {
        let (table, ids) =
            (connection.schema.qualified(table), list(some.iter().map(|(_, id)| format!("{form}({})", literal(id)))));
        let sql = format!("SELECT 1 FROM {table} WHERE {condition} AND {form}(aggregate_id) IN ({ids}) LIMIT 1");
        if !connection.with_retries(|| connection.query::<[u8; 1]>(Extent::WholeTable, &sql)).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn some_of(streams: &Streams) -> String {
    let more = streams.len().checked_sub(IDS_SHOWN + 1).map(|more| format!(" and {} more", more + 1));
    list(streams.iter().take(IDS_SHOWN).map(|(_, id)| format!("{id:?}"))) + &more.unwrap_or_default()
}
