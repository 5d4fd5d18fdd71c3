//! One step of a round through all aggregates.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::board::State;
use super::patience::in_time;
use super::reconcile::{Cause, Reconciler, Stored};
use crate::error::Error;
use crate::schema::options::DdlMode;
use crate::sink::amend::delete::wait_for_replicas;
use crate::sink::checkpoint::record::{Place, Position};
use crate::sink::compare::state_table::versions_after;
use crate::sink::fold::folder::Read;
use crate::sink::fold::log::StreamId;
use crate::sink::follower::interruption::Interruption;
use crate::sink::monitor::live_views::{end_holes, end_refold};

/// About how long a step takes. A call of `caught_up` may have to wait for one.
const STEP: Duration = Duration::from_millis(400);
/// The same in an urgent round, which that call waits for anyway. Only within a step does the client work beside the
/// server.
const URGENT_STEP: Duration = Duration::from_secs(6);
/// How many streams the first step has, and the largest step.
const STREAMS_PER_STEP: [usize; 2] = [128, 65_536];
/// A step takes no further stream once it has this many commits.
const COMMITS_PER_STEP: u64 = 524_288;

pub(super) struct Round {
    streams_per_step: usize,
    /// Whether this instance has searched the store's start. An earlier instance may have had another filter.
    has_searched_start: bool,
}

impl Round {
    pub(super) fn new() -> Self {
        Self { streams_per_step: STREAMS_PER_STEP[0], has_searched_start: false }
    }

    /// Goes on from this place and with the search, and notes how far both have come or the end of the round.
    pub(super) async fn step(&mut self, reconciler: &mut Reconciler, place: Place) -> Result<(), Interruption> {
        let next = self.compare_tables(reconciler, place).await?;
        let has_compared_all = next == Place::Store;
        reconciler.note(|state| state.record.place = Some(next))?;
        if has_compared_all {
            self.search(reconciler, STREAMS_PER_STEP[1], step(reconciler)).await?;
        } else if !reconciler.board.read(|state| state.record.is_urgent) {
            self.search(reconciler, self.streams_per_step, STEP / 4).await?;
        }
        if !has_compared_all || !self.has_searched_start || reconciler.board.read(|state| state.record.search.is_some())
        {
            return Ok(());
        }
        finish(reconciler).await?;
        reconciler.note(|state| {
            state.record.end_round();
            state.is_save_due = true;
            let record = &state.record;
            tracing::info!(record.rechecked_commits, record.mended_commits, "the recheck has gone round");
        })
    }

    /// Returns the next place.
    async fn compare_tables(&mut self, reconciler: &mut Reconciler, place: Place) -> Result<Place, Interruption> {
        Ok(match place {
            Place::Tables { after, began_after } => {
                match (self.compare_after(reconciler, after, None).await?, began_after) {
                    (after @ Some(_), began_after) => Place::Tables { after, began_after },
                    (None, Some(until)) => Place::FirstKeys { after: None, until },
                    (None, None) => Place::Store,
                }
            }
            Place::FirstKeys { after, until } => match self.compare_after(reconciler, after, Some(&until)).await? {
                after @ Some(_) => Place::FirstKeys { after, until },
                None => Place::Store,
            },
            Place::Store => Place::Store,
        })
    }

    /// Goes on with any search, for about this many streams or this long.
    async fn search(
        &mut self,
        reconciler: &mut Reconciler,
        streams: usize,
        time: Duration,
    ) -> Result<(), Interruption> {
        if !self.has_searched_start && reconciler.board.read(|state| state.record.search.is_none()) {
            reconciler.note(|state| state.record.start_search())?;
        }
        let Some(from) = reconciler.board.read(|state| state.record.search.clone()) else { return Ok(()) };
        self.has_searched_start |= from.after.is_none();
        let next = look_for_missing(reconciler, from, streams, time).await?;
        reconciler.note(|state| state.record.search = next)
    }

