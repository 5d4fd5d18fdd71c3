//! Keeps one aggregate's follower running.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::member::Member;
use crate::error::{Error, ErrorKind, Result};
use crate::sink::follower::handle::Follower;
use crate::sink::follower::options::{FollowOptions, Instance};
use crate::sink::handle::Sink;

/// The first and the longest pause before another start. Most causes need an operator, such as a missing grant.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// What the last start has led to.
#[derive(Clone)]
pub(super) enum State {
    Starting,
    Following(Sink<()>, Follower, FollowOptions),
    Failed(Error),
}

/// The task ends when the sender of `stop` sends or is dropped.
pub(super) struct Supervisor {
    pub(super) member: Member,
    pub(super) state: watch::Receiver<State>,
    start_now: Arc<Notify>,
}

impl Supervisor {
    pub(super) fn spawn(member: Member, mut stop: watch::Receiver<()>) -> Self {
        let ((states, state), start_now) = (watch::channel(State::Starting), Arc::<Notify>::default());
        let (own_member, own_start_now) = (member.clone(), Arc::clone(&start_now));
        tokio::spawn(async move {
            tokio::select! {
                _ = stop.changed() => {}
                () = keep_running(&own_member, &states, &own_start_now) => {}
            }
        });
        Self { member, state, start_now }
    }

    /// The error of the first start, if that has failed.
    pub(super) async fn first_failure(&self) -> Option<Error> {
        let mut states = self.state.clone();
        let state = states.wait_for(|state| !matches!(state, State::Starting)).await.ok()?;
        if let State::Failed(error) = &*state { Some(error.clone()) } else { None }
    }

    /// The running follower. If there is none, another start is tried within a second, and an outage is waited out.
    pub(super) async fn follower(&self) -> Result<Follower> {
        let (mut states, mut has_asked) = (self.state.clone(), false);
        loop {
            match &*states.borrow_and_update() {
                State::Following(_, follower, _) if has_asked || !follower.status().has_stopped => {
                    return Ok(follower.clone());
                }
                State::Failed(error) if has_asked && !error.is_transient() => return Err(error.clone()),
                _ if has_asked => {}
                _ => self.start_now.notify_one(),
            }
            has_asked = true;
            states.changed().await.map_err(|_| Error::new(ErrorKind::Stopped, "the pipeline has shut down"))?;
        }
    }

    /// Waits until the task has ended, and then shuts the follower down.
    pub(super) async fn shutdown(&self) -> Result<()> {
        let mut states = self.state.clone();
        while states.changed().await.is_ok() {}
        let state = states.borrow().clone();
        match state {
            State::Following(_, follower, _) => follower.shutdown().await,
            State::Failed(error) => Err(error),
            State::Starting => Ok(()),
        }
    }
}

async fn keep_running(member: &Member, states: &watch::Sender<State>, start_now: &Notify) {
    let (mut sink, mut instance, mut pause) = (None, Instance::new(), PAUSES[0]);
    loop {
        let started = Instant::now();
        let state = start(member, &mut sink, &mut instance).await.unwrap_or_else(State::Failed);
        states.send_replace(state.clone());
        let error = match state {
            State::Following(_, follower, _) => follower.ended().await,
            State::Failed(error) => Some(error),
            State::Starting => None,
        };
        pause = if started.elapsed() > PAUSES[1] { PAUSES[0] } else { pause };
        let (aggregate, error) = (member.aggregate_type.to_string(), error.map(|error| error.to_string()));
        tracing::error!(aggregate, error, ?pause, "the follower is not running, and is started again after a pause");
        // Callers can shorten the pause, but cannot make the starts follow each other at once.
        sleep(PAUSES[0]).await;
        let _ = timeout(pause - PAUSES[0], start_now.notified()).await;
        pause = PAUSES[1].min(pause * 2);
    }
}

/// The sink connects only once. A second start-up could take the views from a release that has started since.
async fn start(member: &Member, sink: &mut Option<Sink<()>>, instance: &mut Instance) -> Result<State> {
    let sink = match sink {
        Some(sink) => sink,
        None => sink.insert(member.connect().await?),
    };
    let (mut options, _) = member.follower_row(&sink.delivery.connection).await?;
    options.instance = Some(*instance);
    instance.is_first_start = false;
    Ok(State::Following(sink.clone(), member.follow(sink, options.clone())?, options))
}
