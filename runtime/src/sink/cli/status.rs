//! `status`: whether each aggregate is current, from its follower's row and from its store.

use std::time::Duration;

use futures_util::future::join_all;
use indicatif::HumanDuration;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::console::{Outcome, Outcomes, Report, count};
use super::strays::strays;
use crate::error::Result;
use crate::sink::checkpoint::parked::Parked;
use crate::sink::checkpoint::record::Record;
use crate::sink::checkpoint::row::{Contents, Phase, SavedRow};
use crate::sink::fold::folder::Read;
use crate::sink::follower::options::FollowOptions;
use crate::sink::follower::read::read;
use crate::sink::follower::source::Source;
use crate::sink::pipeline::builder::Pipeline;
use crate::sink::pipeline::member::Member;

/// A follower gets this long beyond its poll interval to store the events that it lacks.
const PATIENCE: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// A store that takes longer counts as having unread events.
const STORE_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Current,
    Behind,
    Refolding,
    Rebuilding,
    Parked,
    Failing,
    Stopped,
    /// The follower has not written its row for too long, as after it was killed.
    Silent,
    /// No follower has run.
    New,
    /// A server or the store has not answered.
    Unknown,
}

#[derive(Serialize)]
struct Line {
    context: &'static str,
    aggregate: &'static str,
    is_current: bool,
    state: State,
    /// How long ago the tables last had all of the store, as far as the row says.
    lag_seconds: Option<u64>,
    parked_streams: usize,
    extra_aggregates: u64,
    last_error: Option<String>,
}

pub(super) async fn status(pipeline: &Pipeline) -> Outcomes<Report> {
    let (strays, mut report) = (strays(pipeline).await?, Report::default());
    let lines = join_all(pipeline.members.iter().map(line)).await;
    let names = Vec::from_iter(lines.iter().map(|line| format!("{}/{}", line.context, line.aggregate)));
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    for (name, line) in names.iter().zip(&lines) {
        let lag = line.lag_seconds.filter(|_| !line.is_current).map(|lag| HumanDuration(Duration::from_secs(lag)));
        let lag = lag.map(|lag| format!(", last current {lag} ago")).unwrap_or_default();
        report.line(0, format!("{name:width$}  {}{lag}", json!(line.state).as_str().unwrap_or_default()));
        line.last_error.iter().flat_map(|error| error.lines()).for_each(|error| report.line(2, error));
        if line.extra_aggregates > 0 {
            let extra = count(line.extra_aggregates as usize, "aggregate");
            report.line(2, format!("the tables have commits of {extra} that the store lacks: see `verify`"));
        }
    }
    for stray in &strays {
        let advice = if stray.is_followed { "drop them when you are done" } else { "`retire` drops them" };
        report.text.push('\n');
        report.line(0, format!("These tables of {} belong to no aggregate of the pipeline; {advice}:", stray.owner));
        report.line(2, stray.tables.join(", "));
    }
    let is_current = lines.iter().all(|line| line.is_current);
    let strays =
        Vec::from_iter(strays.iter().map(|it| json!({ "aggregate": it.owner.to_string(), "tables": it.tables })));
    report.json = json!({ "is_current": is_current, "aggregates": lines, "other_tables": strays });
    Ok(Report { outcome: if is_current { Outcome::Yes } else { Outcome::No }, ..report })
}

async fn line(member: &Member) -> Line {
    let (context, aggregate) = (member.aggregate_type.context(), member.aggregate_type.aggregate());
    let (state, contents, failure) = match look(member).await {
        Ok((state, row)) => (state, row.map(|row| row.contents), None),
        Err(error) => (State::Unknown, None, Some(error.to_string())),
    };
    let Contents { freshness, fold, .. } = contents.unwrap_or_else(|| Contents::start(0, Phase::Following));
    Line {
        context,
        aggregate,
        is_current: state == State::Current,
        state,
        lag_seconds: freshness.caught_up_at.map(|time| time.elapsed().unwrap_or_default().as_secs()),
        parked_streams: Parked::parse(&fold.parked).0.len(),
        extra_aggregates: Record::of(&fold).map_or(0, |record| record.extra.count()),
        last_error: failure.or(Some(freshness.last_error).filter(|error| !error.is_empty())),
    }
}

/// A row can look alive for a minute after its follower was killed. So the store is asked too, and a follower must show
/// that it reads what the store has.
async fn look(member: &Member) -> Result<(State, Option<SavedRow>)> {
    let (connection, started, mut first_look) = (member.connection()?, Instant::now(), None);
    loop {
        let (options, Some(row)) = member.follower_row(&connection).await? else { return Ok((State::New, None)) };
        let Contents { checkpoint, freshness, .. } = &row.contents;
        // A later time alone may be that of an idle poll from before the first look.
        let (time, position) = first_look.get_or_insert_with(|| (freshness.caught_up_at, checkpoint.position.clone()));
        let has_caught_up = *time != freshness.caught_up_at && *position != checkpoint.position;
        let state = match state_of(&row, &options) {
            Some(state) => state,
            None => match timeout(STORE_LIMIT, unread(member, checkpoint.position.as_deref()))
                .await
                .unwrap_or(Ok(Unread::Events))?
            {
                Unread::Nothing(Some(notice)) if notice == freshness.last_error => State::Current,
                _ if !freshness.last_error.is_empty() => State::Failing,
                Unread::Events if !has_caught_up => State::Behind,
                _ => State::Current,
            },
        };
        let may_pass = matches!(state, State::Behind | State::Refolding);
        if !may_pass || started.elapsed() > options.get_poll_interval().min(STORE_LIMIT) + PATIENCE {
            return Ok((state, Some(row)));
        }
        sleep(LOOK_AGAIN).await;
    }
}

/// The state, if the row alone shows that the tables are not current.
fn state_of(row: &SavedRow, options: &FollowOptions) -> Option<State> {
    let (Contents { checkpoint, freshness, fold, .. }, heartbeat) = (&row.contents, options.get_heartbeat());
    let faults = [
        (freshness.has_stopped, State::Stopped),
        (row.age > heartbeat.saturating_add(heartbeat / 3).saturating_add(PATIENCE), State::Silent),
        (checkpoint.phase != Phase::Following, State::Rebuilding),
        (!Parked::parse(&fold.parked).0.is_empty(), State::Parked),
        (Record::of(fold).is_some_and(|record| record.holds_back()), State::Refolding),
    ];
    faults.into_iter().find(|(is_so, _)| *is_so).map(|(_, state)| state)
}

enum Unread {
    Events,
    /// With any message of a filter that matches nothing.
    Nothing(Option<String>),
}

async fn unread(member: &Member, position: Option<&str>) -> Result<Unread> {
    let has_events = match member.source.__folder() {
        None => !read(&mut member.source.clone(), position).await?.commits().is_empty(),
        Some(mut folder) => match folder.read_events(position).await? {
            Read::Page { content, .. } => !content.is_empty(),
            Read::CaughtUp(notice) => return Ok(Unread::Nothing(notice)),
            Read::UnknownPosition => true,
        },
    };
    Ok(if has_events { Unread::Events } else { Unread::Nothing(None) })
}
