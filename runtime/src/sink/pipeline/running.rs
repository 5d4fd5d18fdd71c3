//! The handle of a pipeline that has started.

use std::fmt;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::watch;

use super::member::Member;
use super::status::PipelineStatus;
use super::supervisor::{State, Supervisor};
use crate::error::{Error, ErrorKind, Result};
use crate::view::state::ClickHouseSink;

/// The followers of a [`Pipeline`](crate::Pipeline). Clones share them, and they shut down when the last clone is
/// dropped.
///
/// One aggregate's failure stops no other. A follower that has stopped is started again, after a pause of up to a
/// minute.
#[derive(Clone)]
#[must_use = "the pipeline shuts down when it is dropped"]
pub struct RunningPipeline {
    supervisors: Arc<[Supervisor]>,
    stop: watch::Sender<()>,
}

impl RunningPipeline {
    pub(super) async fn start(members: &[Member]) -> Result<Self> {
        let stop = watch::Sender::new(());
        let spawn = |member: &Member| Supervisor::spawn(member.clone(), stop.subscribe());
        let supervisors = Arc::<[_]>::from_iter(members.iter().map(spawn));
        let failures = join_all(supervisors.iter().map(Supervisor::first_failure)).await;
        match failures.first() {
            Some(Some(first)) if failures.iter().all(|it| it.as_ref().is_some_and(|error| !error.is_transient())) => {
                Err(members[0].name_in(first.clone()))
            }
            _ => Ok(Self { supervisors, stop }),
        }
    }

    /// Waits until each aggregate has [caught up](crate::Follower::caught_up) or has failed. During an outage it keeps
    /// waiting, so wrap it in a time-out if you need a limit.
    ///
    /// # Errors
    ///
    /// If any aggregate has failed. The message names each such aggregate.
    pub async fn caught_up(&self) -> Result<()> {
        let outcomes = self.supervisors.iter().map(|it| async { it.follower().await?.caught_up().await });
        self.gather(join_all(outcomes).await)
    }

    /// Waits until this version of an aggregate of the state `T` is stored, as
    /// [`Follower::reached`](crate::Follower::reached) does.
    ///
    /// # Errors
    ///
    /// Also if the pipeline has no source of `T`.
    pub async fn reached<T: ClickHouseSink>(&self, tenant_id: &str, aggregate_id: &str, version: u64) -> Result<()> {
        let supervisor = self.supervisors.iter().find(|it| it.member.aggregate_type == T::AGGREGATE_TYPE);
        let absent = || Error::new(ErrorKind::Options, format!("the pipeline has no source of {}", T::AGGREGATE_TYPE));
        supervisor.ok_or_else(absent)?.follower().await?.reached(tenant_id, aggregate_id, version).await
    }

    /// Makes each follower read before its next poll, as [`Follower::wake`](crate::Follower::wake) does.
    pub fn wake(&self) {
        for supervisor in &*self.supervisors {
            if let State::Following(_, follower, _) = &*supervisor.state.borrow() {
                follower.wake();
            }
        }
    }

    /// Whether each aggregate is current, and its follower's status.
    pub fn status(&self) -> PipelineStatus {
        PipelineStatus::of(&self.supervisors)
    }

    /// [Shuts each follower down](crate::Follower::shutdown).
    ///
    /// # Errors
    ///
    /// If any follower had failed, or could not finish its batch. The message names each such aggregate.
    pub async fn shutdown(&self) -> Result<()> {
        self.stop.send_replace(());
        self.gather(join_all(self.supervisors.iter().map(Supervisor::shutdown)).await)
    }

    /// The error has the kind of the first failure, and a line for each.
    fn gather(&self, outcomes: Vec<Result<()>>) -> Result<()> {
        let named = |(supervisor, outcome): (&Supervisor, Result<()>)| Some(supervisor.member.name_in(outcome.err()?));
        let errors = self.supervisors.iter().zip(outcomes).filter_map(named);
        let join = |all: Error, next| Error::new(all.kind(), format!("{all}\n{next}")).with_code(all.code());
        errors.reduce(join).map_or(Ok(()), Err)
    }
}

impl fmt::Debug for RunningPipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningPipeline").field(&self.status()).finish()
    }
}
