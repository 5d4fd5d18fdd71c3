//! Folds some streams, compares their commits with the tables, and rewrites the commits that differ.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::board::{Board, MAX_PARKED, State};
use super::patience::in_time;
use super::unsteady::EarlierResults;
use crate::commit::row::borrowed_row::Row;
use crate::commit::row::owned_row::OwnedRow;
use crate::error::Result;
use crate::sink::amend::erase::erase_from_running_replicas;
use crate::sink::amend::replace::replace;
use crate::sink::block::order::{compare_aggregates, have_same_aggregate, key};
use crate::sink::checkpoint::load::Checkpoints;
use crate::sink::checkpoint::parked::{News, Parked};
use crate::sink::checkpoint::record::Record;
use crate::sink::checkpoint::row::LAST_INSERT_SENT;
use crate::sink::checkpoint::version::{Since, Version};
use crate::sink::compare::comparison::Comparison;
use crate::sink::compare::state_table::versions_of;
use crate::sink::compare::verdicts::Verdict;
use crate::sink::fold::folder::Folder;
use crate::sink::fold::log::StreamId;
use crate::sink::fold::rules::Fault;
use crate::sink::fold::streams::{Ended, Piece};
use crate::sink::follower::interruption::Interruption;
use crate::sink::follower::wake_ups::WakeUps;
use crate::sink::write::delivery::Delivery;
use crate::sink::write::erasures::Selection;
use crate::sink::write::refused::{may_be_one_commits_fault, store_after_refusal};

/// Why streams are compared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// Nothing speaks against them, so a difference puts every other stream in doubt.
    Round,
    Suspicion,
}

/// Streams, each with the version that the tables had before the store was read.
pub(super) type Stored = Vec<(StreamId, Option<u64>)>;

pub(in crate::sink::follower) struct Reconciler {
    pub(super) live: Arc<Delivery>,
    pub(super) folder: Folder,
    pub(super) board: Board,
    pub(super) wake_ups: WakeUps,
    name: String,
    /// The row's version at a time before the events in hand were loaded.
    version: Version,
    /// The aggregates whose mend may have reached the tables after an erasure had ended.
    pub(super) late: HashSet<StreamId>,
    earlier: EarlierResults,
    /// The record's count of erasures when the work in hand began.
    erasures: u64,
}

/// How many streams at the start of a list are reconciled, and how many commits those have.
#[derive(Default)]
pub(super) struct Done {
    pub(super) streams: usize,
    pub(super) commits: u64,
}

/// One call of [`Reconciler::reconcile_some`].
struct Pass<'a> {
    delivery: Delivery,
    comparison: Comparison<'a>,
    cause: Cause,
    /// The streams whose commits cannot be written.
    faults: HashMap<StreamId, Fault>,
    /// The streams of which no table has a row.
    absent: HashSet<StreamId>,
    folded_twice: HashSet<StreamId>,
    /// The streams whose commits are all compared and mended.
    ended: Vec<Ended>,
    has_mended: bool,
}

impl Reconciler {
    pub(in crate::sink::follower) fn new(
        live: Arc<Delivery>,
        folder: Folder,
        board: Board,
        wake_ups: WakeUps,
        name: &str,
        version: Version,
    ) -> Self {
        let (late, earlier) = Default::default();
        Self { live, folder, board, wake_ups, name: name.to_owned(), version, late, earlier, erasures: 0 }
    }

    /// Begins a piece of work. Returns whether an erasure has come since the last piece.
    pub(super) fn begin(&mut self) -> bool {
        let erasures = self.board.read(|state| state.record.erasures);
        std::mem::replace(&mut self.erasures, erasures) != erasures
    }

    /// Notes the result of the work in hand, unless it may name an aggregate that was erased meanwhile.
    pub(super) fn note(&self, result: impl FnOnce(&mut State)) -> Result<(), Interruption> {
        let noted = self.board.update(|state| (state.record.erasures == self.erasures).then(|| result(state)));
        noted.ok_or(Interruption::PossibleErasure)
    }