    /// Reconciles the tables' next aggregates, up to any key `until`. Returns the last of those, if there are any.
    async fn compare_after(
        &mut self,
        reconciler: &mut Reconciler,
        after: Option<StreamId>,
        until: Option<&StreamId>,
    ) -> Result<Option<StreamId>, Interruption> {
        let (started, mut commits, mut stored) = (Instant::now(), 0_u64, Stored::new());
        let versions = versions_after(&reconciler.live.connection, after.as_ref(), self.streams_per_step).await?;
        for (stream, version) in versions.into_iter().filter(|(key, _)| until.is_none_or(|until| key <= until)) {
            stored.push((stream, Some(version)));
            commits = commits.saturating_add(version);
            if commits >= COMMITS_PER_STEP {
                break;
            }
        }
        if stored.is_empty() {
            // The last step was short because the keys ended, so its time says nothing about a larger step.
            self.streams_per_step = STREAMS_PER_STEP[0];
            return Ok(None);
        }
        let done = reconciler.reconcile_some(&stored, Cause::Round).await?;
        reconciler.board.update(|state| state.record.rechecked_commits += done.commits);
        if done.streams == stored.len() {
            let factor = step(reconciler).div_duration_f64(started.elapsed()).clamp(0.5, 16.0);
            let fitting = (self.streams_per_step as f64 * factor) as usize;
            self.streams_per_step = fitting.clamp(STREAMS_PER_STEP[0], STREAMS_PER_STEP[1]);
        }
        Ok(stored[..done.streams].last().map(|(stream, _)| stream.clone()))
    }
}

fn step(reconciler: &Reconciler) -> Duration {
    if reconciler.board.read(|state| state.record.is_urgent) { URGENT_STEP } else { STEP }
}

/// Lets the views that have waited for the round answer, unless a parked or an extra aggregate still has its old rows.
pub(super) async fn finish(Reconciler { live, board, .. }: &Reconciler) -> Result<(), Error> {
    let connection = &live.connection;
    let has_mended = board.read(|state| state.record.mended_commits > 0);
    for &kind in connection.schema.table_kinds().iter().filter(|_| has_mended) {
        wait_for_replicas(connection, kind).await?;
    }
    if board.read(State::has_unfolded_rows) {
        board.update(|state| state.is_finish_due = true);
        return Ok(());
    }
    if board.read(|state| state.fills_holes) {
        match connection.schema.options().ddl {
            DdlMode::Auto => end_holes(connection, &live.monitor).await?,
            _ => tracing::warn!(
                marker = connection.schema.holes_marker(),
                "the history is whole again: drop the view that marks its holes, and then run the plan"
            ),
        }
    }
    end_refold(connection).await?;
    board.update(|state| (state.fills_holes, state.is_finish_due) = (false, false));
    Ok(())
}

/// Reads the store on from a position, and reconciles the streams that start there and that the state table lacks.
/// Returns the next position, unless the store has ended.
async fn look_for_missing(
    reconciler: &mut Reconciler,
    from: Position,
    most_streams: usize,
    time: Duration,
) -> Result<Option<Position>, Interruption> {
    let (started, mut streams, mut next) = (Instant::now(), HashSet::new(), Some(from));
    let first_version = reconciler.folder.rules.first_version.unwrap_or(1);
    while let Some(Position { after }) = next.take_if(|_| started.elapsed() < time && streams.len() < most_streams) {
        next = match in_time(&reconciler.live, reconciler.folder.read_starts(after.as_deref(), first_version)).await? {
            Read::Page { content, position, is_last } => {
                let firsts = content.into_iter().filter(|event| event.version <= first_version);
                streams.extend(firsts.map(|event| (event.tenant_id, event.aggregate_id)));
                (!is_last && after.as_ref() != Some(&position)).then_some(Position { after: Some(position) })
            }
            // The saved place is in a store that was restored since.
            Read::UnknownPosition if after.is_some() => Some(Position::default()),
            Read::UnknownPosition | Read::CaughtUp(_) => None,
        };
    }
    let mut stored = reconciler.stored(streams).await?;
    stored.retain(|(_, version)| version.is_none());
    reconciler.reconcile(stored, Cause::Round).await?;
    Ok(next)
}