    /// The versions that the tables have of these streams.
    pub(super) async fn stored(&self, streams: HashSet<StreamId>) -> Result<Stored> {
        let mut streams = Vec::from_iter(streams);
        streams.sort_unstable_by(|a, b| compare_aggregates((&a.0, &a.1), (&b.0, &b.1)));
        let mut versions = versions_of(&self.live.connection, &streams).await?;
        Ok(streams.into_iter().map(|stream| (stream.clone(), versions.remove(&stream))).collect())
    }

    /// After an interruption, the call must be made again.
    pub(super) async fn reconcile(&mut self, stored: Stored, cause: Cause) -> Result<(), Interruption> {
        let done = self.reconcile_some(&stored, cause).await?;
        if done.streams == stored.len() { Ok(()) } else { Err(Interruption::PossibleErasure) }
    }

    /// Goes through the streams until a possible erasure, and keeps the work before that. The holder's own clearing of
    /// the caches looks like an erasure, and comes every few seconds while it mends.
    pub(super) async fn reconcile_some(&mut self, stored: &Stored, cause: Cause) -> Result<Done, Interruption> {
        let (live, held_back) = (Arc::clone(&self.live), self.board.read(|state| state.parked.clone()));
        let (faults, absent, folded_twice, ended) = Default::default();
        let (delivery, comparison) = (live.for_new_commits(), Comparison::new(&live.connection));
        let mut pass = Pass { delivery, comparison, cause, faults, absent, folded_twice, ended, has_mended: false };
        let mut streams = self.folder.streams(stored.iter().map(|(key, version)| (key.clone(), version.unwrap_or(0))));
        let work = async {
            let mut next = in_time(&live, streams.next()).await?;
            while let Some(piece) = next {
                // The store is read and folded while the server compares and stores.
                let load = async { Ok(in_time(&live, streams.next()).await?) };
                ((), next) = tokio::try_join!(self.settle(&mut pass, piece), load)?;
            }
            Ok::<_, Interruption>(())
        };
        let outcome = work.await;
        self.board.update(|state| state.has_stale_caches |= pass.has_mended);
        let done = pass.done(stored);
        match outcome {
            Err(Interruption::PossibleErasure) if (1..stored.len()).contains(&done.streams) => {}
            outcome => outcome?,
        }
        self.undo_late_mends(&pass.ended).await?;
        self.note(|state| pass.report(state, stored, &held_back))?;
        self.board.read(State::refuse_too_many_parked)?;
        Ok(done)
    }

    async fn settle(&mut self, pass: &mut Pass<'_>, mut piece: Piece) -> Result<(), Interruption> {
        piece.sort();
        let mut unequal = unequal(&pass.comparison, piece.rows).await?;
        if unequal.iter().any(|(_, verdict)| matches!(verdict, Verdict::Missing | Verdict::NoAggregate)) {
            // The follower may be about to store those commits.
            self.wake_ups.read_now().await;
            unequal = self::unequal(&pass.comparison, unequal.into_iter().map(|(row, _)| row).collect()).await?;
        }
        // An aggregate may be absent because it was erased, unless it was parked before its first commit.
        let mut may_add = HashMap::new();
        unequal.retain(|(row, verdict)| {
            let row = row.as_row();
            let was_parked = |state: &State| state.parked.holding_back(key(&row)).is_some();
            *verdict != Verdict::NoAggregate
                || *may_add.entry(row.aggregate()).or_insert_with(|| self.board.read(was_parked))
        });
        pass.absent.extend(may_add.into_iter().filter(|(_, may_add)| !may_add).map(|(aggregate, _)| aggregate));
        self.earlier
            .find_unsteady_streams(&self.folder, &self.live, &unequal, &mut pass.folded_twice, &mut pass.faults)
            .await?;
        self.mend(pass, &unequal).await?;
        pass.ended.append(&mut piece.ended);
        Ok(())
    }

    /// Writes the commits, but for those of a stream with a fault. Like a follower's own insert, a mend must not undo
    /// an erasure: the row shows before and after the write whether one has come in between.
    async fn mend(&mut self, pass: &mut Pass<'_>, unequal: &[(OwnedRow, Verdict)]) -> Result<(), Interruption> {
        let mut rows = Vec::from_iter(unequal.iter().map(|(row, verdict)| (row.as_row(), *verdict)));
        pass.drop_faulty(&mut rows);
        if rows.is_empty() {
            return Ok(());
        }
        self.expect_no_interruption().await?;
        self.board.update(|state| state.note_difference(pass.cause));
        let (started, aggregates) = (
            Instant::now(),
            HashSet::<_>::from_iter(
                rows.chunk_by(|a, b| have_same_aggregate(&a.0, &b.0)).map(|rows| rows[0].0.aggregate()),
            ),
        );
        self.late.extend(aggregates.iter().cloned());
        pass.has_mended = true;
        pass.write(&mut rows).await?;
        self.board.update(|state| state.record.mended_commits += rows.len() as u64);
        let (is_late, uninterrupted) = (started.elapsed() > LAST_INSERT_SENT / 2, self.expect_no_interruption().await);
        if !is_late || uninterrupted.is_ok() {
            self.late.retain(|aggregate| !aggregates.contains(aggregate));
        }
        uninterrupted?;
        let displaced =
            Vec::from_iter(rows.iter().filter(|(_, verdict)| *verdict == Verdict::Displaced).map(|(row, _)| *row));
        if displaced.is_empty() {
            return Ok(());
        }
        // This waits for mutations, and interrupts the followers itself. Only another pass can tell what came in
        // between.
        self.late.extend(displaced.iter().map(Row::aggregate));
        replace(&pass.delivery, &displaced).await?;
        Err(Interruption::PossibleErasure)
    }

    /// Fails if an erasure, a correction or another holder has changed the row since the last call.
    async fn expect_no_interruption(&mut self) -> Result<(), Interruption> {
        let row = Checkpoints { connection: &self.live.connection, name: &self.name }.load().await?;
        let row = row.ok_or(Interruption::RowChanged)?;
        let holder = |record: &Record| record.lease.map(|lease| lease.holder);
        let has_lease = match Record::of(&row.contents.fold) {
            Some(theirs) => holder(&theirs) == self.board.read(|state| holder(&state.record)),
            None => !row.version.has_claim_since(self.version),
        };
        if !has_lease {
            // The follower learns of that at its next save, and ends the recheck.
            self.board.update(|state| state.is_save_due = true);
            return Err(Interruption::RowChanged);
        }
        match row.version.since(std::mem::replace(&mut self.version, row.version)) {
            Since::OnlyPositions => Ok(()),
            Since::Interrupted | Since::WentBack => Err(Interruption::PossibleErasure),
        }
    }

    /// Erases the aggregates that a late mend may have brought back.
    async fn undo_late_mends(&mut self, ended: &[Ended]) -> Result<()> {
        let late = Vec::from_iter(ended.iter().filter(|stream| self.late.contains(&stream.key)));
        let gone = late.iter().filter(|stream| stream.versions.is_none() && stream.fault.is_none());
        erase_from_running_replicas(&self.live, Selection::of_aggregates(gone.map(|stream| stream.key.clone())))
            .await?;
        late.iter().for_each(|stream| _ = self.late.remove(&stream.key));
        Ok(())
    }
}

impl Pass<'_> {
    fn done(&self, stored: &Stored) -> Done {
        let ended = HashMap::<_, _>::from_iter(self.ended.iter().map(|stream| (&stream.key, &stream.versions)));
        let mut done = Done::default();
        for versions in stored.iter().map_while(|(key, _)| ended.get(key)) {
            done.streams += 1;
            done.commits += versions.as_ref().map_or(0, |versions| versions.end() - versions.start() + 1);
        }
        done
    }

    fn drop_faulty(&self, rows: &mut Vec<(Row<'_>, Verdict)>) {
        if !self.faults.is_empty() {
            rows.retain(|(row, _)| self.faults.get(&row.aggregate()).is_none_or(|fault| row.version < fault.version));
        }
    }

    /// Writes the commits. It removes each commit that the server refuses, and the later commits of that stream.
    async fn write(&mut self, rows: &mut Vec<(Row<'_>, Verdict)>) -> Result<()> {
        let mut stored = 0;
        while self.faults.len() <= MAX_PARKED {
            let plain = Vec::from_iter(rows[stored..].iter().map(|(row, _)| *row));
            let refused = match self.delivery.write(&plain).await {
                Err(error) if may_be_one_commits_fault(&error) => store_after_refusal(&self.delivery, &plain).await?,
                outcome => outcome.map(|()| None)?,
            };
            let Some(fault) = refused else { return Ok(()) };
            stored += plain.partition_point(|row| key(row) < (&fault.stream.0, &fault.stream.1, fault.version));
            self.faults.insert(fault.stream.clone(), fault);
            self.drop_faulty(rows);
        }
        // The report of so many faults stops the follower.
        rows.truncate(stored);
        Ok(())
    }

    /// Notes for each stream whether it is parked, missing or extra. `held_back` was parked before the store was read.
    fn report(mut self, state: &mut State, stored: &Stored, held_back: &Parked) {
        let stored = HashMap::<_, _>::from_iter(stored.iter().map(|(stream, version)| (stream, *version)));
        for Ended { key, aggregate, versions, fault } in self.ended {
            let is_absent = self.absent.contains(&aggregate);
            let (fault, last) = (
                self.faults.remove(&aggregate).or(fault).filter(|_| !is_absent),
                versions.map(|versions| *versions.end()),
            );
            let is_extra = fault.is_none() && stored.get(&key).is_some_and(|stored| *stored > last);
            if state.record.extra.set(&key, is_extra) {
                tracing::warn!(aggregate = ?key, "the tables have commits that the store lacks: `refold` removes them");
            }
            let counts = (state.record.missing.count(), state.parked.0.len());
            state.record.missing.set(&aggregate, is_absent);
            match fault {
                Some(fault) if state.note_fault(fault.clone()) => state.news.push(News::Parked(fault)),
                None if state.parked.0.contains_key(&key) => {
                    // The cure may be that the last events were deleted.
                    let last = last.max(held_back.0.get(&key).map(|fault| fault.last_version));
                    let cured = News::Cured(key, last.unwrap_or(0));
                    match state.parked.apply(&cured) {
                        true => state.news.push(cured),
                        false => state.is_retry_due = true,
                    }
                }
                _ => {}
            }
            state.is_save_due |= counts != (state.record.missing.count(), state.parked.0.len());
        }
    }
}

impl State {
    fn note_difference(&mut self, cause: Cause) {
        self.is_save_due |= !self.record.has_mended || cause == Cause::Round && !self.record.is_urgent;
        self.record.is_urgent |= cause == Cause::Round;
        self.record.has_mended = true;
        // A cached state may be as wrong as these commits, and new commits are made from it until the caches are
        // cleared.
        self.watch_tail();
    }
}

/// The commits that the tables do not have as they are.
pub(super) async fn unequal(comparison: &Comparison<'_>, rows: Vec<OwnedRow>) -> Result<Vec<(OwnedRow, Verdict)>> {
    let verdicts = comparison.verdicts(&rows).await?;
    Ok(rows.into_iter().zip(verdicts).filter(|(_, verdict)| *verdict != Verdict::Equal).collect())
}
